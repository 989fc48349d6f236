//! A PTX interpreter that finds races and memory faults without a GPU.

#![forbid(unsafe_code)]

mod address;
mod bytes;
mod check;
mod code;
mod decode;
mod error;
mod exec;
mod fault;
mod float;
mod lanes;
mod launch;
mod memory;
mod module;
mod ptx;
mod report;
mod special;
mod types;
mod variables;
mod vector;

pub use error::Error;
pub use fault::{Access, Fault, FaultKind, Place, Site, SourceLine, Space};
pub use launch::Launch;
pub use memory::Memory;
pub use module::{Entry, Module, Param};
pub use report::{Counters, Report, Traffic};
