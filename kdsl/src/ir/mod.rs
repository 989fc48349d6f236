//! The tile IR: what a block does, to whole tiles.
//!
//! Tracing records it, and the passes rewrite it until each statement is something that a thread
//! can do to its own share of a tile. Entities live in arenas; a statement list gives the order.
//!
//! The compiler uses these terms throughout. `axis.rs` has a worked example.
//!
//! - *Piece*: the indices of a dimension that a block holds at one time. Its length is the *span*,
//!   and its first index the *origin*.
//! - *Cut*: the division of a dimension among blocks, and so one dimension of the grid.
//! - *Digit*: a factor of the thread index, such as the warp or the lane.
//! - *Register*: one of the vectors that a thread holds along an axis. A machine register is a
//!   *word*.
//! - *Ragged*: an axis whose piece may reach past the valid indices.
//! - *Unit axis*: one with a single element that all threads hold. Tiles omit such axes.
//! - *Rank*: a block's position in its cluster. The cluster's other blocks are its *peers*.
//! - *Trip*: in names, one iteration of a loop.

mod affine;
mod arena;
mod axis;
mod effects;
mod exchange;
mod facts;
mod function;
mod hopper;
mod masks;
mod memory;
mod statement;
mod text;
mod uses;
mod value;
mod verify;

pub use affine::{Affine, Atom};
pub use arena::{Arena, AxisId, BufferId, CutId, Id, LoopId, RingId, ValueId, VarId, ViewId};
pub use axis::{Axis, Digit, WARP};
pub use effects::Effect;
pub use exchange::{Bits, Exchange, Source};
pub use facts::{Range, gcd};
pub use function::{Entities, Function};
pub use hopper::{
    OperandA, PANEL_ALIGN, PANEL_BYTES, Ring, RingOp, SharedMatrix, TmaLoad, TmaStore, WARP_ROWS,
    WARPGROUP, Wgmma, panel_for,
};
pub use masks::{Less, Matrices};
pub use memory::{Access, Buffer, Home, Shared, Stride};
pub use statement::{Kind, Lanes, Loop, Products, Stmt, Sync, has_exit, put_exits_last};
pub use uses::{Read, contains, walk};
pub use value::{Binary, Op, Unary, Value, Var};
pub use verify::verify;

/// The user's name for something, if the `#[kernel]` macro saw one.
pub type Name = Option<&'static str>;

/// A set of [`CutId`]s, a bit each.
pub type Cuts = u32;

/// The bit of [`Cuts`] for a block's rank in its cluster.
pub const RANK: Cuts = 1 << 31;

impl CutId {
    /// The set of just this cut.
    pub fn bit(self) -> Cuts {
        1 << self.index()
    }
}
