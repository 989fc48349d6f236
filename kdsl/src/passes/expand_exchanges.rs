//! Takes an exchange through shared memory where registers and shuffles can't make it.

use super::rebuild;
use crate::{
    build::{Builder, Operand, Result},
    ir::{Atom, Binary, Exchange, Function, Home, Kind, Op, Source, ValueId},
};

pub fn run(f: Function) -> Result<Function> {
    rebuild(f, |b, kind, _| {
        if let Kind::Def(id) = kind
            && let Op::Exchange(exchange) = b.f.values[id].op
            && b.f.exchange_lanes(exchange).is_none()
        {
            let shared = b.share(exchange.value, b.f.values[exchange.value].axes.clone())?;
            let buffer = &mut b.f.buffers[shared.buffer];
            buffer.name = Some("exchanged");
            if let Home::Shared(shared) = &mut buffer.home {
                shared.is_short_lived = true;
            }
            let source = source(b, exchange)?;
            let index = b.f.axes[exchange.from].origin.clone() + b.f.affine(source);
            b.f.values[id].op =
                Op::Load(b.index_by(shared, exchange.from, index, &[exchange.to])?);
        }
        b.push(kind);
        Ok(false)
    })
}

/// The position that each element comes from.
fn source(b: &mut Builder, Exchange { to, source, .. }: Exchange) -> Result<ValueId> {
    let steps = match source {
        Source::Bits(bits) if bits.cleared == 0 => vec![(Binary::Xor, bits.flipped as i64)],
        Source::Bits(bits) => {
            vec![(Binary::And, !(bits.cleared as i64)), (Binary::Xor, bits.flipped as i64)]
        }
        Source::Member { parity } => vec![(Binary::Mul, 2), (Binary::Add, parity as i64)],
        Source::Pair => vec![(Binary::Div, 2)],
    };
    let own = b.affine(Atom::Local(to).into(), &[])?;
    let source =
        steps.into_iter().try_fold(own, |at, (op, n)| b.binary(op, at.into(), Operand::Int(n)))?;
    b.f.values[source].name = Some("partner");
    Ok(source)
}
