//! Grouped queries, keys of another length, and wide heads.

use kdsl::Target;
use kdsl_tests::{check, check_covering, cpu, devices, job, jobs, record, sampled};

use super::BACKWARD;

const SHAPES: &[&str] = &[
    "batch=2 heads=4 kv_heads=2 seq=19 kv_seq=150 head_dim=24",
    "batch=1 heads=3 kv_heads=1 seq=70 kv_seq=37 head_dim=16 dtype=bf16 causal=false",
    "batch=1 heads=2 kv_heads=1 seq=45 kv_seq=18 head_dim=8 dtype=f32",
    "batch=2 heads=6 kv_heads=2 seq=1 kv_seq=67 head_dim=32 dtype=bf16",
];

const WIDE: [&str; 2] = [
    "batch=1 heads=2 kv_heads=1 seq=33 kv_seq=41 head_dim=256",
    "batch=1 heads=1 seq=20 head_dim=200 dtype=f32",
];

#[test]
fn forward_and_backward_on_both_devices() {
    for operator in ["attention with=lse", BACKWARD] {
        check_covering(&devices(), operator, SHAPES);
        // A wide head strains the registers and shared memory of a GPU most.
        check(&sampled(1, devices().into_iter().rev()), operator, &sampled(1, WIDE));
    }
    let tiles =
        "batch=1 heads=2 kv_heads=1 seq=100 kv_seq=203 head_dim=8 dtype=f32 rows=64 columns=32";
    check([&cpu()], BACKWARD, &[tiles]);
    check([&cpu()], "attention-gradients", &[SHAPES[2]]);
}

#[test]
fn decoding_reads_a_groups_keys_once() {
    let case = job("attention batch=2 heads=32 kv_heads=4 seq=1 kv_seq=512 head_dim=128");
    let blocks = record(&case, Target::Cuda(90)).launches().next().unwrap().grid().block_count();
    assert_eq!(blocks, 2 * 4);
}

#[test]
fn the_heads_must_form_whole_groups() {
    let error = jobs("attention batch=1 heads=6 kv_heads=4 seq=8 head_dim=8").err().unwrap();
    assert!(
        error.to_string().contains("`kv_heads` is 4, but should divide the 6 `heads`"),
        "{error}"
    );
}

#[test]
fn snapshot() {
    let case =
        job("attention batch=1 heads=32 kv_heads=8 seq=256 kv_seq=1000 head_dim=64 dtype=bf16");
    insta::assert_snapshot!(record(&case, Target::Cuda(90)).launches().next().unwrap().source());
}
