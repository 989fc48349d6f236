//! The emitted source, for review.

use kdsl::{Isa, Target};
use kdsl_tests::{job, launch};

use super::{GATED, NORM, SM_90};

#[test]
fn snapshots() {
    let avx2 = Target::Cpu(Isa::Avx2);
    for (name, operator, settings, target) in [
        ("norm_cuda", NORM, "rows=64 hidden=4096 dtype=bf16", SM_90),
        ("norm_odd_cuda", NORM, "rows=64 hidden=2049 with=bias", SM_90),
        ("norm_two_pass_cuda", NORM, "rows=64 hidden=65536", Target::Cuda(80)),
        ("norm_odd_c", NORM, "rows=64 hidden=4095", avx2),
        ("gated_cuda", GATED, "batch=1 num_heads=12 seq=1024 head_size=64 d=8", SM_90),
        ("gated_c", GATED, "batch=1 num_heads=12 seq=1024 head_size=64 d=8", avx2),
    ] {
        let launch = launch(&job(&format!("{operator} {settings}")), target);
        insta::assert_snapshot!(name, launch.source());
    }
}
