//! GR-KAN and the ladder, on the processor, the simulator, and a GPU where there is one.

mod grkan;
mod ladder;
