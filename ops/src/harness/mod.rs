//! What every operator plugs into: its declaration, its plan, its cases, and the trial that judges it.
//!
//! - A [`Problem`] is an operator's parameters with its tensors' layouts. A [`Request`] is one that is
//!   still incomplete, and a [`Job`] is one with a name, pinned tunables and metrics.
//! - A [`Plan`] is the launches that solve a problem. A [`Rival`] makes one from a handwritten kernel
//!   or a library.
//! - A [`Trial`] is a problem's tensors on a device, with the reference that checks any plan on them.
//! - A *port* is a declared tensor. A *phantom* is a tensor with no memory, for recording launches.
//!
//! [`op`](crate::op) is the public part. The rest serves the macros, the command and the tests, and
//! is no part of the library's stable interface.

mod cases;
mod catalogue;
mod declare;
mod erased;
mod formula;
mod host;
pub(crate) mod liveness;
mod operator;
mod plan;
mod trial;

use itertools::Itertools;
pub use kdsl_cases::{Distribution, MetricKind};
pub use kdsl_runtime::{
    Error, Result, TensorRole, Tunable, Tunables,
    support::{Borrowed, Expect, Failure, MAX_COUNT},
};

pub use self::{
    cases::{Inputs, Job, Layout, Layouts, Problem, Request, Selection, Settings, Work},
    catalogue::Catalogue,
    declare::{
        Choice, Declared, FLOATS, Op, Param, Parameter, Params, Port, Signature, TunableSpec,
        Value, Values,
    },
    erased::{Erased, Rivals},
    formula::{Formula, Operands, Slot},
    host::{HostTensor, HostTensors},
    operator::{Operator, PACKED, Part, Plan, Rival, Tensors},
    plan::{Buffer, Choices, Knob, Planned, Schedule, Workspace, check_workspace},
    trial::{Author, Chosen, Trial, Tuning},
};
pub(crate) use self::{formula::Along, plan::LINE};

/// The error for a name that isn't one of `valid`.
pub fn unknown<'a>(what: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> Error {
    let valid = valid.into_iter().unique().join(", ");
    let valid =
        if valid.is_empty() { "there is none".into() } else { format!("choose from {valid}") };
    Error::Invalid(format!("unknown {what} `{name}`; {valid}"))
}

/// `a, b or c`.
fn alternatives(words: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let words = words.into_iter().map(|word| word.to_string()).unique().collect_vec();
    match words.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} or {last}", rest.join(", ")),
        _ => words.concat(),
    }
}
