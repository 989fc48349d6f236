//! Bytes that know whether they have been written.

use std::ops::Range;

use crate::types::low_bits;

/// What a byte holds before it is written: a NaN in every float type.
const FILL: u8 = 0xff;

#[derive(Clone, Debug, Default)]
pub(crate) struct Bytes {
    pub data: Vec<u8>,
    /// A bit for each byte, set while it is undefined.
    undefined_bytes: Vec<u64>,
    undefined_count: usize,
}

impl Bytes {
    /// `len` undefined bytes, if the machine has room for them.
    pub fn try_undefined(len: usize) -> Option<Self> {
        let mut bytes = Self::default();
        bytes.data.try_reserve_exact(len).ok()?;
        bytes.undefined_bytes.try_reserve_exact(len.div_ceil(64)).ok()?;
        Some(bytes.filled(len))
    }

    /// `len` zeros, if the machine has room for them. The system maps them as they are touched.
    pub fn try_zeroed(len: usize) -> Option<Self> {
        let data = bytemuck::try_zeroed_vec(len).ok()?;
        Some(Self {
            data,
            undefined_bytes: bytemuck::try_zeroed_vec(len.div_ceil(64)).ok()?,
            undefined_count: 0,
        })
    }

    pub fn undefined(len: usize) -> Self {
        Self::default().filled(len)
    }

    pub fn defined(data: &[u8]) -> Self {
        Self {
            data: data.to_vec(),
            undefined_bytes: vec![0; data.len().div_ceil(64)],
            undefined_count: 0,
        }
    }

    fn filled(mut self, len: usize) -> Self {
        self.data.resize(len, FILL);
        self.undefined_bytes.resize(len.div_ceil(64), 0);
        self.mark(0..len, false);
        self
    }

    pub fn len(&self) -> usize {
        self.data.len()
    }

    pub fn all_defined(&self) -> bool {
        self.undefined_count == 0
    }

    /// A bit for each undefined byte of an aligned access.
    #[inline]
    pub fn undefined_bytes(&self, offset: usize, len: u32) -> u64 {
        self.undefined_bytes[offset / 64] >> (offset % 64) & low_bits(len)
    }

    /// Sets which bytes of an aligned access are undefined, from a bit for each.
    #[inline]
    pub fn set_undefined_bytes(&mut self, offset: usize, len: u32, undefined_bytes: u64) {
        let shift = offset % 64;
        self.replace(offset / 64, low_bits(len) << shift, undefined_bytes << shift);
    }

    #[inline]
    fn replace(&mut self, word: usize, mask: u64, undefined_bytes: u64) {
        let (old, new) = (self.undefined_bytes[word] & mask, undefined_bytes & mask);
        if old != new {
            self.undefined_count =
                self.undefined_count + new.count_ones() as usize - old.count_ones() as usize;
            self.undefined_bytes[word] ^= old ^ new;
        }
    }

    pub fn mark(&mut self, range: Range<usize>, defined: bool) {
        for (word, mask) in words(range) {
            self.replace(word, mask, if defined { 0 } else { !0 });
        }
    }

    pub fn none_defined(&self, range: Range<usize>) -> bool {
        words(range).all(|(word, mask)| self.undefined_bytes[word] & mask == mask)
    }

    /// A copy of a range that starts at a multiple of 64 and ends at one, or at the end.
    pub fn save(&self, range: Range<usize>) -> Self {
        let undefined_bytes =
            self.undefined_bytes[range.start / 64..range.end.div_ceil(64)].to_vec();
        let undefined_count = undefined_bytes.iter().map(|word| word.count_ones() as usize).sum();
        Self { data: self.data[range].to_vec(), undefined_bytes, undefined_count }
    }

    /// Puts back what [`Bytes::save`] took from `start`.
    pub fn restore(&mut self, start: usize, saved: &Self) {
        self.data[start..][..saved.len()].copy_from_slice(&saved.data);
        for (index, &undefined_bytes) in saved.undefined_bytes.iter().enumerate() {
            self.replace(start / 64 + index, !0, undefined_bytes);
        }
    }
}

/// The bitmap's words that a range of bytes touches, with the bits that it covers in each.
fn words(range: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (range.start / 64..range.end.div_ceil(64)).map(move |word| (word, bits_in_word(word, &range)))
}

/// The bits that a range of bytes covers in one word of a bitmap that has a bit for each byte.
#[inline]
pub(crate) fn bits_in_word(word: usize, range: &Range<usize>) -> u64 {
    let below = |limit: usize| low_bits(limit.saturating_sub(word * 64).min(64) as u32);
    below(range.end) & !below(range.start)
}
