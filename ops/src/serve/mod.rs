//! A decoder-only language model, made only of operators.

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
