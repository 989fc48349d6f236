//! The helpers that a prelude can't hold, since the number of their operands varies.

use itertools::Itertools;

use crate::{DType, thread::Hopper};

/// What their names begin with, and so no variable's may.
pub const PREFIXES: [&str; 2] = ["tma_", "wgmma_"];

const INLINE: &str = "__device__ __forceinline__ void";

pub fn define(function: Hopper, name: &str) -> Option<String> {
    match function {
        Hopper::TmaLoad { rank, blocks } => Some(load(name, rank, blocks > 1)),
        Hopper::TmaStore { rank } => Some(store(name, rank)),
        Hopper::Wgmma { operands, columns, in_registers, transposed } => {
            Some(wgmma(name, operands, columns, in_registers, transposed))
        }
        _ => None,
    }
}

/// A box's coordinates as parameters, as `%first` and those after it, and as operands.
fn coordinates(rank: usize, first: usize) -> [String; 3] {
    let names = &["column", "row", "z", "w", "u"][..rank];
    [
        names.iter().map(|name| format!("int {name}")).join(", "),
        (first..first + rank).map(|at| format!("%{at}")).join(", "),
        names.iter().map(|name| format!("\"r\"({name})")).join(", "),
    ]
}

fn load(name: &str, rank: usize, multicast: bool) -> String {
    let [params, places, operands] = coordinates(rank, 3);
    let (to_whom, qualifier, mask, blocks) = match multicast {
        true => (
            " of each block of the cluster.\ntemplate <int BLOCKS>",
            ".multicast::cluster",
            format!(", %{}", 3 + rank),
            ", \"h\"((short)((1 << BLOCKS) - 1))",
        ),
        false => (".", "", String::new(), ""),
    };
    format!(
        "// Starts to copy a box of a tensor, with zeros outside it. Its bytes count on the barrier{to_whom}
{INLINE} {name}(void *to, long long *barrier, const TensorMap &map, {params}) {{
    asm volatile(\"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes{qualifier} \"
                 \"[%0], [%1, {{{places}}}], [%2]{mask};\"
                 :: \"r\"(shared_address(to)), \"l\"(&map), \"r\"(shared_address(barrier)),
                    {operands}{blocks} : \"memory\");
}}"
    )
}

fn store(name: &str, rank: usize) -> String {
    let [params, places, operands] = coordinates(rank, 2);
    format!(
        "// Starts to copy a box to a tensor, as one group. What lies outside the tensor is dropped.
{INLINE} {name}(const TensorMap &map, const void *from, {params}) {{
    asm volatile(\"cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group [%0, {{{places}}}], [%1]; \"
                 \"cp.async.bulk.commit_group;\"
                 :: \"l\"(&map), \"r\"(shared_address(from)), {operands} : \"memory\");
}}"
    )
}

fn wgmma(
    name: &str,
    [a, b]: [DType; 2],
    columns: usize,
    in_registers: bool,
    transposed: [bool; 2],
) -> String {
    let (count, depth) = (columns / 2, 32 / a.size());
    let (sum, in_ptx, class) =
        if a.is_float() { ("float", "f32", 'f') } else { ("int", "s32", 'r') };
    let [a_type, b_type] = [a, b].map(|dtype| dtype.name().replace('i', "s"));
    let lines = |items: Vec<String>, each: usize, between: &str| {
        items.chunks(each).map(|line| line.join(", ")).join(between)
    };
    let places = lines((0..count).map(|at| format!("%{at}")).collect(), 16, ", \"\n        \"");
    // The instruction takes a pair of the upper row, then the pair of the row 8 below it.
    let element = |at: usize| at / 2 % 2 * (count / 2) + at / 4 * 2 + at % 2;
    let sums = (0..count).map(|at| format!("\"+{class}\"(c[{}])", element(at)));
    let sums = lines(sums.collect(), 8, ",\n          ");
    let (left, left_places, left_operands, next) = match in_registers {
        true => (
            format!("const {a} *upper, const {a} *lower"),
            format!("{{{}}}", (count..count + 4).map(|at| format!("%{at}")).join(", ")),
            format!(
                "\"r\"(pair_at(upper)), \"r\"(pair_at(lower)), \"r\"(pair_at(upper + {0})), \"r\"(pair_at(lower + {0}))",
                4 / a.size()
            ),
            count + 4,
        ),
        false => ("long long a".into(), format!("%{count}"), "\"l\"(a)".into(), count + 1),
    };
    let signs = if a.is_float() { ", 1, 1" } else { "" };
    let flags = &transposed[if a.size() == 2 { usize::from(in_registers) } else { 2 }..];
    let flags = flags.iter().map(|&flag| format!(", {}", u8::from(flag))).join("");
    let (adds, describe) = (next + 1, |flag| if flag { "transposed in" } else { "in" });
    let from = if in_registers {
        "in registers".into()
    } else {
        format!("{} shared memory", describe(transposed[0]))
    };
    let right = describe(transposed[1]);
    format!(
        "// Starts c += a * b on 64x{columns}x{depth}, with a {from} and b {right} shared memory.
{INLINE} {name}({sum} *c, {left}, long long b, bool adds = true) {{
    asm volatile(\"{{ .reg .pred adds; setp.ne.b32 adds, %{adds}, 0; \"
        \"wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.{in_ptx}.{a_type}.{b_type} {{\"
        \"{places}\"
        \"}}, {left_places}, %{next}, adds{signs}{flags}; }}\"
        : {sums}
        : {left_operands}, \"l\"(b), \"r\"((int)adds) : \"memory\");
}}"
    )
}
