//! Expressions and types, with no more parentheses than a reader wants.

use itertools::Itertools;

use super::Printer;
use crate::{
    DType,
    ir::{Binary, Unary},
    thread::{Builtin, Expr, Node, Type},
};

/// How tightly an expression binds, loosest first. C's bitwise operators and shifts bind in ways
/// that few remember, so they always get parentheses, inside and out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Choice,
    Or,
    Bits,
    And,
    Comparison,
    Sum,
    Product,
    Prefix,
    Atom,
}

pub(super) fn scalar_name(dtype: DType, cuda: bool) -> &'static str {
    match dtype {
        DType::Bool if cuda => "bool",
        DType::Bool | DType::I32 => "int",
        DType::F32 => "float",
        DType::U32 => "unsigned",
        DType::I64 if cuda => "long long",
        DType::I64 => "long",
        narrow => narrow.name(),
    }
}

impl Printer {
    pub(super) fn type_name(&self, ty: Type) -> String {
        self.using(match ty {
            Type { vector: true, dtype: DType::Bool } => "vi32".into(),
            Type { vector: true, .. } => ty.to_string(),
            _ => scalar_name(ty.dtype, self.target.is_cuda()).into(),
        })
    }

    pub(super) fn expr(&self, expr: &Expr) -> String {
        self.spell(expr).0
    }

    fn operand(&self, expr: &Expr, at_least: Binding) -> String {
        let (text, binding) = self.spell(expr);
        if binding < at_least { format!("({text})") } else { text }
    }

    fn apply<'a>(&self, name: &str, args: impl IntoIterator<Item = &'a Expr>) -> (String, Binding) {
        let args = args.into_iter().map(|arg| self.expr(arg)).join(", ");
        (format!("{}({args})", self.using(name)), Binding::Atom)
    }

    fn prefix(&self, sign: &str, operand: &Expr) -> (String, Binding) {
        let at_least = if sign == "-" { Binding::Atom } else { Binding::Prefix };
        (format!("{sign}{}", self.operand(operand, at_least)), Binding::Prefix)
    }

    fn spell(&self, expr: &Expr) -> (String, Binding) {
        let (ty, cuda) = (expr.ty, self.target.is_cuda());
        let atom = |text: String| (text, Binding::Atom);
        match &*expr.node {
            Node::Int(n) => literal(integer(*n, ty.dtype)),
            Node::Float(x) => literal(self.float(*x)),
            Node::Text(text) => atom(string(text)),
            Node::Name(name) => atom(name.clone()),
            Node::Builtin(Builtin::Thread) => atom("threadIdx.x".into()),
            Node::Builtin(Builtin::Block) => atom(if cuda { "blockIdx.x" } else { "block" }.into()),
            Node::Builtin(Builtin::Blocks) => atom("gridDim.x".into()),
            Node::Builtin(Builtin::Lanes) => atom(self.using("lane_numbers")),
            Node::At(array, index) => {
                atom(format!("{}[{}]", self.operand(array, Binding::Atom), self.expr(index)))
            }
            Node::Offset(base, offset) => (
                format!("{} + {}", self.expr(base), self.operand(offset, Binding::Sum)),
                Binding::Sum,
            ),
            Node::Deref(pointer) if ty.vector => {
                self.prefix(&format!("*({} *)", self.type_name(ty)), pointer)
            }
            Node::Deref(pointer) => match &*pointer.node {
                Node::Offset(base, offset) => {
                    atom(format!("{}[{}]", self.operand(base, Binding::Atom), self.expr(offset)))
                }
                Node::Name(name) => atom(format!("{name}[0]")),
                _ => self.prefix("*", pointer),
            },
            Node::AddressOf(place) => match &*place.node {
                Node::At(array, index) if index.as_int() == Some(0) => self.spell(array),
                _ => self.prefix("&", place),
            },
            Node::Unary(op, a) => self.unary(*op, a),
            Node::Binary(op, a, b) => self.binary(*op, a, b),
            Node::Select(condition, a, b) if condition.ty.vector => {
                self.apply(&format!("select_{}", ty.dtype), [condition, a, b])
            }
            Node::Select(condition, a, b) => {
                let [condition, a, b] =
                    [condition, a, b].map(|part| self.operand(part, Binding::And));
                (format!("{condition} ? {a} : {b}"), Binding::Choice)
            }
            Node::Cast(a) => self.cast(a, ty),
            Node::Bitcast(a)
                if !ty.vector && (a.ty.dtype == DType::F32 || ty.dtype == DType::F32) =>
            {
                self.apply(&format!("{}_as_{ty}", a.ty), [a])
            }
            // A narrow float is an unsigned integer to C.
            Node::Bitcast(a) if !ty.vector && is_unsigned(a.ty.dtype) && is_unsigned(ty.dtype) => {
                self.spell(a)
            }
            Node::Bitcast(a) => self.prefix(&format!("({})", self.type_name(ty)), a),
            Node::Splat(a) => self.apply(&format!("splat_{}", ty.dtype), [a]),
            Node::Call(function, args) => {
                let args = args.iter().map(|arg| self.expr(arg)).join(", ");
                atom(format!("{}({args})", self.intrinsic(*function)))
            }
        }
    }

    fn float(&self, x: f32) -> String {
        match x {
            f32::INFINITY => self.using("INFINITY"),
            f32::NEG_INFINITY => format!("-{}", self.using("INFINITY")),
            _ if x.is_nan() => self.using("NAN"),
            _ => format!("{x:?}f"),
        }
    }

    fn cast(&self, from: &Expr, to: Type) -> (String, Binding) {
        if let Node::Deref(pointer) = &*from.node
            && to.vector
            && from.ty.dtype == DType::BF16
        {
            self.apply("load_bf16_as_f32", [pointer])
        } else if from.ty.dtype.is_narrow_float()
            || to.dtype.is_narrow_float()
            || (to.vector && from.ty.dtype.size().min(to.dtype.size()) < 4)
        {
            self.apply(&format!("{}_to_{}", from.ty, to.dtype), [from])
        } else if to.vector {
            let (from, to) = (self.expr(from), self.type_name(to));
            (format!("__builtin_convertvector({from}, {to})"), Binding::Atom)
        } else {
            self.prefix(&format!("({})", self.type_name(to)), from)
        }
    }

    fn unary(&self, op: Unary, a: &Expr) -> (String, Binding) {
        let function = match op {
            Unary::Neg => return self.prefix("-", a),
            Unary::Not if a.ty == DType::Bool.into() => return self.prefix("!", a),
            Unary::Not => return self.prefix("~", a),
            Unary::Abs => "fabsf",
            Unary::Exp => "expf",
            Unary::Exp2 if self.target.is_cuda() => "exp2_ftz",
            Unary::Exp2 => "exp2f",
            Unary::Ln => "logf",
            Unary::Ln1p => "log1pf",
            Unary::Sqrt => "sqrtf",
            Unary::Rsqrt => "rsqrtf",
            Unary::Recip => "recipf",
            Unary::Round => "rintf",
        };
        self.apply(&format!("{}{function}", if a.ty.vector { "v" } else { "" }), [a])
    }

    fn binary(&self, op: Binary, a: &Expr, b: &Expr) -> (String, Binding) {
        let logical = a.ty == DType::Bool.into();
        let (sign, binding) = match op {
            Binary::Min => return self.extreme("min", a, b),
            Binary::Max => return self.extreme("max", a, b),
            Binary::And if logical => ("&&", Binding::And),
            Binary::Or if logical => ("||", Binding::Or),
            Binary::Add | Binary::Sub => (op.spelling(), Binding::Sum),
            Binary::Mul | Binary::Div | Binary::Rem => (op.spelling(), Binding::Product),
            _ if op.compares() => (op.spelling(), Binding::Comparison),
            _ => (op.spelling(), Binding::Bits),
        };
        let (left, right) = match binding {
            Binding::Sum => (Binding::Sum, Binding::Product),
            Binding::Product => (Binding::Product, Binding::Prefix),
            Binding::Comparison => (Binding::Sum, Binding::Sum),
            Binding::And => (Binding::And, Binding::And),
            Binding::Or => (Binding::Comparison, Binding::Comparison),
            _ => (Binding::Prefix, Binding::Prefix),
        };
        (format!("{} {sign} {}", self.operand(a, left), self.operand(b, right)), binding)
    }

    fn extreme(&self, which: &str, a: &Expr, b: &Expr) -> (String, Binding) {
        let dtype = if b.ty.dtype == DType::I64 { DType::I64 } else { a.ty.dtype };
        let name = match (self.target.is_cuda(), dtype) {
            (true, DType::F32) => format!("f{which}f"),
            (true, _) => which.into(),
            (false, _) => format!("{}{which}_{dtype}", if a.ty.vector { "v" } else { "" }),
        };
        self.apply(&name, [a, b])
    }
}

fn is_unsigned(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::U16) || dtype.is_narrow_float()
}

fn literal(text: String) -> (String, Binding) {
    let binding = if text.starts_with('-') { Binding::Prefix } else { Binding::Atom };
    (text, binding)
}

fn integer(n: i64, dtype: DType) -> String {
    match dtype {
        DType::U32 if n > 255 => format!("{n:#010x}u"),
        DType::U32 => format!("{n}u"),
        // C reads -2147483648 as the negation of a `long`.
        DType::I32 if n == i64::from(i32::MIN) => "(-2147483647 - 1)".into(),
        _ => n.to_string(),
    }
}

/// A C string literal. Octal escapes can't run into what follows, nor form a trigraph
/// or look like a comment.
fn string(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'\n' => "\\n".into(),
        b' '..=b'~' if !b"\"\\?/".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.format(""))
}
