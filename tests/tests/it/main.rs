//! Every cross-crate test, in one binary so that it is linked once.

mod attention;
mod batches;
mod checks;
mod compiler;
mod driver;
mod fusion;
mod harness;
mod hopper;
mod layers;
mod limits;
mod linear;
mod manual;
mod misuse;
mod own_operators;
mod reductions;
mod rivals;
mod router;
mod runtime;
mod serving;
mod sim;
mod training;
