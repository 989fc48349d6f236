// The handwritten CPU gated relative position bias. A block takes LANES rows of one head of rel_pos,
// so that their gates are one vector, and scales them for each sequence while they are in cache.
//
// Defined: the types T, QUERY_BIAS and BIAS; BATCH, SEQ, HEADS, HEAD_SIZE and D; and STREAM, when the
// output is too large to stay in cache. The scratch memory has room for 2 * HEAD_SIZE + D + 48 floats.

#define TILES CEIL_DIV(SEQ, LANES)
#define HALF (D / 2)
#define PADDED (CEIL_DIV(HEAD_SIZE, LANES) * LANES)

// Sums each half of the D values at `from`, by way of `row`.
#define SUM_HALVES(from, row, u, r) do {                                  \
    SWEEP(0, D, store_f32((row) + at, load((from) + at, count), 0));      \
    float u_ = 0.f, r_ = 0.f;                                             \
    for (int e = 0; e < HALF; ++e) u_ += (row)[e], r_ += (row)[HALF + e]; \
    (u) = u_, (r) = r_;                                                   \
} while (0)

// A row's last vector overlaps the one before, which is cheaper than a partial one.
INLINE void scale(T *to, const T *from, float gate) {
    if (STREAM || SEQ < LANES) {
        const int head = STREAM ? until_aligned(to, SEQ) : 0;
        SWEEP(head, SEQ, store(to + at, load(from + at, count) * gate, count, STREAM));
        return;
    }
    SWEEP(0, SEQ - SEQ % LANES, store(to + at, load(from + at, count) * gate, count, 0));
    if (SEQ % LANES) store(to + SEQ - LANES, load(from + SEQ - LANES, LANES) * gate, LANES, 0);
}

void gated_rel_pos_bias(const uint64_t *slots, int first, int end, void *scratch) {
    const T *query = (const T *)slots[0], *rel_pos = (const T *)slots[2], *weight = (const T *)slots[3];
    const BIAS *bias = (const BIAS *)slots[4];
    float *u_weight = scratch, *r_weight = u_weight + PADDED, *row = r_weight + PADDED, u_bias, r_bias;
    for (ptrdiff_t h = 0; h < HEAD_SIZE; ++h) SUM_HALVES(weight + h * D, row, u_weight[h], r_weight[h]);
    for (int h = HEAD_SIZE; h < PADDED; ++h) u_weight[h] = r_weight[h] = 0.f;
    SUM_HALVES(bias, row, u_bias, r_bias);

    for (int block = first; block < end; ++block) {
        const ptrdiff_t head = block / TILES, top = block % TILES * LANES, rows = MIN(LANES, SEQ - top);
        const QUERY_BIAS *query_bias = (const QUERY_BIAS *)slots[1] + head * HEAD_SIZE;
        const float eco = load((const T *)slots[5] + head, 1)[0];
        for (ptrdiff_t batch = 0; batch < BATCH; ++batch) {
            vec u = {0}, r = {0};
            for (int i = 0; i < rows; ++i) {
                const T *q = query + ((batch * SEQ + top + i) * HEADS + head) * HEAD_SIZE;
                vec u_sum = {0}, r_sum = {0};
                SWEEP(0, HEAD_SIZE, {
                    const vec value = load(q + at, count) + load(query_bias + at, count);
                    u_sum += value * load_f32(u_weight + at);
                    r_sum += value * load_f32(r_weight + at);
                });
                u[i] = lane_sum(u_sum), r[i] = lane_sum(r_sum);
            }
            const vec gate = sigmoid(u + u_bias) * (sigmoid(r + r_bias) * eco - 1.f) + 2.f;
            T *output = (T *)slots[6] + batch * HEADS * SEQ * SEQ;
            for (int i = 0; i < rows; ++i) {
                const ptrdiff_t offset = (head * SEQ + top + i) * SEQ;
                scale(output + offset, rel_pos + offset, gate[i]);
            }
        }
    }
    if (STREAM) finish_streaming();
}
