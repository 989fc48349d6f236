//! `CUtensorMap`, the descriptor through which TMA copies boxes (tiles) of a tensor.
//!
//! On a GPU its 128 bytes are opaque. The simulator's own encoding gives each field whole bytes, so
//! that `tensormap.replace` is an ordinary store.

use crate::Error;
use crate::types::{Type, little_endian};

pub(crate) const MAP_BYTES: usize = 128;
pub(crate) const MAX_RANK: usize = 5;

/// Where a field lies in the 128 bytes.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub offset: usize,
    pub bytes: usize,
    /// How many it has: one for each dimension, or just one.
    pub count: usize,
}

const ADDRESS: Field = Field { offset: 0, bytes: 8, count: 1 };
const STRIDES: Field = Field { offset: 8, bytes: 8, count: MAX_RANK - 1 };
const DIMS: Field = Field { offset: 40, bytes: 4, count: MAX_RANK };
const BOX: Field = Field { offset: 60, bytes: 4, count: MAX_RANK };
const STEPS: Field = Field { offset: 80, bytes: 4, count: MAX_RANK };
const LAST_AXIS: Field = Field { offset: 100, bytes: 4, count: 1 };
const ELEMENT: Field = Field { offset: 104, bytes: 4, count: 1 };
const INTERLEAVE: Field = Field { offset: 108, bytes: 4, count: 1 };
const SWIZZLE: Field = Field { offset: 112, bytes: 4, count: 1 };
const FILL: Field = Field { offset: 116, bytes: 4, count: 1 };

/// The fields, by their names in `tensormap.replace`.
pub(crate) const FIELDS: [(&str, Field); 10] = [
    ("global_address", ADDRESS),
    ("global_stride", STRIDES),
    ("global_dim", DIMS),
    ("box_dim", BOX),
    ("element_stride", STEPS),
    ("rank", LAST_AXIS),
    ("elemtype", ELEMENT),
    ("interleave_layout", INTERLEAVE),
    ("swizzle_mode", SWIZZLE),
    ("fill_mode", FILL),
];

/// Each `CUtensorMapDataType`'s element, and the number that PTX gives it.
const DATA_TYPES: [(&str, u64); 13] = [
    ("u8", 0),
    ("u16", 1),
    ("u32", 2),
    ("s32", 3),
    ("u64", 4),
    ("s64", 5),
    ("f16", 6),
    ("f32", 7),
    ("f64", 9),
    ("bf16", 10),
    ("f32", 8),
    ("f32", 11),
    ("f32", 12),
];

const SWIZZLES: [u32; 4] = [0, 32, 64, 128];

/// The arguments of `cuTensorMapEncodeTiled`, with no interleave. Every list starts at the innermost
/// dimension. Start from [`TensorMap::new`] and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorMap {
    /// A `CUtensorMapDataType`, such as 6 for f16.
    pub data_type: u32,
    /// The address of the first element.
    pub address: u64,
    /// The tensor's extents, in elements.
    pub dims: Vec<u64>,
    /// The strides of all but the innermost dimension, in bytes.
    pub strides: Vec<u64>,
    /// The extents of the box that one copy moves, in elements.
    pub box_dims: Vec<u32>,
    /// The step between the elements that are copied. The innermost is ignored.
    pub element_strides: Vec<u32>,
    /// The width in bytes of the swizzle in shared memory: 32, 64, 128, or 0 for none.
    pub swizzle: u32,
    /// Whether elements outside the tensor load as NaN, and not as 0.
    pub fill_nan: bool,
}

impl TensorMap {
    /// A map that copies every element of its box, unswizzled, and fills with zeros.
    pub fn new(
        data_type: u32,
        address: u64,
        dims: &[u64],
        strides: &[u64],
        box_dims: &[u32],
    ) -> Self {
        Self {
            data_type,
            address,
            dims: dims.into(),
            strides: strides.into(),
            box_dims: box_dims.into(),
            element_strides: vec![1; dims.len()],
            swizzle: 0,
            fill_nan: false,
        }
    }

    /// The bytes that a simulated kernel takes as a `CUtensorMap`. They mean nothing to a GPU.
    /// The error names the first of the driver's documented limits that the map breaks.
    pub fn encode(&self) -> Result<[u8; MAP_BYTES], Error> {
        self.check().map_err(|rule| Error::Launch(format!("in a tensor map, {rule}")))?;
        let mut bytes = [0; MAP_BYTES];
        let mut put = |field: Field, values: &[u64]| {
            for (place, value) in bytes[field.offset..].chunks_mut(field.bytes).zip(values) {
                place.copy_from_slice(&value.to_le_bytes()[..field.bytes]);
            }
        };
        let widen = |values: &[u32]| values.iter().map(|&one| one.into()).collect::<Vec<u64>>();
        put(ADDRESS, &[self.address]);
        put(STRIDES, &self.strides);
        put(DIMS, &self.dims);
        put(BOX, &widen(&self.box_dims));
        put(STEPS, &widen(&self.element_strides));
        put(LAST_AXIS, &[self.dims.len() as u64 - 1]);
        put(ELEMENT, &[DATA_TYPES[self.data_type as usize].1]);
        put(SWIZZLE, &[SWIZZLES.iter().take_while(|&&one| one != self.swizzle).count() as u64]);
        put(FILL, &[self.fill_nan.into()]);
        Ok(bytes)
    }

    /// Reads a map that the host or a kernel has made, or says which rule it breaks.
    pub(crate) fn decode(bytes: &[u8; MAP_BYTES]) -> Result<Self, String> {
        let all = |field: Field, count: usize| {
            bytes[field.offset..].chunks(field.bytes).take(count).map(little_endian)
        };
        let one = |field: Field| little_endian(&bytes[field.offset..][..field.bytes]);
        let rank = one(LAST_AXIS) as usize + 1;
        check_rank(rank)?;
        if one(INTERLEAVE) != 0 {
            return Err("an interleaved layout is not supported".into());
        }
        let data_type = DATA_TYPES.iter().position(|known| known.1 == one(ELEMENT));
        let swizzle = SWIZZLES.get(one(SWIZZLE) as usize);
        let map = Self {
            data_type: data_type.ok_or(format!("{} is not an element type", one(ELEMENT)))? as u32,
            address: one(ADDRESS),
            // The longest dimension wraps round to 0 in its 32 bits.
            dims: all(DIMS, rank).map(|dim| if dim == 0 { 1 << 32 } else { dim }).collect(),
            strides: all(STRIDES, rank - 1).collect(),
            box_dims: all(BOX, rank).map(|extent| extent as u32).collect(),
            element_strides: all(STEPS, rank).map(|step| step as u32).collect(),
            swizzle: *swizzle.ok_or(format!("{} is not a swizzle mode", one(SWIZZLE)))?,
            fill_nan: one(FILL) != 0,
        };
        map.check().map(|()| map)
    }

    /// The type of an element, unless `data_type` names none.
    pub(crate) fn element(&self) -> Option<Type> {
        Type::named(DATA_TYPES.get(self.data_type as usize)?.0)
    }

    fn check(&self) -> Result<(), String> {
        let Self { address, dims, strides, box_dims, element_strides, swizzle, .. } = self;
        let unknown = || format!("the data type {} is not supported", self.data_type);
        let (element, rank) = (self.element().ok_or_else(unknown)?, dims.len());
        check_rank(rank)?;
        if [strides.len() + 1, box_dims.len(), element_strides.len()] != [rank; 3] {
            let strides = rank - 1;
            return Err(format!("a rank of {rank} takes {strides} strides and a box of {rank}"));
        }
        let row = u64::from(box_dims[0]) * u64::from(element.bytes());
        Err(if !address.is_multiple_of(16) {
            format!("the address must be a multiple of 16, not {address:#x}")
        } else if let Some(dim) = dims.iter().find(|dim| !(1..=1 << 32).contains(*dim)) {
            format!("a dimension must be from 1 to 2^32, not {dim}")
        } else if let Some(stride) = strides.iter().find(|&&one| one % 16 != 0 || one >> 40 != 0) {
            format!("a stride must be a multiple of 16 bytes below 2^40, not {stride}")
        } else if let Some(extent) = box_dims.iter().find(|one| !(1..=256).contains(*one)) {
            format!("an extent of the box must be from 1 to 256, not {extent}")
        } else if let Some(step) = element_strides.iter().find(|one| !(1..=8).contains(*one)) {
            format!("an element stride must be from 1 to 8, not {step}")
        } else if !row.is_multiple_of(16) {
            format!("a row of the box must be a multiple of 16 bytes, not {row}")
        } else if !SWIZZLES.contains(swizzle) {
            format!("the swizzle must be 0, 32, 64 or 128 bytes, not {swizzle}")
        } else if *swizzle != 0 && row > u64::from(*swizzle) {
            format!("a row of the box must fit in the swizzle's {swizzle} bytes, and it has {row}")
        } else if self.fill_nan && element.format().is_none() {
            "only floats can be filled with NaN".into()
        } else {
            return Ok(());
        })
    }
}

fn check_rank(rank: usize) -> Result<(), String> {
    match rank {
        1..=MAX_RANK => Ok(()),
        _ => Err(format!("the rank must be from 1 to {MAX_RANK}, not {rank}")),
    }
}

/// Where the byte at `offset` of shared memory lies under a swizzle of `width` bytes: the index of
/// its 16-byte chunk is xored with that of its 128-byte line, counted from `first_line`.
#[inline]
pub(crate) fn swizzled(offset: u32, width: u32, first_line: u32) -> u32 {
    let chunks = (width / 16).max(1);
    offset ^ ((offset >> 7).wrapping_sub(first_line) & (chunks - 1)) << 4
}
