//! The part of a reduction that goes through shared memory: each warp writes its partial result,
//! and each thread combines those of its own elements.
//!
//! In a cluster, a block pushes its partial results into the shared memory of the blocks that need
//! them. That takes only one cluster barrier: no block reads a peer's memory, so each may exit when
//! it is done.

use itertools::Itertools;

use super::{Reduction, fold};
use crate::{
    Size,
    build::{Builder, MAX_UNROLLED, Operand, Result},
    ir::{Access, Affine, Atom, AxisId, Binary, Kind, Shared, VarId},
};

/// If every block needs the result, each receives a copy from every sender. Past this many bytes
/// the blocks read their peers instead, at the price of a second barrier.
const MAX_RECEIVED_BYTES: usize = 8 << 10;

/// Where the partial results go.
#[derive(Clone, Copy)]
enum Route {
    /// Into the block's own memory. If `peers_read`, the cluster's other blocks read them there
    /// too.
    Stay { peers_read: bool },
    /// To every block of the cluster.
    Broadcast,
    /// To the block that has them in its `share` of the axis `whole`.
    Scatter { whole: AxisId, share: AxisId },
}

impl Reduction {
    /// `var` lies over `parts`, and over `held`, which are the kept axes as shuffles left them.
    pub(super) fn exchange(
        &self,
        b: &mut Builder,
        var: VarId,
        parts: Vec<AxisId>,
        held: &[AxisId],
        cluster: bool,
    ) -> Result<VarId> {
        let result = b.f.values[self.result].axes.clone();
        let (partial, name) = (b.read(var), b.f.vars[var].name.replace("partial"));
        // The order in which the readers want the axes, so that neighbouring threads read neighbours.
        let position = |(kept, _): &(AxisId, AxisId)| {
            result.iter().position(|&new| b.f.axes[new].root == b.f.axes[*kept].root)
        };
        let kept = self.kept.iter().copied().zip(held.iter().copied()).sorted_by_key(position);
        let (kept, held): (Vec<_>, Vec<_>) =
            parts.iter().map(|&part| (part, part)).chain(kept).unzip();
        let route = self.route(b, &kept, cluster);
        require_room(b, &parts, cluster, &result)?;

        let sender = cluster.then(|| ranks(b, "from")).transpose()?;
        let slots = sender.filter(|_| !matches!(route, Route::Stay { .. }));
        let stored = kept.iter().map(|&axis| match route {
            Route::Scatter { whole, share } if axis == whole => share,
            _ => axis,
        });
        let axes = slots.into_iter().chain(stored).collect();
        let memory = b.shared_buffer(b.dtype(partial), Shared { axes, ..Shared::default() })?;
        b.f.buffers[memory.buffer].name = Some(if slots.is_some() { "received" } else { "parts" });
        let written = destination(b, &memory, route, &kept, held)?;
        b.push(Kind::Store(written, partial));

        let parts = parts.iter().map(|&part| b.derive(part, |axis| *axis = axis.piece()));
        let layouts = parts.chain(result.iter().copied()).collect_vec();
        let mut read = b.relayout(memory, &layouts)?;
        if let (Route::Stay { peers_read: true }, Some(sender)) = (route, sender) {
            read.axes.insert(0, sender);
            read.peer = Some(Atom::Local(sender).into());
        }
        let terms = b.load(read)?;
        let var = fold(b, self.op, terms, &result)?;
        b.f.vars[var].name = name;
        Ok(var)
    }

    fn route(&self, b: &Builder, axes: &[AxisId], cluster: bool) -> Route {
        let f = &b.f;
        if !cluster {
            return Route::Stay { peers_read: false };
        }
        let with_source = |&new| Some((axes[f.source_of(new, axes).ok()??], new));
        let is_share = |&(whole, share): &(AxisId, AxisId)| {
            let (whole, share) = (&f.axes[whole], &f.axes[share]);
            let span = share.span.unwrap_or(0);
            share.origin.clone() - whole.origin.clone() == Affine::from(Atom::Rank) * span as i64
                && whole.span <= Some(span * f.cluster)
        };
        let shared = f.values[self.result].axes.iter().filter_map(with_source).find(is_share);
        let span = |axis: &AxisId| f.axes[*axis].span.unwrap_or(1);
        let own = axes.iter().map(span).fold(4, usize::saturating_mul);
        match shared {
            Some((whole, share))
                if span(&share) * f.cluster == span(&whole)
                    || own / span(&whole) * span(&share) <= MAX_RECEIVED_BYTES =>
            {
                Route::Scatter { whole, share }
            }
            _ if own <= MAX_RECEIVED_BYTES / f.cluster => Route::Broadcast,
            _ => Route::Stay { peers_read: true },
        }
    }
}

/// Refuses more partial results than a thread can read. The limit on any tile would refuse them too,
/// but would name axes that the user never made.
fn require_room(b: &Builder, parts: &[AxisId], cluster: bool, result: &[AxisId]) -> Result<()> {
    let senders = if cluster { b.f.cluster } else { 1 };
    let each = senders * parts.iter().filter_map(|&part| b.f.axes[part].span).product::<usize>();
    let held: usize = result.iter().map(|&axis| b.f.axes[axis].per_thread()).product();
    if b.f.is_cuda() && each * held > MAX_UNROLLED {
        return b.limit(format!(
            "a thread would combine {each} partial results for each of its {held} elements of this \
             reduction, and the limit is {MAX_UNROLLED} in all; lay the other axes over more \
             threads, or reduce over fewer. A whole warp leaves one partial result if every count \
             in `threads` is a power of two"
        ));
    }
    Ok(())
}

/// An axis over the blocks of the cluster.
fn ranks(b: &mut Builder, name: &'static str) -> Result<AxisId> {
    let axis = b.axis(Size::Static(b.f.cluster))?;
    b.f.axes[axis].name = Some(name);
    Ok(axis)
}

/// Where in `memory` each element of a tile over `held` goes. Those are layouts of `kept`.
fn destination(
    b: &mut Builder,
    memory: &Access,
    route: Route,
    kept: &[AxisId],
    held: Vec<AxisId>,
) -> Result<Access> {
    let index = held.iter().map(|&axis| Atom::Local(axis).into()).collect();
    let mut to = Access { index, axes: held, ..memory.clone() };
    match route {
        Route::Stay { .. } => return Ok(to),
        Route::Broadcast => {
            // Threads that hold the same element each serve another block.
            let idle = b.f.idle_digits(&to.axes).into_iter().flatten().next();
            let receiver = ranks(b, "to")?;
            let receiver = idle.map_or(Ok(receiver), |digit| b.over(receiver, digit))?;
            to.axes.insert(0, receiver);
            to.peer = Some(Atom::Local(receiver).into());
        }
        Route::Scatter { whole, share } => {
            let at = kept.iter().position(|&axis| axis == whole).expect("it is a kept axis");
            let span = Operand::Int(b.span(share, "cluster")? as i64);
            let local = b.affine(to.index[at].clone(), &[])?;
            let owner = b.binary(Binary::Div, local.into(), span)?;
            let place = b.binary(Binary::Rem, local.into(), span)?;
            (b.f.values[owner].name, b.f.values[place].name) = (Some("owner"), Some("place"));
            (to.peer, to.index[at]) = (Some(b.f.affine(owner)), b.f.affine(place));
        }
    }
    to.index.insert(0, Atom::Rank.into());
    Ok(to)
}
