//! A batch of sequences in a paged KV cache: in a kernel, on the host, and as a check generates it.
//!
//! Sequence b has `lengths[b]` tokens, the new ones included, and token p lies at `p % page_size` of
//! page `table[b, p / page_size]`. A ragged batch's new tokens are the rows `starts[b]..starts[b + 1]`.
//! Otherwise sequence b has one, in row b.

use kdsl::prelude::*;

use super::check_kv_heads;
use crate::op::{Error, HostTensors, Result, Tensor, Values};

const MAX_BATCH: usize = 1 << 16;
const MAX_SEQUENCE: usize = 1 << 24;

/// A block's sequence.
#[derive(Clone, Copy)]
pub struct Sequence {
    pub b: Axis,
    pub length: Tile,
    /// The rows of its new tokens.
    pub first: Tile,
    pub end: Tile,
}

impl Sequence {
    #[helper]
    pub fn of(lengths: In<1>, starts: Option<In<1>>) -> Self {
        let b = lengths.axis(0).blocks(1);
        let length = lengths.load(b);
        let [first, end] =
            [0, 1].map(|side| starts.map_or(b + side, |starts| starts.load(b + side)));
        Self { b, length, first, end }
    }

    pub fn position(self, row: impl kdsl::Operand) -> Tile {
        self.length - self.end + row
    }
}

/// The shape of a batch and its cache.
#[derive(Clone, Copy)]
pub struct Paging {
    pub batch: usize,
    pub tokens: usize,
    pub ragged: bool,
    pub seq_pages: usize,
    pub page_size: usize,
    /// The pages of the cache. 0 means `batch · seq_pages`, enough for every sequence.
    pub pages: usize,
}

/// A new token.
pub struct Token {
    pub row: usize,
    pub sequence: usize,
    pub position: usize,
}

impl Paging {
    pub fn pages(self) -> usize {
        if self.pages == 0 { self.batch.saturating_mul(self.seq_pages) } else { self.pages }
    }

    pub fn validate(self, heads: usize, kv_heads: usize) -> Result<()> {
        let Self { batch, tokens, seq_pages, page_size, .. } = self;
        check_kv_heads(heads, kv_heads)?;
        Err(if !self.ragged && tokens != batch {
            Error::Invalid(format!(
                "{tokens} `tokens` in a `batch` of {batch} need ragged=true, and `starts`"
            ))
        } else if batch > MAX_BATCH {
            Error::Limit(format!("`batch` is {batch}, past the limit of {MAX_BATCH}"))
        } else if seq_pages.saturating_mul(page_size) > MAX_SEQUENCE {
            Error::Limit("a sequence is past the limit of 2²⁴ tokens".into())
        } else {
            return Ok(());
        })
    }

    /// Fills in the dimensions that a declaration can't express.
    pub fn adjust(self, tensor: &str, shape: &mut [usize]) {
        match tensor {
            "starts" => shape[0] = self.batch + 1,
            "k_cache" | "v_cache" => shape[0] = self.pages(),
            _ => {}
        }
    }

    /// Unless the batch is ragged, `q` must have one row for each sequence.
    pub fn check_rows(self, q: &Tensor) -> Result<()> {
        let (rows, batch) = (q.shape()[0], self.batch);
        match self.ragged || rows == batch {
            true => Ok(()),
            false => {
                Err(Error::Invalid(format!("`q` has {rows} tokens, but the batch is {batch}")))
            }
        }
    }

    /// The first row of a generated sequence. Later sequences have more new tokens.
    fn start(self, b: usize) -> usize {
        if self.ragged { self.tokens * b * (b + 1) / (self.batch * (self.batch + 1)) } else { b }
    }

    pub fn starts(self) -> Values {
        Values::each(move |b| self.start(b) as f64)
    }

    /// The length of a generated sequence. The first fills its pages, and later ones shrink to half
    /// of that.
    pub fn length(self, b: usize) -> usize {
        let most = self.seq_pages * self.page_size;
        (most - most * b / (2 * self.batch)).max(self.start(b + 1) - self.start(b))
    }

    pub fn lengths(self) -> Values {
        Values::each(move |b| self.length(b) as f64)
    }

    /// Each generated sequence's new tokens, and its length.
    pub fn generated(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.batch).map(move |b| (self.start(b + 1) - self.start(b), self.length(b)))
    }

    /// The new tokens that these inputs have.
    pub fn tokens(self, inputs: &HostTensors) -> Vec<Token> {
        let starts = inputs.get("starts").map(|starts| starts.to_f64());
        let start = |b: usize| starts.as_ref().map_or(b, |starts| starts[b] as usize);
        let of = |(sequence, length): (usize, f64)| {
            let end = start(sequence + 1);
            (start(sequence)..end).filter_map(move |row| {
                Some(Token { row, sequence, position: (length as usize + row).checked_sub(end)? })
            })
        };
        inputs["lengths"].to_f64().into_iter().enumerate().flat_map(of).collect()
    }

    /// The row of a cache, viewed as `[.., head_dim]`, that holds this position of a head. `table`
    /// is the sequence's row of the page table.
    pub fn row(self, table: &[f64], position: usize, [head, heads]: [usize; 2]) -> Option<usize> {
        let page = *table.get(position / self.page_size)?;
        let is_there = (0.0..self.pages() as f64).contains(&page);
        is_there
            .then(|| (page as usize * heads + head) * self.page_size + position % self.page_size)
    }
}
