//! Kernels of any length, to see how the compiler scales.

use kdsl::{Error, Program, Target, TensorSpec, prelude::*};

/// What a long kernel repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Work {
    Floats,
    Integers,
    Loads,
    Stores,
    Reductions,
    Loops,
    Axes,
    Masks,
}

#[kernel]
fn long(x: In<2>, y: Out<2>, work: Work, len: usize) {
    let [lane] = threads([32]);
    let k = x.axis(1).over(lane).vector(2);
    let mut tile = x.load((0, k));
    for row in (0..len).map(|row| row % x.dim(0)) {
        let next = match work {
            Work::Floats => tile * 0.5 + 1,
            Work::Integers => tile.i32() + x.load((row, k)).i32(),
            Work::Loads => tile + x.load((row, k)),
            Work::Stores => {
                y.store((row, k), tile);
                tile
            }
            Work::Reductions => tile - tile.max(k),
            Work::Loops => {
                let mut sum = Var::full(k, tile);
                axis(3).steps(2).for_each(|_| sum += 1);
                sum.get()
            }
            Work::Axes => {
                let k = x.axis(1).over(lane).vector(2);
                tile + x.load((row, k)).sum(k)
            }
            Work::Masks => tile.u32() | tile.u32(),
        };
        tile = next;
    }
    if work == Work::Masks {
        tile = dot4(tile, full(1)) + dot4(tile, full(2));
    }
    y.store((0, k), tile.f32());
}

impl Work {
    /// Every kind.
    pub const ALL: [Self; 8] = {
        use Work::*;
        [Floats, Integers, Loads, Stores, Reductions, Loops, Axes, Masks]
    };

    /// Compiles a kernel that does this `len` times.
    pub fn compile(self, len: usize, target: Target) -> Result<Program, Error> {
        let spec = TensorSpec::new(DType::F32, &[1 << 20, 100]);
        let call = Long { work: self, len }.bind(spec, spec);
        kdsl::compile(&call.kernel, &call.args, target.into())
    }
}
