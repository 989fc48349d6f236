//! A decoder-only language model, made only of operators.
//!
//! [`Checkpoint`] finds a model's config and tensors, and [`Weights`] loads them. `decoder` is the
//! forward pass, `pass` plans its operators and places their buffers, and [`Engine`] runs prefills
//! and decoding steps. A *phantom* is a tensor with a layout and no memory, on which launches can
//! be recorded.

mod checkpoint;
mod config;
mod decoder;
mod engine;
pub mod hub;
mod names;
mod pass;
mod vocabulary;
mod weights;

pub use self::{
    checkpoint::{Checkpoint, read_json},
    config::Keys,
    engine::{Engine, Room, Sampling},
    pass::Swap,
    vocabulary::Vocabulary,
    weights::Weights,
};
