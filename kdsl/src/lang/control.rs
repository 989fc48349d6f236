//! Loops, their state, and the last block to finish.

use super::{
    Axes, Axis, Digit, Indices, Operand, Out, Tile,
    trace::{Handle, POISON, Trace, make, with, with_at},
};
use crate::{
    DType, Location,
    build::Result,
    ir::{self, AxisId, Binary, Buffer, Entities, Kind, LoopId, Stmt, ValueId},
};

/// A tile that a loop can change, with `set`, `+=`, `-=` and `*=`.
#[derive(Debug)]
pub struct Var(pub(super) Handle);

impl Var {
    /// A variable over `axes` that starts as `value`, and has its type.
    #[track_caller]
    pub fn full(axes: impl Axes, value: impl Operand) -> Self {
        Self(make(|t| {
            let (axes, value) = (t.axes(axes)?, value.operand(t)?);
            t.declare(&axes, value)
        }))
    }

    /// A variable of `f32` zeros.
    #[track_caller]
    pub fn zeros(axes: impl Axes) -> Self {
        Self::full(axes, 0.0)
    }

    /// A variable for the language's own library, over the axes of `like` other than `without`.
    #[track_caller]
    pub(super) fn like(
        name: &'static str,
        like: &[Tile],
        without: Option<Axis>,
        value: impl Operand,
    ) -> Self {
        Self(make(|t| {
            let (without, mut axes) = (without.map(|axis| t.get(axis.0)).transpose()?, Vec::new());
            for tile in like {
                axes.extend(&t.f.values[t.get::<ValueId>(tile.0)?].axes);
            }
            axes.retain(|&axis| Some(axis) != without);
            let var = value.operand(t).and_then(|value| t.declare(&axes, value))?;
            t.f.vars[var].name = Some(name);
            Ok(var)
        }))
    }

    /// Its value now.
    #[track_caller]
    pub fn get(&self) -> Tile {
        Tile(make(|t| t.get(self.0).map(|var| t.read(var))))
    }

    /// Replaces its value.
    #[track_caller]
    pub fn set(&mut self, value: impl Operand) {
        self.update(None, value);
    }

    #[track_caller]
    pub(super) fn update(&mut self, op: Option<Binary>, value: impl Operand) {
        with(|t| {
            let (var, value) = (t.get(self.0)?, value.operand(t)?);
            t.update(var, op, value)
        });
    }
}

/// A loop over the pieces of an axis, from [`Axis::steps`], for use in `for`.
///
/// Rust runs the body twice, and both runs must record the same. That catches a body that rebinds
/// a tile, which would otherwise take effect once; such state belongs in a [`Var`].
#[derive(Debug)]
#[must_use = "a loop is recorded by iterating over it"]
pub struct Steps {
    at: Location,
    id: Handle,
    axis: Axis,
    state: State,
}

#[derive(Debug)]
enum State {
    Before,
    FirstTrace(Mark),
    SecondTrace(Mark, Box<(Entities, Vec<Stmt>)>),
    Done,
}

/// The arenas' lengths when the body began.
#[derive(Clone, Copy, Debug)]
struct Mark([usize; 6]);

impl Mark {
    fn of(e: &Entities) -> Self {
        Self([
            e.axes.len(),
            e.values.len(),
            e.vars.len(),
            e.buffers.len(),
            e.loops.len(),
            e.views.len(),
        ])
    }

    /// Takes away what the body made, so that a second trace gets the same ids.
    fn rewind(self, e: &mut Entities) -> Entities {
        let [axes, values, vars, buffers, loops, views] = self.0;
        Entities {
            axes: e.axes.split_off(axes),
            values: e.values.split_off(values),
            vars: e.vars.split_off(vars),
            buffers: e.buffers.split_off(buffers),
            loops: e.loops.split_off(loops),
            views: e.views.split_off(views),
        }
    }

    fn repeats(self, e: &Entities, first: &Entities) -> bool {
        let [axes, values, vars, buffers, loops, _] = self.0;
        // These inherit names, which a `let` in the first trace may have changed outside the body.
        let (axis, buffer) = (
            |axis: &ir::Axis| ir::Axis { name: None, ..axis.clone() },
            |buffer: &Buffer| Buffer { name: None, ..buffer.clone() },
        );
        e.axes.continues_like(axes, &first.axes, axis)
            && e.values.continues_with(values, &first.values)
            && e.vars.continues_with(vars, &first.vars)
            && e.buffers.continues_like(buffers, &first.buffers, buffer)
            && e.loops.continues_with(loops, &first.loops)
    }
}

impl Steps {
    #[track_caller]
    pub(super) fn new(
        axis: Axis,
        cut: impl FnOnce(&mut Trace, AxisId) -> Result<(LoopId, AxisId)>,
    ) -> Self {
        let made = with(|t| {
            let axis = t.get(axis.0)?;
            let (id, piece) = cut(t, axis)?;
            Ok((t.handle(id), t.handle(piece)))
        });
        let (id, piece) = made.unwrap_or((POISON, POISON));
        Self { at: std::panic::Location::caller(), id, axis: Axis(piece), state: State::Before }
    }

    /// Lays each piece [`over`](Axis::over) a digit.
    #[track_caller]
    pub fn over(mut self, digit: Digit) -> Self {
        self.axis = self.axis.over(digit);
        self
    }

    /// Gives each piece a [`vector`](Axis::vector).
    #[track_caller]
    pub fn vector(mut self, elements: usize) -> Self {
        self.axis = self.axis.vector(elements);
        self
    }

    /// Keeps this many copies of what the body [`stage`](super::View::stage)s, and fills the
    /// others while one is in use. A CPU keeps one.
    #[track_caller]
    pub fn stages(self, stages: usize) -> Self {
        with(|t| t.get(self.id).and_then(|id| t.stages(id, stages)));
        self
    }

    fn advance(&mut self, t: &mut Trace) -> Result<Option<Axis>> {
        let (id, axis) = (t.get::<LoopId>(self.id)?, t.get::<AxisId>(self.axis.0)?);
        let state = std::mem::replace(&mut self.state, State::Done);
        if matches!(state, State::FirstTrace(_) | State::SecondTrace(..))
            && t.current_loop() != Some(id)
        {
            return t.invalid("two `steps` loops advance together; nest one inside the other");
        }
        self.state = match state {
            State::Before => State::FirstTrace(Mark::of(&t.f)),
            State::FirstTrace(mark) => {
                let body = t.leave();
                State::SecondTrace(mark, Box::new((mark.rewind(&mut t.f), body)))
            }
            State::SecondTrace(mark, first) => {
                let mut body = t.leave();
                if body != first.1 || !mark.repeats(&t.f, &first.0) {
                    return t.invalid(
                        "this loop's body records something else on its second trip; Rust runs it \
                         only twice, so keep what changes in a `Var`, or derive it from the axis",
                    );
                }
                ir::put_exits_last(&mut body);
                t.push(Kind::Loop(id, body));
                return Ok(None);
            }
            State::Done => return Ok(None),
        };
        t.enter(Some(id));
        Ok(Some(Axis(t.handle(axis))))
    }
}

impl Iterator for Steps {
    type Item = Axis;

    fn next(&mut self) -> Option<Axis> {
        with_at(self.at, |t| self.advance(t)).flatten()
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        if matches!(self.state, State::FirstTrace(_) | State::SecondTrace(..)) {
            with_at(self.at, |t| {
                t.invalid::<()>(
                    "this loop was left by `break` or `return`, which can't be recorded; \
                     bound its axis with `range`, or call `last_trip_if`",
                )
            });
        }
    }
}

/// Runs `body` only if `condition` holds, which is a single comparison that is the same for the
/// whole block. What the body computes leaves it through a [`Var`] or a store. A kernel with a
/// cluster can't use it.
#[track_caller]
pub fn when(condition: Tile, body: impl FnOnce()) {
    let sides = with(|t| {
        let sides = t.get(condition.0).and_then(|condition| t.as_less(condition, "when"))?;
        t.enter(None);
        Ok(sides)
    });
    let Some((low, high)) = sides else { return };
    body();
    with(|t| {
        let body = t.leave();
        t.push(Kind::IfLess(low, high, body));
        Ok(())
    });
}

/// Makes this iteration the last of the loop whose body calls it, if `condition` holds. That is a
/// single comparison, the same for the whole block. The rest of the iteration still runs. A kernel
/// with a cluster can't use it.
#[track_caller]
pub fn last_trip_if(condition: Tile) {
    with(|t| {
        let Some(id) = t.current_loop() else {
            return t.invalid("call `last_trip_if` in the body of a loop, and outside `when`");
        };
        let (low, high) = t.get(condition.0).and_then(|it| t.as_less(it, "last_trip_if"))?;
        if !t.f.loops[id].runs_once() {
            t.push(Kind::LastTripIf(low, high));
        }
        Ok(())
    });
}

/// Runs `body` once, in whichever block gets here last of those that differ only along `along`
/// (and of their clusters). It sees all that they stored before. The blocks that share a
/// [`grid_steps`](Axis::grid_steps) loop are always among them.
///
/// `counter[at]` is an `i32` that belongs to those blocks alone. It must be 0 at the launch, and is
/// 0 again afterwards, so that the launch can be replayed.
///
/// If `at` depends on a block's rank in its cluster, as the `start()` of an axis that the cluster
/// shares does, each rank is counted separately and has a last block of its own. That block sees
/// what its rank stored, and can finish that rank's share, which spreads the final work over as
/// many blocks as a cluster has.
#[track_caller]
pub fn last_block<const N: usize>(
    along: impl Axes,
    counter: Out<N>,
    at: impl Indices<N>,
    body: impl FnOnce(),
) {
    let head = with(|t| {
        let (along, counter) = (t.axes(along)?, counter.access(t, at)?);
        if t.open.len() > 1 {
            return t.invalid("a block finishes once, so move `last_block` to the top level");
        }
        if t.f.buffers[counter.buffer].dtype != DType::I32 || !counter.axes.is_empty() {
            return t.invalid("the counter of `last_block` is a single element of an i32 tensor");
        }
        let (cuts, blocks) = t.blocks_along(&along)?;
        t.enter(None);
        Ok((counter, cuts, blocks))
    });
    let Some((counter, cuts, blocks)) = head else { return };
    body();
    with(|t| {
        let body = t.leave();
        t.push(Kind::LastBlock { counter, cuts, blocks, body });
        Ok(())
    });
}
