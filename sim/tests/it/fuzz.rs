//! Damaged PTX is an error with a line, or runs to a report. It never panics, and nor does what a
//! kernel hands over to be parsed as it runs: a `printf` format or a tensor map.

use std::panic::{AssertUnwindSafe, catch_unwind};

use kdsl_sim::{Error, Launch, Memory, Module, TensorMap};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::{kernel, pipeline::PIPELINE};

const SEED: &str = include_str!("fuzz.ptx");

/// Words that the seed lacks, for mutants to use too.
const EXTRA_WORDS: &str = "0 1 31 32 33 64 255 65536 4294967295 9223372036854775808 18446744073709551615 1e999 _ é \" /* \
    .pred .b8 .s8 .s16x2 .f64 .f32x2 .bf16 .tf32 .s4 .e5m2 .v8 .wide .sat .rpi .param .m16n8k0 .m16n8k64 .volatile \
    %clock64 %ctaid abs neg min rem set selp slct prmt lop3 shf bfi szext bmsk brev clz bfind mul24 madc sqrt testp \
    red redux elect stmatrix isspacep getctarank";

/// Splits text into words, with any dot before them, and single characters.
fn pieces(text: &str) -> Vec<&str> {
    let in_word = |c: char| c.is_alphanumeric() || "%_".contains(c);
    let starts = text
        .char_indices()
        .filter(|&(at, c)| !in_word(c) || !text[..at].ends_with(|c| in_word(c) || c == '.'));
    let starts: Vec<_> = starts.map(|(at, _)| at).chain([text.len()]).collect();
    starts.windows(2).map(|pair| &text[pair[0]..pair[1]]).collect()
}

/// Whether two pieces could stand in the same place, which keeps many mutants parsing.
fn alike(a: &str, b: &str) -> bool {
    let class = |text: &str| {
        text.chars().next().map(|c| (c.is_ascii_digit(), c.is_alphabetic(), c == '.', c == '%'))
    };
    class(a) == class(b)
}

/// The number of faults, if the text parses and launches.
fn attempt(text: &str) -> Option<usize> {
    let module = match Module::parse(text) {
        Ok(module) => module,
        Err(Error::Ptx { line, message }) => {
            assert!(
                (1..=text.lines().count().max(1)).contains(&(line as usize)) && !message.is_empty()
            );
            return None;
        }
        Err(other) => panic!("{other}"),
    };
    let mut memory = Memory::new();
    let [x, y] = ["x", "y"].map(|name| memory.allocate(name, 4096).unwrap());
    memory.write(x, &[0; 4096]).unwrap();
    let threads = if text.contains("wgmma") { 256 } else { 64 };
    let mut launch =
        Launch::new([2, 1, 1], [threads, 1, 1], [x.to_le_bytes(), y.to_le_bytes()].concat());
    (launch.cluster, launch.shared_bytes, launch.step_limit) = (Some([2, 1, 1]), 4, 30_000);
    let report = module.launch("k", &launch, &mut memory).ok()?;
    Some(report.faults.iter().map(ToString::to_string).count())
}

fn rounds() -> usize {
    std::env::var("KDSL_FUZZ_ROUNDS").map_or(5_000, |text| text.parse().unwrap())
}

/// Tries many texts, of which a fair share must get as far as running.
/// One that takes longer to run has a `cost` above 1, and is tried less often.
fn fuzz(cost: usize, mutant: impl Fn(&mut Pcg64Mcg) -> String) {
    let rounds = rounds() / cost;
    let (mut rng, mut ran) = (Pcg64Mcg::seed_from_u64(0), 0);
    for _ in 0..rounds {
        let text = mutant(&mut rng);
        let outcome = catch_unwind(|| attempt(&text));
        ran += usize::from(
            outcome.unwrap_or_else(|_| panic!("this mutant panics:\n{text}")).is_some(),
        );
    }
    assert!(ran > rounds / 20, "only {ran} mutants reached the interpreter");
}

#[test]
fn changed_words_never_panic() {
    change_words(SEED, 1);
}

#[test]
fn changed_words_of_a_pipeline_never_panic() {
    let code: Vec<_> = PIPELINE.lines().filter_map(|line| line.split("//").next()).collect();
    change_words(&code.join("\n"), 5);
}

fn change_words(seed: &str, cost: usize) {
    assert_eq!(attempt(seed), Some(0));
    let original = pieces(seed);
    let solid: Vec<_> = (0..original.len()).filter(|&at| !original[at].trim().is_empty()).collect();
    let pool: Vec<_> = solid
        .iter()
        .map(|&at| original[at])
        .chain(EXTRA_WORDS.split_whitespace().flat_map(|word| [word; 3]))
        .collect();
    fuzz(cost, |rng| {
        let mut mutant = original.clone();
        for _ in 0..rng.random_range(1..=2) {
            let (at, how) = (solid[rng.random_range(0..solid.len())], rng.random_range(0..8));
            let mut others = std::iter::repeat_with(|| pool[rng.random_range(0..pool.len())]);
            mutant[at] = if how == 0 {
                ""
            } else {
                others.find(|other| how == 1 || alike(other, original[at])).unwrap()
            };
        }
        mutant.concat()
    });
}

/// Moved, repeated and guarded statements divide warps and upset barriers.
#[test]
fn rearranged_statements_never_panic() {
    let original: Vec<_> = SEED.lines().map(String::from).collect();
    let line_of = |text| original.iter().position(|line| line.contains(text)).unwrap();
    let body = line_of("cp.async.cg")..line_of("exit;");
    fuzz(1, |rng| {
        let mut lines = original.clone();
        for _ in 0..rng.random_range(1..=4) {
            let [at, other] = [(); 2].map(|()| rng.random_range(body.clone()));
            match rng.random_range(0..5) {
                0 => lines.swap(at, other),
                1 => lines[at].clear(),
                2 => lines[at] += &original[other],
                3 => lines[at] += ["bra again;", "exit;", "bar.arrive 1, 64;"].choose(rng).unwrap(),
                _ => lines[at].insert_str(0, "setp.lt.u32 %p3, %r0, 40; @%p3 "),
            }
        }
        lines.join("\n")
    });
}

/// The instructions of the tables, with other modifiers, on awkward values and undefined ones.
#[test]
fn respelled_instructions_never_panic() {
    let rows = include_str!("instructions.rs").lines().filter_map(|line| line.split_once(" => "));
    let statements =
        rows.flat_map(|row| row.0.split(';')).map(|text| text.trim_matches([' ', '"']));
    let statements: Vec<_> = statements.filter_map(|text| text.split_once(' ')).collect();
    let modifiers: Vec<_> = statements.iter().flat_map(|one| one.0.split('.').skip(1)).collect();
    let values = [
        "0",
        "1",
        "-1",
        "32",
        "64",
        "0x80000000",
        "0x8000000000000000",
        "0x7ff0000000000000",
        "0f7F800000",
        "t",
        "x",
        "d9",
    ];
    fuzz(1, |rng| {
        let (spelling, operands) = statements.choose(rng).unwrap();
        let mut words: Vec<_> = spelling.split('.').collect();
        let at = rng.random_range(1..=words.len());
        words.splice(at..words.len().min(at + 1), modifiers.choose(rng).copied());
        let operands = operands.matches(',').map(|_| format!(", {}", values.choose(rng).unwrap()));
        kernel(&format!("{} d0{};", words.join("."), operands.collect::<String>()))
    });
}

#[test]
fn every_truncation_and_deep_nesting_is_an_error() {
    let body = SEED.find(".visible").unwrap() + 20..SEED.find("\n}\n.file").unwrap();
    assert!(body.into_iter().all(|end| attempt(&SEED[..end]).is_none()));
    for opening in [".entry k ", ".entry k { mov.b32 r, ", ".global .b8 v[] = "] {
        assert_eq!(attempt(&format!(".version 8.0 {opening}{}", "{".repeat(100_000))), None);
    }
}

/// Any format is printed, or is a fault for reading past its arguments.
#[test]
fn random_printf_formats_never_panic() {
    let body = ".param .b64 format; .param .b64 list; add.u64 d0, x, 2048;
        st.param.b64 [format], x; st.param.b64 [list], d0; call vprintf, (format, list);";
    let module = Module::parse(&kernel(body)).unwrap();
    let fields =
        ["", "", "-", "+", " ", "#", "0", ".", "*", "1", "17", "4096", "99999999999999999999"];
    let conversions: Vec<_> =
        "d hhi lu ho llx X f F e E g G a A c p s n % l é".split(' ').collect();
    let values = [0, 1, -1, 300, i64::MIN, i32::MIN.into(), 0x7ff << 52, (0x7ff << 52) - 1];
    let (mut rng, mut printed) = (Pcg64Mcg::seed_from_u64(0), 0);
    for _ in 0..rounds() {
        let [a, b, c] = [(); 3].map(|()| *fields.choose(&mut rng).unwrap());
        let format = format!("%{a}{b}{c}{}", conversions.choose(&mut rng).unwrap());
        let arguments = [(); 4].map(|()| values.choose(&mut rng).unwrap().to_le_bytes()).concat();
        let mut memory = Memory::new();
        let x = memory.allocate_zeroed("x", 4096).unwrap();
        memory.write(x, format.as_bytes()).unwrap();
        memory.write(x + 2048, &arguments).unwrap();
        let launch = Launch::new([1; 3], [1; 3], x.to_le_bytes().repeat(2));
        let run = AssertUnwindSafe(|| module.launch("k", &launch, &mut memory).unwrap());
        let report =
            catch_unwind(run).unwrap_or_else(|_| panic!("{format} of {arguments:?} panics"));
        printed += usize::from(!report.printed.is_empty());
    }
    assert!(printed > rounds() / 2, "only {printed} formats were printed");
}

/// A kernel can write anything into a tensor map before it copies through it.
#[test]
fn damaged_tensor_maps_never_panic() {
    let mut map = TensorMap::new(6, 0, &[32, 8, 2], &[64, 512], &[16, 4, 2]);
    map.swizzle = 32;
    let copy = ".shared .align 1024 .b8 box[8192]; mbarrier.init.shared.b64 [tile], 1;
        cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes
            [box], [y, {8, -1, 1}], [tile];";
    let module = Module::parse(&kernel(copy)).unwrap();
    let (mut rng, mut copied, mut refused) = (Pcg64Mcg::seed_from_u64(0), 0, 0);
    for _ in 0..rounds() {
        let mut memory = Memory::new();
        let [x, y] = ["x", "y"].map(|name| memory.allocate_zeroed(name, 4096).unwrap());
        map.address = x;
        let mut bytes = map.encode().unwrap();
        for _ in 0..rng.random_range(1..=3) {
            bytes[rng.random_range(0..128)] = *[0, 1, 2, 3, 16, 128, 255].choose(&mut rng).unwrap();
        }
        memory.write(y, &bytes).unwrap();
        let launch = Launch::new([1; 3], [1; 3], [x, y].map(u64::to_le_bytes).concat());
        let report = module.launch("k", &launch, &mut memory).unwrap();
        copied += usize::from(report.counters.global_load_bytes > 128);
        refused += usize::from(report.faults.iter().any(|one| one.summary.contains("not valid")));
    }
    assert!(copied.min(refused) > rounds() / 20, "{copied} were copied, and {refused} refused");
}
