//! Devices, tensors, compilers, the module cache and timing for kdsl kernels.
