//! Past a limit comes a refusal that gives it.

use kdsl_sim::{Error, FaultKind, Launch, Memory, Module};

use crate::{faults, kernel, launch};

/// `count` copies of `text`, with each `#` replaced by the copy's number.
fn numbered(count: usize, text: &str) -> String {
    (0..count).map(|number| text.replace('#', &number.to_string())).collect()
}

#[test]
fn a_module_that_is_too_large_is_refused() {
    let after = |text: String| kernel("") + &text;
    let spaces = " ".repeat(1 << 20);
    let closings: String = (0..257).rev().map(|head| format!("@p0 bra l{head};")).collect();
    let table = format!("table: .branchtargets {}l; l:", "l, ".repeat(10_000));
    for (ptx, limit) in [
        (after(spaces.repeat(16)), "the text is past the limit of 16 MiB"),
        (after(format!(".func f {{{spaces}}}") + &numbered(16, ".entry k# { call f; }")), "16 MiB"),
        (kernel(&(table + &"brx.idx t, table;".repeat(1000))), "16 MiB"),
        (after(numbered(1 << 14, ".func f# {}")), "more than 16384 functions"),
        (after(numbered(65_537, ".global .b8 v#;")), "more than 65536 variables"),
        (after(numbered(2, ".global .b8 v#[1000000000];")), "more than 1073741824 bytes"),
        (after(format!(".file 1 \"{}\"", "a".repeat(4097))), "at most 4096 bytes"),
        (".version 8.0 .entry j(.param .b8 v[32765]) {}".into(), "32764 bytes of parameters"),
        (kernel(&"ret;".repeat(1 << 18)), "more than 262144 instructions"),
        (kernel(&"{".repeat(257)), "scopes nest more than 256"),
        (kernel(&(numbered(257, "l#: mov.b32 r0, t;") + &closings)), "loops nest more than 256"),
        (kernel(".local .b8 own[524289];"), "524288 bytes of local memory"),
        (kernel(".shared .b8 vast[232449]; mov.b32 r0, vast;"), "more than 232448 bytes"),
        (kernel(&numbered(256, ".shared .b8 v#; mov.b32 r0, v#;")), "255 variables"),
        (kernel(".local .align 131072 .b8 own;"), "131072 is not a possible alignment"),
        (kernel("ld.global.v8.b64 {d0, d1, d2, d3, d4, d5, d6, d7}, [x];"), "at most 32 bytes"),
        (".version 8.0 .address_size 32".into(), "only 64-bit addresses"),
    ] {
        let error = Module::parse(&ptx).unwrap_err().to_string();
        assert!(error.contains(limit), "{error}");
    }
}

#[test]
fn a_launch_that_is_too_large_is_refused() {
    let refusal = |body: &str, adjust: fn(&mut Launch)| {
        let mut launch = Launch::new([16, 1, 1], [1024, 1, 1], vec![0; 16]);
        adjust(&mut launch);
        let module = Module::parse(&kernel(body)).unwrap();
        module.launch("k", &launch, &mut Memory::new()).unwrap_err().to_string()
    };
    assert!(refusal("", |launch| launch.grid[0] = 1 << 30).contains("at most 67108864 blocks"));
    let too_many = |launch: &mut Launch| launch.cluster = Some([16, 2, 1]);
    assert!(refusal("", too_many).contains("at most 16 blocks"));
    let clustered = |launch: &mut Launch| launch.cluster = Some([16, 1, 1]);
    assert!(refusal(".local .b8 own[500000];", clustered).contains("limit of 2048 MiB"));
    let padded =
        ".shared .align 65536 .b8 rest[]; mov.b32 r0, tile; st.shared.b8 [rest+220000], 1;";
    assert!(refusal(padded, |launch| launch.shared_bytes = 220_001).contains("232448 bytes"));
}

#[test]
fn endless_recursion_is_a_fault() {
    for (registers, limit) in [(1, "the thread's stack"), (5000, "131072 saved registers")] {
        let uses = numbered(registers, "mov.b32 v#, 1;");
        let ptx = kernel("call f;") + &format!(".func f {{ .reg .b32 v<5000>; call f; {uses} }}");
        let fault = &launch(&ptx, &[], |_| {}).0.faults[0];
        assert!(fault.kind == FaultKind::OutOfBounds && fault.summary.contains(limit), "{fault}");
    }
}

#[test]
fn a_call_with_a_large_frame_uses_up_more_steps() {
    let ptx = kernel("again: call f; bra again;") + ".func f { .local .b8 own[400000]; }";
    let (report, _) = launch(&ptx, &[], |launch| launch.step_limit = 100_000);
    assert_eq!(report.faults[0].kind, FaultKind::Timeout);
    assert!(report.counters.warp_instructions < 10);
}

#[test]
#[ignore = "it takes a gigabyte, so only CI runs it"]
fn endless_fences_fill_the_race_checks_graph() {
    let body =
        "mad.wide.u32 d0, t, 4, x; again: atom.acq_rel.gpu.global.add.u32 r0, [d0], 1; bra again;";
    let (report, _) = launch(&kernel(body), &[], |launch| launch.step_limit = u64::MAX);
    let fault = &report.faults[0];
    assert_eq!(fault.kind, FaultKind::Timeout);
    assert!(fault.summary.contains("limit of 30000000 fences and releases"), "{fault}");
}

#[test]
fn a_long_chain_of_inlining_keeps_its_ends() {
    let body = format!(
        ".loc 1 7 1 .loc 1 9 1, inlined_at 1 7 1 {} trap;",
        ".loc 1 9 1, inlined_at 1 9 1 ".repeat(1000)
    );
    let (report, _) = launch(&(kernel(&body) + ".file 1 \"a.cu\""), &[], |_| {});
    let source = &report.faults[0].accesses[0].site.source;
    assert_eq!((source.len(), source[0].line, source[64].line), (65, 9, 7));
}

#[test]
fn one_kernel_is_taken_from_a_longer_text() {
    let padded = |mebibytes: usize| kernel("") + "//" + &" ".repeat(mebibytes << 20);
    assert!(Module::parse_entry(&padded(17), "k").is_ok());
    let error = Module::parse_entry(&padded(128), "k").unwrap_err().to_string();
    assert!(error.contains("limit of 128 MiB"), "{error}");
}

#[test]
fn an_allocation_that_is_too_large_is_refused() {
    let len = (16 << 30) + 1;
    assert_eq!(Memory::new().allocate("x", len), Err(Error::OutOfMemory(len)));
    assert_eq!(Memory::new().allocate_zeroed("x", len), Err(Error::OutOfMemory(len)));
}

#[test]
fn a_barrier_past_the_hardwares_limits_is_a_fault() {
    let init = "mbarrier.init.shared.b64 [tile], 1;";
    for (body, limit) in [
        ("bar.sync 16;", "there is no barrier 16"),
        ("bar.sync 1, 33;", "multiple of 32"),
        ("mbarrier.init.shared.b64 [tile], 1048576;", "1 to 1048575 arrivals"),
        (&format!("{init} mbarrier.expect_tx.shared.b64 [tile], 1048576;"), "1048575 bytes"),
    ] {
        let said = faults(body, 1);
        assert!(said[0].contains(limit), "{said:?}");
    }
}

#[test]
fn at_most_eight_races_are_reported() {
    assert_eq!(faults(&numbered(20, "st.global.u8 [x + #], t;"), 32).len(), 8);
}

#[test]
fn printf_cuts_strings_and_fields_and_drops_what_its_buffer_cannot_hold() {
    let call = ".local .align 8 .b8 args[16]; .param .b64 format; .param .b64 list;
        mov.u64 d0, text; st.local.b64 [args], d0; st.local.b32 [args+8], 7;
        cvta.local.u64 d0, args; st.param.b64 [format], x; st.param.b64 [list], d0;
        call vprintf, (format, list);";
    let ptx = kernel(call) + &format!(".global .b8 text[5000] = {{{}0}};", "97, ".repeat(4999));
    let printed = |format: &str, threads| {
        let (report, _) = launch(&ptx, format.as_bytes(), |launch| {
            (launch.grid, launch.block) = ([threads, 1, 1], [1; 3]);
        });
        assert_eq!(report.faults, []);
        report.printed
    };
    assert_eq!(printed("%s%4097d", 1), "a".repeat(4096) + "%4097d");
    assert_eq!(printed("%4096p%4096d", 2100).len(), 16 << 20);
}

/// It runs itself again under a cap on its address space, which would starve the other tests.
#[cfg(target_os = "linux")]
#[test]
fn a_launch_that_outgrows_the_host_is_an_error_and_no_abort() {
    if std::env::var_os("KDSL_TEST_IS_CAPPED").is_none() {
        let output = std::process::Command::new("sh")
            .args(["-c", r#"ulimit -v 500000 && exec "$0" a_launch_that_outgrows_the_host"#])
            .arg(std::env::current_exe().unwrap())
            .env("KDSL_TEST_IS_CAPPED", "1")
            .output()
            .unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
    // One byte of each 4 KiB page, whose shadow then takes 32 KiB: 512 MiB in all.
    let body =
        "mad.lo.u32 r0, %ctaid.x, 32, t; mad.wide.u32 d0, r0, 4096, x; st.global.u8 [d0], 1;";
    let mut memory = Memory::new();
    let x = memory.allocate("x", 64 << 20).unwrap();
    let launch = Launch::new([512, 1, 1], [32, 1, 1], x.to_le_bytes().repeat(2));
    let error =
        Module::parse(&kernel(body)).unwrap().launch("k", &launch, &mut memory).unwrap_err();
    assert!(error.to_string().contains("more memory than this process may have"), "{error}");
}
