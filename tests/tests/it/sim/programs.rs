//! Correct kernels that use the harder parts of CUDA, against the same sums in Rust.

use kdsl_runtime::Grid;

use super::run;

/// The first `count` elements of `y` must be `want` of their index.
#[track_caller]
fn gives(grid: Grid, outside: &str, body: &str, count: u32, want: impl Fn(u32) -> u32) {
    let got = run(grid, outside, body).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(got[..count as usize], (0..count).map(want).collect::<Vec<_>>());
}

const WARP: Grid = Grid::new(1, 32);

#[test]
fn recursion_and_structs_by_value() {
    fn fibonacci(n: u32) -> u32 {
        if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) }
    }
    let outside = "struct Big { u32 parts[5]; };
        __device__ __noinline__ u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
        __device__ __noinline__ Big bump(Big big, u32 at) { big.parts[at] += 100; return big; }";
    let body = "Big big = {{t, t, t, t, t}};
        y[t] = fibonacci(x[t] % 12) + bump(big, t % 5).parts[x[2]];";
    gives(WARP, outside, body, 32, |t| fibonacci(t % 12) + t + if t % 5 == 2 { 100 } else { 0 });
}

#[test]
fn function_pointers_and_module_variables() {
    let outside = "__device__ u32 twice(u32 v) { return 2 * v; }
        __device__ u32 square(u32 v) { return v * v; }
        __device__ u32 (*table[2])(u32) = {twice, square};
        __constant__ short steps[4] = {-1, 10, 20};
        __device__ u32 counter = 5;
        __device__ u32* pointer = &counter;";
    let body = "y[t] = table[t % 2](x[t]) + steps[t % 4] + *pointer;";
    gives(WARP, outside, body, 32, |t| {
        [2 * t, t * t][t as usize % 2] + [4, 15, 25, 5][t as usize % 4]
    });
}

#[test]
fn one_generic_pointer_into_three_spaces() {
    let outside =
        "__device__ __noinline__ u32 bump(u32* p) { *p += 1; return *p + 1000 * __isShared(p); }";
    let body = "__shared__ u32 tile[32];
        u32 own = 3 * t;
        tile[t] = 2 * t;
        y[t] = bump(t % 3 == 0 ? &x[t] : t % 3 == 1 ? &tile[t] : &own);";
    gives(WARP, outside, body, 32, |t| (t % 3 + 1) * t + 1 + if t % 3 == 1 { 1000 } else { 0 });
}

#[test]
fn lanes_meet_again_after_a_ragged_loop_and_a_switch() {
    let body = "u32 sum = 0;
        for (u32 i = 0; i < x[t]; ++i) { if (i % 3 == t % 2) continue; if (i == 20) break; sum += x[i]; }
        switch (x[t] % 8) { case 0: sum += x[1]; break; case 1: sum *= x[2]; break; case 2: sum ^= x[3]; break;
            case 3: sum += x[9]; break; case 4: sum <<= x[1]; break; case 5: sum |= x[64]; break; }
        y[t] = sum + (__activemask() == 0xffffffffu ? 0 : 100000);";
    gives(WARP, "", body, 32, |t| {
        let sum: u32 = (0..t.min(20)).filter(|i| i % 3 != t % 2).sum();
        [sum + 1, sum * 2, sum ^ 3, sum + 9, sum << 1, sum | 64, sum, sum][t as usize % 8]
    });
}

#[test]
fn votes_matches_and_reductions_over_parts_of_a_warp() {
    let body = "const u32 half = t < 16 ? 0xffffu : 0xffff0000u;
        y[t] = __match_any_sync(~0u, (u64)(x[t] % 3) << 40);
        y[32 + t] = __reduce_add_sync(half, x[t]);
        y[64 + t] = __ballot_sync(half, x[t] % 2);
        y[96 + t] = __shfl_up_sync(~0u, x[t], 2, 8);
        y[128 + t] = __reduce_min_sync(~0u, (int)x[t] - 9);";
    gives(WARP, "", body, 160, |index| {
        let (t, upper) = (index % 32, index % 32 / 16);
        match index / 32 {
            0 => (0..32).filter(|lane| lane % 3 == t % 3).map(|lane| 1 << lane).sum(),
            1 => 120 + 256 * upper,
            2 => 0xaaaa << (16 * upper),
            3 => t - if t % 8 < 2 { 0 } else { 2 },
            _ => -9i32 as u32,
        }
    });
}

#[test]
fn the_arms_of_a_branch_shuffle_with_each_other() {
    let body = r#"u32 got;
        if (t % 2) asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // odd" : "=r"(got) : "r"(x[t]));
        else asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // even" : "=r"(got) : "r"(x[t + 100]));
        y[t] = got;"#;
    gives(WARP, "", body, 32, |t| if t % 2 == 1 { t + 99 } else { t + 1 });
}

#[test]
fn barriers_that_count_and_threads_that_have_left() {
    let body = "__shared__ u32 tile[96];
        tile[t] = x[t];
        if (t >= 40) return;
        const u32 odd = __syncthreads_count(t % 2), any = __syncthreads_or(t == 39), all = __syncthreads_and(t < 39);
        y[t] = tile[95 - t] + 100 * odd + 10000 * any + all;";
    gives(Grid::new(1, 96), "", body, 40, |t| 95 - t + 12_000);
}

#[test]
fn a_producer_warp_feeds_a_consumer_through_named_barriers() {
    let body = r#"__shared__ u32 slot[32];
        u32 sum = 0;
        for (int i = 0; i < 4; ++i) {
            if (t < 32) {
                slot[t] = x[32 * i + t];
                asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
            } else {
                asm volatile("bar.sync 1, 64;" ::: "memory");
                sum += slot[63 - t];
                asm volatile("bar.arrive 2, 64;" ::: "memory");
            }
        }
        if (t >= 32) y[t - 32] = sum;"#;
    gives(Grid::new(1, 64), "", body, 32, |t| 4 * (31 - t) + 192);
}

#[test]
fn a_barrier_across_the_grid() {
    let body = "x[b] = b * b;
        __syncthreads();
        if (t == 0) {
            __threadfence();
            atomicAdd(zeros, 1);
            while (*(volatile u32*)zeros < gridDim.x) {}
            __threadfence();
        }
        __syncthreads();
        y[b] = x[gridDim.x - 1 - b];";
    gives(Grid::new(200, 64), "", body, 200, |b| (199 - b) * (199 - b));
}

#[test]
fn a_chain_of_release_and_acquire_runs_against_the_order_of_blocks() {
    let body = r#"u32 ready = b == 39;
        while (!ready) asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(ready) : "l"(zeros + b + 1) : "memory");
        y[b] = b == 39 ? 1 : y[b + 1] + y[39];
        asm volatile("st.release.gpu.u32 [%0], 1;" :: "l"(zeros + b) : "memory");"#;
    gives(Grid::new(40, 1), "", body, 40, |b| 40 - b);
}

#[test]
fn every_kind_of_atomic() {
    let body = "atomicAdd(&zeros[0], t); atomicMax((int*)&zeros[1], 9 - (int)t); atomicMin((int*)&zeros[2], 9 - (int)t);
        atomicInc(&zeros[3], 9); atomicDec(&zeros[4], 9); atomicXor(&zeros[5], t + 1); atomicOr(&zeros[6], t);
        atomicAdd((float*)&zeros[7], 0.5f); atomicAdd((u64*)&zeros[8], 1ull << 27); atomicAdd((double*)&zeros[10], 1.0);
        for (u32 old = 0, seen; (seen = atomicCAS(&zeros[12], old, old + 3)) != old;) old = seen;
        __syncthreads();
        y[t] = zeros[t];";
    let want = [
        2016,
        9,
        -54i32 as u32,
        4,
        6,
        64,
        63,
        32f32.to_bits(),
        0,
        2,
        0,
        (64f64.to_bits() >> 32) as u32,
        192,
    ];
    gives(Grid::new(1, 64), "", body, 13, |t| want[t as usize]);
}

#[test]
fn wide_integers_and_carry_chains() {
    let body = r#"u64 low = ~0ull, high = 0, other = 0x9e3779b97f4a7c15ull + x[t];
        asm("mad.lo.cc.u64 %0, %2, %3, %0; madc.hi.u64 %1, %2, %3, %1; sub.cc.u64 %0, %0, %3; subc.u64 %1, %1, 0;"
            : "+l"(low), "+l"(high) : "l"(~0ull - x[t]), "l"(other));
        y[t] = high;
        y[32 + t] = low / (x[t] + 3) >> 20;
        y[64 + t] = __mul64hi(-(long long)x[t] << 50, 1ll << 40) / 7;"#;
    gives(WARP, "", body, 96, |index| {
        let t = u64::from(index % 32);
        let other = u128::from(0x9e37_79b9_7f4a_7c15 + t);
        let big = u128::from(!0 - t) * other + u128::from(u64::MAX) - other;
        [
            (big >> 64) as u32,
            ((big as u64 / (t + 3)) >> 20) as u32,
            ((-(t as i64) << 26) / 7) as u32,
        ][index as usize / 32]
    });
}

#[test]
fn the_maths_library_in_both_precisions() {
    type Function = fn(f64) -> f64;
    let functions: [(&str, Function); 8] = [
        ("expf(v - 3)", |v| (v - 3.0).exp()),
        ("logf(v)", f64::ln),
        ("tanhf(v - 3)", |v| (v - 3.0).tanh()),
        ("log1pf(v)", f64::ln_1p),
        ("sinf(v * 0x1p30f)", |v| (v * 2f64.powi(30)).sin()),
        ("pow((double)v, 2.7)", |v| v.powf(2.7)),
        ("cos(v * 0x1p70)", |v| (v * 2f64.powi(70)).cos()),
        ("rcbrt((double)v) + sqrt((double)v) / 3", |v| v.cbrt().recip() + v.sqrt() / 3.0),
    ];
    let lines = functions
        .iter()
        .enumerate()
        .map(|(row, (call, _))| format!("y[32 * {row} + t] = __float_as_uint({call});"));
    let body = format!("const float v = 0.25f * x[t] + 0.125f; {}", lines.collect::<String>());
    let got = run(WARP, "", &body).unwrap_or_else(|error| panic!("{error}"));
    for (index, bits) in got.into_iter().enumerate() {
        let (call, function) = functions[index / 32];
        let (got, want) =
            (f64::from(f32::from_bits(bits)), function(0.25 * (index % 32) as f64 + 0.125));
        assert!(
            (got - want).abs() <= 3e-7 * want.abs(),
            "{call}, lane {}: {got}, not {want}",
            index % 32
        );
    }
}

#[test]
fn unwritten_halves_and_lanes_are_harmless_until_used() {
    let body = "__shared__ __align__(4) unsigned short halves[64];
        if (t < 20) halves[2 * t] = x[t];
        __syncthreads();
        u32 low = ((volatile u32*)halves)[t] & 0xffff;
        low += __shfl_xor_sync(~0u, low, 1);
        y[t] = t < 20 ? low : 0;";
    gives(WARP, "", body, 32, |t| if t < 20 { t + (t ^ 1) } else { 0 });
}

#[test]
fn a_short_asynchronous_copy_fills_with_zeros_and_reads_no_further() {
    let body = r#"__shared__ uint4 stage[4];
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
            :: "r"(shared_address(stage + t)), "l"(t == 0 ? nullptr : x + 252), "r"(4 * t) : "memory");
        ((uint4*)y)[t] = stage[t];"#;
    gives(
        Grid::new(1, 4),
        "",
        body,
        16,
        |index| if index % 4 < index / 4 { 252 + index % 4 } else { 0 },
    );
}

#[test]
fn a_kernel_that_works_in_place_is_applied_once() {
    let body = "atomicAdd(zeros, 1); y[t] = w[t];
        x[t] += 5;
        __syncthreads();
        y[t] += x[t] + zeros[0];";
    gives(WARP, "", body, 32, |t| 2 * t + 37);
}
