//! Adds a backward pass to a tape.
//!
//! An operator is connected to its backward operator by tensor names. The backward operator may
//! take any tensor of the forward one under the same name. It calls the gradient of `x` `dx`, and
//! may take a `dx_start` to accumulate onto.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Argument, Call, Primitive, Tape, Work};
use crate::{
    harness::{Request, TensorRole},
    op::*,
};

/// What backward operators call the factor of their parameters' gradients.
const SCALES: [&str; 2] = ["parameter_scale", "coefficient_scale"];

impl Tape {
    /// Records the backward pass from `gradient`, which is that of `output`. The parameters'
    /// gradients are multiplied by `parameter_scale`. Both tensors must begin at the start of their
    /// buffers.
    ///
    /// A forward call is dropped if its backward call writes all the same outputs and no later
    /// forward call reads them, as with cross-entropy's loss.
    pub fn backward(
        &mut self,
        output: &Tensor,
        gradient: &Tensor,
        parameter_scale: f32,
    ) -> Result<()> {
        self.storage(output).gradient = Some(self.find(gradient));
        self.storage(gradient).written.push(gradient.clone());
        let (forward, mut copies, mut redundant) = (self.calls.clone(), HashMap::new(), Vec::new());
        for (at, call) in forward.iter().enumerate().rev() {
            if let Some(run) = self.checkpoints.iter().find(|run| run.end == at + 1).cloned() {
                copies.clear();
                forward[run].iter().try_for_each(|call| self.recompute(call, &mut copies))?;
            }
            if call.writes().all(|output| self.gradient_so_far(&output.view).is_none()) {
                continue;
            }
            let values = self.with_copies(call, &copies)?;
            match &call.work {
                Work::Kernel(kernel) => self.kernel_backward(*kernel, call, &values)?,
                Work::Operator(request) => {
                    let added =
                        self.operator_backward(request, [call, &values], parameter_scale)?;
                    let is_made_by_backward = |output: &Argument| {
                        let is_read = |later: &Call| {
                            later.reads().any(|input| input.view.may_overlap(&output.view))
                        };
                        added.writes().any(|own| own.name == output.name)
                            && !forward[at..].iter().any(is_read)
                    };
                    redundant.extend(call.writes().all(is_made_by_backward).then_some(at));
                }
            }
        }
        redundant.into_iter().for_each(|at| drop(self.calls.remove(at)));
        self.checkpoints.clear();
        Ok(())
    }

    /// Records a checkpointed call again, writing to new buffers. `copies` maps each original
    /// buffer to its new one.
    fn recompute(&mut self, call: &Call, copies: &mut HashMap<usize, usize>) -> Result<()> {
        for buffer in call.writes().map(|output| self.find(&output.view)).collect_vec() {
            let copy = copies.get(&buffer).copied().map_or_else(|| self.buffer_like(buffer), Ok)?;
            copies.insert(buffer, copy);
        }
        self.calls.push(self.with_copies(call, copies)?);
        Ok(())
    }

    fn with_copies(&self, call: &Call, copies: &HashMap<usize, usize>) -> Result<Call> {
        let mut call = call.clone();
        for Argument { view, .. } in &mut call.arguments {
            if let Some(&copy) = copies.get(&self.find(view)) {
                *view = self.same_view_of(view, copy)?;
            }
        }
        Ok(call)
    }

    /// The gradient of a view, if any call has written it yet.
    fn gradient_so_far(&self, view: &Tensor) -> Option<Tensor> {
        let buffer = self.buffers[self.find(view)].gradient?;
        let gradient = self.same_view_of(view, buffer).ok()?;
        self.buffers[buffer]
            .written
            .iter()
            .any(|written| written.may_overlap(&gradient))
            .then_some(gradient)
    }

    /// The tensor for a view's gradient, and whether it already holds a term to add to.
    fn gradient_to_write(&mut self, view: &Tensor) -> Result<(Tensor, bool)> {
        if let Some(gradient) = self.gradient_so_far(view) {
            return Ok((gradient, true));
        }
        let own = self.find(view);
        let buffer = self.buffers[own].gradient.map_or_else(|| self.buffer_like(own), Ok)?;
        let gradient = self.same_view_of(view, buffer)?;
        self.buffers[own].gradient = Some(buffer);
        self.buffers[buffer].written.push(gradient.clone());
        Ok((gradient, false))
    }

    fn accumulate(&mut self, sum: &Tensor, term: &Tensor) {
        self.push_primitive(
            Primitive::Map(Formula::X + Slot::A.each()),
            [Some(sum), Some(term), None],
            sum,
        );
    }

    /// Writes or adds `kernel(from)` to an input's gradient, if that input needs one.
    fn propagate(
        &mut self,
        input: Option<&Tensor>,
        kernel: Primitive,
        from: [Option<&Tensor>; 3],
    ) -> Result<()> {
        let Some(input) = input.filter(|input| self.requires_grad(input)) else { return Ok(()) };
        match self.gradient_to_write(input)? {
            (gradient, false) => self.push_primitive(kernel, from, &gradient),
            (sum, true) => {
                let term = self.primitive(kernel, from, sum.dtype(), sum.shape())?;
                self.accumulate(&sum, &term);
            }
        }
        Ok(())
    }

    /// `values` is `call` with each tensor replaced by its recomputed copy, if it has one.
    fn kernel_backward(&mut self, kernel: Primitive, call: &Call, values: &Call) -> Result<()> {
        let dy = call.get("y").and_then(|y| self.gradient_so_far(y));
        match kernel {
            Primitive::Map(formula) => {
                for (input, by) in [("x", Formula::X), ("a", Slot::A.each())] {
                    let gradient = formula.gradient(by, Slot::B);
                    let named = |slot, name| gradient.along(slot).and(values.get(name));
                    self.propagate(
                        call.get(input),
                        Primitive::Map(gradient),
                        [dy.as_ref(), named(Slot::A, "a"), named(Slot::B, "x")],
                    )?;
                }
                Ok(())
            }
            Primitive::RepeatStreams => {
                self.propagate(call.get("x"), Primitive::SumStreams, [dy.as_ref(), None, None])
            }
            Primitive::SumStreams => {
                self.propagate(call.get("x"), Primitive::RepeatStreams, [dy.as_ref(), None, None])
            }
            Primitive::Cast | Primitive::Positions | Primitive::Constant(_) | Primitive::Noop => {
                Ok(())
            }
            Primitive::MeanSquare => {
                Err(Error::Invalid("a mean square has no backward pass".into()))
            }
        }
    }

    /// Records the call of an operator's backward operator, and returns it.
    fn operator_backward(
        &mut self,
        forward: &Request,
        [call, values]: [&Call; 2],
        scale: f32,
    ) -> Result<Call> {
        let lacks = |what: &str| {
            Error::Invalid(format!("{} has no {what}", forward.operator().signature().name))
        };
        let operator =
            forward.operator().signature().backward.ok_or_else(|| lacks("backward pass"))?();
        let (signature, mut request) =
            (operator.signature(), Request::backward(operator, forward)?);
        for name in SCALES.into_iter().filter(|name| signature.param(name).is_some()) {
            request.set(name, &scale.to_string())?;
        }
        let port = |name: &str| signature.tensors.iter().find(|port| port.name() == name);
        let is_dropped = |input: &&Argument| {
            self.requires_grad(&input.view) && port(&format!("d{}", input.name)).is_none()
        };
        if let Some(input) = call.reads().find(is_dropped) {
            return Err(lacks(&format!("gradient of `{}`", input.name)));
        }

        let (mut arguments, mut sums) = (Vec::new(), Vec::new());
        for own in &signature.tensors {
            let mut add = |name, role, view| arguments.push(Argument { name, role, view });
            if let Some(value) = values.get(own.name()) {
                add(own.name(), own.role, value.clone());
            }
            let Some(of) = own.name().strip_prefix('d').and_then(|name| call.get(name)) else {
                continue;
            };
            if own.is_input() {
                self.gradient_so_far(of)
                    .into_iter()
                    .for_each(|gradient| add(own.name(), own.role, gradient));
            } else if self.requires_grad(of) || !own.is_optional() {
                let (mut gradient, has_some) = self.gradient_to_write(of)?;
                match port(&format!("{}_start", own.name())) {
                    _ if !has_some => {}
                    Some(start) => add(start.name(), TensorRole::Input, gradient.clone()),
                    None => {
                        let term = self.buffer(gradient.dtype(), gradient.shape())?;
                        sums.push((std::mem::replace(&mut gradient, term.clone()), term));
                    }
                }
                add(own.name(), own.role, gradient);
            }
        }
        let added = Call { work: Work::Operator(request.into()), arguments };
        self.calls.push(added.clone());
        sums.iter().for_each(|(sum, term)| self.accumulate(sum, term));
        Ok(added)
    }
}
