//! A model's weights on a device, streamed from its files into one allocation.

use anyhow::ensure;
use itertools::Itertools;
use kdsl::DType;
use kdsl_runtime::{Device, Tensor};
use rayon::prelude::*;

use super::{
    checkpoint::{Checkpoint, Rows},
    config::{self, Config},
    names::{self, Name, Projection},
};
use crate::{
    harness::Choice,
    operators::linear::{Format, blocks::GROUP_ROWS},
};

/// The alignment of each weight, in bytes.
const ALIGNMENT: usize = 256;
/// About how much is read at a time. It stays in cache until it has been copied or packed.
const PIECE_BYTES: usize = 512 << 10;

/// One or more matrices of one format, concatenated as an operator takes them.
pub struct Matrix {
    pub format: Format,
    /// The rows of them all.
    pub n: usize,
    pub data: Tensor,
    pub bias: Option<Tensor>,
}

pub struct Layer {
    pub norms: [Tensor; 2],
    /// q, k and v, in as few matrices as their formats allow.
    pub qkv: Vec<Matrix>,
    pub head_norms: Option<[Tensor; 2]>,
    pub out: Matrix,
    pub router: Option<Tensor>,
    pub gate_up: Matrix,
    pub down: Matrix,
}

pub struct Weights {
    pub config: Config,
    pub table: Matrix,
    pub layers: Vec<Layer>,
    pub norm: Tensor,
    /// `None` where it is the table.
    pub head: Option<Matrix>,
    pub bytes: usize,
}

/// Lays the weights out in one allocation, the `slab`. Without one they are phantoms.
struct Placer<'a> {
    checkpoint: &'a Checkpoint,
    device: &'a Device,
    slab: Option<Tensor>,
    bytes: usize,
    /// Each weight, and where its bytes go.
    places: Vec<(Rows, usize)>,
}

impl Weights {
    /// Finds every tensor and checks its shape, but reads none. The weights are phantoms.
    pub fn find(checkpoint: &Checkpoint, device: &Device) -> anyhow::Result<Self> {
        let weights =
            Placer { checkpoint, device, slab: None, bytes: 0, places: Vec::new() }.model()?;
        checkpoint.check_unused().map(|()| weights)
    }

    /// Reads the weights that were found. `progress` is told of each piece's bytes.
    pub fn load(
        &self,
        checkpoint: &Checkpoint,
        device: &Device,
        progress: &(dyn Fn(usize) + Sync),
    ) -> anyhow::Result<Self> {
        let slab = device.zeros(DType::U8, &[self.bytes / ALIGNMENT, ALIGNMENT])?;
        let mut placer =
            Placer { checkpoint, device, slab: Some(slab.clone()), bytes: 0, places: Vec::new() };
        let weights = placer.model()?;
        let pieces = placer.places.iter().flat_map(|(rows, offset)| {
            let step = (PIECE_BYTES * GROUP_ROWS / size(rows, GROUP_ROWS, device))
                .next_multiple_of(GROUP_ROWS)
                .max(GROUP_ROWS);
            (0..rows.n)
                .step_by(step)
                .map(move |first| (rows, *offset, first..rows.n.min(first + step)))
        });
        // Four threads at most, so that few pieces are in host memory at once.
        let pieces = pieces.collect_vec();
        pieces.par_chunks(pieces.len().div_ceil(4)).try_for_each(|pieces| {
            pieces.iter().try_for_each(|(rows, offset, part)| {
                let (read, bytes) = (rows.read(part.clone())?, size(rows, part.len(), device));
                let place =
                    slab.carve(offset + size(rows, part.start, device), DType::U8, &[bytes])?;
                match rows.format.packing(rows.k) {
                    Some(packing) => {
                        packing.pack(&device.queue(), &read.upload(device)?, &place)?;
                        device.queue().synchronize()?;
                    }
                    None => place.write_bytes(read.bytes())?,
                }
                progress(bytes);
                anyhow::Ok(())
            })
        })?;
        Ok(weights)
    }

    pub fn head(&self) -> &Matrix {
        self.head.as_ref().unwrap_or(&self.table)
    }
}

/// The bytes of `n` of these rows, on the device.
fn size(rows: &Rows, n: usize, device: &Device) -> usize {
    match rows.format {
        Format::Dense(dtype) => n * rows.k * dtype.size(),
        format => format.packing(rows.k).map_or(0, |packing| packing.bytes(device.target(), n)),
    }
}

impl Placer<'_> {
    /// Places these contiguously, as one tensor. If they are dense it has this `shape`.
    fn place(&mut self, parts: Vec<Rows>, shape: &[usize]) -> anyhow::Result<(Format, Tensor)> {
        let (first, start) = (parts[0].clone(), self.bytes);
        for rows in parts {
            let [own, wanted] = [rows.format, first.format].map(Choice::word);
            ensure!(
                own == wanted,
                "`{}` is {own}, but should be {wanted} as `{}` is",
                rows.name,
                first.name
            );
            let bytes = size(&rows, rows.n, self.device);
            self.places.push((rows, self.bytes));
            self.bytes = self.bytes.saturating_add(bytes);
        }
        let (dtype, shape) = match first.format {
            Format::Dense(dtype) => (dtype, shape.to_vec()),
            _ => (DType::U8, vec![self.bytes - start]),
        };
        self.bytes = self.bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT);
        let tensor = self.slab.as_ref().map_or_else(
            || Tensor::phantom(dtype, &shape),
            |slab| slab.carve(start, dtype, &shape),
        );
        Ok((first.format, tensor?))
    }

    fn vector(&mut self, layer: Option<usize>, name: Name, len: usize) -> anyhow::Result<Tensor> {
        let rows = self.checkpoint.whole(self.checkpoint.name(layer, name) + ".weight", &[len])?;
        Ok(self.place(vec![rows], &[len])?.1)
    }

    /// A linear layer's weight and bias. If `is_biased` is `None`, it has a bias if the file does.
    fn linear(
        &self,
        layer: Option<usize>,
        name: Name,
        [n, k]: [usize; 2],
        is_biased: Option<bool>,
    ) -> anyhow::Result<Linear> {
        let name = self.checkpoint.name(layer, name);
        let bias = Some(format!("{name}.bias"))
            .filter(|bias| is_biased.unwrap_or_else(|| self.checkpoint.has(bias)));
        let bias = bias.map(|bias| self.checkpoint.whole(bias, &[n])).transpose()?;
        Ok((self.checkpoint.whole(name + ".weight", &[n, k])?, bias))
    }

    /// Concatenates these into one matrix, or with `stack` into a stack of that many.
    fn matrix(&mut self, parts: Vec<Linear>, stack: Option<usize>) -> anyhow::Result<Matrix> {
        let (n, k) = (parts.iter().map(|part| part.0.n).sum::<usize>(), parts[0].0.k);
        let shape = stack.map_or(vec![n, k], |count| vec![count, n / count, k]);
        let (weights, biases): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        ensure!(
            biases.iter().map(Option::is_some).all_equal(),
            "`{}` and `{}` should both have a bias, or neither",
            weights[0].name,
            weights[weights.len() - 1].name
        );
        let (format, data) = self.place(weights, &shape)?;
        let biases = biases.into_iter().collect::<Option<Vec<_>>>();
        let bias =
            biases.map(|biases| self.place(biases, &shape[..shape.len() - 1])).transpose()?;
        Ok(Matrix { format, n, data, bias: bias.map(|bias| bias.1) })
    }

    fn model(&mut self) -> anyhow::Result<Weights> {
        let config = self.checkpoint.config.clone();
        let is_tied = config.is_tied.unwrap_or_else(|| !self.checkpoint.has("output.weight"));
        let mut by_token = |name| {
            let weight = self.linear(None, name, [config.vocab, config.hidden], Some(false))?;
            self.matrix(vec![weight], None)
        };
        let table = by_token(names::TABLE)?;
        let head = (!is_tied).then(|| by_token(names::HEAD)).transpose()?;
        let layers =
            config.layers.iter().enumerate().map(|(at, &mlp)| self.layer(at, mlp)).try_collect()?;
        let norm = self.vector(None, names::LAST_NORM, config.hidden)?;
        Ok(Weights { config, table, layers, norm, head, bytes: self.bytes })
    }

    fn layer(
        &mut self,
        at: usize,
        config::Mlp { width, routing }: config::Mlp,
    ) -> anyhow::Result<Layer> {
        let (checkpoint, layer) = (self.checkpoint, Some(at));
        let Config { hidden, heads, kv_heads, head_dim, normalises_heads, .. } = checkpoint.config;
        let Config { attention_bias, mlp_bias, .. } = checkpoint.config;
        let mut runs = Vec::<Vec<Linear>>::new();
        for (name, heads) in names::QKV.into_iter().zip([heads, kv_heads, kv_heads]) {
            let next = self.linear(layer, name, [heads * head_dim, hidden], attention_bias)?;
            match runs
                .last_mut()
                .filter(|run| run.last().is_some_and(|last| can_concatenate(last, &next)))
            {
                Some(run) => run.push(next),
                None => runs.push(vec![next]),
            }
        }
        let qkv = runs.into_iter().map(|run| self.matrix(run, None)).try_collect()?;
        let out = self.linear(layer, names::OUT, [hidden, heads * head_dim], attention_bias)?;
        let out = self.matrix(vec![out], None)?;

        let experts = routing.map_or(1, |routing| routing.experts);
        let mut stack = |projections: &[Projection]| {
            let part = |(expert, &which): (usize, &Projection)| match routing {
                Some(_) => Ok((checkpoint.expert(at, [expert, experts], which, width)?, None)),
                None => {
                    self.linear(layer, which.dense_name(), which.shape(hidden, width), mlp_bias)
                }
            };
            let parts = (0..experts).cartesian_product(projections).map(part).try_collect()?;
            self.matrix(parts, Some(experts))
        };
        let gate_up = stack(&[Projection::Gate, Projection::Up])?;
        let down = stack(&[Projection::Down])?;
        let router = routing.map(|_| {
            let rows = checkpoint.router(at, experts)?;
            ensure!(
                rows.format.quant().is_none(),
                "`{}` is quantised, which a router can't be",
                rows.name
            );
            Ok(self.place(vec![rows], &[experts, hidden])?.1)
        });
        let router = router.transpose()?;
        let mut pair = |[first, second]: [Name; 2], len| {
            anyhow::Ok([self.vector(layer, first, len)?, self.vector(layer, second, len)?])
        };
        let head_norms = normalises_heads.then(|| pair(names::HEAD_NORMS, head_dim)).transpose()?;
        Ok(Layer {
            norms: pair(names::NORMS, hidden)?,
            qkv,
            head_norms,
            out,
            router,
            gate_up,
            down,
        })
    }
}

/// A weight and its bias.
type Linear = (Rows, Option<Rows>);

/// Whether two linear layers on the same input can be concatenated into one GEMM.
fn can_concatenate((first, bias): &Linear, (second, other): &Linear) -> bool {
    let format = |bias: &Option<Rows>| bias.as_ref().map(|bias| bias.format);
    first.format == second.format
        && format(bias) == format(other)
        && (first.format.quant().is_none() || first.n.is_multiple_of(GROUP_ROWS))
}
