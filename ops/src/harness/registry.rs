//! The operators, by name.

use super::{Operator, unknown};
use crate::Result;

/// Every operator.
#[rustfmt::skip]
pub static OPERATORS: &[&dyn Operator] = &[
    &crate::router::operator::Router,
    &crate::router_topk::operator::RouterTopk,
    &crate::skip_rmsnorm::operator::SkipRmsnorm,
    &crate::gated_rel_pos_bias::operator::GatedRelPosBias,
    &crate::linear::operator::Linear,
    &crate::attention::operator::Forward,
    &crate::attention::operator::Backward,
    &crate::grkan::operator::Direction::Forward,
    &crate::grkan::operator::Direction::Backward,
    &crate::ladder::operator::Ladder,
];

/// The operator of this name or ONNX name.
pub fn operator(name: &str) -> Result<&'static dyn Operator> {
    let is_onnx = |onnx: &str| onnx == name || onnx.rsplit('.').next() == Some(name);
    let found = OPERATORS.iter().copied().find(|operator| {
        let signature = operator.signature();
        signature.name == name || signature.onnx.is_some_and(is_onnx)
    });
    found.ok_or_else(|| unknown("operator", name, OPERATORS.iter().map(|o| o.signature().name)))
}
