//! Instructions against results worked out from the PTX ISA's definitions.

use crate::run;

/// Each line is `statements => bits`: what they leave in `h0`, `d0` or else `r0`, in hexadecimal.
#[track_caller]
fn check(table: &str) {
    for (statements, want) in table.lines().filter_map(|line| line.split_once("=>")) {
        let last = statements.rsplit(';').next().unwrap();
        let (bytes, reg) = [(2, " h0,"), (8, " d0,")]
            .into_iter()
            .find(|(_, reg)| last.contains(reg))
            .unwrap_or((4, "r0,"));
        let (_, y) = run(
            &format!("{statements}; st.global.b{} [y], {};", 8 * bytes, reg.trim_end_matches(',')),
            &[],
        );
        let got = y[..bytes].iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        assert_eq!(format!("{got:x}"), want.trim(), "{statements}");
    }
}

#[test]
fn integer_arithmetic() {
    check(
        "add.sat.s32 r0, 0x7fffffff, 1 => 7fffffff
        sub.sat.s32 r0, -2, 0x7fffffff => 80000000
        add.s16x2 r0, 0x0001ffff, 0x00010001 => 20000
        max.s16x2.relu r0, 0xffff0005, 0xfffe0003 => 5
        mul.hi.u64 d0, -1, -1 => fffffffffffffffe
        mul.hi.s64 d0, -1, 5 => ffffffffffffffff
        mul.hi.u16 h0, 0xffff, 0x100 => ff
        mul.wide.s16 r0, -2, 3 => fffffffa
        mad.hi.sat.s32 r0, 0x7fffffff, 8, 0x7fffffff => 7fffffff
        mul24.lo.s32 r0, 0x01ffffff, 2 => fffffffe
        mul24.hi.u32 r0, 0x800000, 0x800000 => 40000000
        div.s32 r0, -7, 2 => fffffffd
        rem.s32 r0, -7, 2 => ffffffff
        div.s32 r0, 0x80000000, -1 => 80000000
        div.u64 d0, -1, 16 => fffffffffffffff
        abs.s16 h0, -3 => 3
        sad.s32 r0, -3, 4, 10 => 11
        min.u16 h0, -1, 2 => 2
        vabsdiff4.u32.u32.u32 r0, 0xff000105, 0x01020301, 0 => fe020204
        vabsdiff2.s32.s32.s32.add r0, 0xffff0005, 0x00020001, 16 => 17
        add.cc.u32 r1, -1, 1; addc.cc.u32 r1, -1, 0; addc.u32 r0, 5, 0 => 6
        sub.cc.u32 r1, 0, 1; subc.u32 r0, 5, 0 => 4
        mad.lo.cc.u32 r1, -1, -1, -1; madc.hi.u32 r0, -1, -1, 0 => ffffffff
        dp4a.s32.u32 r0, 0xff0102ff, 0xff010101, 1000 => 2eb
        dp2a.hi.s32.s32 r0, 0xffff0002, 0x05ff0000, 0 => fffffff9",
    );
}

#[test]
fn bits() {
    check(
        "shl.b32 r0, 1, 32 => 0
        shr.s16 h0, 0x8000, 40 => ffff
        shr.u64 d0, -1, 64 => 0
        shf.l.wrap.b32 r0, 0x80000000, 1, 33 => 3
        shf.r.clamp.b32 r0, 1, 2, 99 => 2
        lop3.b32 r0, 0xf0, 0xcc, 0xaa, 0xea => ea
        cnot.b32 r0, 0 => 1
        popc.b64 r0, -1 => 40
        clz.b32 r0, 0 => 20
        clz.b64 r0, 1 => 3f
        bfind.s32 r0, -1 => ffffffff
        bfind.s32 r0, -5 => 2
        bfind.shiftamt.u32 r0, 0x10 => 1b
        fns.b32 r0, 0xaaaaaaaa, 2, 1 => 3
        fns.b32 r0, 0xaaaaaaaa, 2, -1 => 1
        brev.b32 r0, 6 => 60000000
        bfe.s32 r0, 0xf00, 8, 4 => ffffffff
        bfe.s32 r0, 0x80000000, 28, 8 => fffffff8
        bfe.s32 r0, -1, 4, 0 => 0
        bfe.u64 d0, -1, 60, 8 => f
        bfi.b32 r0, 0xabc, 0x11111111, 28, 8 => c1111111
        szext.wrap.s32 r0, 0x80, 8 => ffffff80
        bmsk.clamp.b32 r0, 1, 2 => 6
        prmt.b32 r0, 0x33228100, 0x77665544, 0x9174 => ff817744
        prmt.b32.b4e r0, 0x33221100, 0x77665544, 1 => 66770011
        mov.b64 d1, 0x1111222233334444; mov.b64 {h1, _, h0, h2}, d1 => 2222
        mov.b32 r0, {0x1234, 0xabcd} => abcd1234",
    );
}

#[test]
fn comparisons() {
    check(
        "set.lt.u32.s32 r0, -1, 0 => ffffffff
        set.lo.u32.u32 r0, -1, 0 => 0
        set.ne.f32.f32 r0, 0f7FC00000, 1.0 => 0
        set.neu.f32.f32 r0, 0f7FC00000, 1.0 => 3f800000
        set.eq.ftz.u32.f32 r0, 0f00000001, 0f80000000 => ffffffff
        set.gt.f16x2.f16x2 r0, 0x40003c00, 0x3c004000 => 3c000000
        setp.eq.s32 p0, 1, 1; setp.lt.and.s32 p1|p2, 2, 1, p0; selp.b32 r0, 1, 2, p2 => 1
        setp.eq.s32 p0, 1, 1; @p0 setp.lt.or.s32 p0|p2, 2, 1, !p0; selp.b32 r0, 1, 2, p2 => 1
        slct.b32.f32 r0, 1, 2, 0f80000000 => 1
        testp.subnormal.f32 p0, 0f00000001; selp.b32 r0, 1, 2, p0 => 1",
    );
}

#[test]
fn float_arithmetic_in_each_rounding_mode() {
    check(
        "add.rp.f32 r0, 1.0, 0f00000001 => 3f800001
        sub.rz.f32 r0, 1.0, 0f00000001 => 3f7fffff
        sub.rm.f32 r0, 1.0, 1.0 => 80000000
        mul.rz.f32 r0, 0f7F7FFFFF, 2.0 => 7f7fffff
        mul.rn.ftz.f32 r0, 0f00800000, 0.5 => 0
        add.sat.f32 r0, 0f7FC00000, 1.0 => 0
        add.f32 r0, 0f7F800000, 0fFF800000 => 7fffffff
        fma.rz.f32 r0, 0f3F800001, 0f3F7FFFFE, 0f00000000 => 3f7fffff
        div.rz.f32 r0, 1.0, 3.0 => 3eaaaaaa
        div.approx.f32 r0, 1.0, 0f7F000000 => 0
        sqrt.rp.f32 r0, 2.0 => 3fb504f4
        rcp.rm.f32 r0, -3.0 => beaaaaab
        add.rp.f64 d0, 1.0, 1e-300 => 3ff0000000000001
        mul.rp.f64 d0, 1e-300, 1e-300 => 1
        mul.rz.f64 d0, 1e300, 1e300 => 7fefffffffffffff
        fma.rm.f64 d0, 1.0, 1.0, -1e-300 => 3fefffffffffffff
        div.rp.f64 d0, 1.0, 3.0 => 3fd5555555555556
        sqrt.rz.f64 d0, 2.0 => 3ff6a09e667f3bcc
        fma.rn.f16 h0, 0x3c01, 0x3c01, 0xbc02 => 10
        fma.rn.relu.bf16x2 r0, 0x3f80bf80, 0x40004000, 0 => 40000000
        add.f16x2 r0, 0x7bff3c00, 0x4c001000 => 7c003c00
        min.f32 r0, 0f00000000, 0f80000000 => 80000000
        max.f32 r0, 0f7FC00000, -1.0 => bf800000
        max.NaN.f32 r0, 0f7FC00000, -1.0 => 7fffffff
        min.xorsign.abs.f32 r0, -4.0, 2.0 => c0000000
        copysign.f32 r0, -1.0, 2.0 => c0000000
        ex2.approx.f16x2 r0, 0x3c00fc00 => 40000000",
    );
}

#[test]
fn conversions() {
    check(
        "cvt.s32.s8 r0, 0x180 => ffffff80
        cvt.s8.s32 r0, 0x180 => ffffff80
        cvt.sat.u8.s32 r0, -5 => 0
        cvt.sat.s16.u64 h0, -1 => 7fff
        cvt.rni.s32.f32 r0, 2.5 => 2
        cvt.rmi.s32.f32 r0, -0.5 => ffffffff
        cvt.rzi.u32.f32 r0, 1e20 => ffffffff
        cvt.rzi.s32.f32 r0, 0f7FC00000 => 0
        cvt.rpi.f32.f32 r0, -0.5 => 80000000
        cvt.rz.f32.u64 r0, -1 => 5f7fffff
        cvt.rn.f32.u64 r0, 0x8000008000000001 => 5f000001
        cvt.rp.f64.s64 d0, 0x20000000000001 => 4340000000000001
        cvt.rm.f32.f64 r0, 0.1 => 3dcccccc
        cvt.rz.f16.f32 h0, 1e9 => 7bff
        cvt.rn.f16.f32 h0, 65520.0 => 7c00
        cvt.rn.satfinite.f16.f32 h0, 65520.0 => 7bff
        cvt.rn.relu.bf16x2.f32 r0, 1.0, -1.0 => 3f800000
        cvt.rna.tf32.f32 r0, 0f3F801000 => 3f802000
        cvt.rn.satfinite.e4m3x2.f32 h0, 1000.0, -1.0 => 7eb8
        cvt.rn.f16x2.e4m3x2 r0, 0x7e01 => 5f001800
        cvt.rn.satfinite.e5m2x2.f16x2 h0, 0x7c003c00 => 7b3c
        cvt.pack.sat.s8.s32.b32 r0, 300, -300, 0xabcd => abcd7f80",
    );
}

#[test]
fn narrow_loads_extend_and_vectors_keep_their_order() {
    check(
        "st.shared.b32 [tile], 0x80ff7f01; bar.sync 0; ld.shared.s8 h0, [tile+2] => ffff
        st.shared.b32 [tile], 0x80ff7f01; bar.sync 0; ld.shared.s16 d0, [tile+2] => ffffffffffff80ff
        st.shared.v4.b8 [tile], {1, 2, 3, 0x84}; bar.sync 0; ld.shared.u32 d0, [tile] => 84030201
        st.shared.v2.b64 [tile], {1, 0x500000002}; bar.sync 0; ld.shared.v4.b32 {r1, _, r2, r0}, [tile] => 5",
    );
}
