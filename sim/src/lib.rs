//! A PTX interpreter that finds races and memory faults without a GPU.
//!
//! Parse a [`Module`] once, fill a [`Memory`], and launch. Every check is always on, and the same
//! launch always gives the same [`Report`]. The simulator counts, and never reports a time.
//!
//! ```
//! use kdsl_sim::{FaultKind, Launch, Memory, Module};
//!
//! let module = Module::parse(
//!     ".version 8.0
//!     .entry count(.param .u64 y) {
//!         .reg .b32 t;
//!         .reg .b64 p;
//!         ld.param.u64 p, [y];
//!         mov.u32 t, %tid.x;
//!         mad.wide.u32 p, t, 1, p;
//!         st.global.u8 [p], t;
//!     }",
//! )?;
//! let mut memory = Memory::new();
//! let y = memory.allocate("y", 4)?;
//! let params = module.entry("count")?.pack(&[y.to_le_bytes()])?;
//!
//! let mut launch = Launch::new([1, 1, 1], [4, 1, 1], params);
//! assert!(module.launch("count", &launch, &mut memory)?.faults.is_empty());
//! assert_eq!(memory.read(y, 4)?, [0, 1, 2, 3]);
//!
//! launch.block = [5, 1, 1];
//! let report = module.launch("count", &launch, &mut memory)?;
//! assert_eq!(report.faults[0].kind, FaultKind::OutOfBounds);
//! # Ok::<(), kdsl_sim::Error>(())
//! ```

// A launch passes through these modules in turn:
//
//   ptx      parses the text into a syntax tree
//   decode   turns a kernel and its callees into the ops of `code`, and refuses what is unsupported
//   exec     interprets those ops, a warp at a time, and tracks undefined bits
//   check    records accesses in shadow memory, and decides happens-before for `exec`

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
mod footprint;
mod lanes;
mod launch;
mod memory;
mod module;
mod ptx;
mod report;
mod special;
mod tensor_map;
mod types;
mod variables;
mod vector;

pub use error::Error;
pub use fault::{Access, Fault, FaultKind, Place, Site, SourceLine, Space};
#[doc(hidden)]
pub use footprint::{Footprint, Survey, Touches};
pub use launch::Launch;
pub use memory::Memory;
pub use module::{Entry, Module, Param};
pub use report::{Counters, Report, Traffic};
pub use tensor_map::TensorMap;
