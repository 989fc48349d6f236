//! What the operations of a [`Term`](super::term::Term) do to tiles.

use kdsl::prelude::*;

/// The tile as a float or as an integer, whichever `dtype` is.
pub fn fit(tile: Tile, dtype: DType) -> Tile {
    match (tile.dtype().is_float(), dtype.is_float()) {
        (true, false) => tile.i32(),
        (false, true) => tile.f32(),
        _ => tile,
    }
}

#[helper]
pub fn named(tile: Tile, twice: bool) -> Tile {
    let kept = tile;
    if twice { kept * kept - kept } else { kept }
}

pub fn unary(op: &str, a: Tile) -> Tile {
    match op {
        "neg" => -a.f32(),
        "abs" => a.f32().abs(),
        "exp" => (a.f32() * 0.125).exp(),
        "exp2" => a.f32().minimum(4).exp2(),
        "ln" => (a.f32().abs() + 0.5).ln(),
        "ln_1p" => a.f32().abs().ln_1p(),
        "sqrt" => a.f32().abs().sqrt(),
        "rsqrt" => (a.f32().abs() + 1).rsqrt(),
        "recip" => (a.f32().abs() + 1).recip(),
        "truncated" => (a.f32().bitcast(DType::U32) & 0xffff_0000u32).bitcast(DType::F32).bf16(),
        "round" => a.f32().round(),
        "tanh" => a.f32().minimum(9).tanh(),
        "not" => !a.i32(),
        "abs_i32" => a.i32().abs(),
        "unsigned" => a.f32().abs().u32(),
        "bits" => (a.f32().abs() + 1).bitcast(DType::U32) >> 26,
        _ => unreachable!("no operation is named {op}"),
    }
}

pub fn binary(op: &str, [a, b]: [Tile; 2]) -> Tile {
    // An integer divisor is a single positive number.
    let divisor = || if a.dtype() == DType::F32 { b } else { full(3).cast(a.dtype()) };
    match op {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / divisor(),
        "%" => a % divisor(),
        "min" => a.minimum(b),
        "max" => a.maximum(b),
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        "<<" => a << (b & 3),
        ">>" => a >> b,
        _ => unreachable!("no operation is named {op}"),
    }
}

pub fn choose(test: &str, [a, b, c]: [Tile; 3]) -> Tile {
    let condition = match test {
        "<" => a.lt(b),
        "<=" => a.le(b),
        ">" => a.gt(b),
        ">=" => a.ge(b),
        "==" => a.eq(b),
        "!=" => a.ne(b),
        "and" => a.lt(b) & !c.lt(1),
        "or" => select(a.lt(2), b.gt(c), false) | a.gt(c),
        "xor" => a.lt(b) ^ c.gt(0),
        "count" => return a.lt(b).cast(c.dtype()) + c,
        _ => unreachable!("no operation is named {test}"),
    };
    select(condition, b, c)
}

/// Gives `a`, which is never negative, again, but only if the operation along `k` is right.
#[helper]
pub fn undone(op: &str, a: Tile, k: Axis) -> Tile {
    let is_first = k.index().eq(k.start());
    match op {
        "scan" => {
            let sums = a.cumsum(k);
            sums - sums.at(k, k - 1)
        }
        "sort" => {
            let (sorted, from) = a.sort(k);
            let is_in_order = is_first | sorted.at(k, k - 1).le(sorted);
            let back = View::full(k, a.minimum(0));
            back.at(k, from).store(select(is_in_order, sorted, 1000));
            back.load()
        }
        "top_k" => {
            let rank = axis(2);
            let (top, from) = a.top_k(k, rank);
            let errors = select(from.lt(i32::MAX), a.at(k, from) - top, 0).sum(rank);
            a + errors + top.max(rank) - a.max(k)
        }
        "fetch" => {
            let cells = View::full(k, a.minimum(0) + 3);
            let old = cells.atomic_add(a);
            cells.load() - old
        }
        _ => unreachable!("no operation is named {op}"),
    }
}
