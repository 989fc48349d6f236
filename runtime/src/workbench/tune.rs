//! Searching a kernel's `#[tune]` constexprs, and finding the winner again.

use itertools::Itertools;
use kdsl::{Call, Kernel, TensorSpec};

use super::Workbench;
use crate::{
    Queue, Result, Tensor, Tunables, Tuned, Tuner, TuningKey, TuningStore, error::ensure,
    tune::support::KeyShape,
};

const MAX_CANDIDATES: usize = 100_000;

impl<K: Kernel, const N: usize> Workbench<'_, K, N> {
    /// Searches the `#[tune]` constexprs, keeps the winner in `store`, and uses it from here on.
    pub fn tune(&mut self, store: &TuningStore) -> Result<Tuned> {
        let plan = |queue: &Queue, config: &Tunables, tensors: &[Tensor]| {
            let kernel = config.apply(self.kernel())?;
            self.launch(queue, Call { kernel, args: self.call.args }, tensors)
        };
        let candidates = self.check_references().and_then(|()| candidates(&self.call))?;
        let tuned =
            Tuner::new(&self.queue).search(&self.judge()?, &self.copies()?, &candidates, plan)?;
        self.call.kernel = tuned.config.apply(self.kernel())?;
        let [key, _] = keys(&self.queue, &self.call)?;
        store.insert(key, tuned.winner())?;
        Ok(tuned)
    }
}

impl TuningStore {
    /// The call's kernel with the constexprs that [`Workbench::tune`] found for these tensors on
    /// this device, or unchanged if there are none. It traces, so call it once and keep the result.
    pub fn tuned<K: Kernel, const N: usize>(
        &self,
        queue: &Queue,
        call: Call<K, &Tensor, N>,
    ) -> Result<K> {
        let version = |config: &Tunables| {
            let call = Call { kernel: config.apply(&call.kernel)?, args: call.args };
            Ok(queue.record(|queue| queue.launch(call))?.version())
        };
        let winner = keys(queue, &call)?.iter().find_map(|key| self.lookup(key, version));
        winner.unwrap_or_default().apply(&call.kernel)
    }
}

/// The constexprs as they are, and then every combination of the values that `#[tune]` lists.
fn candidates<K: Kernel, const N: usize>(call: &Call<K, &Tensor, N>) -> Result<Vec<Tunables>> {
    let shapes = call.args.each_ref().map(|arg| arg.tensor().map_or(&[][..], |of| of.shape()));
    let (space, mut kernel) = (K::space(&shapes), call.kernel.clone());
    let count = space.iter().map(|(_, values)| values.len()).fold(1, usize::saturating_mul);
    ensure!(
        count <= MAX_CANDIDATES,
        Limit,
        "a space of {count} candidates is past the limit of {MAX_CANDIDATES}"
    );
    let current = space.iter().filter_map(|&(name, _)| Some((name, *kernel.tunable(name)?)));
    let all = std::iter::once(current.collect()).chain(Tunables::new().product(&space));
    Ok(all.unique().collect())
}

/// The call's key, and then the same as files of kdsl 0.1.0 spell it.
fn keys<K: Kernel, const N: usize>(
    queue: &Queue,
    call: &Call<K, &Tensor, N>,
) -> Result<[TuningKey; 2]> {
    let tensors = K::PARAMS.iter().zip(&call.args);
    let tensors = tensors.filter_map(|(param, arg)| Some((param.name, arg.tensor()?.spec())));
    let (mut kernel, mut fixed) = (call.kernel.clone(), call.kernel.constexprs());
    fixed.retain(|(name, _)| kernel.tunable(name).is_none());

    let (mut shape, mut older) = (KeyShape::default(), KeyShape::default());
    fixed.iter().for_each(|(name, value)| shape.setting(name, value));
    for (name, spec) in tensors {
        shape.view(name, spec);
        older.setting(name, older_spelling(spec));
    }
    fixed.iter().for_each(|(name, value)| older.setting(name, value));
    let device = queue.require_device()?;
    Ok([shape, older].map(|shape| TuningKey::new(device, K::NAME, shape.finish(queue.options()))))
}

fn older_spelling(spec: TensorSpec) -> String {
    format!("{spec}/{}@{}", spec.strides().iter().format(","), spec.align())
}

#[cfg(test)]
mod tests {
    use kdsl::prelude::*;

    use super::candidates;
    use crate::Tensor;

    #[kernel]
    fn large_space(
        y: Out<1>,
        #[tune(1, 2, 3, 4, 5, 6, 7)] a: usize,
        #[tune(1, 2, 3, 4, 5, 6, 7)] b: usize,
        #[tune(1, 2, 3, 4, 5, 6, 7)] c: usize,
        #[tune(1, 2, 3, 4, 5, 6, 7)] d: usize,
        #[tune(1, 2, 3, 4, 5, 6, 7)] e: usize,
        #[tune(1, 2, 3, 4, 5, 6, 7)] f: usize,
    ) {
        let i = y.axis(0).blocks(a * b * c * d * e * f);
        y.store((i,), y.load((i,)));
    }

    #[test]
    fn too_many_candidates_are_refused() {
        let y = Tensor::phantom(DType::F32, &[8]).unwrap();
        let call = LargeSpace { a: 1, b: 1, c: 1, d: 1, e: 1, f: 1 }.bind(&y);
        let error = candidates(&call).unwrap_err().to_string();
        assert_eq!(error, "a space of 117649 candidates is past the limit of 100000");
    }
}
