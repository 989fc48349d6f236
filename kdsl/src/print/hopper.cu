//: TensorMap
struct __align__(64) TensorMap { char opaque[128]; };  // a CUtensorMap

//: warp_index
// The shuffle tells the compiler that all lanes agree, so what follows from it stays in uniform registers.
__device__ __forceinline__ int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

//: is_leader
// True in one lane of the warp, and always in the same.
__device__ __forceinline__ bool is_leader() {
    int elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

//: keep_registers
template <int COUNT>
__device__ __forceinline__ void keep_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT)); }

//: claim_registers
template <int COUNT>
__device__ __forceinline__ void claim_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT)); }

//: sync_consumers
template <int THREADS>
__device__ __forceinline__ void sync_consumers() { asm volatile("bar.sync 1, %0;" :: "n"(THREADS) : "memory"); }

//: is_last_block_of_consumers
// Whether the other blocks have all been here. The last sees their stores, and resets the counter.
template <int THREADS>
__device__ __forceinline__ bool is_last_block_of_consumers(int *counter, int blocks) {
    sync_consumers<THREADS>();
    int earlier = -1, last;
    if (threadIdx.x == 0)
        asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(counter), "r"(blocks - 1) : "memory");
    asm volatile("{ .reg .pred p; setp.eq.s32 p, %1, %2; bar.red.or.pred p, 1, %3, p; selp.b32 %0, 1, 0, p; }"
                 : "=r"(last) : "r"(earlier), "r"(blocks - 1), "n"(THREADS) : "memory");
    return last;
}

//: fence_proxy
// Lets TMA and wgmma see what this thread has written to shared memory.
__device__ __forceinline__ void fence_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

//: open_barrier
__device__ __forceinline__ void open_barrier(long long *barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

//: open_ring
// A ring has a barrier for each slot that says when it is full, and after those one that says when
// it is free. Each role has its own current slot, and a phase that flips with every round.
template <int SLOTS>
__device__ __forceinline__ void open_ring(long long *ring, int readers) {
    #pragma unroll
    for (int i = 0; i < 2 * SLOTS; i++) open_barrier(ring + i, i < SLOTS ? 1 : readers);
}

//: publish_barriers
__device__ __forceinline__ void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    fence_proxy();
}

//: next_slot
template <int SLOTS>
__device__ __forceinline__ void next_slot(int &slot, int &phase) {
    if (SLOTS == 2) phase ^= slot, slot ^= 1;
    else if (++slot == SLOTS) slot = 0, phase ^= 1;
}

//: previous_slot
template <int SLOTS>
__device__ __forceinline__ int previous_slot(int slot) { return (slot ? slot : SLOTS) - 1; }

//: mbarrier_try_wait
__device__ __forceinline__ bool mbarrier_try_wait(long long *barrier, int phase) {
    int passed;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(passed) : "r"(shared_address(barrier)), "r"(phase) : "memory");
    return passed;
}

//: coarse_time
// In units of 4.3 seconds.
__device__ __forceinline__ unsigned coarse_time() {
    unsigned now;
    asm volatile("mov.u32 %0, %%globaltimer_hi;" : "=r"(now));
    return now;
}

//: await_or_trap
// A wait of over 17 seconds is one that can't end, so it fails the launch and frees the GPU. The
// producer outlasts the consumers, and so keeps time for them too.
__device__ __forceinline__ void await_or_trap(long long *barrier, int phase) {
    if (mbarrier_try_wait(barrier, phase)) return;
    for (const unsigned start = coarse_time(); !mbarrier_try_wait(barrier, phase);)
        if (coarse_time() - start > 4) asm volatile("trap;");
}

//: claim_slot
// Waits until the slot is free, as all are at first, and has it expect this many bytes.
template <int SLOTS>
__device__ __forceinline__ void claim_slot(long long *ring, int slot, int phase, int bytes) {
    await_or_trap(ring + SLOTS + slot, phase ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(shared_address(ring + slot)), "r"(bytes) : "memory");
}

//: await_slot
// A trap here would make ptxas keep a consumer to the registers that it began with.
__device__ __forceinline__ void await_slot(long long *ring, int slot, int phase) { while (!mbarrier_try_wait(ring + slot, phase)); }

//: sync_warp
__device__ __forceinline__ void sync_warp() { __syncwarp(); }

//: arrive_as_warp
__device__ __forceinline__ void arrive_as_warp(long long *barrier) {
    if (threadIdx.x % 32 == 0)
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(shared_address(barrier)) : "memory");
}

//: release_slot
template <int SLOTS>
__device__ __forceinline__ void release_slot(long long *ring, int slot) { arrive_as_warp(ring + SLOTS + slot); }

//: release_slot_to_cluster
// Every block's producer writes into the slot, so each warp arrives once in every block.
template <int SLOTS, int BLOCKS>
__device__ __forceinline__ void release_slot_to_cluster(long long *ring, int slot) {
    if (threadIdx.x % 32 < BLOCKS)
        asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; }"
                     :: "r"(shared_address(ring + SLOTS + slot)), "r"(threadIdx.x % 32) : "memory");
}

//: drain_ring
// A block's barriers must outlive its peers' last arrivals.
template <int SLOTS>
__device__ __forceinline__ void drain_ring(long long *ring, int slot, int phase) {
    #pragma unroll 1
    for (int i = 0; i < SLOTS; i++, next_slot<SLOTS>(slot, phase)) await_or_trap(ring + SLOTS + slot, phase ^ 1);
}

//: stage_for_tma
// Puts a warp's 16 rows of ROW bytes where TMA can take them. `sent` boxes have gone before this
// one, in turns from here and from the warp's other place.
template <int ROW, typename T, int PIECES>
__device__ __forceinline__ void stage_for_tma(u8 *box, const T (&rows)[2][PIECES][2], int sent) {
    if (sent == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    else asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
    __syncwarp();
    const int lane = threadIdx.x % 32;
    #pragma unroll
    for (int i = 0; i < PIECES; i++) {
        if constexpr (sizeof(T) == 4) {
            store8_shared(swizzled<3, ROW - 16>(box, lane / 4 * ROW + lane % 4 * 8, i * 32), rows[0][i]);
            store8_shared(swizzled<3, ROW - 16>(box + 8 * ROW, lane / 4 * ROW + lane % 4 * 8, i * 32), rows[1][i]);
        } else if (i % 2 == 0) {
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                         :: "r"(shared_address(swizzled<3, ROW - 16>(box, lane % 16 * ROW + lane / 16 * 16, i * 16))),
                            "r"(pair_at(rows[0][i])), "r"(pair_at(rows[1][i])),
                            "r"(pair_at(rows[0][i + 1])), "r"(pair_at(rows[1][i + 1])) : "memory");
        }
    }
    fence_proxy();
    __syncwarp();
}

//: await_stores
__device__ __forceinline__ void await_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

//: describe_matrix
// The descriptor of a matrix in panels whose swizzled rows have ROW bytes. A transposed one also
// needs the bytes from one panel to the next.
template <int ROW, int PANEL = 16>
__device__ __forceinline__ long long describe_matrix(const void *start) {
    constexpr unsigned long long SWIZZLE = ROW == 128 ? 1 : ROW == 64 ? 2 : 3, EIGHT_ROWS = 8 * ROW / 16;
    return SWIZZLE << 62 | EIGHT_ROWS << 32 | ((PANEL / 16 << 16) + (shared_address(start) & 0x3ffff) / 16);
}

//: pin_tile
// Keeps the compiler from moving the uses of sums, or the end of an operand's life, past this point.
__device__ __forceinline__ void pin_tile(float &sum) { asm volatile("" : "+f"(sum) :: "memory"); }
__device__ __forceinline__ void pin_tile(int &sum) { asm volatile("" : "+r"(sum) :: "memory"); }
template <typename T, int N>
__device__ __forceinline__ void pin_tile(T (&tile)[N]) {
    if constexpr (sizeof(T) < 4) asm volatile("" :: "r"(pair_at(tile)) : "memory");
    else {
        #pragma unroll
        for (int i = 0; i < N; i++) pin_tile(tile[i]);
    }
}

//: begin_products
template <typename... Tiles>
__device__ __forceinline__ void begin_products(Tiles &...tiles) {
    (pin_tile(tiles), ...);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

//: commit_products
__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

//: await_products
// Waits until at most LEFT groups of products are in flight, which frees these tiles. Without the
// profiler's event ptxas moves the wait up, ahead of the arithmetic that was to overlap them.
template <int LEFT, typename... Tiles>
__device__ __forceinline__ void await_products(Tiles &...tiles) {
    asm volatile("pmevent 0; wgmma.wait_group.sync.aligned %0;" :: "n"(LEFT) : "memory");
    (pin_tile(tiles), ...);
}
