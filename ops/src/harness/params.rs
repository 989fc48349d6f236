//! Parameters' values.

use std::fmt;

use indexmap::IndexMap;
use kdsl::{DType, MAX_DIM};
use serde::Serialize;

use super::signature::{Kind, Param};
use crate::{Error, Result};

/// A parameter's value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Value {
    Size(usize),
    Float(f64),
    Flag(bool),
    Choice(&'static str),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => size.fmt(f),
            Self::Float(float) => write!(f, "{float:?}"),
            Self::Flag(flag) => flag.fmt(f),
            Self::Choice(word) => word.fmt(f),
        }
    }
}

/// Parameters by name.
pub type Params = IndexMap<&'static str, Value>;

impl Param {
    /// Reads a value as it would be typed.
    pub fn parse(&self, text: &str) -> Result<Value> {
        let number = text.parse::<f64>().ok();
        let (value, wanted) = match self.kind {
            Kind::Size { least } => {
                let fits = |n: &f64| n.fract() == 0.0 && (least..=MAX_DIM).contains(&(*n as usize));
                let size = number.filter(|n| *n >= 0.0).filter(fits);
                let wanted = format!("a whole number from {least} to {MAX_DIM}");
                (size.map(|n| Value::Size(n as usize)), wanted)
            }
            Kind::Float => {
                let finite = number.filter(|&n| (n as f32).is_finite());
                (finite.map(Value::Float), "a number that is finite in f32".into())
            }
            Kind::Flag => {
                let text = text.to_lowercase();
                let flag = ["false", "true", "0", "1"].iter().position(|&word| word == text);
                (flag.map(|at| Value::Flag(at % 2 == 1)), "true or false".into())
            }
            Kind::Choice(words) => {
                let short = text.parse().map_or(text, |dtype: DType| dtype.name());
                let word = words.iter().find(|word| word.eq_ignore_ascii_case(short));
                (word.map(|word| Value::Choice(word)), format!("one of {}", words.join(", ")))
            }
        };
        value.ok_or_else(|| {
            Error::Invalid(format!("`{}` is `{text}`, but should be {wanted}", self.name))
        })
    }
}
