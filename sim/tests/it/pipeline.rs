//! `mbarrier`, TMA, `wgmma` and `setmaxnreg` together, and each wait and fence taken away in turn.

use half::f16;
use kdsl_sim::{FaultKind, Report};

use crate::{faults, kernel, launch, run};

pub const PIPELINE: &str = include_str!("pipeline.ptx");

fn x(row: usize, column: usize) -> f32 {
    ((row * 7 + column * column) % 9) as f32 - 4.0
}

fn pipeline(ptx: &str) -> (Report, Vec<u8>) {
    let input: Vec<_> =
        (0..64 * 32).flat_map(|at| f16::from_f32(x(at / 32, at % 32)).to_le_bytes()).collect();
    launch(ptx, &input, |launch| {
        (launch.grid, launch.block, launch.cluster) = ([2, 1, 1], [256, 1, 1], Some([2, 1, 1]));
    })
}

#[test]
fn the_whole_kernel_is_clean_and_right() {
    let (report, y) = pipeline(PIPELINE);
    assert_eq!(report.faults.first().map(ToString::to_string), None);
    for (at, bytes) in y.as_chunks().0.iter().enumerate() {
        let want: f32 = (0..32).map(|k| 2.0 * x(at / 8 % 64, k) * x(at % 8, k)).sum();
        assert_eq!(f32::from_le_bytes(*bytes), want, "element {at}");
    }
    let counters = report.counters;
    assert_eq!(counters.tensor_multiply_adds, 2 * 4 * 64 * 8 * 16);
    // A multicast is read once, and each copy also reads its map.
    assert_eq!(counters.global_load_bytes, 4 * 2048 + 8 * 128);
}

#[test]
fn every_marked_line_is_needed() {
    let marked = PIPELINE.lines().filter_map(|line| Some((line, line.split_once("; // ")?.1)));
    assert!(marked.clone().count() > 20);
    for (line, kind) in marked {
        let faults = pipeline(&PIPELINE.replace(line, "")).0.faults;
        let found: Vec<_> = faults.iter().map(|fault| format!("{}: {fault}", fault.kind)).collect();
        assert!(faults.iter().any(|fault| fault.kind.name() == kind), "without{line}: {found:#?}");
    }
}

#[test]
fn a_changed_line_gets_the_right_words() {
    for (old, new, words) in [
        ("[%full], 2048", "[%full], 2064", "lacks 16 of the bytes"),
        ("[empty], 2", "[empty], 3", "lacks 1 of its 3 arrivals"),
        (
            "wait_group.sync.aligned 0",
            "wait_group.sync.aligned 1",
            "a copy or a `wgmma` in flight is using",
        ),
        (
            "wait_group.sync.aligned 0",
            "wait_group.sync.aligned 1",
            "accumulators of a `wgmma` in flight are read",
        ),
        ("wait_group.read 0", "wait_group.read 1", "may exit while a copy"),
        (
            "fence.proxy.async.shared::cta",
            "fence.proxy.async.global",
            "`fence.proxy.async` between",
        ),
        ("u32 216", "u32 224", "`setmaxnreg.inc` waiting for registers"),
        ("u32 216", "u32 120", "from 128 registers to 120"),
        ("%i, 6", "%i, 4", "before that block's exit"),
        ("shl.b32 %r0, %stage, 4", "shl.b32 %r0, %stage, 2", "starts 8 bytes into a row"),
        ("%rank, 1024", "%rank, 1040", "not aligned to 128"),
        ("[sums], 2048", "[sums], 2064", "out of bounds"),
    ] {
        assert!(PIPELINE.contains(old), "{old}");
        let faults = pipeline(&PIPELINE.replace(old, new)).0.faults;
        let said: Vec<_> = faults.iter().map(ToString::to_string).collect();
        assert!(said.iter().any(|one| one.contains(words)), "wanted `{words}` in {said:#?}");
    }
}

#[test]
fn a_proxy_fence_may_follow_the_barrier() {
    let moved = PIPELINE
        .replace("fence.proxy.async.shared::cta;", "")
        .replace("bar.sync 1, 128;", "bar.sync 1, 128; @%p0 fence.proxy.async;");
    assert_eq!(pipeline(&moved).0.faults, []);
    let early = moved.replace(
        "bar.sync 1, 128; @%p0 fence.proxy.async;",
        "@%p0 fence.proxy.async; bar.sync 1, 128;",
    );
    assert_eq!(pipeline(&early).0.faults[0].kind, FaultKind::Race);
}

#[test]
fn lanes_that_issue_the_same_store_make_one_copy() {
    let body = |step: u32| {
        format!(
            "mov.u32 r0, tile; mad.lo.u32 r1, t, 4, r0; st.shared.u32 [r1], t; fence.proxy.async; bar.sync 0;
            and.b32 r2, t, 1; mad.lo.u32 r0, r2, {step}, r0; mad.wide.u32 y, r2, {step}, y;
            cp.async.bulk.global.shared::cta.bulk_group [y], [r0], 64;
            cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
        )
    };
    let [(one, _), (two, y)] = [0, 64].map(|step| run(&body(step), &[]));
    assert_eq!([one, two].map(|report| report.counters.global_store_bytes), [64, 128]);
    assert_eq!(y[124], 31);
}

const INIT: &str = "setp.eq.u32 p0, t, 0; @p0 mbarrier.init.shared.b64 [tile], 32; bar.sync 0;";

#[test]
fn arrivals_give_tokens_and_may_drop_out() {
    let body = format!(
        "{INIT} setp.lt.u32 p1, t, 8;
        @p1 mbarrier.arrive_drop.noComplete.shared.b64 d0, [tile], 1;
        @p1 mbarrier.pending_count.b64 r0, d0;
        @p1 bra done;
        mbarrier.arrive.shared.b64 d0, [tile];
        one: mbarrier.test_wait.shared.b64 p2, [tile], d0; @!p2 bra one;
        mbarrier.test_wait.parity.shared.b64 p3, [tile], 1;
        mbarrier.arrive.shared.b64 d0, [tile];
        mbarrier.try_wait.shared.b64 p4, [tile], d0, 1000;
        selp.u32 r0, 100, 0, p3; @p4 add.u32 r0, r0, 1;
        done: mad.wide.u32 y, t, 1, y; st.global.u8 [y], r0;"
    );
    assert_eq!(run(&body, &[]).1[..10], [32, 31, 30, 29, 28, 27, 26, 25, 1, 1]);
    let over = faults(&format!("{INIT} mbarrier.arrive.shared.b64 _, [tile], 33;"), 32);
    assert!(over[0].contains("more arrivals than the 32"), "{over:?}");
    let stale = faults(
        &format!(
            "{INIT} @p0 st.shared.u32 [tile], 0; bar.sync 0; mbarrier.arrive.shared.b64 _, [tile];"
        ),
        32,
    );
    assert!(stale[0].contains("overwritten"), "{stale:?}");
}

#[test]
fn an_mbarrier_can_track_small_copies() {
    let body = |wait: &str| {
        format!(
            "{INIT} mov.u32 r0, tile; mad.lo.u32 r1, t, 4, r0; xor.b32 r2, r1, 4;
            mad.wide.u32 x, t, 4, x; cp.async.ca.shared.global [r1 + 16], [x], 4;
            cp.async.mbarrier.arrive.noinc.shared.b64 [tile]; {wait}
            ld.shared.u32 r3, [r2 + 16]; mad.wide.u32 y, t, 4, y; st.global.u32 [y], r3;"
        )
    };
    let waits = [
        "again: mbarrier.try_wait.parity.shared.b64 p1, [tile], 0; @!p1 bra again;",
        "cp.async.wait_all; bar.sync 0;",
    ];
    for wait in waits {
        assert_eq!(run(&body(wait), &[1, 2, 3, 4, 5, 6, 7, 8]).1[..8], [5, 6, 7, 8, 1, 2, 3, 4]);
    }
    assert!(faults(&body("bar.sync 0;"), 32)[0].contains("in flight"));
}

#[test]
fn blocks_signal_each_other_with_what_they_store() {
    let body = |wait: &str| {
        format!(
            "setp.eq.u32 p0, t, 0; @p0 mbarrier.init.shared.b64 [tile], 1; @p0 st.shared.u32 [tile + 16], 0;
            mov.u32 r0, tile; mad.lo.u32 r1, t, 4, r0; st.shared.u32 [r1 + 256], t; fence.proxy.async;
            barrier.cluster.arrive; barrier.cluster.wait;
            xor.b32 r2, %cluster_ctarank, 1; mapa.shared::cluster.u32 r3, r0, r2; mad.lo.u32 r4, t, 4, r3;
            @p0 mbarrier.arrive.expect_tx.shared.b64 _, [tile], 384;
            st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [r4 + 128], r2, [r3];
            red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [r3 + 16], 1, [r3];
            @p0 cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [r3 + 384], [tile + 256], 128, [r3];
            {wait} ld.shared.u32 r5, [r1 + 128]; ld.shared.u32 r6, [r1 + 384]; ld.shared.u32 r7, [tile + 16];
            add.u32 r5, r5, r6; add.u32 r5, r5, r7; mad.lo.u32 r8, %cluster_ctarank, 32, t;
            mad.wide.u32 y, r8, 1, y; st.global.u8 [y], r5; barrier.cluster.arrive; barrier.cluster.wait;"
        )
    };
    let pair = |wait| {
        launch(&kernel(&body(wait)), &[], |launch| {
            (launch.grid, launch.cluster) = ([2, 1, 1], Some([2, 1, 1]))
        })
    };
    let (report, y) =
        pair("again: mbarrier.try_wait.parity.shared.b64 p1, [tile], 0; @!p1 bra again;");
    assert_eq!(report.faults, []);
    assert_eq!(y[..64], (32..64).chain(33..65).collect::<Vec<u8>>());
    assert_eq!(pair("").0.faults[0].kind, FaultKind::Race);
}
