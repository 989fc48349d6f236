//! Has the driver encode a tensor map.

use std::{mem, ptr};

use cudarc::driver::sys::{
    self, CUtensorMapDataType::*, CUtensorMapFloatOOBfill::*, CUtensorMapInterleave::*,
    CUtensorMapL2promotion::*, CUtensorMapSwizzle::*,
};

use crate::{Result, backend::MapArgs, driver::During};

/// The types that a tensor can have, in the order of their numbers.
const DATA_TYPES: [sys::CUtensorMapDataType; 10] = [
    CU_TENSOR_MAP_DATA_TYPE_UINT8,
    CU_TENSOR_MAP_DATA_TYPE_UINT16,
    CU_TENSOR_MAP_DATA_TYPE_UINT32,
    CU_TENSOR_MAP_DATA_TYPE_INT32,
    CU_TENSOR_MAP_DATA_TYPE_UINT64,
    CU_TENSOR_MAP_DATA_TYPE_INT64,
    CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
    CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
    CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
    CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
];

/// A context must be current. `name` is the tensor's, for errors.
pub(super) fn encode(map: &MapArgs, name: &str) -> Result<[u8; 128]> {
    let swizzle = match map.swizzle {
        32 => CU_TENSOR_MAP_SWIZZLE_32B,
        64 => CU_TENSOR_MAP_SWIZZLE_64B,
        128 => CU_TENSOR_MAP_SWIZZLE_128B,
        _ => CU_TENSOR_MAP_SWIZZLE_NONE,
    };
    // SAFETY: a `CUtensorMap` is 128 bytes of any value, and each list is as long as the rank needs.
    unsafe {
        let mut encoded: sys::CUtensorMap = mem::zeroed();
        let status = sys::cuTensorMapEncodeTiled(
            &mut encoded,
            DATA_TYPES[map.data_type as usize],
            map.rank as u32,
            ptr::without_provenance_mut(map.address as usize),
            map.dims.as_ptr(),
            map.strides[1..].as_ptr(),
            map.extents.as_ptr(),
            [1; 5].as_ptr(),
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        );
        if status == sys::CUresult::CUDA_ERROR_INVALID_VALUE {
            // The simulator's error says which limit was broken.
            map.simulated(name)?;
        }
        status.result().during("cuTensorMapEncodeTiled")?;
        Ok(mem::transmute::<sys::CUtensorMap, [u8; 128]>(encoded))
    }
}
