//! Errors, sites, printing and the host's view of memory.

use kdsl_sim::{Error, FaultKind, Launch, Memory, Module};

use crate::{kernel, launch};

#[test]
fn bad_ptx_is_an_error_with_its_line() {
    for (statement, words) in [
        (
            "tex.1d.v4.s32.s32 {r0, r1, r2, r3}, [d0, {t}];",
            "`tex.1d.v4.s32.s32`: this instruction is not supported",
        ),
        ("add.s32.odd r0, r0, r0;", "`.odd`"),
        ("add.s32 r0, r0;", "expected 3 operands"),
        ("add.s32 r99, r0, r0;", "`r99`"),
        ("add.s64 r0, d0, d0;", "`r0` has 32 bits"),
        ("bra nowhere;", "no label `nowhere`"),
        ("call malloc;", "`malloc` is not defined"),
        ("mov.u32 r0, 0x1ffffffffffffffff;", "not a number"),
        ("mov.u32 r0 r1;", "expected `;`"),
        (".local .b8 vast[99999999999];", "larger than"),
        ("/* open", "never ends"),
    ] {
        let error = Module::parse(&kernel(&format!("\n{statement}"))).unwrap_err();
        assert!(
            matches!(&error, Error::Ptx { line: 3, message } if message.contains(words)),
            "{error}"
        );
    }
}

#[test]
fn a_launch_that_the_hardware_would_refuse_is_an_error() {
    let module = Module::parse(&kernel("")).unwrap();
    let refuses = |words: &str, adjust: &dyn Fn(&mut Launch)| {
        let mut launch = Launch::new([3, 1, 1], [32, 1, 1], vec![0; 16]);
        adjust(&mut launch);
        let error = module.launch("k", &launch, &mut Memory::new()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    };
    refuses("at most 1024 threads", &|launch| launch.block = [64, 32, 1]);
    refuses("a grid must", &|launch| launch.grid = [1, 0, 1]);
    refuses("doesn't divide", &|launch| launch.cluster = Some([2, 1, 1]));
    refuses("shared memory", &|launch| launch.shared_bytes = u32::MAX);
    refuses("16 bytes of parameters", &|launch| launch.params.clear());
    assert!(module.entry("j").unwrap_err().to_string().contains("the module has `k`"));
}

#[test]
fn a_site_has_the_whole_chain_of_inlining() {
    let body = ".loc 1 30 5
        .loc 2 20 1, function_name $a, inlined_at 1 30 5
        .loc 2 10 1, function_name $b+4, inlined_at 2 20 1
        trap;";
    let ptx = kernel(body) + r#" .file 1 "caf\303\251.cu" .file 2 "lib.cuh", 0, 0"#;
    let site = &launch(&ptx, &[], |_| {}).0.faults[0].accesses[0].site;
    let lines: Vec<_> = site.source.iter().map(|line| (&*line.file, line.line)).collect();
    assert_eq!(
        (site.ptx_line, lines),
        (5, vec![("lib.cuh", 10), ("lib.cuh", 20), ("café.cu", 30)])
    );
}

#[test]
fn an_endless_loop_times_out() {
    let (report, _) =
        launch(&kernel("again: bar.sync 0; bra again;"), &[], |launch| launch.step_limit = 1000);
    assert_eq!(report.faults[0].kind, FaultKind::Timeout);
}

#[test]
fn freed_memory_is_out_of_bounds_and_the_host_is_checked_too() {
    let mut memory = Memory::new();
    let address = memory.allocate("x", 100).unwrap();
    memory.write(address + 3, &[1; 70]).unwrap();
    assert_eq!(memory.read(address + 72, 2), Ok(&[1, 0xff][..]));
    assert!(memory.read(address + 99, 2).is_err());
    memory.free(address).unwrap();
    let module = Module::parse(&kernel("ld.global.u8 r0, [x];")).unwrap();
    let launch = Launch::new([1; 3], [1; 3], address.to_le_bytes().repeat(2));
    assert_eq!(
        module.launch("k", &launch, &mut memory).unwrap().faults[0].kind,
        FaultKind::OutOfBounds
    );
}

#[test]
fn printf_formats_each_threads_arguments() {
    let body =
        ".local .align 8 .b8 args[32]; .param .b64 format; .param .b64 list; .param .b32 count;
        sub.s32 r0, t, 1; st.local.b32 [args], r0; st.local.f64 [args+8], 0.1234567;
        st.local.b64 [args+16], -1; add.u64 d0, x, 64; st.local.b64 [args+24], d0;
        cvta.local.u64 d0, args; st.param.b64 [format], x; st.param.b64 [list], d0;
        call (count), vprintf, (format, list);";
    let input = format!("{:\0<64}tile", "%3d|%-8.3g|%llx|%s 100%%\n");
    let (report, _) = launch(&kernel(body), input.as_bytes(), |launch| launch.block = [2, 1, 1]);
    assert_eq!(
        report.printed,
        " -1|0.123   |ffffffffffffffff|tile 100%\n  0|0.123   |ffffffffffffffff|tile 100%\n"
    );
}

#[test]
fn a_precision_cuts_a_string_between_characters() {
    let body = ".local .align 16 .b8 args[16]; .param .b64 format; .param .b64 list;
        add.u64 d0, x, 64; st.local.v2.b64 [args], {d0, d0}; cvta.local.u64 d0, args;
        st.param.b64 [format], x; st.param.b64 [list], d0; call vprintf, (format, list);";
    let input = format!("{:\0<64}cafés", "%.4s|%.5s");
    let (report, _) = launch(&kernel(body), input.as_bytes(), |launch| launch.block = [1; 3]);
    assert_eq!(report.printed, "caf|café");
}

#[test]
fn only_what_a_kernel_can_reach_has_to_be_supported() {
    let others = ".global .texref image; .global .u64 table[2] = {elsewhere, sampled};
        .func wide { .reg .b128 v; }
        .func (.reg .b32 r) odd (.reg .b32 a) { mov.b32 r, a * 2; }
        .entry sampled { .reg .f32 f<4>; tex.1d.v4.f32.f32 {f0, f1, f2, f3}, [image, {f0}]; }
        .entry caller { { call wide; } }";
    let ptx = kernel("st.global.u8 [y], 7;") + others;
    assert_eq!(launch(&ptx, &[], |_| {}).1[0], 7);
    let module = Module::parse(&ptx).unwrap();
    assert_eq!(module.entries().count(), 1);
    for (entry, words) in [
        ("sampled", "`tex.1d.v4.f32.f32`: this instruction is"),
        ("caller", "`.b128` registers are"),
    ] {
        for error in
            [module.entry(entry).unwrap_err(), Module::parse_entry(&ptx, entry).unwrap_err()]
        {
            assert!(error.to_string().contains(&format!("{words} not supported")), "{error}");
        }
    }
}

#[test]
fn a_cooperative_launch_has_a_workspace_and_must_fit_at_once() {
    let body = "mov.b64 d0, {%envreg2, %envreg1}; red.global.add.u32 [d0 + 4], 1;";
    let module = Module::parse(&kernel(body)).unwrap();
    let outcome = |cooperative, blocks, shared_bytes| {
        let mut launch = Launch::new([blocks, 1, 1], [32, 1, 1], vec![0; 16]);
        (launch.cooperative, launch.shared_bytes) = (cooperative, shared_bytes);
        module.launch("k", &launch, &mut Memory::new()).map(|report| report.faults.len())
    };
    assert_eq!([outcome(true, 132, 200_000), outcome(false, 1, 0)], [Ok(0), Ok(1)]);
    assert!(outcome(true, 133, 200_000).unwrap_err().to_string().contains("at most 132"));
}
