//! `wmma`, decoded to ordinary loads and stores and to `mma.sync` instructions.
//!
//! The ISA doesn't say which lane holds which element. Here a `wmma` fragment is several `mma.sync`
//! fragments side by side, as on sm_80 and later.

use super::matrix::{UNSUPPORTED, element_type};
use super::{Decoded, Decoder};
use crate::code::{Address, Flow, Matrix, Mma, Op, Reg, Regs, Transfer};
use crate::float::Format;
use crate::ptx::ast::Operand;
use crate::types::{Type, low_bits};

/// Of a matrix's address, and of the bytes between its rows or columns.
const ALIGNMENT: u32 = 16;

#[derive(Clone, Copy)]
struct Shape {
    m: u32,
    n: u32,
    k: u32,
}

/// How a matrix is spread over a warp. A *line* is a row of A, C or D, or a column of B. Each
/// register holds `run` consecutive elements of a line. Lane `4g + t` is `g` lines and `run * t`
/// elements on from lane 0.
struct Fragment {
    ty: Type,
    run: u32,
    /// For each register, the line and the element along it at which lane 0 starts.
    corners: Vec<(u32, u32)>,
    /// Whether an accumulator's elements are too wide to share a register, so that a run takes two.
    is_split: bool,
}

impl Fragment {
    fn factor(ty: Type, is_a: bool, Shape { m, n, k }: Shape) -> Self {
        let run = (32 / ty.bits).max(1);
        let steps = || (0..k).step_by(4 * run as usize);
        let corners = if is_a {
            steps().flat_map(|k| (0..m).step_by(8).map(move |row| (row, k))).collect()
        } else {
            (0..n).step_by(8).flat_map(|column| steps().map(move |k| (column, k))).collect()
        };
        Self { ty, run, corners, is_split: false }
    }

    fn accumulator(ty: Type, Shape { m, n, .. }: Shape) -> Self {
        let (is_split, mut corners) = (ty.bits > 16, Vec::new());
        for column in (0..n).step_by(8) {
            for row in (0..m).step_by(8) {
                corners.extend((0..=u32::from(is_split)).map(|next| (row, column + next)));
            }
        }
        Self { ty, run: 2, corners, is_split }
    }

    /// The type of its registers.
    fn carrier(&self) -> Type {
        Type::unsigned(self.ty.bits.max(32))
    }

    /// An A or B fragment in f16 always has eight registers, and repeats itself to fill them.
    fn registers(&self, is_factor: bool) -> usize {
        if is_factor && self.ty.format() == Some(Format::F16) { 8 } else { self.corners.len() }
    }
}

fn takes_factor(ty: Type, Shape { m, n, k }: Shape) -> bool {
    match (ty.format(), ty.bits) {
        (Some(Format::F16 | Format::BF16), _) | (None, 8) => {
            matches!((m, n, k), (16, 16, 16) | (32, 8, 16) | (8, 32, 16))
        }
        (Some(Format::TF32), _) => (m, n, k) == (16, 16, 8),
        (Some(Format::F64), _) => (m, n, k) == (8, 8, 4),
        (None, 1 | 4) => (m, n, k) == (8, 8, 128 / ty.bits),
        _ => false,
    }
}

fn is_accumulator(ty: Type) -> bool {
    ty == Type::S32 || matches!(ty.format(), Some(Format::F16 | Format::F32 | Format::F64))
}

impl<'a> Decoder<'a, '_> {
    pub(super) fn wmma(&mut self) -> Decoded {
        self.modifiers.one_of(&["sync"])?;
        self.modifiers.take("aligned");
        let shape = self.modifiers.find(|word| {
            let (m, rest) = word.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k')?;
            let side = |text: &str| text.parse().ok().filter(|side| [8, 16, 32].contains(side));
            Some(Shape { m: side(m)?, n: side(n)?, k: k.parse().ok()? })
        });
        let shape = shape.ok_or("its shape is not supported")?;
        match self.modifiers.one_of(&["load", "store", "mma"])? {
            "mma" => self.multiply_fragments(shape),
            verb => self.move_fragment(shape, verb == "load"),
        }
    }

    fn multiply_fragments(&mut self, shape: Shape) -> Decoded {
        // The layouts said how memory was read, and make no difference to the fragments.
        for _ in 0..2 {
            self.modifiers.one_of(&["row", "col"])?;
        }
        self.modifiers.take("rn");
        let saturate = self.modifiers.take("satfinite");
        let types: Vec<_> = std::iter::from_fn(|| self.modifiers.find(element_type)).collect();
        let [d_type, a_type, b_type, c_type] = match (&types[..], Type::named("f16")) {
            (&[d, c], Some(half)) => [d, half, half, c],
            (&[d, a, b, c], _) => [d, a, b, c],
            _ => return Err("expected two types or four".into()),
        };
        self.require_and_popc(a_type)?;
        let is_like = |ty: Type| {
            is_accumulator(ty)
                && ty.format().is_some() == a_type.format().is_some()
                && (ty.bits == 64) == (a_type.bits == 64)
        };
        if !(takes_factor(a_type, shape) && a_type == b_type && is_like(c_type) && is_like(d_type))
        {
            return Err(UNSUPPORTED.into());
        }
        let [d, a, b, c] = self.operands()?;
        let mut read = |operand, of: Fragment, is_factor| {
            self.values(operand, of.carrier(), of.registers(is_factor))
        };
        let a = read(a, Fragment::factor(a_type, true, shape), true)?;
        let b = read(b, Fragment::factor(b_type, false, shape), true)?;
        let c = read(c, Fragment::accumulator(c_type, shape), false)?;
        let sums = Fragment::accumulator(d_type, shape);
        let d = self.destinations(d, sums.carrier(), sums.registers(false))?;

        let (groups, steps) =
            (shape.m as usize / 8, (shape.k / 4 / (32 / a_type.bits).max(1)) as usize);
        let row_groups = groups.min(2);
        for column in 0..shape.n as usize / 8 {
            for row in (0..groups).step_by(row_groups) {
                let part = |all: &[Reg], ty: Type| {
                    let each = if ty.bits == 16 { 1 } else { 2 };
                    Regs::from_slice(&all[(column * groups + row) * each..][..row_groups * each])
                };
                let rows = (0..steps).flat_map(|step| &a[step * groups + row..][..row_groups]);
                let mma = Mma {
                    a: rows.copied().collect(),
                    b: b[column * steps..][..steps].into(),
                    c: part(&c, c_type),
                    d: part(&d, d_type),
                    row_groups,
                    depth: shape.k,
                    a_type,
                    b_type,
                    c_type,
                    d_type,
                    saturate,
                };
                self.ops.push(Op::Matrix(Box::new(Matrix::Multiply(Box::new(mma)))));
            }
        }
        Ok(())
    }

    fn move_fragment(&mut self, shape: Shape, loads: bool) -> Decoded {
        let matrix = self.modifiers.one_of(if loads { &["a", "b", "c"] } else { &["d"] })?;
        let by_rows = self.modifiers.choice(&[("row", true), ("col", false)])?;
        let (window, is_factor) = (self.modifiers.window(), matches!(matrix, "a" | "b"));
        let ty = self.modifiers.find(element_type).ok_or("its type is missing or not supported")?;
        // Whether a line of the fragment is contiguous in memory.
        let is_along = by_rows != (matrix == "b");
        let fragment = match is_factor {
            true if takes_factor(ty, shape) && (is_along || ty.bits >= 8) => {
                Fragment::factor(ty, matrix == "a", shape)
            }
            false if is_accumulator(ty) => Fragment::accumulator(ty, shape),
            _ => return Err(UNSUPPORTED.into()),
        };
        let (registers, address, stride) = match (loads, &self.statement.operands[..]) {
            (true, [registers, address, stride @ ..])
            | (false, [address, registers, stride @ ..])
                if stride.len() <= 1 =>
            {
                (registers, self.address(address, window)?, stride.first())
            }
            _ => return Err("wrong operands".into()),
        };
        let dense = match (matrix, by_rows) {
            ("a", true) | ("b", false) => shape.k,
            (_, true) => shape.n,
            (_, false) => shape.m,
        };
        let (origin, pitch) = self.lane_origin(address, stride, dense, &fragment, is_along)?;
        let (carrier, count) = (fragment.carrier(), fragment.registers(is_factor));
        let registers = match loads {
            true => self.destinations(registers, carrier, count)?,
            false => self.values(registers, carrier, count)?,
        };
        // The lanes access each other's bytes, so the warp synchronises before and after.
        self.ops.push(Op::Matrix(Box::new(Matrix::Converge)));
        self.sync_warp();
        for (&register, &(line, place)) in registers.iter().zip(&fragment.corners) {
            let mut element = |next: u32| {
                let (major, minor) =
                    if is_along { (line, place + next) } else { (place + next, line) };
                let (base, lines) = (self.temporary(64), self.constant(major.into()));
                let operands = [(pitch, Type::U32), (lines, Type::U32), (origin, Type::U64)];
                self.compute(
                    "mad.wide.u32",
                    (base, Type::U64),
                    &operands,
                    Flow::Product,
                    |[a, b, c, _]| (a * b).wrapping_add(c),
                );
                Address { base, offset: (minor * ty.bits / 8).into(), ..address }
            };
            let parts = if is_along || fragment.is_split { 1 } else { fragment.run };
            let parts: Vec<_> = (0..parts).map(&mut element).collect();
            self.move_register(register, &parts, loads);
        }
        let (distinct, repeats) = registers.split_at(fragment.corners.len());
        for (&to, &from) in repeats.iter().zip(distinct.iter().cycle()).filter(|_| loads) {
            self.copy(to, from, Type::U32);
        }
        self.sync_warp();
        Ok(())
    }

    /// The address of each lane's first element, and the bytes from one row or column to the next.
    fn lane_origin(
        &mut self,
        address: Address,
        stride: Option<&Operand<'a>>,
        dense: u32,
        fragment: &Fragment,
        is_along: bool,
    ) -> Decoded<(Reg, Reg)> {
        let stride = match stride {
            Some(stride) => self.value(stride, Type::U32)?,
            None => self.constant(dense.into()),
        };
        let (bits, run) = (u64::from(fragment.ty.bits), u64::from(fragment.run));
        let (pitch, origin, lane) =
            (self.temporary(32), self.temporary(64), self.special("%laneid", None)?);
        self.compute(
            "",
            (pitch, Type::U32),
            &[(stride, Type::U32)],
            Flow::Whole,
            move |[n, ..]| n * bits / 8,
        );
        self.add_offset(origin, address.base, address.offset);
        self.ops.push(Op::RequireAligned { values: [origin, pitch], to: ALIGNMENT });
        let operands = [(origin, Type::U64), (pitch, Type::U32), (lane, Type::U32)];
        self.compute(
            "",
            (origin, Type::U64),
            &operands,
            Flow::Whole,
            move |[start, pitch, lane, _]| {
                let (line, place) = (lane / 4, lane % 4 * run);
                let (major, minor) = if is_along { (line, place) } else { (place, line) };
                start.wrapping_add(major * pitch + minor * bits / 8)
            },
        );
        Ok((origin, pitch))
    }

    /// Loads or stores a register in equal parts, the lowest first.
    fn move_register(&mut self, register: Reg, parts: &[Address], loads: bool) {
        let element = Type::unsigned(register.bits / parts.len() as u32);
        let (bits, mut loaded) = (element.bits, Vec::new());
        for (index, &address) in (0..).zip(parts) {
            let value = if parts.len() == 1 { register } else { self.temporary(32) };
            if !loads && parts.len() > 1 {
                let (whole, flow) = ([(register, Type::U32)], Flow::Bits { data: 1 });
                self.compute("", (value, Type::U32), &whole, flow, move |[all, ..]| {
                    all >> (index * bits)
                });
            }
            let values = Regs::from_slice(&[value]);
            let transfer =
                Box::new(Transfer { address, element, values, strong: None, len: bits / 8 });
            self.ops.push(if loads { Op::Load(transfer) } else { Op::Store(transfer) });
            loaded.push((value, Type::U32));
        }
        if loads && parts.len() > 1 {
            self.compute(
                "",
                (register, Type::U32),
                &loaded,
                Flow::Bits { data: 4 },
                move |parts| {
                    parts.iter().rev().fold(0, |all, part| all << bits | part & low_bits(bits))
                },
            );
        }
    }
}
