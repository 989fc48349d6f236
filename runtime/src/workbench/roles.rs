//! Inferring the [`TensorRole`] of each of a call's tensors.

use kdsl::{Kernel, Role};

use super::Workbench;
use crate::{
    Error, Result, Tensor, TensorRole, check::support::Judge, error::ensure, tensor::poison_byte,
};

pub(super) fn is_workspace(role: TensorRole) -> bool {
    matches!(role, TensorRole::Counter | TensorRole::Scratch)
}

impl<K: Kernel, const N: usize> Workbench<'_, K, N> {
    pub(super) fn declared(&self, name: &str) -> Option<TensorRole> {
        self.roles.iter().rfind(|role| role.0 == name).map(|role| role.1)
    }

    /// A role for each tensor. One that the kernel scatters into and leaves partly unwritten is
    /// state if `may_be_state` agrees.
    pub(super) fn roles(
        &self,
        may_be_state: impl Fn(&str, &Tensor) -> bool,
    ) -> Result<Vec<TensorRole>> {
        for &(name, role) in &self.roles {
            self.check_output(name)?;
            ensure!(
                role != TensorRole::Input,
                Invalid,
                "`{name}` is an `Out`, so it can't be an input"
            );
        }
        let recording = self.queue.record(|queue| queue.launch(self.call.clone()))?;
        let program = recording.launches().find_map(|launch| launch.program());
        let (mut roles, mut scattered) = (Vec::new(), Vec::new());
        for (param, tensor) in self.tensors() {
            let at = K::PARAMS.iter().position(|known| known == param);
            let effect = program.zip(at).map(|(p, at)| p.effects[at]).unwrap_or_default();
            roles.push(match self.declared(param.name) {
                Some(role) => role,
                None if param.role != Role::Out => TensorRole::Input,
                None if effect.is_counter => TensorRole::Counter,
                None if effect.is_read_first => TensorRole::State,
                None => {
                    if effect.is_scattered && may_be_state(param.name, tensor) {
                        scattered.push(roles.len());
                    }
                    TensorRole::Output
                }
            });
        }
        let can_run = self.tensors().all(|(_, tensor)| tensor.device().is_some());
        if can_run && !scattered.is_empty() {
            self.find_partly_written(&scattered, &mut roles)?;
        }
        Ok(roles)
    }

    /// A permutation and a write into a KV cache are both scatters. Running the kernel on poisoned
    /// outputs shows which leaves elements unwritten, and so is state.
    fn find_partly_written(&self, scattered: &[usize], roles: &mut [TensorRole]) -> Result<()> {
        let copies = match self.run(&Judge { slots: self.slots(roles)?, demands: Vec::new() }) {
            // The kernel read what it left unwritten, or has a fault that the next run will show.
            Err(Error::Faults(_)) => None,
            ran => Some(ran?),
        };
        for &at in scattered {
            if copies.as_ref().map_or(Ok(true), |copies| has_poison(&copies[at]))? {
                roles[at] = TensorRole::State;
            }
        }
        Ok(())
    }
}

fn has_poison(tensor: &Tensor) -> Result<bool> {
    let poison = vec![poison_byte(tensor.dtype()); tensor.dtype().size()];
    Ok(tensor.to_bytes()?.chunks(poison.len()).any(|element| element == poison))
}
