// Helpers for emitted C, which has no headers: immintrin.h alone takes longer to compile than a
// kernel. `prelude.rs` explains the markers.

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

//: v$T
typedef $C v$T __attribute__((vector_size($L * sizeof($C)), aligned(1)));

//: vbytes
typedef signed char vbytes __attribute__((vector_size($L * 4)));

//: vshorts
typedef short vshorts __attribute__((vector_size($L * 4)));

//: lane_numbers generic
static const vi32 lane_numbers = {0, 1, 2, 3};

//: lane_numbers avx2
static const vi32 lane_numbers = {0, 1, 2, 3, 4, 5, 6, 7};

//: lane_numbers avx512
static const vi32 lane_numbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

//: INFINITY
#define INFINITY __builtin_inff()

//: NAN
#define NAN __builtin_nanf("")

//: print
int dprintf(int file, const char *format, ...);
#define print(...) dprintf(1, __VA_ARGS__)

//: fabsf
float fabsf(float);

//: expf
float expf(float);

//: exp2f
float exp2f(float);

//: logf
float logf(float);

//: log1pf
float log1pf(float);

//: sqrtf
float sqrtf(float);

//: rintf
float rintf(float);

//: rsqrtf
static inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }

//: recipf
static inline float recipf(float x) { return 1.0f / x; }

//: as_$T
static inline $C *as_$T(const void *tensor) { return ($C *)tensor; }

//: f32_as_$T
static inline $C f32_as_$T(float x) { return (union { float x; $C bits; }){x}.bits; }

//: $T_as_f32
static inline float $T_as_f32($C bits) { return (union { $C bits; float x; }){bits}.x; }

//: splat_bool
static inline vi32 splat_bool(int truth) { return (vi32){} - (truth != 0); }

//: splat_$T
static inline v$T splat_$T($C x) { return x - (v$T){}; }

//: select_bool
static inline vi32 select_bool(vi32 mask, vi32 a, vi32 b) { return (mask & a) | (~mask & b); }

//: select_$T avx2
static inline v$T select_$T(vi32 mask, v$T a, v$T b) {
    v$T chosen;
    asm("vblendvps %1, %2, %3, %0" : "=x"(chosen) : "x"(mask), "xm"(a), "x"(b));
    return chosen;
}

//: select_$T
static inline v$T select_$T(vi32 mask, v$T a, v$T b) { return (v$T)((mask & (vi32)a) | (~mask & (vi32)b)); }

//: min_$T
static inline $C min_$T($C a, $C b) { return a < b || b != b ? a : b; }

//: max_$T
static inline $C max_$T($C a, $C b) { return a > b || b != b ? a : b; }

//: saturated
static inline int saturated(long n) { return max_i64(min_i64(n, 1 << 30), -(1 << 30)); }

//: vmax_i32 avx2 avx512
static inline vi32 vmax_i32(vi32 a, vi32 b) { asm("vpmaxsd %1, %0, %0" : "+v"(a) : "vm"(b)); return a; }

//: i64_to_i32
static inline int i64_to_i32(long n) { return max_i64(min_i64(n, 0x7fffffff), -0x80000000l); }

//: vi64_to_i32
// A macro, since no register holds such a vector as an argument.
#define vi64_to_i32(x) ({ \
    const vi64 wide_ = (x); \
    const vi32 low_ = __builtin_convertvector(wide_, vi32), high_ = __builtin_convertvector(wide_ >> 32, vi32); \
    select_i32(high_ == low_ >> 31, low_, high_ >> 31 ^ 0x7fffffff); \
})

//: vmin_$T
static inline v$T vmin_$T(v$T a, v$T b) { return select_$T((a < b) | (b != b), a, b); }

//: vmax_$T
static inline v$T vmax_$T(v$T a, v$T b) { return select_$T((a > b) | (b != b), a, b); }

//: swap_$T
// Each lane's partner, `far` lanes away.
static inline v$T swap_$T(v$T x, int far) {
#ifdef __clang__
    v$T swapped;
    for (int lane = 0; lane < $L; lane++) swapped[lane] = x[lane ^ far];
    return swapped;
#else
    return __builtin_shuffle(x, lane_numbers ^ far);
#endif
}

//: shuffle_$T
// The lanes that `order` names, where those of b follow those of a.
static inline v$T shuffle_$T(v$T a, v$T b, vi32 order) {
#ifdef __clang__
    v$T chosen;
    for (int lane = 0; lane < $L; lane++) chosen[lane] = order[lane] < $L ? a[order[lane]] : b[order[lane] - $L];
    return chosen;
#else
    return __builtin_shuffle(a, b, order);
#endif
}

//: transpose
// Row i of the transposed square goes to to[i * pitch]. The first two rounds stay within 16 bytes,
// where shuffles are cheapest.
static inline __attribute__((always_inline)) void transpose(vf32 *to, long pitch, vf32 *square) {
    const vi32 lane = lane_numbers, group = lane & ~3;
    const vi32 singles = group + (lane >> 1 & 1) + (lane & 1) * $L, pairs = group + (lane & 1) + (lane >> 1 & 1) * $L;
    #pragma GCC unroll 4
    for (vf32 *x = square; x < square + $L; x += 4) {
        const vf32 a = shuffle_f32(x[0], x[1], singles), b = shuffle_f32(x[0], x[1], singles + 2);
        const vf32 c = shuffle_f32(x[2], x[3], singles), d = shuffle_f32(x[2], x[3], singles + 2);
        x[0] = shuffle_f32(a, c, pairs), x[1] = shuffle_f32(a, c, pairs + 2);
        x[2] = shuffle_f32(b, d, pairs), x[3] = shuffle_f32(b, d, pairs + 2);
    }
    #pragma GCC unroll 2
    for (int far = 4; far < $L; far *= 2) {
        const vi32 lower = lane + (((lane & far) != 0) & ($L - far));
        #pragma GCC unroll 16
        for (int i = 0; i < $L; i++)
            if (!(i & far)) {
                const vf32 a = square[i], b = square[i + far];
                square[i] = shuffle_f32(a, b, lower), square[i + far] = shuffle_f32(a, b, lower + far);
            }
    }
    #pragma GCC unroll 16
    for (int i = 0; i < $L; i++) to[i * pitch] = square[i];
}

//: sum_lanes_$T
static inline $C sum_lanes_$T(v$T x) {
    #pragma GCC unroll 4
    for (int far = $L / 2; far > 0; far /= 2) x += swap_$T(x, far);
    return x[0];
}

//: max_lanes_$T
static inline $C max_lanes_$T(v$T x) {
    #pragma GCC unroll 4
    for (int far = $L / 2; far > 0; far /= 2) x = vmax_$T(x, swap_$T(x, far));
    return x[0];
}

//: min_lanes_$T
static inline $C min_lanes_$T(v$T x) {
    #pragma GCC unroll 4
    for (int far = $L / 2; far > 0; far /= 2) x = vmin_$T(x, swap_$T(x, far));
    return x[0];
}

//: load_first_$T
// The first `count` lanes, and zeros.
static inline v$T load_first_$T(long count, const $C *from) {
    if (__builtin_expect(count >= $L, 1)) return *(const v$T *)from;
    v$T x = {};
    if (__builtin_constant_p(count) && count > 0)
        __builtin_memcpy(&x, from, count * sizeof *from);
    else
        for (int lane = 0; lane < $L; lane++)
            if (lane < count) x[lane] = from[lane];
    return x;
}

//: store_first_$T
static inline void store_first_$T(long count, $C *to, v$T x) {
    if (__builtin_expect(count >= $L, 1))
        *(v$T *)to = x;
    else if (__builtin_constant_p(count) && count > 0)
        __builtin_memcpy(to, &x, count * sizeof *to);
    else
        for (int lane = 0; lane < $L; lane++)
            if (lane < count) to[lane] = x[lane];
}

//: lanes_of_run
static inline vi32 lanes_of_run(long before, long after) {
    return (lane_numbers + (int)before >= 0) & (lane_numbers < (int)after);
}

//: copy_run
// Copies the lanes within a row, fewer than all, in pieces of a power of two.
static inline __attribute__((always_inline))
void copy_run(void *to, const void *from, long size, long before, long after) {
    long lane = before < 0 ? -before : 0;
    const long end = after < $L ? after : $L;
    #pragma GCC unroll 4
    for (long piece = $L / 2; piece > 0; piece /= 2)
        if (lane + piece <= end) {
            __builtin_memcpy((char *)to + lane * size, (const char *)from + lane * size, piece * size);
            lane += piece;
        }
}

//: load_run_f32 avx2
// The lanes that lie in the row, which is from[-before] up to from[after].
static inline vf32 load_run_f32(const float *from, long before, long after) {
    if (__builtin_expect(before >= 0 && after >= $L, 1)) return *(const vf32 *)from;
    vf32 x;
    asm("vmaskmovps %2, %1, %0" : "=x"(x) : "x"(lanes_of_run(before, after)), "m"(*(const vf32 *)from));
    return x;
}

//: load_run_$T
// The lanes that lie in the row, which is from[-before] up to from[after].
static inline v$T load_run_$T(const $C *from, long before, long after) {
    if (__builtin_expect(before >= 0 && after >= $L, 1)) return *(const v$T *)from;
    v$T x = {};
    copy_run(&x, from, sizeof *from, before, after);
    return x;
}

//: store_run_f32 avx2
static inline void store_run_f32(float *to, vf32 x, long before, long after) {
    if (__builtin_expect(before >= 0 && after >= $L, 1))
        *(vf32 *)to = x;
    else
        asm volatile("vmaskmovps %1, %2, %0" : "+m"(*(vf32 *)to) : "x"(x), "x"(lanes_of_run(before, after)));
}

//: store_run_$T
static inline void store_run_$T($C *to, v$T x, long before, long after) {
    if (__builtin_expect(before >= 0 && after >= $L, 1))
        *(v$T *)to = x;
    else
        copy_run(to, &x, sizeof *to, before, after);
}

//: prefetch_line avx2
// Unlike the builtin, it stays where it is written, among the work that hides it.
static inline void prefetch_line(const void *from) { asm volatile("prefetcht1 %a0" : : "p"(from)); }

//: prefetch_line avx512
// Unlike the builtin, it stays where it is written, among the work that hides it.
static inline void prefetch_line(const void *from) { asm volatile("prefetcht1 %a0" : : "p"(from)); }

//: prefetch_line
static inline void prefetch_line(const void *from) { __builtin_prefetch(from, 0, 2); }

//: prefetch_near
static inline void prefetch_near(const void *from) { __builtin_prefetch(from, 0, 3); }

//: stream_$T
// A non-temporal store, if the whole cache line lies in the row: a line that gets both kinds of store
// is written to memory twice. A last line that the next row shares is prefetched.
static inline __attribute__((always_inline)) void stream_$T($C *to, v$T x, long before, long after) {
    const long line = 64 / sizeof *to, place = (unsigned long)to % 64 / sizeof *to;
    if (before <= 0 && (unsigned long)(to + after) % 64) __builtin_prefetch(to + after, 1);
    const int whole = (before >= line && after >= line) || (before >= place && after >= line - place);
    if (__builtin_expect(whole && (unsigned long)to % sizeof x == 0, 1))
        asm("vmovntdq %1, %0" : "=m"(*(v$T *)to) : "v"(x));
    else
        store_run_$T(to, x, before, after);
}

//: finish_streaming
// Other threads see non-temporal stores only after a fence.
static inline void finish_streaming(void) { asm volatile("sfence" ::: "memory"); }

//: vu8_to_i32 avx2 avx512
static inline vi32 vu8_to_i32(vu8 x) { vi32 y; asm("vpmovzxbd %1, %0" : "=v"(y) : "vm"(x)); return y; }

//: vi8_to_i32 avx2 avx512
static inline vi32 vi8_to_i32(vi8 x) { vi32 y; asm("vpmovsxbd %1, %0" : "=v"(y) : "vm"(x)); return y; }

//: vu16_to_i32 avx2 avx512
static inline vi32 vu16_to_i32(vu16 x) { vi32 y; asm("vpmovzxwd %1, %0" : "=v"(y) : "vm"(x)); return y; }

//: vi16_to_i32 avx2 avx512
static inline vi32 vi16_to_i32(vi16 x) { vi32 y; asm("vpmovsxwd %1, %0" : "=v"(y) : "vm"(x)); return y; }

//: v$T_to_i32
static inline vi32 v$T_to_i32(v$T x) { return __builtin_convertvector(x, vi32); }

//: low_bytes avx2
// GCC would narrow a lane at a time.
static inline long low_bytes(vi32 x) {
    asm("vpshufb %1, %0, %0" : "+x"(x) : "xm"(splat_i32(0x0c080400)));
    asm("vpermd %0, %1, %0" : "+x"(x) : "x"((vi32){0, 4}));
    return (union { vi32 all; long first; }){x}.first;
}

//: vi32_to_u8 avx2
static inline vu8 vi32_to_u8(vi32 x) { return (vu8)low_bytes(x); }

//: vi32_to_i8 avx2
static inline vi8 vi32_to_i8(vi32 x) { return (vi8)low_bytes(x); }

//: vi32_to_$T
static inline v$T vi32_to_$T(vi32 x) { return __builtin_convertvector(x, v$T); }

//: vbf16_to_f32
static inline vf32 vbf16_to_f32(vbf16 x) { return (vf32)((vu32)vu16_to_i32(x) << 16); }

//: load_bf16_as_f32 avx2
// A broadcast costs only its load, which leaves one shuffle where widening and shifting take two.
static inline vf32 load_bf16_as_f32(const bf16 *from) {
    static const vu32 order = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                               0x09088080, 0x0b0a8080, 0x0d0c8080, 0x0f0e8080};
    vf32 x;
    asm("vbroadcasti128 %1, %0; vpshufb %2, %0, %0" : "=&x"(x) : "m"(*(const vbf16 *)from), "m"(order));
    return x;
}

//: load_bf16_as_f32
static inline vf32 load_bf16_as_f32(const bf16 *from) { return vbf16_to_f32(*(const vbf16 *)from); }

//: vf32_to_bf16
static inline vbf16 vf32_to_bf16(vf32 x) {
    const vu32 bits = (vu32)x, nearest_even = bits + 0x7fff + (bits >> 16 & 1);
    return __builtin_convertvector(select_u32(x == x, nearest_even, bits | 0x400000) >> 16, vbf16);
}

//: vf16_to_f32 avx2 avx512
static inline vf32 vf16_to_f32(vf16 x) { vf32 y; asm("vcvtph2ps %1, %0" : "=v"(y) : "vm"(x)); return y; }

//: vf16_to_f32
static inline vf32 vf16_to_f32(vf16 x) {
    const vu32 bits = (vu32)vu16_to_i32(x), size = (bits & 0x7fff) << 13;
    const vu32 finite = (vu32)((vf32)size * 0x1p112f);
    return (vf32)(select_u32(size < 0x0f800000, finite, size | 0x7f800000) | (bits & 0x8000) << 16);
}

//: vf32_to_f16 avx2 avx512
static inline vf16 vf32_to_f16(vf32 x) { vf16 y; asm("vcvtps2ph $0, %1, %0" : "=v"(y) : "v"(x)); return y; }

//: vf32_to_f16
static inline vf16 vf32_to_f16(vf32 x) {
    const vu32 size = (vu32)x & 0x7fffffff, sign = (vu32)x >> 16 & 0x8000;
    // Adding 0.5 rounds a subnormal result at its last place.
    const vu32 subnormal = (vu32)((vf32)size + 0.5f) - 0x3f000000;
    const vu32 normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    const vu32 beyond = select_u32(size > 0x7f800000, splat_u32(0x7e00), splat_u32(0x7c00));
    const vu32 finite = select_u32(size < 0x38800000, subnormal, normal);
    return __builtin_convertvector(select_u32(size < 0x47800000, finite, beyond) | sign, vf16);
}

//: ve4m3_to_f32
// The same exponent and fraction bits in an f16 are worth 1/256 as much. All ones are NaN.
static inline vf32 ve4m3_to_f32(ve4m3 x) {
    typedef short halves __attribute__((vector_size($L * 2)));
    const halves bits = __builtin_convertvector((vi8)x, halves) << 7 & ~0x4000;
    return 256.0f * vf16_to_f32((vf16)(bits | ((bits & 0x3f80) == 0x3f80)));
}

//: ve5m2_to_f32
static inline vf32 ve5m2_to_f32(ve5m2 x) { return vf16_to_f32(__builtin_convertvector(x, vf16) << 8); }

//: to_fp8
// The nearest finite number with `fraction` bits after the point, and the even one on a tie.
static inline vu8 to_fp8(vf32 x, int fraction, int bias, float largest) {
    const int dropped = 23 - fraction;
    const vf32 size = vmin_f32((vf32)((vi32)x & 0x7fffffff), splat_f32(largest));
    const vf32 unit = splat_f32(1 << (dropped + 1 - bias));
    const vi32 bits = (vi32)size - ((127 - bias) << 23);
    // Adding `unit` rounds a subnormal result at its last place.
    const vi32 subnormal = (vi32)(size + unit) - (vi32)unit;
    const vi32 normal = (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    return vi32_to_u8(select_i32(bits < 1 << 23, subnormal, normal) | ((vi32)x >> 24 & 0x80) | ((x != x) & 0x7f));
}

//: vf32_to_e4m3
static inline ve4m3 vf32_to_e4m3(vf32 x) { return to_fp8(x, 3, 7, 448); }

//: vf32_to_e5m2
static inline ve5m2 vf32_to_e5m2(vf32 x) { return to_fp8(x, 2, 15, 57344); }

//: bf16_to_f32
static inline float bf16_to_f32(bf16 x) { return u32_as_f32((unsigned)x << 16); }

//: $T_to_f32
static inline float $T_to_f32($T x) { return v$T_to_f32((v$T){x})[0]; }

//: f32_to_$T
static inline $T f32_to_$T(float x) { return vf32_to_$T(splat_f32(x))[0]; }

//: vfma avx2 avx512
static inline vf32 vfma(vf32 a, vf32 b, vf32 c) { asm("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c; }

//: vfma
static inline vf32 vfma(vf32 a, vf32 b, vf32 c) { return a * b + c; }

//: in_register avx2 avx512
static inline vf32 in_register(vf32 x) { asm("" : "+v"(x)); return x; }

//: in_register
static inline vf32 in_register(vf32 x) { return x; }

//: vfabsf
static inline vf32 vfabsf(vf32 x) { return (vf32)((vi32)x & 0x7fffffff); }

//: vsqrtf avx2 avx512
static inline vf32 vsqrtf(vf32 x) { vf32 y; asm("vsqrtps %1, %0" : "=v"(y) : "v"(x)); return y; }

//: vsqrtf
static inline vf32 vsqrtf(vf32 x) { for (int lane = 0; lane < $L; lane++) x[lane] = sqrtf(x[lane]); return x; }

//: vrsqrtf
static inline vf32 vrsqrtf(vf32 x) { return 1.0f / vsqrtf(x); }

//: vrecipf
static inline vf32 vrecipf(vf32 x) { return 1.0f / x; }

//: vrintf avx2
static inline vf32 vrintf(vf32 x) { vf32 y; asm("vroundps $8, %1, %0" : "=x"(y) : "x"(x)); return y; }

//: vrintf avx512
static inline vf32 vrintf(vf32 x) { vf32 y; asm("vrndscaleps $8, %1, %0" : "=v"(y) : "v"(x)); return y; }

//: vrintf
static inline vf32 vrintf(vf32 x) { for (int lane = 0; lane < $L; lane++) x[lane] = rintf(x[lane]); return x; }

//: vlogf
static inline vf32 vlogf(vf32 x) { for (int lane = 0; lane < $L; lane++) x[lane] = logf(x[lane]); return x; }

//: vlog1pf
static inline vf32 vlog1pf(vf32 x) { for (int lane = 0; lane < $L; lane++) x[lane] = log1pf(x[lane]); return x; }

//: scaled_exp
// 2^n * e^r, for a whole n and |r| <= ln(2) / 2. Below 2^-125 it is 0, since subnormals are slow.
static inline vf32 scaled_exp(vf32 n, vf32 r) {
    const vf32 high = ((r * (2.0f / 5040) + 2.0f / 720) * r + 2.0f / 120) * r + 2.0f / 24;
    const vf32 twice = (((high * r + 2.0f / 6) * r + 1.0f) * r + 2.0f) * r + 2.0f;
    const vf32 half_scale = (vf32)((vu32)(n + (0x1.8p23f + 126)) << 23);
    const vf32 large = select_f32(n > 128.0f, splat_f32(INFINITY), twice * half_scale);
    return (vf32)(~(n < -125.0f) & (vi32)large);
}

//: vexpf
static inline vf32 vexpf(vf32 x) {
    const vf32 n = vrintf(x * 1.44269504f);
    return scaled_exp(n, x - n * 0.693359375f + n * 2.12194440e-4f);
}

//: vexp2f
static inline vf32 vexp2f(vf32 x) { return scaled_exp(vrintf(x), (x - vrintf(x)) * 0.693147181f); }

//: dot4_$T
static inline int dot4_$T(int a, int b) {
    int sum = 0;
    for (int shift = 0; shift < 32; shift += 8) sum += (i8)(a >> shift) * (i8)(b >> shift);
    return sum;
}

//: vpairs
static inline vi32 vpairs(vi32 scale) { return (scale & 0xffff) | scale << 16; }

//: splat_pairs
static inline vi32 splat_pairs(short scale) { return (vi32)(scale - (vshorts){}); }

//: pair_products avx2 avx512
// Products of bytes, with neighbours added.
static inline vshorts pair_products(vu32 a, vi32 b) { vshorts y; asm("vpmaddubsw %2, %1, %0" : "=v"(y) : "v"(a), "v"(b)); return y; }

//: pair_products
static inline vshorts pair_products(vu32 a, vi32 b) {
    return ((vshorts)a & 255) * ((vshorts)b << 8 >> 8) + ((vshorts)a >> 8) * ((vshorts)b >> 8);
}

//: widen_pairs avx2 avx512
// The sum of each two shorts, times the scale that both halves of `pairs` hold.
static inline vi32 widen_pairs(vshorts x, vi32 pairs) { vi32 y; asm("vpmaddwd %2, %1, %0" : "=v"(y) : "v"(x), "v"(pairs)); return y; }

//: widen_pairs
static inline vi32 widen_pairs(vshorts x, vi32 pairs) { return (((vi32)x << 16 >> 16) + ((vi32)x >> 16)) * (pairs >> 16); }

//: vdot4_u32
static inline vi32 vdot4_u32(vu32 a, vi32 b, vi32 pairs) { return widen_pairs(pair_products(a, b), pairs); }

//: vdot4_i32 avx2
static inline vi32 vdot4_i32(vi32 a, vi32 b, vi32 pairs) {
    vu32 sizes;
    vi32 signed_b;
    asm("vpabsb %1, %0" : "=x"(sizes) : "x"(a));
    asm("vpsignb %2, %1, %0" : "=x"(signed_b) : "x"(b), "x"(a));
    return vdot4_u32(sizes, signed_b, pairs);
}

//: vdot4_i32 avx512
static inline vi32 vdot4_i32(vi32 a, vi32 b, vi32 pairs) {
    const vbytes flip = (vbytes)a < 0;
    return vdot4_u32((vu32)(((vbytes)a ^ flip) - flip), (vi32)(((vbytes)b ^ flip) - flip), pairs);
}

//: vdot4_i32
static inline vi32 vdot4_i32(vi32 a, vi32 b, vi32 pairs) {
    vi32 sum = {};
    for (int shift = 0; shift < 32; shift += 8) sum += (a << shift >> 24) * (b << shift >> 24);
    return sum * (pairs >> 16);
}

//: atomic_add_f32
static inline float atomic_add_f32(float *to, float x) {
    float old, sum;
    __atomic_load(to, &old, __ATOMIC_RELAXED);
    do sum = old + x;
    while (!__atomic_compare_exchange(to, &old, &sum, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return old;
}

//: atomic_add_$T
static inline $C atomic_add_$T($C *to, $C x) { return __atomic_fetch_add(to, x, __ATOMIC_RELAXED); }

//: atomic_min_$T
static inline $C atomic_min_$T($C *to, $C x) {
    $C old = __atomic_load_n(to, __ATOMIC_RELAXED);
    while (x < old && !__atomic_compare_exchange_n(to, &old, x, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    return old;
}

//: atomic_max_$T
static inline $C atomic_max_$T($C *to, $C x) {
    $C old = __atomic_load_n(to, __ATOMIC_RELAXED);
    while (x > old && !__atomic_compare_exchange_n(to, &old, x, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    return old;
}

//: is_last_block
// Whether the other blocks have all been here. The last sees their stores, and resets the counter.
static inline int is_last_block(int *counter, int blocks) {
    const int last = __atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL) == blocks;
    if (last) __atomic_store_n(counter, 0, __ATOMIC_RELAXED);
    return last;
}
