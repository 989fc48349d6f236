//! The tensor-core instructions, against the fragment layouts that the PTX ISA draws.

use std::fmt::Write;

use half::{bf16, f16};

use crate::{kernel, launch, run};

fn a_at(row: usize, k: usize) -> i32 {
    ((row * 5 + k * 3) % 7) as i32 - 3
}

fn b_at(k: usize, column: usize) -> i32 {
    ((k * k + column * 2 + k * column) % 5) as i32 - 2
}

/// Element `i` of a lane's fragment: A's row and k, or B's k, from the lane's group and place in it.
type APlace = fn(usize, usize, usize) -> (usize, usize);
type BPlace = fn(usize, usize) -> usize;

#[track_caller]
fn multiplies(
    shape: &str,
    depth: usize,
    encode: fn(i32) -> Vec<u8>,
    a_place: APlace,
    b_place: BPlace,
) {
    let integers = shape.contains("s32");
    let mut input = Vec::new();
    for (group, place) in (0..32).map(|lane| (lane / 4, lane % 4)) {
        let a = (0..depth / 2)
            .map(|i| a_place(group, place, i))
            .flat_map(|(row, k)| encode(a_at(row, k)));
        input.extend(a.chain((0..depth / 4).flat_map(|i| encode(b_at(b_place(place, i), group)))));
        input.extend([0; 8]);
    }
    let c = if integers { "100" } else { "100.0" };
    let body = format!(
        "mad.wide.u32 d0, t, 32, x; ld.global.v4.b32 {{r0, r1, r2, r3}}, [d0]; ld.global.v2.b32 {{r4, r5}}, [d0+16];
        mma.sync.aligned.{shape} {{r0, r1, r2, r3}}, {{r0, r1, r2, r3}}, {{r4, r5}}, {{{c}, {c}, {c}, {c}}};
        mad.wide.u32 d0, t, 16, y; st.global.v4.b32 [d0], {{r0, r1, r2, r3}};"
    );
    let (report, y) = run(&body, &input);
    assert_eq!(report.counters.tensor_multiply_adds, 16 * 8 * depth as u64);
    for (index, &bytes) in y.as_chunks().0[..128].iter().enumerate() {
        let (lane, i) = (index / 4, index % 4);
        let (row, column) = (lane / 4 + 8 * (i / 2), lane % 4 * 2 + i % 2);
        let want = 100 + (0..depth).map(|k| a_at(row, k) * b_at(k, column)).sum::<i32>();
        let got =
            if integers { i32::from_le_bytes(bytes) as f32 } else { f32::from_le_bytes(bytes) };
        assert_eq!(got, want as f32, "{shape} at ({row}, {column})");
    }
}

#[test]
fn mma_in_each_width() {
    let a: APlace = |group, place, i| (group + 8 * (i / 2 % 2), 2 * place + i % 2 + 8 * (i / 4));
    let b: BPlace = |place, i| 2 * place + i % 2 + 8 * (i / 2);
    multiplies(
        "m16n8k16.row.col.f32.f16.f16.f32",
        16,
        |v| f16::from_f32(v as f32).to_le_bytes().into(),
        a,
        b,
    );
    multiplies(
        "m16n8k16.row.col.f32.bf16.bf16.f32",
        16,
        |v| bf16::from_f32(v as f32).to_le_bytes().into(),
        a,
        b,
    );

    let a: APlace = |group, place, i| (group + 8 * (i % 2), place + 4 * (i / 2));
    multiplies(
        "m16n8k8.row.col.f32.tf32.tf32.f32",
        8,
        |v| (v as f32).to_le_bytes().into(),
        a,
        |place, i| place + 4 * i,
    );

    let a: APlace = |group, place, i| (group + 8 * (i / 4 % 2), 4 * place + i % 4 + 16 * (i / 8));
    let b: BPlace = |place, i| 4 * place + i % 4 + 16 * (i / 4);
    multiplies("m16n8k32.row.col.s32.s8.s8.s32", 32, |v| vec![v as u8], a, b);
    multiplies(
        "m16n8k32.row.col.f32.e5m2.e5m2.f32",
        32,
        |v| vec![f16::from_f32(v as f32).to_le_bytes()[1]],
        a,
        b,
    );
}

#[test]
fn mma_in_f64() {
    // A[row][k] is 4·row + k, and B[k][column] is 4·column + k.
    let body = "cvt.rn.f64.u32 d0, t;
        mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {d1, d2}, {d0}, {d0}, {0.5, 0.5};
        mad.wide.u32 d0, t, 16, y; st.global.v2.f64 [d0], {d1, d2};";
    for (index, &bytes) in run(body, &[]).1.as_chunks().0[..64].iter().enumerate() {
        let want: usize = (0..4).map(|k| (index / 8 * 4 + k) * (index % 8 * 4 + k)).sum();
        assert_eq!(f64::from_le_bytes(bytes), want as f64 + 0.5);
    }
}

#[test]
fn ldmatrix_stmatrix_and_movmatrix() {
    // Element (row, column) of matrix m is 64m + 8·row + column.
    let input: Vec<u8> = (0..256u16).flat_map(u16::to_le_bytes).collect();
    let mut body = "mad.wide.u32 d0, t, 16, x; ld.global.v4.b32 {r0, r1, r2, r3}, [d0];
        mov.u32 r9, tile; mad.lo.u32 r9, t, 16, r9; st.shared.v4.b32 [r9], {r0, r1, r2, r3}; bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x2.shared.b16 {r0, r1}, [r9];
        ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {r2, r3, r4, r5}, [r9];
        movmatrix.sync.aligned.m8n8.trans.b16 r6, r1;
        stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [r9+1024], {r1}; bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r7}, [r9+1024];
        mad.wide.u32 d0, t, 4, y;"
        .to_owned();
    (0..8).for_each(|reg| write!(body, "st.global.b32 [d0+{}], r{reg};", 128 * reg).unwrap());
    let y = run(&body, &input).1;
    for (index, &bytes) in y.as_chunks().0[..512].iter().enumerate() {
        let (reg, row, column) = (index / 64, index / 8 % 8, index % 8);
        let want = 64 * [0, 1, 0, 1, 2, 3, 1, 1][reg]
            + if reg < 2 { 8 * row + column } else { 8 * column + row };
        assert_eq!(usize::from(u16::from_le_bytes(bytes)), want, "r{reg} at ({row}, {column})");
    }
}

#[test]
fn an_undefined_row_of_a_taints_only_that_row_of_the_product() {
    let faults = |stored: &str| {
        let body = format!(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{r0, r1, r2, r3}}, {{0, r9}}, {{0}}, {{0.0, 0.0, 0.0, 0.0}};
            st.global.b32 [y], {stored};"
        );
        launch(&kernel(&body), &[], |_| {}).0.faults.len()
    };
    assert_eq!(["r0", "r1", "r2", "r3"].map(faults), [0, 0, 1, 1]);
}
