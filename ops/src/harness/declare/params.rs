//! Dimensions, dtypes and attributes: their types, their limits and their values.

use std::{
    fmt,
    ops::{Bound, RangeBounds},
};

use indexmap::IndexMap;
use itertools::Itertools;
use kdsl::{DType, MAX_DIM};
use serde::Serialize;

use crate::harness::{Error, Formula, Result, alternatives};

/// The dtypes of a parameter that lists no others.
pub const FLOATS: &[&str] = &["f32", "f16", "bf16"];

/// A parameter's value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Value {
    Size(usize),
    Int(i32),
    Float(f64),
    Flag(bool),
    Choice(&'static str),
}

impl Value {
    /// It as a number, unless it is a word.
    pub fn number(self) -> Option<f64> {
        match self {
            Self::Size(size) => Some(size as f64),
            Self::Int(int) => Some(int.into()),
            Self::Float(float) => Some(float),
            Self::Flag(flag) => Some(flag.into()),
            Self::Choice(_) => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => size.fmt(f),
            Self::Int(int) => int.fmt(f),
            Self::Float(float) => write!(f, "{float:?}"),
            Self::Flag(flag) => flag.fmt(f),
            Self::Choice(word) => word.fmt(f),
        }
    }
}

/// Parameters by name.
pub type Params = IndexMap<&'static str, Value>;

/// One of a few words, as an operator's parameter or tunable. Derive it for an enum.
pub trait Choice: Copy + PartialEq + 'static {
    /// Each value with its word.
    const ALL: &'static [(&'static str, Self)];

    /// Its word.
    fn word(self) -> &'static str {
        Self::ALL.iter().find(|known| known.1 == self).map_or("unknown", |known| known.0)
    }
}

/// A type that an operator's parameter may have.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be an operator's parameter",
    note = "use usize, i32, f32, bool, DType, Formula or an enum that derives Choice; a tensor is an Input, an Output or a State"
)]
#[allow(missing_docs)]
pub trait Parameter: Copy {
    fn kind() -> Kind;
    fn value(self) -> Value;
    /// From a value of its own kind.
    fn read(value: Value) -> Self;
}

/// The values that a parameter may have.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Kind {
    Size,
    Int,
    Float,
    Flag,
    Formula,
    Choice(Vec<&'static str>),
}

macro_rules! parameter {
    ($type:ty, $kind:expr, |$own:ident| $value:expr, $pattern:pat => $read:expr) => {
        impl Parameter for $type {
            fn kind() -> Kind {
                $kind
            }

            fn value(self) -> Value {
                let $own = self;
                $value
            }

            fn read(value: Value) -> Self {
                let $pattern = value else { unreachable!("{value} was parsed as its own kind") };
                $read
            }
        }
    };
}

parameter!(usize, Kind::Size, |size| Value::Size(size), Value::Size(size) => size);
parameter!(i32, Kind::Int, |int| Value::Int(int), Value::Int(int) => int);
parameter!(f32, Kind::Float, |float| Value::Float(float.into()), Value::Float(float) => float as f32);
parameter!(bool, Kind::Flag, |flag| Value::Flag(flag), Value::Flag(flag) => flag);
parameter!(DType, Kind::Choice(FLOATS.into()), |dtype| Value::Choice(dtype.name()),
    Value::Choice(word) => word.parse().expect("a dtype's name"));

parameter!(Formula, Kind::Formula, |formula| Value::Choice(formula.text()),
    Value::Choice(text) => text.parse().expect("a formula that was checked"));

impl<T: Choice> Parameter for T {
    fn kind() -> Kind {
        Kind::Choice(T::ALL.iter().map(|known| known.0).collect())
    }

    fn value(self) -> Value {
        Value::Choice(self.word())
    }

    fn read(value: Value) -> Self {
        T::ALL.iter().find(|known| Value::Choice(known.0) == value).expect("one of its words").1
    }
}

/// When a parameter gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// When the operator is planned.
    Planned,
    /// A size that a launch may lower.
    UpTo,
    /// At each launch. An export takes such a scalar as an argument.
    Dynamic,
}

/// A dimension, a dtype or an attribute.
#[derive(Clone, Debug)]
pub struct Param {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) binding: Binding,
    /// A value as it would be typed, or the name of an earlier parameter.
    pub(crate) default: Option<&'static str>,
    /// Whether it has the attribute `#[follows]`, `#[inferred]` or `#[added]`.
    pub(crate) follows: bool,
    pub(crate) is_inferred: bool,
    pub(crate) is_added: bool,
    /// The least and the most of a number.
    pub(crate) limits: [f64; 2],
    /// The dtypes that it may be, some by the names of earlier parameters.
    pub(crate) one_of: &'static [&'static str],
    /// Its values in the operator's own suite.
    pub(crate) examples: Vec<String>,
}

/// As a user would type it.
fn typed(value: impl Parameter) -> String {
    match value.value() {
        Value::Float(float) => format!("{:?}", float as f32).trim_end_matches(".0").into(),
        other => other.to_string(),
    }
}

/// Each method is the attribute of that name.
#[allow(missing_docs)]
impl Param {
    pub fn of<T: Parameter>(name: &'static str) -> Self {
        let (kind, binding, examples) = (T::kind(), Binding::Planned, Vec::new());
        let limits = match kind {
            Kind::Size => [1.0, MAX_DIM as f64],
            Kind::Int => [i32::MIN.into(), i32::MAX.into()],
            _ => [f32::MIN.into(), f32::MAX.into()],
        };
        let (default, follows, is_inferred, is_added, one_of) = Default::default();
        Self {
            name,
            kind,
            binding,
            default,
            follows,
            is_inferred,
            is_added,
            limits,
            one_of,
            examples,
        }
    }

    pub fn any_float(name: &'static str) -> Self {
        Self::of::<DType>(name).dynamic()
    }

    pub fn or<T: Parameter>(self, default: T) -> Self {
        self.or_like(typed(default).leak())
    }

    pub fn or_like(self, leader: &'static str) -> Self {
        Self { default: Some(leader), ..self }
    }

    /// Where a case's tensors make the two equal, it changes with its leader.
    pub fn following(self, leader: &'static str) -> Self {
        Self { follows: true, ..self.or_like(leader) }
    }

    pub fn range<T: Parameter>(mut self, range: impl RangeBounds<T>) -> Self {
        let number = |value: &T| value.value().number().unwrap_or(f64::NAN);
        if let Bound::Included(least) = range.start_bound() {
            self.limits[0] = number(least);
        }
        self.limits[1] = match (range.end_bound(), &self.kind) {
            (Bound::Included(most), _) => number(most),
            (Bound::Excluded(end), Kind::Float) => (number(end) as f32).next_down().into(),
            (Bound::Excluded(end), _) => number(end) - 1.0,
            (Bound::Unbounded, _) => self.limits[1],
        };
        self
    }

    pub fn inferred(self) -> Self {
        Self { is_inferred: true, ..self }
    }

    pub fn added(self) -> Self {
        Self { is_added: true, ..self }
    }

    pub fn dynamic(self) -> Self {
        self.bound(Binding::Dynamic)
    }

    pub fn up_to(self) -> Self {
        self.bound(Binding::UpTo)
    }

    /// A size that a launch gives may be 0, unless a later `range` says otherwise.
    fn bound(mut self, binding: Binding) -> Self {
        if self.kind == Kind::Size {
            self.limits[0] = 0.0;
        }
        Self { binding, ..self }
    }

    pub fn one_of(self, one_of: &'static [&'static str]) -> Self {
        let is_word = |word: &&str| word.parse::<DType>().is_ok() || self.words().contains(word);
        Self {
            kind: if one_of.iter().all(is_word) { Kind::Choice(one_of.into()) } else { self.kind },
            one_of,
            ..self
        }
    }

    pub fn examples<T: Parameter>(self, values: &[T]) -> Self {
        Self { examples: values.iter().copied().map(typed).collect(), ..self }
    }
}

impl Param {
    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The words of a choice.
    pub fn words(&self) -> &[&'static str] {
        if let Kind::Choice(words) = &self.kind { words } else { &[] }
    }

    /// Whether kernels get it at run time, so that it leaves their code alone.
    pub fn is_scalar(&self) -> bool {
        matches!(self.kind, Kind::Int | Kind::Float)
    }

    pub(crate) fn is_formula(&self) -> bool {
        self.kind == Kind::Formula
    }

    /// Whether each launch may have any value of it.
    pub fn is_dynamic(&self) -> bool {
        self.binding == Binding::Dynamic
    }

    /// Reads a value as it would be typed.
    pub fn parse(&self, text: &str) -> Result<Value> {
        let number = text.parse::<f64>().ok();
        let whole = |least: f64, most: f64| {
            let fits = number.filter(|n| n.fract() == 0.0 && (least..=most).contains(n));
            (fits, format!("a whole number from {least} to {most}"))
        };
        let (value, wanted) = match &self.kind {
            Kind::Size => {
                let (size, wanted) = whole(self.limits[0], MAX_DIM as f64);
                (size.map(|n| Value::Size(n as usize)), wanted)
            }
            Kind::Int => {
                let (int, wanted) = whole(self.limits[0], self.limits[1]);
                (int.map(|n| Value::Int(n as i32)), wanted)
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
            Kind::Formula => {
                let formula = text.parse::<Formula>();
                let misread =
                    |cause| Error::Invalid(format!("`{}` is `{text}`: {cause}", self.name));
                return formula.map(Parameter::value).map_err(misread);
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

    /// Whether it has its default among these parameters.
    pub(crate) fn is_default(&self, params: &Params) -> bool {
        let value = |text| params.get(text).copied().or_else(|| self.parse(text).ok());
        self.default.and_then(value) == Some(params[self.name])
    }

    /// The words that it may be, given the earlier parameters.
    pub(crate) fn allowed(&self, value: &dyn Fn(&str) -> Option<Value>) -> Vec<&'static str> {
        let own = |&word| if let Some(Value::Choice(word)) = value(word) { word } else { word };
        if self.one_of.is_empty() {
            self.words().into()
        } else {
            self.one_of.iter().map(own).collect()
        }
    }

    /// Refuses a number outside its limits.
    pub(crate) fn check_number(&self, value: Value) -> Result<()> {
        let (name, [least, most]) = (self.name, self.limits);
        let number = match value {
            Value::Float(float) => f64::from(float as f32),
            Value::Size(size) if size > MAX_DIM => {
                return Err(Error::Limit(format!(
                    "`{name}` is {size}, past the limit of {MAX_DIM}"
                )));
            }
            Value::Size(_) | Value::Int(_) => value.number().unwrap_or_default(),
            Value::Flag(_) | Value::Choice(_) => return Ok(()),
        };
        if (least..=most).contains(&number) {
            return Ok(());
        }
        let show =
            |n: f64| if self.kind == Kind::Float { (n as f32).to_string() } else { n.to_string() };
        let wanted = match self.kind {
            Kind::Float => {
                let least = (least > f32::MIN.into()).then(|| format!("at least {}", show(least)));
                let most = (most < f32::MAX.into()).then(|| format!("at most {}", show(most)));
                [Some("finite".into()), least, most].into_iter().flatten().join(" and ")
            }
            _ if number < least => format!("at least {least}"),
            _ => format!("at most {most}"),
        };
        Err(Error::Invalid(format!("`{name}` is {}, but should be {wanted}", show(number))))
    }
}

/// The error for a dtype or a word that `name` may not have.
pub(crate) fn wrong_word(
    name: &str,
    word: impl fmt::Display,
    allowed: &[impl fmt::Display],
) -> Error {
    Error::Invalid(format!("`{name}` is {word}, but should be {}", alternatives(allowed)))
}

/// Shows `name`, `name=default`, or `name=default|other|…`.
impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let others = self.words().iter().copied().filter(|&word| Some(word) != self.default);
        let values: Vec<_> = self.default.into_iter().chain(others).collect();
        write!(f, "{}{}{}", self.name, if values.is_empty() { "" } else { "=" }, values.join("|"))
    }
}
