// The least that a launch, a read and a copy can cost. A block is 4 KiB.
#include <stddef.h>
#include <stdint.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define BLOCK_BYTES 4096
#define STREAMS 4

typedef uint32_t vector __attribute__((vector_size(VECTOR_BYTES)));

static size_t clamp(int block, size_t bytes) {
    size_t offset = (size_t)block * BLOCK_BYTES;
    return offset < bytes ? offset : bytes;
}

void floor_empty(const uint64_t *slots, int first, int end, void *scratch) {}

// One stream leaves a core's memory requests half idle, so it reads several at once.
void floor_read(const uint64_t *slots, int first, int end, void *scratch) {
    size_t start = clamp(first, slots[2]), count = (clamp(end, slots[2]) - start) / VECTOR_BYTES;
    const vector *from = (const vector *)(slots[0] + start);
    size_t length = count / (2 * STREAMS) * 2;
    vector sum[STREAMS] = {0};
    for (size_t i = 0; i < length; i += 2) {
#pragma GCC unroll 4
        for (int stream = 0; stream < STREAMS; stream++) {
            sum[stream] ^= from[stream * length + i] ^ from[stream * length + i + 1];
        }
    }
    for (size_t i = STREAMS * length; i < count; i++) sum[0] ^= from[i];
    *(vector *)scratch = sum[0] ^ sum[1] ^ sum[2] ^ sum[3];
}

void floor_copy(const uint64_t *slots, int first, int end, void *scratch) {
    size_t start = clamp(first, slots[2]), count = (clamp(end, slots[2]) - start) / VECTOR_BYTES;
    const vector *from = (const vector *)(slots[0] + start);
    vector *to = (vector *)(slots[1] + start);
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) to[i] = from[i];
}

// For a copy that outgrows the caches: an ordinary store would first read the line that it fills.
void floor_stream(const uint64_t *slots, int first, int end, void *scratch) {
#if defined(__AVX2__)
    size_t start = clamp(first, slots[2]), count = (clamp(end, slots[2]) - start) / VECTOR_BYTES;
    const vector *from = (const vector *)(slots[0] + start);
    vector *to = (vector *)(slots[1] + start);
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) __asm__("vmovntdq %1, %0" : "=m"(to[i]) : "v"(from[i]));
    __asm__ volatile("sfence" ::: "memory");
#else
    floor_copy(slots, first, end, scratch);
#endif
}
