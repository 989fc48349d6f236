//! The helpers that emitted source may call. A kernel gets only those that it uses.
//!
//! In `cuda.cu`, `hopper.cu` and `vector.c`, a line `//: name` begins a helper. More words on that
//! line restrict it to those architectures, and the first helper that fits is taken. A helper is a
//! template, with these placeholders:
//!
//! - `$T` in the name stands for any dtype. In the text `$T` is that dtype, `$C` its C type, and
//!   `$t` its name in PTX.
//! - `$U` and `$u` are the same for a second dtype, of 8 bits.
//! - `$H` in the name stands for any of a load's cache hints. In the text `$Q` is their PTX
//!   qualifiers, and `$G(pointer)` loads with them.
//! - `$L` is the number of lanes in a CPU's vector.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::LazyLock,
};

use itertools::iproduct;

use super::expr::scalar_name;
use crate::{DType, Target};

const DTYPES: [DType; 13] = {
    use DType::*;
    [Bool, U8, I8, U16, I16, U32, I32, I64, F16, BF16, F32, E4M3, E5M2]
};

const BYTES: [DType; 4] = [DType::U8, DType::I8, DType::E4M3, DType::E5M2];

/// A load's cache hints: `$H`, `$Q` and `$G`.
type Hint = [&'static str; 3];

const HINTS: [Hint; 4] = [
    ["", "", "*"],
    ["_readonly", ".nc", "__ldg"],
    ["_once", ".L1::evict_first", "__ldcs"],
    ["_readonly_once", ".nc.L1::evict_first", "__ldg"],
];

/// The words of C, C++ and CUDA that a Rust name could be, and those that the entries use.
const KEYWORDS: &str = "alignas alignof and and_eq asm auto bitand bitor block bool break case catch \
    char class compl concept const const_cast consteval constexpr constinit continue decltype \
    default delete do double else enum explicit export extern false float for friend goto i386 if \
    inline int linux long mutable namespace new noexcept not not_eq nullptr operator or or_eq \
    private protected public register requires restrict return shared short signed sizeof static \
    static_assert static_cast struct switch template this thread_local throw true try typedef \
    typeid typename typeof union unix unsigned using virtual void volatile wchar_t while xor xor_eq \
    char8_t char16_t char32_t co_await co_return co_yield dynamic_cast reinterpret_cast \
    typeof_unqual printf dprintf uint2 uint4 min max fminf fmaxf errno math_errhandling";

struct Helper {
    position: usize,
    dtypes: [DType; 2],
    hint: Hint,
    architectures: &'static str,
    text: &'static str,
}

type Prelude = HashMap<String, Vec<Helper>>;

static CUDA: LazyLock<Prelude> =
    LazyLock::new(|| parse(concat!(include_str!("cuda.cu"), include_str!("hopper.cu"))));
static C: LazyLock<Prelude> = LazyLock::new(|| parse(include_str!("vector.c")));

fn parse(source: &'static str) -> Prelude {
    let mut prelude = Prelude::new();
    for (position, helper) in source.split("//: ").skip(1).enumerate() {
        let (head, text) = helper.split_once('\n').expect("a helper has a line for its name");
        let (name, architectures) = head.split_once(' ').unwrap_or((head, ""));
        let dtypes = if name.contains("$T") { &DTYPES[..] } else { &DTYPES[..1] };
        let hints = if name.contains("$H") { &HINTS[..] } else { &HINTS[..1] };
        let seconds = if name.contains("$U") { &BYTES[..] } else { &BYTES[..1] };
        for (&t, &u, &hint) in iproduct!(dtypes, seconds, hints) {
            let (dtypes, text) = ([t, u], text.trim_end());
            let helper = Helper { position, dtypes, hint, architectures, text };
            let name = name.replace("$T", t.name()).replace("$U", u.name()).replace("$H", hint[0]);
            prelude.entry(name).or_default().push(helper);
        }
    }
    prelude
}

/// Whether a kernel's own variable may not have this name.
pub fn is_reserved(name: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| KEYWORDS.split_whitespace().collect());
    WORDS.contains(name) || CUDA.contains_key(name) || C.contains_key(name)
}

/// The words of a helper, outside its comments and strings.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().map(|line| line.split_once("//").map_or(line, |halves| halves.0));
    let code = code.flat_map(|line| line.split('"').step_by(2));
    code.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'))
}

/// The helpers among `names`, and those that they use, in the prelude's order.
pub fn needed_by(names: &BTreeSet<String>, target: Target) -> String {
    let prelude = if target.is_cuda() { &*CUDA } else { &*C };
    let (architecture, lanes) = (target.to_string(), (target.vector_bytes() / 4).to_string());
    let fits = |helper: &&Helper| {
        helper.architectures.is_empty()
            || helper.architectures.split(' ').any(|one| one == architecture)
    };
    let find = |word: &str| prelude.get(word)?.iter().find(fits);
    let mut pending: Vec<_> = names.iter().filter_map(|name| find(name)).collect();
    let mut needed = BTreeMap::new();
    while let Some(helper) = pending.pop() {
        needed.entry((helper.position, helper.dtypes, helper.hint)).or_insert_with(|| {
            let [t, u] = helper.dtypes;
            let c_type = scalar_name(t, target.is_cuda());
            let in_ptx = |dtype: DType| dtype.name().replace('i', "s");
            let text = helper.text.replace("$T", t.name()).replace("$U", u.name());
            let text = text.replace("$t", &in_ptx(t)).replace("$u", &in_ptx(u));
            let text = text.replace("$C", c_type).replace("$L", &lanes);
            let [name, qualifiers, getter] = helper.hint;
            let text = text.replace("$H", name).replace("$Q", qualifiers).replace("$G", getter);
            pending.extend(words(&text).filter_map(find));
            text
        });
    }
    // One-line helpers stand together; longer ones get a blank line on each side.
    let mut text = String::new();
    for helper in needed.values() {
        let long = helper.contains('\n');
        let gap = if long && !text.is_empty() && !text.ends_with("\n\n") { "\n" } else { "" };
        text += &format!("{gap}{helper}\n{}", if long { "\n" } else { "" });
    }
    if text.is_empty() || text.ends_with("\n\n") { text } else { text + "\n" }
}
