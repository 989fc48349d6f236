//! The attribute macros of kdsl.
