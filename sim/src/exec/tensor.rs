//! Reads a tensor map, and finds the 16-byte chunks of the box that a copy names.

use super::async_thread::{AsyncThread, Proxy};
use super::bulk::{CHUNK, Move, Plan};
use super::locate::{Addresses, Request};
use super::stage::staged;
use super::{Outcome, Turn};
use crate::address::{MAX_SHARED_BYTES, SHARED_WINDOW};
use crate::check::shadow::Kind;
use crate::code::{Address, Reg, Window};
use crate::lanes::{self, Lanes};
use crate::tensor_map::{MAP_BYTES, swizzled};
use crate::{FaultKind, TensorMap, address};

const MAP_ALIGNMENT: u64 = 64;
const BOX_ALIGNMENT: u64 = 128;
const MAP_CHUNKS: usize = MAP_BYTES / CHUNK as usize;
const MAP_LANES: Lanes = (1 << MAP_CHUNKS) - 1;
/// A NaN in every float type.
const NAN_FILL: u32 = 0x7ff7_7ff7;

fn chunks_of_map(map: u64) -> Addresses {
    Addresses::from_fn(MAP_CHUNKS, |index| map.wrapping_add(index as u64 * u64::from(CHUNK)))
}

impl Turn<'_, '_> {
    /// `tensormap.cp_fenceproxy`'s copy, which the warp makes once.
    pub(super) fn copy_map(&mut self, [to, from]: [Address; 2], lanes: Lanes) -> Outcome {
        let lane = lanes::first(lanes);
        let (target, source) = (self.address_of(to, lane)?, self.address_of(from, lane)?);
        let async_thread = self.async_thread_of(1 << lane);
        self.run_as(async_thread, |turn| {
            turn.read(Request::new(Kind::Read, from, CHUNK), &chunks_of_map(source), MAP_LANES)?;
            turn.write(Request::new(Kind::Write, to, CHUNK), &chunks_of_map(target), MAP_LANES)
        })
    }

    fn read_map(&mut self, address: u64, lane: usize) -> Outcome<TensorMap> {
        self.require_aligned(address, MAP_ALIGNMENT, "a tensor map", lane)?;
        let async_thread =
            AsyncThread { proxy: Proxy::TensorMap(address), ..self.async_thread_of(1 << lane) };
        let request = Request::of(Kind::Read, Window::Generic, CHUNK);
        self.run_as(async_thread, |turn| turn.read(request, &chunks_of_map(address), MAP_LANES))?;
        let words: Vec<_> = staged(CHUNK).collect();
        let registers = &self.warp.registers;
        if words.iter().any(|&word| registers.undefined(word) & MAP_LANES != 0) {
            let summary = "a tensor map has undefined bytes";
            self.undefined_use(&[], 1 << lane, summary, "copies through it", Some(address));
            return Err(self.abandon());
        }
        let bytes = std::array::from_fn(|at| {
            registers.row(words[at / 4 % 4].low)[at / CHUNK as usize].to_le_bytes()[at % 4]
        });
        let map = match (address >> 32) as u32 {
            SHARED_WINDOW => Err("it must not lie in shared memory".into()),
            _ => TensorMap::decode(&bytes),
        };
        map.map_err(|rule| {
            let (summary, place) =
                (format!("a tensor map is not valid: {rule}"), self.place(address));
            self.fault(FaultKind::Trap, summary, "copies through it", 1 << lane, place)
        })
    }

    fn require_aligned(&mut self, address: u64, to: u64, what: &str, lane: usize) -> Outcome {
        if address.is_multiple_of(to) {
            return Ok(());
        }
        let (summary, place) =
            (format!("{what} is not aligned to {to} bytes"), self.place(address));
        Err(self.fault(FaultKind::Misaligned, summary, "copies", 1 << lane, place))
    }

    /// Plans a tensor copy. Whichever of `to` and `from` is global is the address of the map.
    pub(super) fn plan_box(
        &mut self,
        loads: bool,
        to: u64,
        from: u64,
        corner: &[Reg],
        lane: usize,
    ) -> Outcome<Plan> {
        let (map, shared) = if loads { (from, to) } else { (to, from) };
        let map = self.read_map(map, lane)?;
        self.require_aligned(shared, BOX_ALIGNMENT, "a box in shared memory", lane)?;
        corner.iter().try_for_each(|&at| self.require_defined(at, 1 << lane, "a coordinate"))?;
        let corner: Vec<_> =
            corner.iter().map(|&at| i64::from(self.warp.registers.get(at, lane) as i32)).collect();
        let (element, rank) = (map.element(), map.dims.len());
        let size = element.map_or(1, |ty| ty.bytes().into());
        let (kind, summary) = if corner.len() != rank {
            let given = corner.len();
            (
                FaultKind::Trap,
                format!("a copy gives {given} coordinates to a tensor map of rank {rank}"),
            )
        } else if corner[0] * size % i64::from(CHUNK) != 0 {
            let start = corner[0] * size;
            (
                FaultKind::Misaligned,
                format!("a box starts {start} bytes into a row, and not at a multiple of {CHUNK}"),
            )
        } else if !loads && corner.iter().any(|&at| at < 0) {
            (
                FaultKind::OutOfBounds,
                format!("a tensor store has the negative coordinates {corner:?}"),
            )
        } else {
            let chunks = chunks_of_box(&map, size, &corner, shared as u32);
            let moves = chunks.into_iter().map(|(global, shared, len)| {
                let shared = address::join(shared, SHARED_WINDOW);
                let (to, from) = if loads { (shared, global) } else { (global, shared) };
                Move { to, from, len }
            });
            let fill = if map.fill_nan { NAN_FILL } else { 0 };
            return Ok(Plan { moves: moves.collect(), fill, element });
        };
        Err(self.fault(kind, summary, "copies", 1 << lane, None))
    }
}

/// Each chunk's global and shared address, and how many of its bytes lie inside the tensor.
fn chunks_of_box(map: &TensorMap, size: i64, corner: &[i64], start: u32) -> Vec<(u64, u32, u32)> {
    let row_bytes = map.box_dims[0] * size as u32;
    // A row that is narrower than the swizzle still takes up all of it.
    let pitch = row_bytes.max(map.swizzle);
    let count = |axis: usize| map.box_dims[axis].div_ceil(map.element_strides[axis]);
    let rows: u64 = (1..corner.len()).map(|axis| u64::from(count(axis))).product();
    let mut chunks = Vec::new();
    // A larger box overruns shared memory within these rows, so the rest need no plan.
    for row in 0..rows.min((MAX_SHARED_BYTES / pitch + 2).into()) as u32 {
        let (mut rest, mut global, mut inside) = (row, map.address, true);
        for (axis, first) in corner.iter().enumerate().skip(1) {
            let at = first + i64::from(rest % count(axis) * map.element_strides[axis]);
            rest /= count(axis);
            inside &= (0..map.dims[axis] as i64).contains(&at);
            global = global.wrapping_add(map.strides[axis - 1].wrapping_mul(at as u64));
        }
        for offset in (0..row_bytes).step_by(CHUNK as usize) {
            let along = corner[0] * size + i64::from(offset);
            let left = if inside && along >= 0 { map.dims[0] as i64 * size - along } else { 0 };
            chunks.push((
                global.wrapping_add_signed(along),
                swizzled(start.wrapping_add(row * pitch + offset), map.swizzle, 0),
                left.clamp(0, CHUNK.into()) as u32,
            ));
        }
    }
    chunks
}
