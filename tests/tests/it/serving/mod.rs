//! The operators of a decoder, against their references on the simulator and on the processor.

mod experts;
mod paged;
mod tokens;

use kdsl::Target;
use kdsl_tests::{job, record};

#[test]
fn snapshots() {
    for case in [
        "rope batch=4 heads=32 kv_heads=8 head_dim=128 seq_pages=64 with=q_norm+k_norm",
        "paged-attention batch=4 heads=32 kv_heads=8 head_dim=128 seq_pages=256",
        "experts m=512 hidden=2048 width=768 experts=128 top_k=8 dtype=bf16",
        "embedding tokens=4 vocab=32000 hidden=4096 dtype=bf16",
        "sample batch=1 vocab=151936",
    ] {
        for launch in record(&job(case), Target::Cuda(90)).launches() {
            insta::assert_snapshot!(launch.entry(), launch.source());
        }
    }
}
