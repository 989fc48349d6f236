//! Exchanges within a warp, or on a CPU: another register, another lane of the vector, a shuffle.

use super::Lower;
use crate::{
    ir::{Binary, Bits, Exchange, Source, ValueId},
    thread::{Builtin, Expr, Intrinsic, Node, Type},
};

/// Applies a rule to a position below `len`.
fn moved(own: Expr, bits: Bits, len: usize) -> Expr {
    let all = len.next_power_of_two() - 1;
    let (kept, flipped) = (all & !bits.cleared, all & bits.flipped);
    let own = match kept {
        0 if !own.ty.vector => return flipped.into(),
        _ if kept == all => own,
        _ => own.binary(Binary::And, kept.into()),
    };
    if flipped == 0 { own } else { own.binary(Binary::Xor, flipped.into()) }
}

impl Lower<'_> {
    /// Defines the whole tile, since each element reads others than its own.
    pub(super) fn exchange(&mut self, id: ValueId, exchange: Exchange) {
        let (f, axes) = (self.f, &self.f.values[id].axes);
        // Elements of a vector that have one source share its shuffle.
        let run = match exchange.source {
            Source::Bits(bits) if f.exchange_lanes(exchange) != Some(Bits::default()) => {
                f.axes[exchange.to].vector.min(1 << bits.cleared.trailing_ones())
            }
            _ => 1,
        };
        self.each_register(axes, &mut |this| {
            if this.backend.simd {
                return this.define(id);
            }
            this.each_lane(this.vector_len(axes), run, |this| {
                this.define(id);
                if run > 1 {
                    let (first, next) = (this.value(id), this.chosen_lane() + 1);
                    this.at_lane(next, |this| {
                        this.each_lane(run - 1, 1, |this| this.assign(id, first));
                    });
                }
            });
        });
    }

    /// The current element of an exchange; on a CPU, its whole vector.
    pub(super) fn exchanged(&mut self, exchange: Exchange) -> Expr {
        let (f, Exchange { value, from, to, source }) = (self.f, exchange);
        let (axis, register) = (&f.axes[from], self.register(to));
        let (vector, simd) = (axis.vector.max(f.axes[to].vector), self.backend.simd);
        let lane = match simd {
            true => Expr::new(Node::Builtin(Builtin::Lanes), Type::WORDS),
            false => self.first_lane(),
        };
        // The registers that it may come from, and its place in their vectors.
        let (registers, place) = match source {
            Source::Bits(bits) => {
                let by_register = bits.map(|mask| mask / axis.width());
                (vec![moved(register, by_register, axis.registers())], moved(lane, bits, vector))
            }
            Source::Member { parity } if vector == 1 => (vec![register * 2 + parity], lane),
            Source::Pair if vector == 1 => (vec![register / 2], lane),
            Source::Member { parity } if simd => {
                (vec![register.clone() * 2, register * 2 + 1], lane * 2 + parity)
            }
            Source::Pair if simd => {
                let before = (register.clone() % 2 * vector).cast(lane.ty.dtype);
                (vec![register / 2], (lane + before) / 2)
            }
            Source::Member { parity } => (vec![register], lane * 2 + parity),
            Source::Pair => (vec![register], lane / 2),
        };
        let may_overshoot = match source {
            Source::Bits(bits) => {
                bits.flipped >= axis.width() && !axis.registers().is_power_of_two()
            }
            Source::Member { .. } => simd && vector > 1 && axis.registers() % 2 == 1,
            Source::Pair => false,
        };
        let read = |this: &mut Self, register: &Expr| {
            let last = axis.registers() - 1;
            let register = register.clone();
            let register =
                if may_overshoot { register.binary(Binary::Min, last.into()) } else { register };
            this.at_register(value, from, register)
        };
        let element = match (vector, simd) {
            (1, _) => read(self, &registers[0]),
            (_, false) => self.at_lane(place, |this| read(this, &registers[0])),
            (_, true) if matches!(*place.node, Node::Builtin(_)) => read(self, &registers[0]),
            (_, true) => {
                let [a, b] = [0, registers.len() - 1].map(|at| read(self, &registers[at]));
                let ty = a.ty;
                Expr::call(Intrinsic::Shuffle(ty.dtype), [a, b, place], ty)
            }
        };
        let (ty, lanes) = (element.ty, f.exchange_lanes(exchange).unwrap_or_default());
        if lanes == Bits::default() {
            return element;
        }
        Expr::call(Intrinsic::ExchangeLanes(lanes), [element], ty)
    }
}
