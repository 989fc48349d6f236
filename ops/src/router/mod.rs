//! A mixture-of-experts router: `logits = x·weightᵀ + bias`, in f32.
//!
//! ```
//! use kdsl::DType;
//! use kdsl_ops::{Tunables, router::{Problem, Router}};
//! use kdsl_runtime::Device;
//!
//! let device = Device::cpu()?;
//! let router = Router::new(device.target(), &Problem::new(4, 512, 64), &Tunables::new())?;
//! let (x, weight) = (device.zeros(DType::BF16, &[4, 512])?, device.zeros(DType::F32, &[64, 512])?);
//! let logits = device.zeros(DType::F32, &[4, 64])?;
//! let workspace = device.zeros(DType::U8, &[router.workspace_bytes()])?;
//! router.launch(&device.queue(), &x, &weight, None, &logits, &workspace)?;
//! # Ok::<(), kdsl_ops::Error>(())
//! ```

pub(crate) mod dispatch;
pub(crate) mod kernels;
pub(crate) mod operator;
pub(crate) mod reference;
pub(crate) mod rival;

use kdsl::{DType, Target};
use kdsl_runtime::{Queue, Tensor};

use crate::{Error, Result, Tunables, validate};

/// The most tokens for which m is a constant of the kernel.
pub(crate) const MAX_STATIC_TOKENS: usize = 32;

/// A router's dimensions, dtypes and attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Problem {
    /// The most tokens of a launch. Up to 32 each number of tokens has its own kernel; above that,
    /// one kernel serves them all.
    pub m: usize,
    /// The length of a token.
    pub k: usize,
    /// The experts.
    pub n: usize,
    /// The type of `x`.
    pub x_dtype: DType,
    /// The type of `weight`.
    pub w_dtype: DType,
    /// Whether a row's bits must not depend on m.
    pub batch_invariant: bool,
    pub(crate) bias: Option<DType>,
}

impl Problem {
    /// With x in bf16 and the weight in f32.
    pub const fn new(m: usize, k: usize, n: usize) -> Self {
        Self {
            m,
            k,
            n,
            x_dtype: DType::BF16,
            w_dtype: DType::F32,
            batch_invariant: false,
            bias: None,
        }
    }

    /// With these types of x and of the weight.
    pub const fn dtypes(self, x_dtype: DType, w_dtype: DType) -> Self {
        Self { x_dtype, w_dtype, ..self }
    }

    /// Gives a row the same bits whatever m is, or doesn't.
    pub const fn batch_invariant(self, batch_invariant: bool) -> Self {
        Self { batch_invariant, ..self }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        validate::positive([("k", self.k), ("n", self.n)])?;
        if let Some(size) = [self.m, self.k, self.n].into_iter().find(|&size| size > kdsl::MAX_DIM)
        {
            return Err(Error::Limit(format!(
                "a dimension of {size} is past the limit of {}",
                kdsl::MAX_DIM
            )));
        }
        let (x, weight) = (Some(self.x_dtype), Some(self.w_dtype));
        validate::floats([("x", x), ("weight", weight), ("bias", self.bias)])
    }
}

/// A router planned for one problem and one target.
#[derive(Clone, Debug)]
pub struct Router {
    pub(crate) problem: Problem,
    pub(crate) config: dispatch::Config,
}

impl Router {
    /// Chooses whatever `pinned` leaves open. It compiles nothing.
    pub fn new(target: Target, problem: &Problem, pinned: &Tunables) -> Result<Self> {
        Ok(Self { problem: *problem, config: dispatch::configure(problem, target, pinned)? })
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.config.tunables
    }

    /// The size of the workspace: bytes that start as zeros, and that one stream uses at a time.
    pub fn workspace_bytes(&self) -> usize {
        if self.config.scratch_parts > 1 { self.scratch_bytes() } else { 0 }
    }

    /// Writes `logits` [m, n] from `x` [m, k], `weight` [n, k] and `bias` [n], in one launch. They
    /// may be strided or unaligned.
    pub fn launch(
        &self,
        queue: &Queue,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        logits: &Tensor,
        workspace: &Tensor,
    ) -> Result<()> {
        let m = self.tokens(x, weight, bias, logits)?;
        let kernel = kernels::Router { schedule: self.config.schedule };
        if self.problem.m <= MAX_STATIC_TOKENS && self.config.scratch_parts == 1 {
            return queue.launch(kernel.bind(x, weight, bias, logits, None, None));
        }
        let partials = self.partials(workspace, m)?;
        let counters = partials.as_ref().map(|_| self.counters(workspace, m)).transpose()?;
        let (x, logits) = (self.batch(x, 0)?, self.batch(logits, 0)?);
        queue.launch(kernel.bind(&x, weight, bias, &logits, partials.as_ref(), counters.as_ref()))
    }

    /// The tokens of this launch, once its tensors are seen to fit.
    pub(crate) fn tokens(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        logits: &Tensor,
    ) -> Result<usize> {
        let Problem { k, n, x_dtype, w_dtype, .. } = self.problem;
        let m = x.shape().first().map_or(0, |&m| m.min(self.problem.m));
        validate::layout("x", Some(x), Some(x_dtype), &[m, k])?;
        validate::layout("weight", Some(weight), Some(w_dtype), &[n, k])?;
        validate::layout("bias", bias, None, &[n])?;
        validate::floats([("bias", bias.map(Tensor::dtype))])?;
        validate::layout("logits", Some(logits), Some(DType::F32), &[m, n])?;
        Ok(m)
    }

    /// The tensor with its dimension of tokens left to the launch, if this plan's m is dynamic.
    pub(crate) fn batch(&self, tensor: &Tensor, axis: usize) -> Result<Tensor> {
        if self.problem.m > MAX_STATIC_TOKENS { tensor.dynamic(axis) } else { Ok(tensor.clone()) }
    }

    fn blocks(&self, m: usize) -> [usize; 2] {
        [m.div_ceil(self.config.tile[0]), self.problem.n.div_ceil(self.config.tile[1])]
    }

    fn counter_bytes(&self) -> usize {
        self.blocks(self.problem.m)
            .into_iter()
            .fold(4, usize::saturating_mul)
            .div_ceil(16)
            .saturating_mul(16)
    }

    /// Room for a counter a block, and then for the partial sums.
    pub(crate) fn scratch_bytes(&self) -> usize {
        let parts = Some(self.config.scratch_parts).filter(|&parts| parts > 1).unwrap_or(0);
        let partials =
            [parts, self.problem.m, self.problem.n].into_iter().fold(4, usize::saturating_mul);
        self.counter_bytes().saturating_add(partials)
    }

    pub(crate) fn counters(&self, workspace: &Tensor, m: usize) -> Result<Tensor> {
        self.batch(&workspace.carve(0, DType::I32, &self.blocks(m))?, 0)
    }

    pub(crate) fn partials(&self, workspace: &Tensor, m: usize) -> Result<Option<Tensor>> {
        let shape = [self.config.scratch_parts, m, self.problem.n];
        let carve = || self.batch(&workspace.carve(self.counter_bytes(), DType::F32, &shape)?, 1);
        (shape[0] > 1).then(carve).transpose()
    }
}
