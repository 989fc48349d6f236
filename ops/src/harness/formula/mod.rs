//! Element-wise expressions that an operator fuses into its kernels.

mod derivative;
mod exact;
#[cfg(test)]
mod tests;
mod text;
mod tiles;

use std::{
    collections::HashMap,
    f32::consts::FRAC_1_SQRT_2,
    hash::{Hash, Hasher},
    ops,
    sync::{LazyLock, Mutex, OnceLock, PoisonError},
};

use indexmap::IndexMap;

pub use self::tiles::Operands;
use super::{Error, Result};

/// The most operations and operands in a formula, written out.
const MAX_TERMS: usize = 1000;

/// An element-wise expression in `x`, and in up to four tensors of its own. It is computed in f32.
///
/// ```
/// use kdsl_ops::op::{Formula, Slot};
///
/// let swiglu = Formula::X.silu() * Slot::A.each();
/// assert_eq!(swiglu, "silu(x) * a[ij]".parse()?);
/// # Ok::<(), kdsl_ops::Error>(())
/// ```
///
/// Like a compiled kernel, each distinct formula is kept until the process ends. That makes it as
/// cheap as a number to copy, and to look a kernel up by.
#[derive(Clone, Copy, Default)]
pub struct Formula(Option<&'static Interned>);

struct Interned {
    node: Node<Formula>,
    terms: usize,
    /// For each slot, a bit for each way in which it is indexed.
    uses: [u8; 4],
    text: OnceLock<String>,
}

/// One step of a formula, on operands of type `T`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node<T> {
    X,
    /// The bits of an `f32`.
    Number(u32),
    Tensor(Slot, Along),
    Call(Function, T),
    Binary(Operation, T, T),
}

/// One of the operator's inputs `a`, `b`, `c` and `d`, which it has only where a formula names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Slot {
    A,
    B,
    C,
    D,
}

/// Which of an element's row and column index a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Along {
    Both,
    Rows,
    Columns,
    Neither,
}

impl Along {
    pub const ALL: [Self; 4] = [Self::Both, Self::Rows, Self::Columns, Self::Neither];

    /// The tensor's element for this row and column, where rows have `width` columns.
    pub fn index(self, row: usize, column: usize, width: usize) -> usize {
        [row * width + column, row, column, 0][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
}

macro_rules! functions {
    ($($(#[$doc:meta])* $method:ident $variant:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        enum Function { Neg, $($variant),* }

        const FUNCTIONS: &[(&str, Function)] = &[$((stringify!($method), Function::$variant)),*];

        impl Formula {
            $($(#[$doc])* pub fn $method(self) -> Self { Self::of(Node::Call(Function::$variant, self)) })*
        }
    };
}

functions! {
    /// The magnitude.
    abs Abs,
    /// eˣ.
    exp Exp,
    /// The natural logarithm.
    ln Ln,
    /// The square root.
    sqrt Sqrt,
    /// 1 / (1 + e⁻ˣ).
    sigmoid Sigmoid,
    /// The hyperbolic tangent.
    tanh Tanh,
    /// The error function.
    erf Erf,
    /// The sine.
    sin Sin,
    /// The cosine.
    cos Cos,
    /// 1 above zero, and otherwise 0.
    step Step,
    /// The larger of x and 0. A NaN stays.
    relu Relu,
    /// x·sigmoid(x).
    silu Silu,
    /// x·Φ(x), by the error function.
    gelu Gelu,
    /// GELU's approximation by tanh.
    gelu_tanh GeluTanh,
}

impl Function {
    /// Its definition in terms of the primitives, or `None` for a primitive.
    fn definition(self, x: Formula) -> Option<Formula> {
        /// Twice √(2/π), since (1 + tanh u) / 2 is the sigmoid of 2u.
        const SCALE: f32 = 2.0 * 0.797_884_6;
        match self {
            Self::Silu => Some(x * x.sigmoid()),
            Self::Gelu => Some(x * (0.5 + 0.5 * (x * FRAC_1_SQRT_2).erf())),
            Self::GeluTanh => Some(x * (x * (SCALE + SCALE * 0.044_715 * x * x)).sigmoid()),
            _ => None,
        }
    }
}

impl Slot {
    /// Each of them, in order.
    pub const ALL: [Self; 4] = [Self::A, Self::B, Self::C, Self::D];

    /// The tensor's name.
    pub const fn name(self) -> &'static str {
        ["a", "b", "c", "d"][self as usize]
    }

    /// `a[ij]`: a tensor with the shape of `x`.
    pub fn each(self) -> Formula {
        self.along(Along::Both)
    }

    /// `a[i]`: a number for each row.
    pub fn by_row(self) -> Formula {
        self.along(Along::Rows)
    }

    /// `a[j]`: a number for each column.
    pub fn by_column(self) -> Formula {
        self.along(Along::Columns)
    }

    /// `a[0]`: one number, which stays on the device.
    pub fn scalar(self) -> Formula {
        self.along(Along::Neither)
    }

    pub(crate) fn along(self, along: Along) -> Formula {
        Formula::of(Node::Tensor(self, along))
    }
}

impl Formula {
    /// The value that the formula is applied to. By itself it changes nothing.
    pub const X: Self = Self(None);

    /// The larger. If one is NaN, it gives the other.
    pub fn max(self, other: impl Into<Self>) -> Self {
        Self::of(Node::Binary(Operation::Max, self, other.into()))
    }

    /// The smaller. If one is NaN, it gives the other.
    pub fn min(self, other: impl Into<Self>) -> Self {
        Self::of(Node::Binary(Operation::Min, self, other.into()))
    }

    /// `next`, with this formula for its `x`.
    pub fn then(self, next: Self) -> Self {
        next.rewritten(|next| {
            next.fold(false, |_, node| if node == Node::X { self } else { Self::of(node) })
        })
    }

    /// Refuses formulas that one operator can't take together, since they share a tensor.
    pub fn check_apart(self, other: Self) -> Result<()> {
        match Slot::ALL.into_iter().find(|&slot| self.along(slot).and(other.along(slot)).is_some())
        {
            Some(slot) => Err(Error::Invalid(format!(
                "both `{self}` and `{other}` name `{}`; give each its own tensors",
                slot.name()
            ))),
            None => Ok(()),
        }
    }

    /// How it indexes this tensor, if it names it.
    pub(crate) fn along(self, slot: Slot) -> Option<Along> {
        Along::ALL.get(self.uses()[slot as usize].trailing_zeros() as usize).copied()
    }

    fn of(node: Node<Self>) -> Self {
        static ALL: LazyLock<Mutex<HashMap<Node<Formula>, Formula>>> =
            LazyLock::new(Mutex::default);
        let (mut terms, mut uses) = (1usize, [0; 4]);
        match node {
            Node::X => return Self::X,
            Node::Call(Function::Neg, operand) if operand.number().is_some() => {
                return operand.number().map_or(operand, |number| (-number).into());
            }
            Node::Tensor(slot, along) => uses[slot as usize] = 1 << along as u8,
            _ => {}
        }
        node.map(|operand| {
            terms = terms.saturating_add(operand.terms());
            uses = std::array::from_fn(|slot| uses[slot] | operand.uses()[slot]);
        });
        let new =
            || Self(Some(Box::leak(Interned { node, terms, uses, text: OnceLock::new() }.into())));
        *ALL.lock().unwrap_or_else(PoisonError::into_inner).entry(node).or_insert_with(new)
    }

    fn node(self) -> Node<Self> {
        self.0.map_or(Node::X, |own| own.node)
    }

    fn number(self) -> Option<f32> {
        if let Node::Number(bits) = self.node() { Some(f32::from_bits(bits)) } else { None }
    }

    fn terms(self) -> usize {
        self.0.map_or(1, |own| own.terms)
    }

    fn uses(self) -> [u8; 4] {
        self.0.map_or([0; 4], |own| own.uses)
    }

    /// A formula past the limit could be too deep to walk. It stays as it is, for a plan to refuse.
    fn rewritten(self, rewrite: impl FnOnce(Self) -> Self) -> Self {
        if self.terms() > MAX_TERMS { self } else { rewrite(self) }
    }

    /// Calls `step` once for each distinct subexpression, with its results for the operands. With
    /// `expands`, a function that has a definition is replaced by it.
    fn fold<T: Copy>(self, expands: bool, mut step: impl FnMut(Self, Node<T>) -> T) -> T {
        self.visit(expands, &mut IndexMap::new(), &mut step)
    }

    fn visit<T: Copy>(
        self,
        expands: bool,
        seen: &mut IndexMap<Self, T>,
        step: &mut dyn FnMut(Self, Node<T>) -> T,
    ) -> T {
        if let Some(&known) = seen.get(&self) {
            return known;
        }
        if let (true, Node::Call(function, operand)) = (expands, self.node())
            && let Some(definition) = function.definition(operand)
        {
            return definition.visit(expands, seen, step);
        }
        let node = self.node().map(|operand| operand.visit(expands, seen, step));
        *seen.entry(self).or_insert(step(self, node))
    }
}

impl<T> Node<T> {
    fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Node<U> {
        match self {
            Self::X => Node::X,
            Self::Number(bits) => Node::Number(bits),
            Self::Tensor(slot, along) => Node::Tensor(slot, along),
            Self::Call(function, a) => Node::Call(function, convert(a)),
            Self::Binary(operation, a, b) => Node::Binary(operation, convert(a), convert(b)),
        }
    }
}

impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        self.0.map(std::ptr::from_ref) == other.0.map(std::ptr::from_ref)
    }
}

impl Eq for Formula {}

impl Hash for Formula {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.map_or(std::ptr::null(), std::ptr::from_ref).hash(state);
    }
}

impl From<f32> for Formula {
    fn from(number: f32) -> Self {
        Self::of(Node::Number(number.to_bits()))
    }
}

impl ops::Neg for Formula {
    type Output = Self;

    fn neg(self) -> Self {
        Self::of(Node::Call(Function::Neg, self))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Into<Formula>> ops::$trait<T> for Formula {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                Self::of(Node::Binary(Operation::$trait, self, other.into()))
            }
        }

        impl ops::$trait<Formula> for f32 {
            type Output = Formula;

            fn $method(self, other: Formula) -> Formula {
                Formula::from(self).$method(other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
