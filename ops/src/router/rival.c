// The handwritten CPU router. A block takes TILE tokens and NR experts. It walks K in chunks whose
// weights stay in L1 while the tokens pass, up to MR at a time, with MR * NR vector sums in registers.
//
// Defined: the types X, W and BIAS; HAS_BIAS; K, N and X_STRIDE; TILE, NR and CHUNK.

#define MR (LANES == 16 ? 6 : 3)
#define PANELS CEIL_DIV(N, NR)
#define WHOLE (K - K % LANES)

// Adds the products of columns `from..to` to the sums of `tokens` tokens, prefetching along `ahead`.
INLINE void multiply(int tokens, ptrdiff_t from, ptrdiff_t to, const X *x, const W *const w[NR], const W *ahead,
                     vec (*sums)[NR]) {
    vec sum[MR][NR], a[MR];
    UNROLL for (int t = 0; t < tokens; ++t)
        UNROLL for (int e = 0; e < NR; ++e) sum[t][e] = from ? sums[t][e] : (vec){0};
    for (ptrdiff_t at = from; at < to; at += LANES) {
        __builtin_prefetch(ahead + at, 0, 2);
        UNROLL for (int t = 0; t < tokens; ++t) a[t] = load(x + t * (ptrdiff_t)X_STRIDE + at, LANES);
        UNROLL for (int e = 0; e < NR; ++e) {
            vec b = load(w[e] + at, LANES);
#if LANES > 4
            __asm__("" : "+v"(b)); // Or the compiler loads it again for every token.
#endif
            UNROLL for (int t = 0; t < tokens; ++t) sum[t][e] += a[t] * b;
        }
    }
    UNROLL for (int t = 0; t < tokens; ++t)
        UNROLL for (int e = 0; e < NR; ++e) sums[t][e] = sum[t][e];
}

void router(const uint64_t *slots, int first, int end, void *scratch) {
    const W *weight = (const W *)slots[1];
    const BIAS *bias = (const BIAS *)slots[2];
    const int m = (int)slots[4];
    vec sums[TILE][NR];

    for (int block = first; block < end; ++block) {
        const ptrdiff_t first_token = block / PANELS * TILE, first_expert = block % PANELS * NR;
        const int tokens = MIN(TILE, m - first_token), groups = CEIL_DIV(tokens, MR);
        const X *x = (const X *)slots[0] + first_token * X_STRIDE;
        const W *w[NR];
        UNROLL for (int e = 0; e < NR; ++e) w[e] = weight + (N % NR ? MIN(first_expert + e, N - 1) : first_expert + e) * K;

        const ptrdiff_t chunk = groups == 1 ? K : CHUNK;
        ptrdiff_t from = 0;
        do {
            const ptrdiff_t to = MIN(from + chunk, WHOLE);
            // Each of the first groups fetches one row of the next chunk, or of the next block's first.
            const ptrdiff_t next = groups == 1 ? 0 : to < WHOLE ? CHUNK : (ptrdiff_t)NR * K - from;
            for (int group = 0, t = 0; group < groups; ++group) {
                // Groups are of even size, as a lone token would leave the multipliers waiting.
                const int size = CEIL_DIV(tokens - t, groups - group);
                const W *ahead = w[0] + (group < NR ? group * (ptrdiff_t)K + next : 0);
                UNROLL for (int rows = 1; rows <= MR; ++rows)
                    if (size == rows) multiply(rows, from, to, x + t * (ptrdiff_t)X_STRIDE, w, ahead, sums + t);
                t += size;
            }
            from = to;
        } while (from < WHOLE);

        for (ptrdiff_t t = 0; t < tokens; ++t) {
            float *logits = (float *)slots[3] + (first_token + t) * N + first_expert;
            for (int e = 0; e < NR && first_expert + e < N; ++e) {
                vec sum = sums[t][e];
                if (K % LANES) sum += load(x + t * X_STRIDE + WHOLE, K % LANES) * load(w[e] + WHOLE, K % LANES);
                logits[e] = lane_sum(sum) + (HAS_BIAS ? load(bias + first_expert + e, 1)[0] : 0.f);
            }
        }
    }
}
