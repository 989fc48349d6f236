//! Each limit of a built-in operator or of its handwritten rival is refused by name.

use itertools::{Itertools, iproduct};
use kdsl::{
    DType::{F16, I32},
    Isa, MAX_DIM, Target,
};
use kdsl_ops::{Result, Tunables, paged_attention};
use kdsl_runtime::{Recording, Tensor};
use kdsl_tests::{cpu, job, jobs, sim};
use rand::{SeedableRng, seq::IndexedRandom};
use rand_pcg::Pcg64;

const GPU: Target = Target::Cuda(90);

/// Reads a case and plans it, which compiles and allocates nothing.
fn plan(case: &str, target: Target) -> Result<()> {
    let jobs = jobs(case)?;
    jobs[0].operator.plan(&jobs[0].problem, target, &jobs[0].pinned).map(drop)
}

#[test]
fn parameters_past_a_limit() {
    let paged = "paged-attention heads=2 head_dim=8";
    let rope = "rope batch=1 heads=2 seq_pages=1";
    let experts = "experts hidden=32 width=32";
    for (case, words) in [
        (&*format!("{paged} batch=65537 seq_pages=1"), "`batch` is 65537, past the limit of 65536"),
        (&format!("{paged} batch=1 seq_pages=1048577"), "past the limit of 2²⁴ tokens"),
        (&format!("{paged} batch=1 seq_pages=1 tokens=2"), "need ragged=true"),
        (&format!("{paged} batch=1 seq_pages=1 kv_heads=3"), "should divide the 2 `heads`"),
        ("paged-attention batch=1 heads=1 head_dim=257 seq_pages=1", "`head_dim` is 257"),
        (&format!("{rope} head_dim=7"), "should be even"),
        (&format!("{rope} head_dim=1026"), "at most 1024"),
        (&format!("{experts} m=1 experts=4097"), "`experts` is 4097"),
        (&format!("{experts} m=1 experts=99 top_k=65"), "`top_k` is 65"),
        (&format!("{experts} m=1 experts=2 routed=false"), "`experts` and `top_k` should be 1"),
        (&format!("{experts} m=8388609 experts=2 top_k=2"), "past the limit of 2²⁴"),
        (&format!("{experts} m=1 w_dtype=q4_k"), "`hidden` is 32, but a q4_k `gate_up` has"),
        (&format!("{experts} m=1 down_dtype=q6_k"), "`width` is 32, but a q6_k `down` has"),
        ("embedding tokens=1 vocab=1 hidden=33 w_dtype=q8_0", "`hidden` is 33, but a q8_0 `table`"),
        ("sample batch=1 vocab=4194305", "`vocab` is 4194305"),
        ("sample batch=1 vocab=2 top_p=1.5", "`top_p` is 1.5"),
        ("layernorm rows=1 hidden=32769", "`hidden` is 32769"),
        ("layernorm-backward rows=1 hidden=32769", "`hidden` is 32769"),
        ("skip-rmsnorm-backward rows=1 hidden=65537", "`hidden` is 65537"),
        ("skip-rmsnorm rows=1 hidden=999999 schedule=one-pass", "a row that fits in registers"),
        ("hyper-read tokens=1 width=8 streams=9", "`streams` is 9"),
        ("adamw n=1 beta1=1", "`beta1` is 1"),
        ("linear m=1 k=2097152 n=1048576", "is too large"),
        ("linear m=8192 k=8 n=8192 schedule=split-k", "takes up to 1024 tiles"),
        ("model-ladder rung=data batch=65536 seq=65536", "`batch*seq` is 4294967296"),
        ("model-ladder rung=tiny layers=1025", "`layers` is 1025"),
        ("model-ladder rung=tiny count=5", "parameters, and not 5"),
        ("model-ladder rung=gpt2 width=32768", "past the limit of"),
        (
            "model-ladder rung=tiny batch=2000000 seq=1000 width=4096 heads=32 layers=8",
            "past any machine's memory",
        ),
    ] {
        let error = plan(case, GPU).expect_err(case).to_string();
        assert!(error.contains(words), "{case}: {error}");
    }
}

/// `misuse` does the same for the operators that have rivals, and compiles them too.
#[test]
fn extreme_sizes_are_planned_or_refused() {
    let cases = [
        "rope batch=? heads=? head_dim=? seq_pages=? page_size=?",
        "paged-attention batch=? heads=? head_dim=? seq_pages=? page_size=?",
        "experts m=? hidden=? width=? experts=? top_k=?",
        "experts m=? hidden=? width=? dtype=f16 schedule=wgmma",
        "embedding tokens=? vocab=? hidden=?",
        "embedding-backward tokens=? vocab=? hidden=?",
        "sample batch=? vocab=?",
        "scaled-linear m=? k=? n=?",
        "linear-backward m=? k=? n=?",
        "cross-entropy-backward tokens=? hidden=? vocab=?",
        "layernorm rows=? hidden=?",
        "layernorm-backward rows=? hidden=?",
        "skip-rmsnorm-backward rows=? hidden=?",
        "hyper-read-backward tokens=? width=?",
        "adamw n=?",
    ];
    let sizes = [0, 1, 2, 32, 32, 64, 1 << 20, MAX_DIM];
    let (mut rng, mut planned) = (Pcg64::seed_from_u64(1), 0);
    for (case, target, _) in iproduct!(cases, [GPU, Target::Cpu(Isa::Avx2)], 0..20) {
        let fill = |word: &str| word.replace('?', &sizes.choose(&mut rng).unwrap().to_string());
        let case = case.split(' ').map(fill).join(" ");
        println!("{case} on {target}");
        planned += usize::from(plan(&case, target).is_ok());
    }
    assert!(planned > 100, "only {planned} were planned");
}

#[test]
fn a_decoding_launch_needs_one_row_for_each_sequence() -> Result<()> {
    let plan = paged_attention::Forward::new(2, 1, 16, 1).plan(GPU, &Tunables::new())?;
    let half = |shape: &[usize]| Tensor::phantom(F16, shape);
    let (q, out, cache) = (half(&[3, 1, 16])?, half(&[3, 1, 16])?, half(&[2, 1, 16, 16])?);
    let (table, lengths) = (Tensor::phantom(I32, &[2, 1])?, Tensor::phantom(I32, &[2])?);
    let args = paged_attention::ForwardArgs::new(&q, &cache, &cache, &table, &lengths, &out);
    let error = Recording::of(GPU, |queue| plan.launch(queue, args)).unwrap_err();
    assert_eq!(error.to_string(), "`q` has 3 tokens, but the batch is 2");
    Ok(())
}

#[test]
fn tunables_past_a_handwritten_kernels_limit() {
    let (gpu, cpu) = (sim(90), cpu());
    let (router, linear) = ("router m=32 k=4096 n=256", "linear m=8 k=64 n=8");
    let gated = "gated-rel-pos-bias batch=1 seq=8 num_heads=1 head_size=8 d=2";
    for (case, device, rival, tunable, count) in [
        (router, &gpu, "handwritten", "block", 2048),
        (router, &gpu, "handwritten", "elems_per_block", 256),
        (router, &cpu, "handwritten", "tile", 257),
        (router, &gpu, "handwritten-mma", "tile_n", 24),
        (router, &gpu, "handwritten-mma", "split", 9),
        (router, &gpu, "handwritten-mma", "warps", 33),
        (router, &gpu, "handwritten-mma", "tile_m", 4096),
        (linear, &gpu, "handwritten", "rows", 5),
        (linear, &gpu, "handwritten", "warps", 33),
        ("grkan rows=8 d=8", &gpu, "handwritten", "threads", 2048),
        ("grkan rows=8 d=8", &gpu, "handwritten", "held", 9),
        (gated, &gpu, "handwritten", "threads", 2048),
        ("skip-rmsnorm rows=1 hidden=64", &gpu, "handwritten", "lanes", 24),
    ] {
        let (job, pinned) = (job(case), Tunables::new().with(tunable, count));
        let rival = job.operator.rivals().into_iter().find(|known| known.name() == rival).unwrap();
        let error = rival.plan(&job.problem, device, &pinned).err().expect(tunable);
        let is_named = error.to_string().contains(&format!("`{tunable}`"));
        assert!(error.is_limit() && is_named, "{case}: {error}");
    }
}

#[test]
fn a_handwritten_kernel_declines_what_its_shared_memory_cannot_hold() {
    let gpu = sim(90);
    let serves = |case: &str| {
        let job = job(case);
        let rival = job.operator.rivals().into_iter().find(|known| known.name() == "handwritten");
        rival.unwrap().plan(&job.problem, &gpu, &Tunables::new()).unwrap().is_some()
    };
    for (largest, next) in [
        ("linear m=8 k=4096 n=8 w_dtype=q4_k", "linear m=8 k=4352 n=8 w_dtype=q4_k"),
        ("router-topk m=1 k=64 n=12288 top_k=2", "router-topk m=1 k=64 n=12289 top_k=2"),
    ] {
        assert!(serves(largest) && !serves(next), "{largest}");
    }
}
