//! `rope` and `paged-attention`.

use kdsl::Target;
use kdsl_runtime::Cache;
use kdsl_tests::{check, check_covering, check_with, devices, job, nvrtc, record, sim};

#[test]
fn rope_in_both_pairings() {
    let cases = [
        "batch=2 heads=3 kv_heads=1 head_dim=2 seq_pages=1 page_size=1",
        "batch=3 heads=9 kv_heads=3 head_dim=64 seq_pages=3 dependent",
        "batch=2 heads=2 head_dim=22 seq_pages=9 page_size=5 ragged=true tokens=41 dtype=f32",
        "batch=1 heads=2 kv_heads=1 head_dim=256 seq_pages=300 pages=2 dtype=bf16",
    ];
    check(&devices(), "rope with=q_norm+k_norm", &cases);
    check(&devices(), "rope interleaved=true with=k_norm", &cases[1..3]);
}

#[test]
fn attention_in_decoding_and_in_a_ragged_prefill() {
    let cases = [
        "batch=1 heads=1 head_dim=1 seq_pages=1 page_size=1",
        "batch=3 heads=6 kv_heads=2 head_dim=64 seq_pages=20 dependent",
        "batch=2 heads=20 kv_heads=1 head_dim=24 seq_pages=13 page_size=7 dtype=f32 splits=3",
        "batch=1 heads=2 kv_heads=1 head_dim=256 seq_pages=2 page_size=64 dtype=bf16 splits=8",
        "batch=3 heads=4 kv_heads=2 head_dim=32 seq_pages=7 ragged=true tokens=150 dependent",
        "batch=4 heads=1 head_dim=20 seq_pages=9 page_size=5 ragged=true tokens=7 dtype=f32",
    ];
    check_covering(&devices(), "paged-attention", &cases);
}

/// A server's cache holds anything past a sequence's end, and its table anything past its pages.
#[test]
fn attention_reads_nothing_past_a_length_that_may_be_zero() {
    for (device, splits) in itertools::iproduct!(devices(), [1, 4]) {
        let case = format!(
            "paged-attention batch=2 heads=2 kv_heads=1 head_dim=16 seq_pages=8 splits={splits}"
        );
        check_with(&device, &case, |inputs| {
            inputs["lengths"] = inputs["lengths"].edited([0], |_, b, _| [21.0, 0.0][b]);
            inputs["table"] = inputs["table"]
                .edited(0..2, |b, at, _| if b == 0 && at < 2 { at as f64 } else { -7.0 });
            for name in ["k_cache", "v_cache"] {
                inputs[name] = inputs[name].edited(21..inputs[name].rows(), |_, _, _| f64::NAN);
            }
        });
    }
}

#[test]
fn attention_is_pipelined_on_tensor_cores_and_does_not_spill() {
    nvrtc();
    for rest in ["ragged=false", "ragged=true tokens=512"] {
        let case = format!(
            "paged-attention batch=2 heads=32 kv_heads=8 head_dim=128 seq_pages=256 {rest}"
        );
        let recording = record(&job(&case), Target::Cuda(90));
        let launch = recording.launches().next().unwrap();
        assert_eq!(launch.program().unwrap().fallbacks, []);
        assert!(
            ["mma.sync", "stage16(", "await_all_but"]
                .iter()
                .all(|word| launch.source().contains(word))
        );
        assert_eq!(
            Cache::from_env().resources(launch, Target::Cuda(90)).unwrap().unwrap().stack_bytes,
            0
        );
    }
    let sim = sim(90);
    check(
        [&sim],
        "paged-attention",
        &["batch=1 heads=4 kv_heads=1 head_dim=64 seq_pages=8 splits=1"],
    );
    assert_eq!(sim.take_counters().unwrap().1.shared_bank_conflicts, 0);
}
