//! A block's place in the grid, which is a number in mixed radix: the cuts in order, then the rank
//! in the cluster.

use super::{Lower, indices::Global};
use crate::{
    DType,
    ir::{self, CutId, LoopId},
    thread::{self, Builtin, Expr, Intrinsic, Kind, Node},
};

/// The counter of a persistent block's loop. No variable may have this name.
const BLOCK: &str = "block";

impl<'a> Lower<'a> {
    fn own_index(&self) -> Expr {
        Expr::new(Node::Builtin(Builtin::Block), self.backend.index_type)
    }

    /// The block of the grid whose work this one is doing.
    fn block_index(&self) -> Expr {
        self.f.persistent.map_or_else(|| self.own_index(), |_| Expr::name(BLOCK, DType::I32))
    }

    /// A persistent block's loop. Its body begins by computing whichever of the tile's coordinates
    /// it uses.
    pub(super) fn each_tile(&mut self, id: LoopId, body: &'a [ir::Stmt]) {
        let (f, first) = (self.f, self.own_index());
        let all = f.grid.iter().fold(f.cluster.into(), |all: Expr, (cut, _)| all * self.count(cut));
        self.steps[id] = self.block_index() - first.clone();
        let mut body = self.scope(|this| this.block(body));
        for (_, (name, stmt)) in self.prologue.iter().rev().filter(|(key, _)| key.is_of_tile()) {
            if thread::mentions(&body, name) {
                body.insert(0, stmt.clone());
            }
        }
        let (name, ty) = (BLOCK.into(), DType::I32.into());
        let step = Expr::new(Node::Builtin(Builtin::Blocks), DType::I32);
        self.emit(Kind::For { name, ty, range: [first, all], step, unroll: false, body });
    }

    pub(super) fn rank(&mut self) -> Expr {
        self.global(
            Global::Rank,
            |_| "rank".into(),
            DType::I32,
            |this, name| Kind::Let(name, this.own_index() % this.f.cluster),
        )
    }

    /// The blocks along a cut.
    pub(super) fn count(&mut self, id: CutId) -> Expr {
        let (f, (cut, name)) = (self.f, self.f.grid[id]);
        if f.is_cuda() && f.strided == Some(id) {
            let declare = |this: &mut Self, name| {
                let others = f.grid.iter().filter(|other| other.0 != id);
                let across = others.fold(f.cluster.into(), |all: Expr, at| all * this.count(at.0));
                Kind::Let(name, Expr::new(Node::Builtin(Builtin::Blocks), DType::I32) / across)
            };
            let name = format!("{}_blocks", name.unwrap_or("grid"));
            return self.global(Global::Blocks, |_| name, DType::I32, declare);
        }
        (self.affine(&cut.extent.into()) + (cut.piece - 1)) / cut.piece
    }

    /// The pieces of all the cuts after this one, times `unit`.
    fn count_after(&mut self, id: CutId, unit: usize) -> Expr {
        let later = self.f.grid.iter().filter(|other| other.0 > id);
        later.fold(unit.into(), |all: Expr, (other, _)| all * self.count(other))
    }

    /// The number whose digits are this block's pieces, and the weight of the last digit.
    fn tile_number(&mut self) -> (Expr, usize) {
        let f = self.f;
        let Some((id, group)) = f.grouped.filter(|grouped| f.is_cuda() && grouped.1 > 1) else {
            return (self.block_index(), f.cluster);
        };
        let declare = |this: &mut Self, name| {
            let args = [this.block_index() / f.cluster, this.count(id), this.count_after(id, 1)];
            Kind::Let(name, Expr::call(Intrinsic::GroupedOrder { group }, args, DType::I32))
        };
        (self.global(Global::Tile, |_| "tile".into(), DType::I32, declare), 1)
    }

    /// The first index of this block's piece.
    pub(super) fn origin(&mut self, id: CutId) -> Expr {
        let (f, (cut, name)) = (self.f, self.f.grid[id]);
        let suffix = if f.strided == Some(id) { "_first" } else { "0" };
        let name = format!("{}{suffix}", name.unwrap_or("block"));
        let declare = |this: &mut Self, name| {
            let (tile, unit) = this.tile_number();
            let number = tile / this.count_after(id, unit);
            let mut earlier = f.grid.iter().filter(|other| other.0 < id);
            let first = earlier.all(|(other, _)| this.count(other).as_int() == Some(1));
            Kind::Let(name, if first { number } else { number % this.count(id) } * cut.piece)
        };
        self.global(Global::Origin(id), |_| name, self.backend.index_type, declare)
    }
}
