//! `wgmma` and `wmma` alone, on small integers, against plain sums.

use half::{bf16, f16};
use kdsl_sim::{FaultKind, Launch, Memory, Module, Report};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

const BYTES: usize = 64 << 10;

fn bits(ty: &str) -> usize {
    match ty {
        "e4m3" | "e5m2" => 8,
        _ => ty.trim_start_matches(char::is_alphabetic).parse().unwrap(),
    }
}

fn encode(ty: &str, value: i32) -> u64 {
    let eight = |magnitudes: [u64; 3]| {
        magnitudes[value.unsigned_abs() as usize] | u64::from(value < 0) << 7
    };
    match ty {
        "f16" => f16::from_f32(value as f32).to_bits().into(),
        "bf16" => bf16::from_f32(value as f32).to_bits().into(),
        "tf32" | "f32" => (value as f32).to_bits().into(),
        "f64" => f64::from(value).to_bits(),
        "e4m3" => eight([0, 0x38, 0x40]),
        "e5m2" => eight([0, 0x3c, 0x40]),
        _ => value as u64,
    }
}

/// Sets element `index` of an array of `ty`.
fn put(bytes: &mut [u8], ty: &str, index: usize, value: i32) {
    for bit in 0..bits(ty) {
        let at = index * bits(ty) + bit;
        let set = (encode(ty, value) >> bit & 1) as u8;
        bytes[at / 8] = bytes[at / 8] & !(1 << (at % 8)) | set << (at % 8);
    }
}

fn matrix(rng: &mut Pcg64Mcg, ty: &str, rows: usize, columns: usize) -> Vec<Vec<i32>> {
    let range = match ty {
        "b1" => 0..=1,
        "u8" => 0..=255,
        "u4" => 0..=15,
        _ => -2..=2,
    };
    (0..rows).map(|_| (0..columns).map(|_| rng.random_range(range.clone())).collect()).collect()
}

fn dot(a: &[i32], b: &[i32]) -> i32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `{name0, name1, …}`
fn list(name: &str, count: usize) -> String {
    format!("{{{}}}", (0..count).map(|at| format!("{name}{at}")).collect::<Vec<_>>().join(", "))
}

/// Runs `body` with `input` at `x`, and gives what it leaves at `y`, which starts as zeros.
fn run(body: &str, threads: u32, input: &[u8]) -> (Report, Vec<u8>) {
    let ptx = format!(
        ".version 8.7 .target sm_90a .entry k(.param .u64 from, .param .u64 to) {{
        .reg .pred p; .reg .b32 t, s, r<4>, a<8>, b<8>, c<8>, d<128>; .reg .b64 x, y, e<2>, la<1>, lb<1>, lc<2>, ld<2>;
        .shared .align 1024 .b8 tile[32768];
        ld.param.u64 x, [from]; ld.param.u64 y, [to]; mov.u32 t, %tid.x; mov.u32 s, tile; {body} }}"
    );
    let module = Module::parse(&ptx).unwrap_or_else(|error| panic!("{error}"));
    let mut memory = Memory::new();
    let [x, y] = ["x", "y"].map(|name| memory.allocate_zeroed(name, BYTES).unwrap());
    memory.write(x, input).unwrap();
    let launch = Launch::new([1; 3], [threads, 1, 1], [x, y].map(u64::to_le_bytes).concat());
    (module.launch("k", &launch, &mut memory).unwrap(), memory.read(y, BYTES).unwrap().to_vec())
}

/// The first 32 KiB of `x` go to shared memory, and each thread's four words after them to `a`.
const FILL: &str = "mul.lo.u32 r0, t, 16;
    more: cvt.u64.u32 e0, r0; add.u64 e0, e0, x; ld.global.v4.b32 {a0, a1, a2, a3}, [e0];
    setp.lt.u32 p, r0, 32768; add.u32 r1, r0, s; @p st.shared.v4.b32 [r1], {a0, a1, a2, a3};
    add.u32 r0, r0, 2048; @p bra more;
    fence.proxy.async; bar.sync 0;";

/// The index of an element in one of the ISA's canonical layouts, which are given there as shapes
/// and strides. Offsets are in elements, and `t` elements are 16 bytes.
fn canonical(
    row: usize,
    k: usize,
    t: usize,
    swizzle: usize,
    transposed: bool,
    [lbo, sbo]: [usize; 2],
) -> usize {
    let w = (swizzle / 16).max(1);
    let at = |mut index: usize, modes: &[(usize, usize)]| {
        modes.iter().fold(0, |sum, &(extent, stride)| {
            let digit = index % extent;
            index /= extent;
            sum + digit * stride
        })
    };
    let any = usize::MAX;
    let plain = match (transposed, swizzle) {
        (false, 0) => at(row, &[(8, t), (any, sbo)]) + at(k, &[(t, 1), (any, lbo)]),
        (false, _) => at(row, &[(8, w * t), (any, sbo)]) + at(k, &[(t, 1), (any, t)]),
        (true, 0) => at(row, &[(t, 1), (any, sbo)]) + at(k, &[(8, t), (any, lbo)]),
        (true, _) => at(row, &[(t, 1), (w, t), (any, lbo)]) + at(k, &[(8, w * t), (any, sbo)]),
    };
    ((plain / t) ^ (plain / t / 8 % w)) * t + plain % t
}

#[test]
fn wgmma_is_right_in_every_type_layout_and_swizzle() {
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    let types = "f32.f16.f16 f16.f16.f16 f32.bf16.bf16 f32.tf32.tf32 f32.e4m3.e5m2 f16.e5m2.e4m3 s32.s8.u8 s32.u8.s8 s32.b1.b1";
    for (types, variant) in
        types.split(' ').flat_map(|types| (0..16).map(move |variant| (types, variant)))
    {
        let [d_type, a_type, b_type] = types.split('.').collect::<Vec<_>>()[..] else {
            unreachable!()
        };
        let (swizzle, in_registers) = ([0, 128, 64, 32][variant % 4], variant / 4 % 2 == 1);
        let (t, is_half) = (128 / bits(a_type), bits(a_type) == 16);
        let transposed = [is_half && variant >= 8, is_half && (variant >= 8) != (variant % 3 == 0)];
        let (n, depth, sign) =
            ([8, 24, 48, 96][rng.random_range(0..4)], 2 * t, [1, -1][variant % 2]);
        let (a, b) = (matrix(&mut rng, a_type, 64, depth), matrix(&mut rng, b_type, n, depth));

        let (mut input, mut body) = (vec![0x7f; 34816], FILL.to_owned());
        for (index, (values, ty)) in [(&a, a_type), (&b, b_type)].into_iter().enumerate() {
            let atom = 8 * swizzle.max(16);
            let offsets = match (transposed[index], swizzle) {
                (true, 1..) => [2 * atom, atom],
                (_, 0) => [atom, 3 * atom],
                (false, _) => [16, atom],
            };
            for (row, k) in (0..values.len()).flat_map(|row| (0..depth).map(move |k| (row, k))) {
                let at = canonical(
                    row,
                    k,
                    t,
                    swizzle,
                    transposed[index],
                    offsets.map(|bytes| bytes / 16 * t),
                );
                put(&mut input[index * 8192..], ty, at, values[row][k]);
            }
            let fields = ((variant % 4) << 62 | (offsets[1] / 16) << 32 | (offsets[0] / 16) << 16)
                + index * 512;
            body += &format!(
                "bfe.u32 r0, s, 4, 14; cvt.u64.u32 e{index}, r0; add.u64 e{index}, e{index}, {fields};"
            );
        }
        for (thread, element) in
            (0..128).flat_map(|thread| (0..t).map(move |element| (thread, element)))
        {
            let (register, lane) = (element / (t / 4), thread % 32);
            let (row, k) = (
                thread / 32 * 16 + register % 2 * 8 + lane / 4,
                register / 2 * t + lane % 4 * (t / 4),
            );
            put(&mut input[32768..], a_type, thread * t + element, a[row][k + element % (t / 4)]);
        }
        let (count, is_float) = (n * bits(d_type) / 64, d_type != "s32");
        let mut tail = if is_float { format!(", {sign}, 1") } else { String::new() };
        for flag in transposed.iter().skip(in_registers.into()).filter(|_| is_half) {
            tail += if *flag { ", 1" } else { ", 0" };
        }
        let (source, popc) = (
            if in_registers { list("a", 4) } else { "e0".into() },
            if t == 128 { ".and.popc" } else { "" },
        );
        body += "wgmma.fence.sync.aligned;";
        for adds in 0..2 {
            let d = list("d", count);
            body += &format!(
                "wgmma.mma_async.sync.aligned.m64n{n}k{depth}.{types}{popc} {d}, {source}, e1, {adds}{tail};"
            );
        }
        body += "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; mad.wide.u32 y, t, 512, y;";
        body.extend((0..count).map(|at| format!("st.global.b32 [y + {}], d{at};", 4 * at)));

        let mut want = vec![0; BYTES];
        for (thread, at) in (0..128).flat_map(|thread| (0..n / 2).map(move |at| (thread, at))) {
            let (row, column) = (
                thread / 32 * 16 + thread % 32 / 4 + at / 2 % 2 * 8,
                at / 4 * 8 + thread % 4 * 2 + at % 2,
            );
            put(
                &mut want[512 * thread..],
                d_type,
                at,
                2 * if is_float { sign } else { 1 } * dot(&a[row], &b[column]),
            );
        }
        let (report, got) = run(&body, 128, &input);
        assert!(
            report.faults.is_empty() && got == want,
            "{types}, variant {variant}: {:?}",
            report.faults
        );
    }
}

#[test]
fn a_product_in_flight_owns_its_registers_but_they_may_be_moved() {
    let product = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {d0, d1, d2, d3}, {a0, a1, a2, a3}, e0, 0, 1, 1, 0;";
    let [fence, commit, wait] =
        ["fence.sync.aligned", "commit_group.sync.aligned", "wait_group.sync.aligned 0"]
            .map(|name| format!("wgmma.{name};"));
    for (before, after, words) in [
        ("mov.b32 r2, d0; add.u32 r3, a0, 1;".into(), "st.global.b32 [y], r2;".into(), ""),
        (product.into(), String::new(), ""),
        ("mov.b32 r2, d0; st.global.b32 [y], r2;".into(), String::new(), "in flight are read"),
        ("add.u32 a1, t, 1;".into(), String::new(), "in flight is written"),
        (product.replace("{a0", "{d0"), String::new(), "registers of another in flight"),
        (
            String::new(),
            format!("mul.f32 d1, d1, d1; {product} {commit} {wait}"),
            "`wgmma.fence` before it",
        ),
        ("st.shared.b32 [tile], 0;".into(), String::new(), "a `wgmma` in flight is using"),
    ] {
        let [before, after]: [String; 2] = [before, after];
        let body = format!(
            "{FILL} bfe.u32 r0, s, 4, 14; cvt.u64.u32 e0, r0; {fence} {product} {before} {commit} {wait} {after}"
        );
        let said =
            run(&body, 128, &[]).0.faults.first().map(ToString::to_string).unwrap_or_default();
        assert!(
            said.contains(words) && said.is_empty() == words.is_empty(),
            "{before}{after}: {said}"
        );
    }
    assert_eq!(run(&fence, 96, &[]).0.faults[0].kind, FaultKind::Barrier);
}

#[test]
fn an_undefined_element_taints_only_its_column() {
    // Of B's eight columns, only the first four are written.
    let body = |stores: &str| {
        format!(
            "setp.lt.u32 p, t, 16; mad.lo.u32 r0, t, 4, s; @p st.shared.b32 [r0], 0; fence.proxy.async; bar.sync 0;
            bfe.u32 r0, s, 4, 14; cvt.u64.u32 e0, r0; wgmma.fence.sync.aligned;
            wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{d0, d1, d2, d3}}, {{t, t, t, t}}, e0, 0, 1, 1, 0;
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
            and.b32 r0, t, 3; setp.{stores}.u32 p, r0, 2; @p st.global.b32 [y], d3;"
        )
    };
    assert_eq!(run(&body("lt"), 128, &[]).0.faults, []);
    assert_eq!(run(&body("eq"), 128, &[]).0.faults[0].kind, FaultKind::Uninitialized);
}

#[test]
fn wmma_is_right_in_every_shape_type_and_layout() {
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    let usual = [("f16", "f32"), ("f16", "f16"), ("bf16", "f32"), ("s8", "s32"), ("u8", "s32")];
    let usual = usual.into_iter().flat_map(|(ty, sum)| {
        [[16, 16, 16], [32, 8, 16], [8, 32, 16]].map(|shape| (ty, sum, shape))
    });
    let others = [
        ("tf32", "f32", [16, 16, 8]),
        ("f64", "f64", [8, 8, 4]),
        ("s4", "s32", [8, 8, 32]),
        ("b1", "s32", [8, 8, 128]),
    ];
    for ((ty, sum, [m, n, k]), layouts) in
        usual.chain(others).flat_map(|case| (0..8).map(move |at| (case, at)))
    {
        let by_rows =
            [layouts & 1 == 0 || bits(ty) < 8, layouts & 2 != 0 && bits(ty) >= 8, layouts & 4 == 0];
        let [la, lb, lc] = by_rows.map(|by_rows| if by_rows { "row" } else { "col" });
        let (a, b, c) =
            (matrix(&mut rng, ty, m, k), matrix(&mut rng, ty, n, k), matrix(&mut rng, sum, m, n));
        let (stride, wide) =
            (if ty == "b1" { 256 } else { 64 }, if ty == "f64" { "l" } else { "" });
        let place = |by_rows: bool, row: usize, column: usize| {
            if by_rows { row * stride + column } else { column * stride + row }
        };
        let (mut input, mut want) = (vec![0x7f; 3 << 14], vec![0; BYTES]);
        for (row, column) in (0..m).flat_map(|row| (0..n).map(move |column| (row, column))) {
            for at in 0..k {
                put(&mut input, ty, place(by_rows[0], row, at), a[row][at]);
                put(&mut input[1 << 14..], ty, place(by_rows[1], at, column), b[column][at]);
            }
            put(&mut input[2 << 14..], sum, place(by_rows[2], row, column), c[row][column]);
            put(
                &mut want,
                sum,
                place(!by_rows[2], row, column),
                c[row][column] + dot(&a[row], &b[column]),
            );
        }
        let registers = |name: &str, elements: usize, of: &str| {
            let count = if of == "f16" && name < "c" {
                8
            } else {
                (elements * bits(of).min(32) / 1024).max(1)
            };
            list(&format!("{wide}{name}"), count)
        };
        let [ra, rb] = [("a", m), ("b", n)].map(|(name, lines)| registers(name, lines * k, ty));
        let [rc, rd] = ["c", "d"].map(|name| registers(name, m * n, sum));
        let types =
            if ty == "f16" { format!("{sum}.{sum}") } else { format!("{sum}.{ty}.{ty}.{sum}") };
        let (shape, popc) = (format!("m{m}n{n}k{k}"), if ty == "b1" { ".and.popc" } else { "" });
        let body = format!(
            "wmma.load.a.sync.aligned.{la}.{shape}.global.{ty} {ra}, [x], {stride};
            wmma.load.b.sync.aligned.{lb}.{shape}.{ty} {rb}, [x + 16384], {stride};
            wmma.load.c.sync.aligned.{lc}.{shape}.global.{sum} {rc}, [x + 32768], {stride};
            wmma.mma{popc}.sync.aligned.{la}.{lb}.{shape}.{types} {rd}, {ra}, {rb}, {rc};
            wmma.store.d.sync.aligned.{}.{shape}.global.{sum} [y], {rd}, {stride};",
            if by_rows[2] { "col" } else { "row" }
        );
        let (report, got) = run(&body, 32, &input);
        assert!(report.faults.is_empty() && got == want, "{body}: {:?}", report.faults);
        let odd = run(&body.replace("[y]", "[y + 8]"), 32, &input).0.faults;
        assert_eq!(odd[0].kind, FaultKind::Misaligned);
    }
}
