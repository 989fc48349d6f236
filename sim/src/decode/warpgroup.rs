//! `wgmma` and `setmaxnreg`.

use rustc_hash::{FxHashMap, FxHashSet};

use super::matrix::{UNSUPPORTED, element_type};
use super::{Decoded, Decoder};
use crate::code::{Matrix, Op, OperandA, RegisterBudget, SharedOperand, Warpgroup, Wgmma};
use crate::float::Format;
use crate::ptx::ast::{Function, Literal, Name, Operand, Statement};
use crate::types::Type;

const REGISTERS_IN_A_MULTIPROCESSOR: u32 = 1 << 16;

/// A register's name, and the scope that declares it.
pub(super) type Declared<'a> = (usize, &'a str);

impl<'a> Decoder<'a, '_> {
    pub(super) fn warpgroup(&mut self) -> Decoded {
        self.whole_warp()?;
        let name = self.modifiers.one_of(if self.statement.opcode == "wgmma" {
            &["mma_async", "fence", "commit_group", "wait_group"]
        } else {
            &["inc", "dec"]
        })?;
        let op = match (name, &self.statement.operands[..]) {
            ("mma_async", _) => Warpgroup::Multiply(Box::new(self.wgmma()?)),
            ("fence", []) => Warpgroup::Fence,
            ("commit_group", []) => Warpgroup::Commit,
            ("wait_group", &[Operand::Literal(Literal::Integer(groups @ 0..=0xffff))]) => {
                Warpgroup::Wait(groups as u32)
            }
            ("inc" | "dec", &[Operand::Literal(Literal::Integer(count))]) => {
                self.modifiers.one_of(&["u32"])?;
                if !(24..=256).contains(&count) || count % 8 != 0 {
                    return Err("the count must be a multiple of 8 from 24 to 256".into());
                }
                Warpgroup::SetRegisters { count: count as u32, increases: name == "inc" }
            }
            _ => return Err("wrong operands".into()),
        };
        self.linker.kernel.is_asynchronous = true;
        self.ops.push(Op::Matrix(Box::new(Matrix::Converge)));
        self.emit(Op::Warpgroup(op))
    }

    fn wgmma(&mut self) -> Decoded<Wgmma> {
        if self.modifiers.take("sp") {
            return Err("sparse `wgmma` is not supported".into());
        }
        let shape = self.modifiers.find(|word| {
            let (columns, depth) = word.strip_prefix("m64n")?.split_once('k')?;
            Some((columns.parse::<usize>().ok()?, depth.parse::<u32>().ok()?))
        });
        let (columns, depth) = shape.ok_or("its shape is not supported")?;
        let saturate = self.modifiers.take("satfinite");
        let mut next = || self.modifiers.find(element_type).ok_or("expected three types");
        let [d_type, a_type, b_type] = [next()?, next()?, next()?];
        self.require_and_popc(a_type)?;
        let legal = a_type.bits == b_type.bits
            && depth == 256 / a_type.bits
            && (8..=256).contains(&columns)
            && columns % 8 == 0
            && accumulates_in(a_type, b_type, d_type);
        if !legal {
            return Err(UNSUPPORTED.into());
        }

        let in_registers = matches!(self.statement.operands.get(1), Some(Operand::Vector(_)));
        let scales = if a_type.format().is_some() { 2 } else { 0 };
        let transposes = if a_type.bits == 16 { 2 - usize::from(in_registers) } else { 0 };
        let written = self.operands_counted(4 + scales + transposes)?;
        let (scales, transposes) = written[4..].split_at(scales);
        let scales = flags(scales, [1, u64::MAX], "a scale is 1 or -1")?;
        let transposes = flags(transposes, [0, 1], "a transpose is 0 or 1")?;
        let mut shared = |operand, transposed: Option<&bool>| {
            let descriptor = self.value(operand, Type::U64)?;
            Decoded::Ok(SharedOperand { descriptor, transposed: transposed == Some(&true) })
        };
        let b = shared(&written[2], transposes.last())?;
        let a = if in_registers {
            OperandA::Registers(self.values(&written[1], Type::U32, 4)?)
        } else {
            OperandA::Shared(shared(&written[1], transposes.first())?)
        };
        Ok(Wgmma {
            d: self.destinations(&written[0], Type::U32, columns * d_type.bits as usize / 64)?,
            accumulates: self.value(&written[3], Type::PRED)?,
            negates: scales.first() != scales.last(),
            columns,
            a,
            b,
            a_type,
            b_type,
            d_type,
            saturate,
        })
    }
}

fn accumulates_in(a: Type, b: Type, d: Type) -> bool {
    use Format::{BF16, E4M3, E5M2, F16, F32, TF32};
    match [a, b, d].map(Type::format) {
        [Some(F16), Some(F16), Some(F16 | F32)]
        | [Some(BF16), Some(BF16), Some(F32)]
        | [Some(TF32), Some(TF32), Some(F32)]
        | [Some(E4M3 | E5M2), Some(E4M3 | E5M2), Some(F16 | F32)] => true,
        [None, None, None] => d == Type::S32 && matches!(a.bits, 1 | 8),
        _ => false,
    }
}

/// For each operand, whether it is the second of two allowed `values`.
fn flags(operands: &[Operand<'_>], values: [u64; 2], rule: &str) -> Decoded<Vec<bool>> {
    let flag = |operand: &Operand<'_>| match *operand {
        Operand::Literal(Literal::Integer(value)) if values.contains(&value) => {
            Ok(value == values[1])
        }
        _ => Err(rule.to_owned()),
    };
    operands.iter().map(flag).collect()
}

/// The registers that hold a `wgmma`'s matrices, and those to which they may be moved.
pub(super) fn watched_registers<'a>(function: &Function<'a>) -> FxHashSet<Declared<'a>> {
    let named = |statement: &Statement<'a>, operand: &Operand<'a>| {
        let parts = match operand {
            Operand::Vector(parts) => &parts[..],
            one => std::slice::from_ref(one),
        };
        let declared = |part: &Operand<'a>| match *part {
            Operand::Name(name, 0) => match function.lookup(statement.scope, name)? {
                (scope, Name::Register(_)) => Some((scope, name)),
                _ => None,
            },
            _ => None,
        };
        parts.iter().filter_map(declared).collect::<Vec<_>>()
    };
    let with = |opcode| function.statements.iter().filter(move |one| one.opcode == opcode);
    let mut found = Vec::new();
    for statement in with("wgmma") {
        let matrices = statement.operands.iter().filter(|one| matches!(one, Operand::Vector(_)));
        found.extend(matrices.flat_map(|matrix| named(statement, matrix)));
    }
    let mut moves = FxHashMap::<_, Vec<_>>::default();
    for statement in with("mov").filter(|_| !found.is_empty()) {
        let [to, from] = &statement.operands[..] else { continue };
        // No `mov` has more than four parts.
        for source in named(statement, from).into_iter().take(4) {
            moves.entry(source).or_default().extend(named(statement, to).into_iter().take(4));
        }
    }
    let mut watched = FxHashSet::default();
    while let Some(register) = found.pop() {
        watched.insert(register);
        found.extend(moves.remove(&register).into_iter().flatten());
    }
    watched
}

/// `None` for a kernel that declares no bounds, in which `ptxas` ignores `setmaxnreg`.
pub(super) fn register_budget(entry: &Function<'_>) -> Option<RegisterBudget> {
    let shape = entry.max_block.or(entry.required_block);
    let allowed = shape.map(|shape| {
        let threads = shape.into_iter().fold(1, u32::saturating_mul).clamp(1, 1024);
        let resident = threads.next_multiple_of(32).saturating_mul(entry.min_blocks.max(1));
        (REGISTERS_IN_A_MULTIPROCESSOR / resident / 8 * 8).min(256)
    });
    let count = entry.max_registers.map(|count| count.min(256).next_multiple_of(8)).or(allowed)?;
    Some(RegisterBudget { count, is_exact: entry.max_registers.is_some() })
}
