//! PTX text to a syntax tree. Nothing here knows what an instruction means.

pub(crate) mod ast;
mod body;
mod cursor;
mod declarations;
mod lexer;
pub(crate) mod lines;

pub(crate) use declarations::parse;

/// The longest text. It holds about as many instructions as a kernel may have.
pub(crate) const MAX_BYTES: usize = 16 << 20;
/// The longest text when only one of its kernels is decoded.
pub(crate) const MAX_BYTES_FOR_ONE: usize = 128 << 20;
