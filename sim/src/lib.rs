//! A PTX interpreter that finds races and memory faults without a GPU.

mod error;
mod fault;
mod launch;
mod memory;
mod module;
mod report;

pub use error::Error;
pub use fault::{Access, Fault, FaultKind, Place, Site, SourceLine, Space};
pub use launch::Launch;
pub use memory::Memory;
pub use module::{Entry, Module, Param};
pub use report::{Counters, Report, Traffic};
