// The least that a launch, a read and a copy can cost. A block of 256 threads moves 16 KiB, with
// all of a thread's loads in flight at once.
constexpr int THREADS = 256, LOADS = 4;

__device__ __forceinline__ void follow_predecessor() {
#if __CUDA_ARCH__ >= 900 && DEPENDENT
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ size_t position(int load) {
    return ((size_t)blockIdx.x * LOADS + load) * THREADS + threadIdx.x;
}

__device__ __forceinline__ void load_all(uint4 (&values)[LOADS], const uint4 *from, size_t count) {
#pragma unroll
    for (int i = 0; i < LOADS; i++) values[i] = from[min(position(i), count - 1)];
}

extern "C" __global__ void floor_empty(const uint4 *, uint4 *, size_t) { follow_predecessor(); }

extern "C" __global__ void floor_read(const uint4 *from, uint4 *to, size_t bytes) {
    follow_predecessor();
    uint4 values[LOADS];
    load_all(values, from, bytes / 16);
    unsigned sum = 0;
#pragma unroll
    for (int i = 0; i < LOADS; i++) sum += values[i].x ^ values[i].y ^ values[i].z ^ values[i].w;
    // A store that all but never happens keeps the loads alive.
    if (sum == 0x9e3779b9u) to->x = sum;
}

extern "C" __global__ void floor_copy(const uint4 *from, uint4 *to, size_t bytes) {
    follow_predecessor();
    uint4 values[LOADS];
    load_all(values, from, bytes / 16);
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        if (position(i) < bytes / 16) to[position(i)] = values[i];
    }
}
