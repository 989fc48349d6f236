// Helpers for emitted CUDA, which has no headers. `prelude.rs` explains the markers.

//: u8
typedef unsigned char u8;

//: i8
typedef signed char i8;

//: u16
typedef unsigned short u16;

//: i16
typedef short i16;

//: f16
typedef unsigned short f16;  // its bits

//: bf16
typedef unsigned short bf16;  // its bits

//: e4m3
typedef unsigned char e4m3;  // its bits

//: e5m2
typedef unsigned char e5m2;  // its bits

//: INFINITY
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif

//: NAN
#ifndef NAN
#define NAN __int_as_float(0x7fffffff)
#endif

//: print
#define print printf

//: as_$T
__device__ __forceinline__ $C *as_$T(const void *tensor) { return ($C *)tensor; }

//: f32_as_$T
__device__ __forceinline__ $C f32_as_$T(float x) { return __float_as_int(x); }

//: $T_as_f32
__device__ __forceinline__ float $T_as_f32($C bits) { return __int_as_float(bits); }

//: bf16_to_f32
__device__ __forceinline__ float bf16_to_f32(bf16 x) { return __uint_as_float((unsigned)x << 16); }

//: bf16_at
// An element as a float, in one instruction for either half of a word.
__device__ __forceinline__ float bf16_at(const bf16 *vector, int at) {
    const unsigned pair = ((const unsigned *)vector)[at / 2];
    return __uint_as_float(at % 2 ? pair & 0xffff0000u : pair << 16);
}

//: f16_to_f32
__device__ __forceinline__ float f16_to_f32(f16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}

//: e4m3_to_f32 sm_80 sm_86 sm_87 sm_88
// The same exponent and fraction bits in an f16 are worth 1/256 as much.
__device__ __forceinline__ float e4m3_to_f32(e4m3 x) {
    return (x & 0x7f) == 0x7f ? NAN : 256 * f16_to_f32((x & 0x80) << 8 | (x & 0x7f) << 7);
}

//: e4m3_to_f32
__device__ __forceinline__ float e4m3_to_f32(e4m3 x) {
    unsigned pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)x));
    return f16_to_f32(pair);
}

//: e5m2_to_f32
__device__ __forceinline__ float e5m2_to_f32(e5m2 x) { return f16_to_f32(x << 8); }

//: to_fp8
// The nearest finite number with FRACTION bits after the point, and the even one on a tie.
template <int FRACTION, int BIAS>
__device__ __forceinline__ unsigned to_fp8(float x, float largest) {
    constexpr int DROPPED = 23 - FRACTION;
    const float size = fminf(fabsf(x), largest), unit = 1 << (DROPPED + 1 - BIAS);
    const unsigned bits = __float_as_uint(size) - ((127 - BIAS) << 23);
    // Adding `unit` rounds a subnormal result at its last place.
    const unsigned subnormal = __float_as_uint(size + unit) - __float_as_uint(unit);
    const unsigned normal = (bits + (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1)) >> DROPPED;
    return x != x ? 0x7f : (__float_as_uint(x) >> 24 & 0x80) | ((int)bits < 1 << 23 ? subnormal : normal);
}

//: f32_to_e4m3 sm_80 sm_86 sm_87 sm_88
__device__ __forceinline__ e4m3 f32_to_e4m3(float x) { return to_fp8<3, 7>(x, 448); }

//: f32_to_e5m2 sm_80 sm_86 sm_87 sm_88
__device__ __forceinline__ e5m2 f32_to_e5m2(float x) { return to_fp8<2, 15>(x, 57344); }

//: f32_to_e4m3
__device__ __forceinline__ e4m3 f32_to_e4m3(float x) {
    unsigned short pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
    return pair;
}

//: f32_to_e5m2
__device__ __forceinline__ e5m2 f32_to_e5m2(float x) {
    unsigned short pair;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
    return pair;
}

//: f32_to_$T
__device__ __forceinline__ $T f32_to_$T(float x) {
    $T narrow;
    asm("cvt.rn.$T.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}

//: wrapped
// The compiler would take x not to have overflowed, and drop a bounds check on that account.
__device__ __forceinline__ int wrapped(int x) {
    asm("" : "+r"(x));
    return x;
}

//: saturated
__device__ __forceinline__ int saturated(long long n) { return max(min(n, 1ll << 30), -(1ll << 30)); }

//: i64_to_i32
__device__ __forceinline__ int i64_to_i32(long long n) { return max(min(n, 0x7fffffffll), -0x80000000ll); }

//: dot4_$T
__device__ __forceinline__ int dot4_$T(int a, int b) {
    int sum;
    asm("dp4a.s32.s32 %0, %1, %2, 0;" : "=r"(sum) : "r"(a), "r"(b));
    return sum;
}

//: copy16
__device__ __forceinline__ void copy16(void *to, const void *from) { *(uint4 *)to = *(const uint4 *)from; }

//: copy8
__device__ __forceinline__ void copy8(void *to, const void *from) { *(uint2 *)to = *(const uint2 *)from; }

//: copy4
__device__ __forceinline__ void copy4(void *to, const void *from) { *(unsigned *)to = *(const unsigned *)from; }

//: copy2
__device__ __forceinline__ void copy2(void *to, const void *from) { *(short *)to = *(const short *)from; }

//: load16_readonly
__device__ __forceinline__ void load16_readonly(void *to, const void *from) { *(uint4 *)to = __ldg((const uint4 *)from); }

//: load16$H
__device__ __forceinline__ void load16$H(void *to, const void *from) {
    uint4 &v = *(uint4 *)to;
    asm volatile("ld.global$Q.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from) : "memory");
}

//: load8$H
__device__ __forceinline__ void load8$H(void *to, const void *from) {
    uint2 &v = *(uint2 *)to;
    asm volatile("ld.global$Q.v2.b32 {%0, %1}, [%2];" : "=r"(v.x), "=r"(v.y) : "l"(from) : "memory");
}

//: load4$H
__device__ __forceinline__ void load4$H(void *to, const void *from) {
    asm volatile("ld.global$Q.b32 %0, [%1];" : "=r"(*(unsigned *)to) : "l"(from) : "memory");
}

//: load2$H
__device__ __forceinline__ void load2$H(void *to, const void *from) {
    asm volatile("ld.global$Q.b16 %0, [%1];" : "=h"(*(short *)to) : "l"(from) : "memory");
}

//: load16$H_if
// Zeros unless valid. A predicate, unlike a branch, leaves the neighbouring loads in flight.
__device__ __forceinline__ void load16$H_if(bool valid, void *to, const void *from) {
    uint4 v = {};
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global$Q.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w) : "l"(from), "r"((int)valid) : "memory");
    *(uint4 *)to = v;
}

//: load8$H_if
// Zeros unless valid. A predicate, unlike a branch, leaves the neighbouring loads in flight.
__device__ __forceinline__ void load8$H_if(bool valid, void *to, const void *from) {
    uint2 v = {};
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global$Q.v2.b32 {%0, %1}, [%2]; }"
                 : "+r"(v.x), "+r"(v.y) : "l"(from), "r"((int)valid) : "memory");
    *(uint2 *)to = v;
}

//: load4$H_if
// Zeros unless valid. A predicate, unlike a branch, leaves the neighbouring loads in flight.
__device__ __forceinline__ void load4$H_if(bool valid, void *to, const void *from) {
    unsigned v = {};
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global$Q.b32 %0, [%1]; }"
                 : "+r"(v) : "l"(from), "r"((int)valid) : "memory");
    *(unsigned *)to = v;
}

//: load2$H_if
// Zeros unless valid. A predicate, unlike a branch, leaves the neighbouring loads in flight.
__device__ __forceinline__ void load2$H_if(bool valid, void *to, const void *from) {
    short v = {};
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global$Q.b16 %0, [%1]; }"
                 : "+h"(v) : "l"(from), "r"((int)valid) : "memory");
    *(short *)to = v;
}

//: load_run$H
// One vector load, or single loads and zeros where the vector crosses an end of the row. The row is
// from[-before] up to from[after]. Both paths are predicated, so neither waits for the other.
template <typename Word, typename T>
__device__ __forceinline__ void load_run$H(T *to, const T *from, int before, int after, bool inside = false) {
    constexpr int N = sizeof(Word) / sizeof(T);
    const bool whole = inside || (before >= 0 && after >= N);
    Word word = {};
    if (whole) word = $G((const Word *)from);
    __align__(16) T singles[N];
    #pragma unroll
    for (int i = 0; i < N; i++) singles[i] = !whole && before + i >= 0 && i < after ? from[i] : 0;
    *(Word *)to = whole ? word : *(Word *)singles;
}

//: store16
// Left to itself the compiler splits some wide stores into 32-bit ones.
__device__ __forceinline__ void store16(void *to, const void *from) {
    const uint4 v = *(const uint4 *)from;
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory");
}

//: store8
// Left to itself the compiler splits some wide stores into 32-bit ones.
__device__ __forceinline__ void store8(void *to, const void *from) {
    const uint2 v = *(const uint2 *)from;
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" :: "l"(to), "r"(v.x), "r"(v.y) : "memory");
}

//: store_run
// One vector store, or single stores where the vector crosses an end of the row. The row is
// to[-before] up to to[after].
template <typename Word, typename T>
__device__ __forceinline__ void store_run(T *to, const T *from, int before, int after, bool inside = false) {
    constexpr int N = sizeof(Word) / sizeof(T);
    const bool whole = inside || (before >= 0 && after >= N);
    if (whole && sizeof(Word) == 16) store16(to, from);
    else if (whole) *(Word *)to = *(const Word *)from;
    #pragma unroll
    for (int i = 0; i < N; i++)
        if (!whole && before + i >= 0 && i < after) to[i] = from[i];
}

//: shared_address
__device__ __forceinline__ unsigned shared_address(const void *p) { return __cvta_generic_to_shared(p); }

//: store16_shared
// Left to itself the compiler splits some wide stores into 32-bit ones.
__device__ __forceinline__ void store16_shared(void *to, const void *from) {
    const uint4 v = *(const uint4 *)from;
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "r"(shared_address(to)), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory");
}

//: store8_shared
// Left to itself the compiler splits some wide stores into 32-bit ones.
__device__ __forceinline__ void store8_shared(void *to, const void *from) {
    const uint2 v = *(const uint2 *)from;
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" :: "r"(shared_address(to)), "r"(v.x), "r"(v.y) : "memory");
}

//: store16_peer
// A store to another block's shared memory, in one piece.
__device__ __forceinline__ void store16_peer(void *to, const void *from) {
    const uint4 v = *(const uint4 *)from;
    asm volatile("st.v4.b32 [%0], {%1, %2, %3, %4};" :: "l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory");
}

//: store8_peer
// A store to another block's shared memory, in one piece.
__device__ __forceinline__ void store8_peer(void *to, const void *from) {
    const uint2 v = *(const uint2 *)from;
    asm volatile("st.v2.b32 [%0], {%1, %2};" :: "l"(to), "r"(v.x), "r"(v.y) : "memory");
}

//: swizzled
// tile + own + common, with the 16-byte pieces of each line permuted so that a column's pieces lie
// in different banks. A thread's `own` offset has no bit of `common`, so each is swizzled alone.
template <int SHIFT, int MASK, typename T>
__device__ __forceinline__ T *swizzled(T *tile, int own, int common = 0) {
    const int bytes = (own ^ (own >> SHIFT & MASK)) * sizeof(T), flips = (common ^ common >> SHIFT) & MASK;
    return (T *)((char *)(tile + (common & ~MASK)) + (bytes ^ flips * (int)sizeof(T)));
}

//: grouped_order
// The tile of a block, in row-major order, where blocks go down GROUP rows before they go across.
template <int GROUP>
__device__ __forceinline__ int grouped_order(unsigned block, unsigned rows, unsigned columns) {
    const unsigned row = block / columns % rows, first = block / columns - row % GROUP;
    const unsigned height = min(GROUP, rows - row / GROUP * GROUP), within = block - first * columns;
    return (first + within % height) * columns + within / height;
}

//: recipf
__device__ __forceinline__ float recipf(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

//: exp2_ftz
// One instruction, where exp2f takes four. A subnormal result is 0.
__device__ __forceinline__ float exp2_ftz(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

//: stage16
// Starts a copy to shared memory, of zeros unless valid.
__device__ __forceinline__ void stage16(void *to, const void *from, bool valid = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(valid ? 16 : 0) : "memory");
}

//: stage8
// Starts a copy to shared memory, of zeros unless valid.
__device__ __forceinline__ void stage8(void *to, const void *from, bool valid = true) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(valid ? 8 : 0) : "memory");
}

//: stage4
// Starts a copy to shared memory, of zeros unless valid.
__device__ __forceinline__ void stage4(void *to, const void *from, bool valid = true) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(valid ? 4 : 0) : "memory");
}

//: stage2
__device__ __forceinline__ void stage2(void *to, const void *from, bool valid = true) {
    *(short *)to = valid ? *(const short *)from : 0;
}

//: stage1
__device__ __forceinline__ void stage1(void *to, const void *from, bool valid = true) {
    *(char *)to = valid ? *(const char *)from : 0;
}

//: commit_copies
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

//: await_copies
__device__ __forceinline__ void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

//: await_all_but
template <int GROUPS>
__device__ __forceinline__ void await_all_but() { asm volatile("cp.async.wait_group %0;" :: "n"(GROUPS) : "memory"); }

//: issue_loads
// Only a profiler sees this event, but ptxas won't put a load off until after it.
__device__ __forceinline__ void issue_loads() { asm volatile("pmevent 0;" ::: "memory"); }

//: await_predecessor
// Waits for the launch before this one, and lets the next begin to fetch its weights.
__device__ __forceinline__ void await_predecessor() {
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

//: sync_cluster
__device__ __forceinline__ void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

//: announce_to_peers
__device__ __forceinline__ void announce_to_peers() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }

//: await_peers
__device__ __forceinline__ void await_peers() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

//: in_block
// The same place in the shared memory of another block of the cluster.
template <typename T>
__device__ __forceinline__ T *in_block(int rank, T *own) {
    T *other;
    asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(rank));
    return other;
}

//: atomic_add_$T
__device__ __forceinline__ $C atomic_add_$T($C *to, $C x) { return atomicAdd(to, x); }

//: atomic_min_$T
__device__ __forceinline__ $C atomic_min_$T($C *to, $C x) { return atomicMin(to, x); }

//: atomic_max_$T
__device__ __forceinline__ $C atomic_max_$T($C *to, $C x) { return atomicMax(to, x); }

//: is_last_block
// Whether the other blocks have all been here. The last sees their stores, and resets the counter.
__device__ __forceinline__ bool is_last_block(int *counter, int blocks) {
    __syncthreads();
    int earlier = -1;
    if (threadIdx.x == 0)
        asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(counter), "r"(blocks - 1) : "memory");
    return __syncthreads_or(earlier == blocks - 1);
}

//: warp_sum
template <int LANES, int STRIDE = 1, typename T>
__device__ __forceinline__ T warp_sum(T x) {
    #pragma unroll
    for (int far = 1; far < LANES; far *= 2) x += __shfl_xor_sync(~0u, x, far * STRIDE);
    return x;
}

//: scatter_sums
// Lane i gets the sum over the lanes of x[i * PITCH], for i < count. Partners swap halves, so it
// takes about one shuffle for each sum.
template <int LANES, int STRIDE = 1, int PITCH = 1, typename T>
__device__ __forceinline__ T scatter_sums(const T *x, int count = LANES) {
    if constexpr (LANES == 1) return x[0];
    else {
        constexpr int HALF = LANES / 2;
        const T low = scatter_sums<HALF, STRIDE, PITCH>(x, count);
        const T high = count > HALF ? scatter_sums<HALF, STRIDE, PITCH>(x + HALF * PITCH, count - HALF) : low;
        const bool upper = threadIdx.x & HALF * STRIDE;
        return (upper ? high : low) + __shfl_xor_sync(~0u, upper ? low : high, HALF * STRIDE);
    }
}

//: from_lane
template <int LANES, int STRIDE = 1, typename T>
__device__ __forceinline__ T from_lane(T x, int lane) {
    return __shfl_sync(~0u, x, lane * STRIDE + threadIdx.x % STRIDE, LANES * STRIDE);
}

//: exchange_lanes
// The x of the lane whose number is this one's, with some bits cleared and then some flipped.
template <int FLIPPED, int CLEARED = 0, typename T>
__device__ __forceinline__ T exchange_lanes(T x) {
    if constexpr (CLEARED == 0) return __shfl_xor_sync(~0u, x, FLIPPED);
    else return __shfl_sync(~0u, x, (threadIdx.x & 31 & ~CLEARED) ^ FLIPPED);
}

//: warp_max
template <int LANES, int STRIDE = 1, typename T>
__device__ __forceinline__ T warp_max(T x) {
    if constexpr (LANES == 32 && T(0.5f) == 0) return __reduce_max_sync(~0u, x);
    #pragma unroll
    for (int far = LANES / 2; far > 0; far /= 2) x = max(x, __shfl_xor_sync(~0u, x, far * STRIDE));
    return x;
}

//: warp_min
template <int LANES, int STRIDE = 1, typename T>
__device__ __forceinline__ T warp_min(T x) {
    if constexpr (LANES == 32 && T(0.5f) == 0) return __reduce_min_sync(~0u, x);
    #pragma unroll
    for (int far = LANES / 2; far > 0; far /= 2) x = min(x, __shfl_xor_sync(~0u, x, far * STRIDE));
    return x;
}

//: pair_at
__device__ __forceinline__ unsigned &pair_at(const void *halves) { return *(unsigned *)halves; }

//: upper_half
__device__ __forceinline__ float upper_half(float x) { asm("and.b32 %0, %1, 0xffff0000;" : "=f"(x) : "f"(x)); return x; }

//: upper_halves
__device__ __forceinline__ unsigned upper_halves(float first, float second) {
    unsigned pair;
    asm("prmt.b32 %0, %1, %2, 0x7632;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
}

//: load_matrix_x4
__device__ __forceinline__ void load_matrix_x4(const void *row, void *a, void *b, void *c, void *d) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pair_at(a)), "=r"(pair_at(b)), "=r"(pair_at(c)), "=r"(pair_at(d))
                 : "r"(shared_address(row)) : "memory");
}

//: load_matrix_x2
__device__ __forceinline__ void load_matrix_x2(const void *row, void *a, void *b) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(pair_at(a)), "=r"(pair_at(b))
                 : "r"(shared_address(row)) : "memory");
}

//: load_matrix_x1
__device__ __forceinline__ void load_matrix_x1(const void *row, void *a) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                 : "=r"(pair_at(a))
                 : "r"(shared_address(row)) : "memory");
}

//: load_matrix_x4_transposed
__device__ __forceinline__ void load_matrix_x4_transposed(const void *row, void *a, void *b, void *c, void *d) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pair_at(a)), "=r"(pair_at(b)), "=r"(pair_at(c)), "=r"(pair_at(d))
                 : "r"(shared_address(row)) : "memory");
}

//: load_matrix_x2_transposed
__device__ __forceinline__ void load_matrix_x2_transposed(const void *row, void *a, void *b) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(pair_at(a)), "=r"(pair_at(b))
                 : "r"(shared_address(row)) : "memory");
}

//: load_matrix_x1_transposed
__device__ __forceinline__ void load_matrix_x1_transposed(const void *row, void *a) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];"
                 : "=r"(pair_at(a))
                 : "r"(shared_address(row)) : "memory");
}

//: mma_$T
// c += a * b on a 16x8x16 fragment. Each argument points to a pair of elements.
__device__ __forceinline__ void mma_$T(float *c0, float *c1, const $T *a0, const $T *a1,
        const $T *a2, const $T *a3, const $T *b0, const $T *b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.$T.$T.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c0[0]), "+f"(c0[1]), "+f"(c1[0]), "+f"(c1[1])
        : "r"(pair_at(a0)), "r"(pair_at(a1)), "r"(pair_at(a2)), "r"(pair_at(a3)),
          "r"(pair_at(b0)), "r"(pair_at(b1)));
}

//: half_mma_$T
// c += a * b on the first 8 rows of a 16x8x16 fragment, whose others are left undefined.
__device__ __forceinline__ void half_mma_$T(float *c, const $T *a0, const $T *a2, const $T *b0, const $T *b1) {
    asm("{ .reg .f32 c<2>; .reg .b32 a<2>; mma.sync.aligned.m16n8k16.row.col.f32.$T.$T.f32 "
        "{%0, %1, c0, c1}, {%2, a0, %3, a1}, {%4, %5}, {%0, %1, c0, c1}; }"
        : "+f"(c[0]), "+f"(c[1]) : "r"(pair_at(a0)), "r"(pair_at(a2)), "r"(pair_at(b0)), "r"(pair_at(b1)));
}

//: mma_$T_$U
// c += a * b on a 16x8x32 fragment. c0 and c1 point to two sums, and the others to four bytes.
__device__ __forceinline__ void mma_$T_$U(float *c0, float *c1, const $T *a0, const $T *a1,
        const $T *a2, const $T *a3, const $U *b0, const $U *b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.f32.$t.$u.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c0[0]), "+f"(c0[1]), "+f"(c1[0]), "+f"(c1[1])
        : "r"(pair_at(a0)), "r"(pair_at(a1)), "r"(pair_at(a2)), "r"(pair_at(a3)),
          "r"(pair_at(b0)), "r"(pair_at(b1)));
}

//: half_mma_$T_$U
// c += a * b on the first 8 rows of a 16x8x32 fragment, whose others are left undefined.
__device__ __forceinline__ void half_mma_$T_$U(float *c, const $T *a0, const $T *a2, const $U *b0, const $U *b1) {
    asm("{ .reg .f32 c<2>; .reg .b32 a<2>; mma.sync.aligned.m16n8k32.row.col.f32.$t.$u.f32 "
        "{%0, %1, c0, c1}, {%2, a0, %3, a1}, {%4, %5}, {%0, %1, c0, c1}; }"
        : "+f"(c[0]), "+f"(c[1]) : "r"(pair_at(a0)), "r"(pair_at(a2)), "r"(pair_at(b0)), "r"(pair_at(b1)));
}

//: imma_$T_$U
// c += a * b on a 16x8x32 fragment. c0 and c1 point to two sums, and the others to four bytes.
__device__ __forceinline__ void imma_$T_$U(int *c0, int *c1, const $T *a0, const $T *a1,
        const $T *a2, const $T *a3, const $U *b0, const $U *b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.$t.$u.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c0[0]), "+r"(c0[1]), "+r"(c1[0]), "+r"(c1[1])
        : "r"(pair_at(a0)), "r"(pair_at(a1)), "r"(pair_at(a2)), "r"(pair_at(a3)),
          "r"(pair_at(b0)), "r"(pair_at(b1)));
}

//: half_imma_$T_$U
// c += a * b on the first 8 rows of a 16x8x32 fragment, whose others are left undefined.
__device__ __forceinline__ void half_imma_$T_$U(int *c, const $T *a0, const $T *a2, const $U *b0, const $U *b1) {
    asm("{ .reg .s32 c<2>; .reg .b32 a<2>; mma.sync.aligned.m16n8k32.row.col.s32.$t.$u.s32 "
        "{%0, %1, c0, c1}, {%2, a0, %3, a1}, {%4, %5}, {%0, %1, c0, c1}; }"
        : "+r"(c[0]), "+r"(c[1]) : "r"(pair_at(a0)), "r"(pair_at(a2)), "r"(pair_at(b0)), "r"(pair_at(b1)));
}
