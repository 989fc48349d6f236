//! Races with many parties, what their reports say, and loops that can't end.

use kdsl_sim::{FaultKind, Launch, SourceLine};

use crate::{faults, kernel, launch};

/// Warps 1 to 6 do `first`, and all but one then tell warp 0, which does `second`.
fn all_but(silent: u32, first: &str, second: &str) -> Vec<String> {
    let count = if silent == 0 { 224 } else { 192 };
    let body = format!(
        "shr.u32 r0, t, 5; setp.eq.u32 p0, r0, 0; setp.eq.u32 p1, r0, {silent}; setp.eq.u32 p2, t, 0;
        @p2 st.shared.u32 [tile], 0; bar.sync 0; @p0 bra last;
        {first} @!p1 bar.arrive 1, {count}; exit;
        last: bar.sync 1, {count}; @p2 {second}"
    );
    faults(&body, 224)
}

#[test]
fn an_access_races_with_any_one_of_many() {
    for (first, second) in [
        ("ld.shared.u32 r1, [tile];", "st.shared.u32 [tile], 1;"),
        ("ld.global.u32 r1, [x];", "st.global.u8 [x + 1], 1;"),
        ("ld.global.u32 r1, [x];", "red.global.add.u32 [x], 1;"),
        ("red.shared.add.u32 [tile], 1;", "ld.shared.u32 r1, [tile];"),
    ] {
        assert_eq!(all_but(0, first, second), [""; 0]);
        for silent in 1..=6 {
            let said = all_but(silent, first, second);
            let is_named =
                |thread| said.iter().any(|one| one.contains(&format!("; thread ({thread}, 0")));
            assert!(
                (32 * silent..32 * silent + 32).any(is_named),
                "{first} in warp {silent}: {said:?}"
            );
        }
    }
}

#[test]
fn a_race_says_what_would_order_it() {
    let exchange = |partner| {
        format!(
            "mad.wide.u32 d0, t, 4, x; st.global.u32 [d0], t; xor.b64 d0, d0, {partner}; ld.global.u32 r0, [d0];"
        )
    };
    assert!(faults(&exchange(4), 64)[0].ends_with("`__syncwarp()` between them would order them"));
    assert!(faults(&exchange(128), 64)[0].contains("`__syncthreads()`"));
    // The first reader is in the writer's warp, but others are not.
    let broadcast = "setp.eq.u32 p0, t, 0; @p0 st.shared.u32 [tile], 1; ld.shared.u32 r0, [tile];";
    assert!(faults(broadcast, 64)[0].contains("`__syncthreads()`"));
    let signal = |release: &str, poll: &str, acquire: &str| {
        let body = format!(
            "setp.eq.u32 p0, %ctaid.x, 0; @!p0 bra reader;
            st.global.u32 [x], 1; {release} st.volatile.global.u32 [x + 4], 1; exit;
            reader: {poll} {acquire} ld.global.u32 r1, [x];"
        );
        let report =
            launch(&kernel(&body), &[], |launch| (launch.grid, launch.block) = ([2, 1, 1], [1; 3]))
                .0;
        report.faults.first().and_then(|fault| fault.advice.clone()).unwrap_or_default()
    };
    let (fence, poll) = ("membar.gl;", "ld.volatile.global.u32 r0, [x + 4];");
    assert_eq!(signal(fence, poll, fence), "");
    assert!(signal(fence, poll, "").contains("after the atomic or `volatile` read"));
    assert!(signal("", poll, fence).contains("between the earlier access and its block's signal"));
    assert!(signal("", poll, "").contains("and another after"));
    assert!(signal("membar.cta;", poll, "membar.cta;").contains("the device's scope"));
    assert!(signal("", "", "").contains("`grid.sync()`"));
}

#[test]
fn an_unrolled_race_is_reported_once_and_crowds_out_no_other() {
    let races = |last_step: &str| {
        let step = |at: u32| format!("@p0 st.global.u8 [x + {at}], t;");
        let steps: String = (0..10).map(step).collect();
        let body = format!(
            "setp.lt.u32 p0, t, 2; setp.eq.u32 p1, %laneid, 0;
            .loc 1 10 1 {steps} {last_step} .loc 1 20 1 @p0 st.global.u8 [y], t;"
        );
        let ptx = kernel(&body) + r#" .file 1 "a.cu""#;
        let faults = launch(&ptx, &[], |launch| launch.block = [64, 1, 1]).0.faults;
        let lines = faults.iter().map(|fault| fault.accesses[0].site.source[0].line);
        assert_eq!(lines.collect::<Vec<_>>(), [10, 20], "{faults:#?}");
        faults[0].advice.clone().unwrap()
    };
    assert!(races("").contains("`__syncwarp()`"));
    // The advice must cover every repeat, and this one is between warps.
    assert!(races("@p1 st.global.u8 [x + 99], t;").contains("`__syncthreads()`"));
}

#[test]
fn a_known_race_is_suppressed_and_no_other() {
    let ptx = kernel(
        ".loc 1 10 1\n st.global.u32 [x], t;\n .loc 1 20 1\n st.global.u32 [x + 4], t;\n .loc 1 30 1\n ld.global.u32 r0, [x];",
    ) + r#" .file 1 "/src/a.cu""#;
    let counts = |known: &[[(&str, u32); 2]]| {
        let line = |(file, line): (&str, u32)| SourceLine { file: file.into(), line };
        let report = launch(&ptx, &[], |launch| {
            launch.suppressed = known.iter().map(|race| race.map(line)).collect()
        })
        .0;
        [report.faults.len(), report.suppressed.len()]
    };
    assert_eq!(counts(&[]), [3, 0]);
    assert_eq!(counts(&[[("a.cu", 10), ("src/a.cu", 30)]]), [2, 1]);
    assert_eq!(
        counts(&[[("a.cu", 10); 2], [("a.cu", 30), ("a.cu", 10)], [("k.ptx", 5); 2]]),
        [0, 3]
    );
    assert_eq!(counts(&[[("b.cu", 10); 2], [("a.cu", 10), ("a.cu", 20)]]), [3, 0]);
}

#[test]
fn a_loop_that_changes_nothing_ends_long_before_the_step_limit() {
    let spin = "again: ld.volatile.global.u32 r1, [x]; add.u32 r0, r0, 1; setp.eq.u32 p0, r1, 0; @p0 bra again;";
    for (body, blocks) in [
        (
            "again: ld.global.u32 r1, [x]; add.u32 r0, r0, 1; setp.eq.u32 p0, r1, 0; @p0 bra again;",
            1,
        ),
        (
            "again: xor.b32 r0, r0, 1; setp.eq.u32 p0, r0, 2; st.global.u32 [x], 7; @!p0 bra again;",
            1,
        ),
        ("again: bar.sync 0; bra again;", 3),
        (
            "again: atom.global.cas.b32 r1, [x], 1, 2; membar.gl; setp.eq.u32 p0, r1, 0; @p0 bra again;",
            2,
        ),
        (spin, 40),
        (&format!("setp.ne.u32 p1, t, 0; @p1 bra skip; {spin} skip: bar.sync 0;"), 40),
    ] {
        let ptx = kernel(&format!("mov.u32 r0, 0; {body} st.global.u32 [y], r0;"));
        let report =
            launch(&ptx, &[], |launch| (launch.grid, launch.block) = ([blocks, 1, 1], [64, 1, 1]))
                .0;
        let fault = &report.faults[0];
        assert!(
            fault.kind == FaultKind::Timeout && fault.summary.contains("changes nothing"),
            "{body}: {fault}"
        );
        assert!(report.counters.warp_instructions < Launch::DEFAULT_STEP_LIMIT / 100, "{body}");
    }
}

#[test]
fn a_long_loop_that_gets_somewhere_is_left_alone() {
    let count = "again: add.u32 r0, r0, 1; setp.lt.u32 p0, r0, 200000; @p0 bra again;";
    let spin = "spin: ld.volatile.global.u32 r1, [x]; setp.eq.u32 p0, r1, 0; @p0 bra spin;";
    for body in [
        count.into(),
        // Only memory remembers how far it has come.
        "setp.ne.u32 p1, t, 0; @p1 exit; st.shared.u32 [tile], 0; again: ld.shared.u32 r0, [tile]; add.u32 r0, r0, 1; \
         st.shared.u32 [tile], r0; setp.ge.u32 p0, r0, 60000; mov.u32 r0, 0; @p0 exit; bra again;".into(),
        format!("setp.eq.u32 p1, %ctaid.x, 1; @p1 bra work; {spin} exit; work: {} st.volatile.global.u32 [x], 1;", count.replace("again:", "again: ld.volatile.global.u32 r1, [x];")),
    ] {
        let body: String = body;
        let report = launch(&kernel(&format!("mov.u32 r0, 0; {body}")), &[], |launch| launch.grid = [2, 1, 1]).0;
        assert_eq!(report.faults, [], "{body}");
    }
}
