// What the handwritten CPU kernels share: vectors of LANES floats, and their loads and stores.
// The few x86 instructions are inline assembly, since immintrin.h takes longer to parse than a
// kernel takes to compile.

#include <stddef.h>
#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

typedef float f32;
typedef struct { uint16_t bits; } f16;
typedef struct { uint16_t bits; } bf16;

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t hvec __attribute__((vector_size(2 * LANES)));
typedef vec loose_vec __attribute__((aligned(4), may_alias));
typedef hvec loose_hvec __attribute__((aligned(2), may_alias));

INLINE vec splat(float value) { return value - (vec){0}; }
INLINE vec choose(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }

// Without the assembly the compiler reloads operands and spills accumulators, since a tile needs
// every register.
INLINE vec multiply_add(vec a, vec b, vec sum) {
#if LANES > 4
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return a * b + sum;
#endif
}

INLINE float float_slot(uint64_t slot) {
    const union { uint32_t bits; float value; } low = {(uint32_t)slot};
    return low.value;
}

INLINE vec load_f32(const void *from) { return *(const loose_vec *)from; }

INLINE vec load_bf16(const void *from) {
    uvec wide;
#if LANES == 16
    __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "m"(*(const loose_hvec *)from));
    return (vec)(wide << 16);
#elif LANES == 8
    // A broadcast costs only a load, which leaves one shuffle where widening and shifting take two.
    static const uvec order = {0x01008080, 0x03028080, 0x05048080, 0x07068080, 0x09088080, 0x0b0a8080, 0x0d0c8080, 0x0f0e8080};
    __asm__("vbroadcasti128 %1, %0" : "=x"(wide) : "m"(*(const loose_hvec *)from));
    __asm__("vpshufb %1, %0, %0" : "+x"(wide) : "m"(order));
    return (vec)wide;
#else
    wide = __builtin_convertvector(*(const loose_hvec *)from, uvec);
    return (vec)(wide << 16);
#endif
}

INLINE vec load_f16(const void *from) {
#if LANES > 4
    vec value;
    __asm__("vcvtph2ps %1, %0" : "=v"(value) : "m"(*(const loose_hvec *)from));
    return value;
#else
    // Multiplying moves the exponent's bias, and normalises subnormals.
    const uvec bits = __builtin_convertvector(*(const loose_hvec *)from, uvec), size = (bits & 0x7fff) << 13;
    const uvec special = (uvec)(size >= 0x7c00 << 13) & 0x7f800000;
    return (vec)((uvec)((vec)size * 0x1p112f) | special | (bits & 0x8000) << 16);
#endif
}

INLINE hvec round_bf16(vec value) {
    const uvec bits = (uvec)value, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return __builtin_convertvector((uvec)choose(value == value, (vec)rounded, splat(__builtin_nanf(""))) >> 16, hvec);
}

INLINE hvec round_f16(vec value) {
#if LANES > 4
    hvec bits;
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(bits) : "v"(value));
    return bits;
#else
    const uvec bits = (uvec)value, size = bits & 0x7fffffff;
    const uvec normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const uvec subnormal = (uvec)((vec)size + 0.5f) - 0x3f000000;
    const uvec special = 0x7c00 | ((uvec)(size > 0x7f800000) & 0x200);
    const vec finite = choose(size < 113u << 23, (vec)subnormal, (vec)normal);
    return __builtin_convertvector((uvec)choose(size < 143u << 23, finite, (vec)special) | (bits >> 16 & 0x8000), hvec);
#endif
}

// A streaming (non-temporal) store bypasses the caches, and needs an aligned address.
INLINE void store_f32(void *to, vec value, int stream) {
#if LANES > 4
    if (stream) {
        __asm__("vmovntps %1, %0" : "=m"(*(loose_vec *)to) : "v"(value));
        return;
    }
#endif
    *(loose_vec *)to = value;
}

INLINE void store_halves(void *to, hvec bits, int stream) {
#if LANES > 4
    if (stream) {
        __asm__("vmovntdq %1, %0" : "=m"(*(loose_hvec *)to) : "v"(bits));
        return;
    }
#endif
    *(loose_hvec *)to = bits;
}

INLINE void store_f16(void *to, vec value, int stream) { store_halves(to, round_f16(value), stream); }
INLINE void store_bf16(void *to, vec value, int stream) { store_halves(to, round_bf16(value), stream); }

INLINE void finish_streaming(void) {
#if LANES > 4
    __asm__ volatile("sfence" ::: "memory");
#endif
}

#define BY_TYPE(verb, pointer) _Generic(*(pointer), f32: verb##_f32, f16: verb##_f16, bf16: verb##_bf16)

// Loads `count` elements, up to LANES, as floats; the other lanes are zero.
#define load(from, count) ({                                                        \
    vec part_ = {0};                                                                \
    if ((count) < LANES) __builtin_memcpy(&part_, (from), (count) * sizeof *(from)); \
    (count) < LANES ? BY_TYPE(load, from)(&part_) : BY_TYPE(load, from)(from);      \
})

// Rounds and stores the first `count` lanes.
#define store(to, value, count, stream) ({                           \
    vec value_ = (value), part_;                                     \
    if ((count) < LANES) {                                           \
        BY_TYPE(store, to)(&part_, value_, 0);                       \
        __builtin_memcpy((to), &part_, (count) * sizeof *(to));      \
    } else {                                                         \
        BY_TYPE(store, to)((to), value_, (stream));                  \
    }                                                                \
})

// The elements `from..to` of a row are whole cache lines. Only those are streamed, since a line that
// gets both kinds of store makes a round trip to memory.
typedef struct { int from, to; } lines;

INLINE lines whole_lines(const void *row, int size, int length) {
    const int from = MIN((int)(-(uintptr_t)row % 64) / size, length);
    return (lines){from, length - (length - from) % (64 / size)};
}

#define streamed_lines(row, length) (STREAM ? whole_lines((row), sizeof *(row), (length)) : (lines){0, 0})
INLINE int within(lines span, int at) { return at >= span.from && at < span.to; }

// `value` in the lanes `from..to`, and zero in the others.
INLINE vec only(int from, int to, vec value) {
    ivec lane;
    UNROLL for (int i = 0; i < LANES; ++i) lane[i] = i;
    return (vec)((lane >= from) & (lane < to) & (ivec)value);
}

// Runs the statements for each piece `at`, `count` of 0..length: a short `head`, whole vectors, the rest.
#define SWEEP(head, length, ...) do {                                                  \
    int at = 0;                                                                        \
    if ((head) > 0) { const int count = (head); __VA_ARGS__; at = count; }             \
    _Pragma("GCC unroll 4")                                                            \
    for (; at + LANES <= (length); at += LANES) { const int count = LANES; __VA_ARGS__; } \
    if (at < (length)) { const int count = ((length) - at) % LANES; __VA_ARGS__; }     \
} while (0)

INLINE float lane_sum(vec value) {
    typedef float quad __attribute__((vector_size(16)));
    const union { vec whole; quad part[LANES / 4]; } split = {value};
    quad sum = split.part[0];
    UNROLL for (int i = 1; i < LANES / 4; ++i) sum += split.part[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

// e^x to about two units in the last place. It is 0 below -87.5 and infinite above 88.4.
INLINE vec vec_exp(vec x) {
    x = choose(x < -88.f, splat(-88.f), choose(x > 89.f, splat(89.f), x));
    const vec shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    const vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    const vec series = 1.f + r * (1.f + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    return series * (vec)(((uvec)shifted + 127) << 23);
}

INLINE vec sigmoid(vec x) { return 1.f / (1.f + vec_exp(-x)); }
