//! One warp's 16 rows of a `wgmma`.
//!
//! A descriptor's matrix is made of *core matrices*, each of eight rows of 16 bytes. The fragments
//! of A and D in registers are those of `mma.sync`, side by side.

use multiversion::multiversion;

use super::bulk::CHUNK;
use super::locate::{Addresses, Request};
use super::mma::{Plane, plane};
use super::registers::Origin;
use super::stage::staged;
use super::warpgroup::WARPS;
use super::{Outcome, Turn};
use crate::address::{self, SHARED_WINDOW};
use crate::check::order::NodeId;
use crate::check::shadow::Kind;
use crate::code::{OperandA, Reg, SharedOperand, Wgmma, Window};
use crate::float::f32_to_f16;
use crate::lanes::{self, ALL, Lanes, Row, WARP};
use crate::tensor_map::swizzled;
use crate::types::{Type, low_bits};

const ROWS: usize = 16;
const DEPTH_BITS: u32 = 256;

/// Where a matrix lies in shared memory.
struct Descriptor {
    start: u32,
    leading: u32,
    stride: u32,
    /// The bytes of a swizzled row, or 0.
    swizzle: u32,
    /// The 128-byte line at which the swizzle's pattern starts.
    first_line: u32,
}

impl Descriptor {
    /// The address of a chunk of a K-major matrix: one `half` of the k extent of one `row`.
    fn along_depth(&self, row: u32, half: u32) -> u64 {
        let (pitch, step) =
            if self.swizzle == 0 { (CHUNK, self.leading) } else { (self.swizzle, CHUNK) };
        self.address(row % 8 * pitch + row / 8 * self.stride + half * step)
    }

    /// The address of a chunk of an MN-major matrix: the eight rows from `8 * eighth` on, at one
    /// `k`.
    fn along_rows(&self, eighth: u32, k: u32) -> u64 {
        self.address(match self.swizzle / CHUNK {
            0 => eighth * self.stride + k % 8 * CHUNK + k / 8 * self.leading,
            chunks => {
                let across = eighth % chunks * CHUNK + eighth / chunks * self.leading;
                across + k % 8 * self.swizzle + k / 8 * self.stride
            }
        })
    }

    fn address(&self, offset: u32) -> u64 {
        address::join(swizzled(self.start + offset, self.swizzle, self.first_line), SHARED_WINDOW)
    }
}

/// Up to 32 rows of A or columns of B.
struct Panel {
    /// One for each k.
    planes: Vec<Plane>,
    /// The rows that have an undefined element.
    undefined: Lanes,
    origin: Option<Origin>,
}

impl Panel {
    fn new(ty: Type) -> Self {
        Self {
            planes: vec![[0.0; WARP]; (DEPTH_BITS / ty.bits) as usize],
            undefined: 0,
            origin: None,
        }
    }
}

type Sums = [Plane; ROWS];

#[multiversion(targets("x86_64+avx2+fma"))]
fn convert(row: &Row, ty: Type, planes: &mut [Plane]) {
    (0..).zip(planes).for_each(|(index, to)| *to = plane(row, ty, index));
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn multiply(a: &[Plane], b: &[Plane], sums: &mut Sums) {
    for (row, sums) in sums.iter_mut().enumerate() {
        let mut sum = [0.0; WARP];
        for (a, b) in a.iter().zip(b) {
            for column in 0..WARP {
                sum[column] += a[row] * b[column];
            }
        }
        *sums = sum;
    }
}

impl Turn<'_, '_> {
    pub(super) fn wgmma(&mut self, op: &Wgmma, event: NodeId) -> Outcome {
        let count = (ROWS * op.columns) as u64 * u64::from(DEPTH_BITS / op.a_type.bits);
        self.machine.counters.count_multiply_adds(count, op.a_type.bits);
        self.require_defined(op.accumulates, ALL, "whether a `wgmma` accumulates")?;
        let mut async_thread = self.async_thread_of(ALL).until(event);
        // The instruction is `.sync.aligned`, so it follows all that any of the warp's lanes have
        // done.
        async_thread.who.warp_sync_time = self.machine.order.tick();
        self.run_as(async_thread, |turn| {
            let mut a = match &op.a {
                OperandA::Registers(a) => turn.panel_in_registers(a, op.a_type),
                OperandA::Shared(a) => {
                    turn.panel(*a, op.a_type, turn.warp.index() % WARPS * ROWS, ROWS)?
                }
            };
            if op.negates {
                a.planes.as_flattened_mut().iter_mut().for_each(|value| *value = -*value);
            }
            let mut sums = [[0.0; WARP]; ROWS];
            for first in (0..op.columns).step_by(WARP) {
                let count = (op.columns - first).min(WARP);
                let b = turn.panel(op.b, op.b_type, first, count)?;
                multiply(&a.planes, &b.planes, &mut sums);
                for eighth in 0..count / 8 {
                    turn.accumulate(op, first / 8 + eighth, &sums, [&a, &b]);
                }
            }
            Ok(())
        })
    }

    fn descriptor(&mut self, reg: Reg) -> Outcome<Descriptor> {
        self.require_defined(reg, ALL, "a matrix descriptor")?;
        let bits = self.warp.registers.get(reg, 0);
        let field = |shift: u32| (bits >> shift & 0x3fff) as u32 * CHUNK;
        let start = address::offset_in_descriptor(field(0));
        // A descriptor doesn't say which variable it points into. It is the dynamic memory or else,
        // since static variables are in ascending order, the last one to start there or before.
        let variables = &self.machine.job.kernel.shared;
        let holds = |at: &usize| variables[*at].range.start <= start;
        let variable = Some(0).filter(holds).or((1..variables.len()).rfind(holds)).unwrap_or(0);
        Ok(Descriptor {
            start: address::of_shared(variable, start),
            leading: field(16),
            stride: field(32),
            swizzle: [0, 128, 64, 32][(bits >> 62) as usize],
            first_line: (bits >> 49 & 7) as u32,
        })
    }

    /// Reads `count` rows of a matrix, from row `first` on.
    fn panel(
        &mut self,
        factor: SharedOperand,
        ty: Type,
        first: usize,
        count: usize,
    ) -> Outcome<Panel> {
        let (descriptor, mut panel) = (self.descriptor(factor.descriptor)?, Panel::new(ty));
        let (request, first) = (Request::of(Kind::Read, Window::Shared, CHUNK), first as u32);
        let (lanes, per_word) = (low_bits(count as u32) as Lanes, (32 / ty.bits) as usize);
        for half in 0..2 {
            let addresses =
                Addresses::from_fn(count, |lane| match (factor.transposed, lane as u32) {
                    (false, lane) => descriptor.along_depth(first + lane, half),
                    (true, lane) => descriptor.along_rows((first + lane) / 8, 8 * half + lane % 8),
                });
            self.read(request, &addresses, lanes)?;
            let registers = &self.warp.registers;
            let planes = &mut panel.planes[half as usize * 4 * per_word..][..4 * per_word];
            for (index, word) in staged(CHUNK).enumerate() {
                convert(registers.row(word.low), ty, &mut planes[index * per_word..][..per_word]);
                for lane in lanes::each(registers.undefined(word) & lanes) {
                    let unknown = registers.unknown(word, lane);
                    let halves =
                        Lanes::from(unknown as u16 != 0) | Lanes::from(unknown >> 16 != 0) << 1;
                    panel.undefined |= if factor.transposed {
                        halves << (lane / 8 * 8 + 2 * index)
                    } else {
                        1 << lane
                    };
                    panel.origin = panel.origin.or(registers.origin(&[word], lanes));
                }
            }
            if factor.transposed {
                // Lane 8e + k has read rows 8e to 8e + 7 at one k.
                let read: [Plane; 8] = std::array::from_fn(|row| planes[row]);
                for (k, plane) in planes.iter_mut().enumerate() {
                    *plane = lanes::row_of(|row| read[row % 8][row / 8 * 8 + k]);
                }
            }
        }
        Ok(panel)
    }

    fn panel_in_registers(&self, a: &[Reg], ty: Type) -> Panel {
        let (registers, mut panel, per_word) =
            (&self.warp.registers, Panel::new(ty), (32 / ty.bits) as usize);
        for (word, planes) in panel.planes.chunks_mut(per_word).enumerate() {
            let source = |row: usize| (a[word / 4 * 2 + row / 8 % 2], row % 8 * 4 + word % 4);
            let rows = lanes::row_of(|row| registers.row(source(row).0.low)[source(row).1]);
            convert(&rows, ty, planes);
            for row in 0..ROWS {
                panel.undefined |= (registers.undefined(source(row).0) >> source(row).1 & 1) << row;
            }
        }
        panel.origin = registers.origin(a, ALL);
        panel
    }

    /// Adds eight columns of the sums, from column `8 * eighth` of the whole product, to D.
    fn accumulate(&mut self, op: &Wgmma, eighth: usize, sums: &Sums, [a, b]: [&Panel; 2]) {
        let registers = &mut self.warp.registers;
        let (adds, is_half) = (registers.row(op.accumulates.low)[0] != 0, op.d_type.bits == 16);
        let count = if is_half { 2 } else { 4 };
        for (index, &reg) in op.d[eighth * count..][..count].iter().enumerate() {
            let (lower, odd) = if is_half { (index, 0) } else { (index / 2, index % 2) };
            let place = |lane: usize| (lower * 8 + lane / 4, eighth % 4 * 8 + lane % 4 * 2 + odd);
            let sum = |lane: usize, next: usize| {
                sums[place(lane).0 % ROWS][(place(lane).1 + next) % WARP]
            };
            let old = if adds { *registers.row(reg.low) } else { [0; WARP] };
            let new: Row = if is_half {
                let old = [0, 1].map(|half| plane(&old, op.d_type, half));
                let half = |lane, at: usize| u32::from(f32_to_f16(old[at][lane] + sum(lane, at)));
                lanes::row_of(|lane| half(lane, 0) | half(lane, 1) << 16)
            } else if op.d_type == Type::S32 {
                let add = if op.saturate { i32::saturating_add } else { i32::wrapping_add };
                lanes::row_of(|lane| add(old[lane] as i32, sum(lane, 0) as i32) as u32)
            } else {
                lanes::row_of(|lane| (f32::from_bits(old[lane]) + sum(lane, 0)).to_bits())
            };
            let inherits = adds && registers.undefined(reg) != 0;
            if !inherits && a.undefined | b.undefined == 0 {
                registers.write(reg.low, &new, ALL);
                continue;
            }
            let inherited = if inherits { registers.unknown_row(reg.low) } else { [0; WARP] };
            let origin = a.origin.or(b.origin).or(registers.origin(&[reg], ALL));
            let unknown = lanes::row_of(|lane| {
                let (row, column) = place(lane);
                let element = |next: usize, bits: u32| {
                    let tainted =
                        lanes::has(a.undefined, row) || lanes::has(b.undefined, column + next);
                    if tainted || inherited[lane] & bits != 0 { bits } else { 0 }
                };
                if is_half { element(0, 0xffff) | element(1, 0xffff << 16) } else { element(0, !0) }
            });
            registers.write(reg.low, &new, ALL);
            registers.taint(reg.low, &unknown, ALL, origin);
        }
    }
}
