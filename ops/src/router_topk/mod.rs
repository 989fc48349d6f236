//! A router with its scoring, group limits, top-k and renormalisation.

pub(crate) mod operator;
mod reference;
mod rival;
mod routing;

use kdsl::DType;

pub use self::routing::{Routing, Score};
use crate::{Result, router, validate};

/// Its dimensions, dtypes and attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Problem {
    pub router: router::Problem,
    pub routing: Routing,
    pub score_bias: Option<DType>,
    pub valid_rows: bool,
}

impl Problem {
    pub fn validate(&self) -> Result<()> {
        self.router.validate()?;
        validate::floats([("score_bias", self.score_bias)])?;
        self.routing.validate(self.router.n)
    }
}
