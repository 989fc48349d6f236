//! Skip-RMSNorm and the gated relative position bias.

mod library;
mod results;
mod source;
mod streaming;
mod traffic;

use kdsl::Target;

const NORM: &str = "skip-rmsnorm";
const GATED: &str = "gated-rel-pos-bias";
const SM_90: Target = Target::Cuda(90);
