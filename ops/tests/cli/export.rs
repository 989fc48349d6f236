//! `ops export`: its launcher is built and checked against the reference.

use std::{fs, process::Command};

use crate::{Ran, SMALL, Shell, sweep::sampled};

const ROUTING: &str = "router-topk m=1,2,33..36 k=96 n=16 top_k=2 scale=2.5";

#[test]
fn the_c_export_is_right_at_every_size() {
    let shell = Shell::new();
    let ran = shell.ops(&format!("export {ROUTING} --device cpu --out routing --check")).exits(0);
    assert!(ran.stdout.contains("6 of 6 sizes passed"), "{}", ran.stdout);

    shell.ops("export skip-rmsnorm rows=2..9 hidden=70 --arch generic --out norm --check").exits(0);
    shell.write(
        "main.c",
        r#"#include "norm/skip_rmsnorm.h"
        int main(void) {
            static _Alignas(16) char t[5][4096];
            void *all[] = {t[0], t[1], t[2], t[3], t[4], 0}, *odd[] = {t[0] + 2, t[1], t[2], t[3], t[4], 0};
            return skip_rmsnorm_launch_packed(9, all, 0) != 0
                || skip_rmsnorm_launch_packed(10, all, 0) != SKIP_RMSNORM_BAD_SIZE
                || skip_rmsnorm_launch_packed(9, odd, 0) != SKIP_RMSNORM_BAD_POINTER;
        }"#,
    );
    sh(&shell, "cc -Wall -Werror main.c ./norm/libskip_rmsnorm.so && ./a.out");
}

#[test]
fn two_packed_weights_are_exported_together() {
    let experts = "experts m=1,5 hidden=64 width=32 experts=4 top_k=2 w_dtype=q8_0 down_dtype=q4_0";
    let ran = Shell::new().ops(&format!("export {experts} --device cpu --out e --check")).exits(0);
    assert!(ran.stdout.contains("2 of 2 sizes passed"), "{}", ran.stdout);
}

#[track_caller]
fn sh(shell: &Shell, script: &str) {
    Ran::from(Command::new("sh").args(["-c", script]).current_dir(&shell.0).output().unwrap())
        .exits(0);
}

#[test]
fn two_shapes_of_one_operator_keep_their_own_kernels() {
    let shell = Shell::new();
    for (k, rest) in [(8, "--out a"), (16, "--out b"), (24, "--name gate --out c")] {
        shell.ops(&format!("export router m=1 k={k} n=1 x_dtype=f32 --target c {rest}")).exits(0);
    }
    shell.write(
        "main.c",
        r#"#include <dlfcn.h>
        #include <string.h>
        #include "a/router.h"
        #include "c/gate.h"
        int main(void) {
            static _Alignas(16) float ones[24], y[3][4];
            for (int i = 0; i < 24; i++) ones[i] = 1;
            void *b = dlopen("b/librouter.so", RTLD_NOW);
            __typeof__(router_launch) *other = dlsym(b, "router_launch");
            router_launch(ones, ones, y[0], 0, 0), other(ones, ones, y[1], 0, 0), gate_launch(ones, ones, y[2], 0, 0);
            return y[0][0] != 8 || y[1][0] != 16 || y[2][0] != 24 || !strcmp(router_stamp, dlsym(b, "router_stamp"));
        }"#,
    );
    sh(&shell, "make -C a && make -C b && make -C c && cc main.c a/*.so c/*.so -ldl && ./a.out");
}

#[test]
fn an_empty_tensor_may_be_null() {
    let shell = Shell::new();
    shell.ops("export grkan-backward rows=0,1,3 d=16 --target c --out g --check").exits(0);
    let header = fs::read_to_string(shell.path("g/grkan_backward.h")).unwrap();
    assert!(header.contains("dim_rows: 0 to 1, 3\n"), "{header}");
    shell.write(
        "main.c",
        r#"#include "g/grkan_backward.h"
        int main(void) {
            static _Alignas(16) float t[4][32], workspace[GRKAN_BACKWARD_WORKSPACE_BYTES + 1];
            t[2][0] = 1;
            return grkan_backward_launch(0, 0, t[0], t[1], 0, 0, t[2], t[3], workspace, 0) || t[2][0];
        }"#,
    );
    sh(&shell, "cc main.c g/*.so && ./a.out");
}

#[test]
fn the_cuda_export_is_right_and_breaks_no_rule_of_the_driver() {
    let shell = Shell::new();
    let line =
        "export router-topk m=1,9 k=2048 n=16 top_k=2 --dependent --arch sm_90 --device cuda";
    let mut command = shell.command(&format!("{line} --out routing --check"));
    let ran = Ran::on_stand_in(&mut command).exits(0);
    assert!(ran.stdout.contains("2 of 2 sizes passed on cuda"), "{}", ran.stdout);
}

#[test]
fn an_export_encodes_its_tensor_maps() {
    let shell = Shell::new();
    let cases = [
        ("linear m=70,200 k=72 n=40 dtype=f16", "linear"),
        ("scaled-linear m=1.. k=48 n=40", "scaled_linear"),
        ("attention batch=1 heads=2 seq=70 head_dim=16 causal=false", "attention"),
    ];
    for (case, folder) in sampled(1, cases) {
        let line = format!("export {case} schedule=wgmma --arch sm_90 --device cuda --check");
        let mut command = shell.command(&format!("{line} --out {folder}"));
        command.env("STAND_IN_CARDS", "90");
        let ran = Ran::on_stand_in(&mut command).exits(0);
        assert!(ran.stdout.contains("sizes passed on cuda"), "{}", ran.stdout);
        let read = |name: &str| fs::read_to_string(shell.path(folder).join(name)).unwrap();
        assert!(
            read(&format!("{folder}.c")).contains("KDSL_MAP(KDSL_AT(")
                && read("Makefile").contains("sm_90a")
        );
    }
}

#[test]
fn an_edited_file_is_kept_and_only_sizes_vary() {
    let shell = Shell::new();
    let export = "export router m=3 k=64 n=5 --target c --out out";
    shell.ops(export).exits(0);
    shell.ops(export).exits(0);
    shell.write("out/router.h", "mine");
    shell.ops(export).refuses("--force");
    assert_eq!(fs::read_to_string(shell.path("out/router.h")).unwrap(), "mine");
    // A file that can't be written stops all the others too.
    sh(&shell, "chmod a-w out/Makefile");
    shell.ops("export router m=3 k=64 n=5 --arch sm_80 --out out --force").refuses("read-only");
    assert_eq!(fs::read_to_string(shell.path("out/router.h")).unwrap(), "mine");
    shell.ops(&format!("{export} --force")).exits(0);
    shell
        .ops("export router m=1,2 k=64 n=5 x_dtype=f16,f32 --out two")
        .refuses("differ in `x_dtype`");
    shell.ops("export router m=1 k=8 n=1 --name ../up --out two").refuses("can't be exported");
    assert!(!shell.path("two").exists());
}

#[test]
fn an_export_needs_no_device_of_its_architecture() {
    let shell = Shell::new();
    for (arch, kernel) in [("avx512", "router_kernel_0.c"), ("sm_80", "router_kernel_0.cu")] {
        shell.ops(&format!("export router m=3 k=64 n=5 --arch {arch} --out {arch}")).exits(0);
        assert!(shell.path(arch).join("kernels").join(kernel).exists());
        let mut make = Command::new("make");
        Ran::from(make.current_dir(shell.path(arch)).output().unwrap()).exits(0);
    }
}

#[test]
fn quantised_weights_are_packed_by_a_launcher_of_their_own() {
    let shell = Shell::new();
    let line = "export linear m=1,5..8 k=256 n=24 w_dtype=q4_k --device cpu --out q4 --check";
    assert!(shell.ops(line).exits(0).stdout.contains("5 of 5 sizes passed"));
    let read = |file| fs::read_to_string(shell.path(file)).unwrap();
    let (pack, linear) = (read("q4/pack/linear_pack.h"), read("q4/linear.h"));
    assert!(pack.contains("linear_pack_launch(const void *in_weight, void *out_packed,"), "{pack}");
    assert!(linear.contains("in_packed") && !linear.contains("in_weight"), "{linear}");
}

#[test]
fn a_dependent_launch_finds_its_weights_packed_and_needs_no_make() {
    let shell = Shell::new();
    shell.write("make", "#!/bin/sh\nexit 1");
    // With `exact` no launch rounds `x`, so the product follows the packing directly.
    let line = "export linear m=1 k=256 n=8 w_dtype=q4_k exact=true --dependent --arch sm_90";
    let mut command = shell.command_after(
        "chmod +x make; PATH=$PWD:$PATH",
        &format!("{line} --device cuda --out q4 --check"),
    );
    let ran = Ran::on_stand_in(&mut command).exits(0);
    assert!(ran.stdout.contains("1 of 1 sizes passed on cuda"), "{}", ran.stdout);
    let header = fs::read_to_string(shell.path("q4/linear.h")).unwrap();
    assert!(header.contains("must not write\n// in_packed.\n"), "{header}");
}

#[test]
fn the_c_export_runs_in_parallel_in_a_forked_child_and_in_its_child() {
    let shell = Shell::new();
    shell.ops("export router m=1 k=8 n=512 x_dtype=f32 --target c --out r").exits(0);
    shell.write(
        "main.c",
        r#"#include <sys/stat.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "r/router.h"
        static int is_wrong(int generation) {
            static _Alignas(16) float w[512 * 8], x[8], y[512];
            struct stat tasks;
            alarm(20);
            for (int launch = 0; launch < 2; launch++) {
                x[0] = 2 * generation + launch;
                for (int i = 0; i < 512; i++) w[8 * i] = i;
                if (router_launch(x, w, y, 0, 0)) return 1;
                for (int i = 0; i < 512; i++) if (y[i] != x[0] * i) return 1;
            }
            // The folder has two links, and one for each thread.
            if (stat("/proc/self/task", &tasks) || tasks.st_nlink < 2 + THREADS) return 1;
            if (generation == 3) return 0;
            if (fork() == 0) _exit(is_wrong(generation + 1));
            int status;
            return wait(&status) < 0 || status;
        }
        int main(void) { return is_wrong(1); }"#,
    );
    sh(&shell, "make -C r && cc -DTHREADS=3 main.c r/*.so && OMP_NUM_THREADS=3 ./a.out");
    sh(&shell, "make -B -C r OPENMP= && cc -DTHREADS=1 main.c r/*.so && ./a.out");
}

#[test]
fn the_compiler_may_be_a_quoted_path_with_arguments() {
    let shell = Shell::new();
    shell.write(
        "my cc",
        "#!/bin/sh\n[ \"$1\" = '-DA=b c' ] && echo \"$@\" >> \"$0.log\" && exec cc \"$@\"",
    );
    let setup = r#"chmod +x 'my cc'; export CC="\"$PWD/my cc\" '-DA=b c'""#;
    shell.ops_after(setup, &format!("check {SMALL} --device cpu")).exits(0);
    shell.ops_after(setup, &format!("export {SMALL} --target c --out r --check")).exits(0);
    let log = fs::read_to_string(shell.path("my cc.log")).unwrap();
    assert!(log.contains("kernel.so") && log.contains("librouter.so"), "{log}");
    let unclosed = shell.ops_after("export CC=\\'cc", "check router m=1 k=9 n=2 --device cpu");
    unclosed.refuses("a shell finds no command");
}

#[test]
fn open_sizes_and_backward_passes_are_right_through_their_launchers() {
    let shell = Shell::new();
    for (case, wanted) in [
        (
            "skip-rmsnorm rows=0.. hidden=70 with=bias --scalar epsilon",
            "Backward: 2 of 2 sizes passed",
        ),
        ("gated-rel-pos-bias batch=1.. seq=1.. num_heads=1 head_size=4 d=2", "9 of 9 sizes passed"),
        (
            "attention batch=1,2 heads=1 seq=5 head_dim=4 dtype=f32",
            "for training: 2 of 2 sizes passed",
        ),
        ("grkan rows=1,2 d=8,16", "Backward: 4 of 4 sizes passed"),
    ] {
        let ran = shell
            .ops(&format!("export {case} --arch generic --out {} --check", &case[..3]))
            .exits(0);
        assert!(ran.stdout.contains(wanted), "{}{}", ran.stdout, ran.stderr);
    }
    // The released launcher is as it was, whatever else the library has.
    let header = fs::read_to_string(shell.path("att/attention.h")).unwrap();
    let launcher = "attention_launch(int dim_batch, const void *in_q, const void *in_k, const void *in_v, \
        void *out_out, void *workspace, void *stream)";
    assert!(header.contains(launcher) && header.contains("attention_grad_launch("), "{header}");
    shell.ops("export router m=1.. k=8 n=2 --target c --out r").refuses("give that an upper end");
}

#[test]
fn an_open_cuda_export_with_its_backward_pass_breaks_no_rule_of_the_driver() {
    let shell = Shell::new();
    let line = "export skip-rmsnorm rows=1.. hidden=64 --dependent --arch sm_90 --device cuda --out n --check";
    let ran = Ran::on_stand_in(&mut shell.command(line)).exits(0);
    assert!(ran.stdout.contains("Backward: 3 of 3 sizes passed on cuda"), "{}", ran.stdout);
    // A second kernel takes over where offsets need 64 bits.
    let launcher = fs::read_to_string(shell.path("n/skip_rmsnorm.c")).unwrap();
    let (narrow, wide) = launcher.split_once("(double)dim_rows * 64 + 64 <= 2080374784").unwrap();
    assert!(
        !narrow.contains("LAUNCH(skip")
            && wide.split("_launch_arrays").next().unwrap().matches("LAUNCH(skip").count() == 2,
        "{launcher}"
    );
}
