//! `ops launch` and `--rival` on CUDA C++ with headers, templates and host code.

use std::fs;

use serde_json::{Value, json};

use crate::{Shell, column, launch, rival};

const ON_SIM: &str = "launch add.json --device sim";

/// The folder of `launch::folder`, with this source in place of its own.
fn folder(source: &str, changes: Value) -> Shell {
    let shell = launch::folder("", changes);
    shell.write("add.cu", source);
    shell
}

#[test]
fn a_changed_header_is_compiled_again_and_named_in_faults() {
    let source = "#include \"near.cuh\"
        namespace ns { template <class T, int N> __global__ void add(const T *x, T *y, int by) { put(x, y, N * by); } }";
    let shell = folder(source, json!({ "entry": "ns::add<long long, 1>", "include": ["far"] }));
    fs::create_dir_all(shell.path("far/lib")).unwrap();
    shell.write("near.cuh", "#define FAR <lib/far.cuh>\n#include FAR");
    shell.write("far/lib/far.cuh", "#include \"last.cuh\"");
    let with = |index: &str| {
        let put = format!(
            "template <class T> __device__ void put(const T *x, T *y, int by) {{\n y[{index}] = x[threadIdx.x] + by; }}"
        );
        shell.write("far/lib/last.cuh", put);
        shell.ops(&format!("{ON_SIM} --json"))
    };
    assert_eq!(with("threadIdx.x").exits(0).json()["compiles"]["built"], 1);
    assert_eq!(with("threadIdx.x").exits(0).json()["compiles"]["built"], 0);
    let said = with("threadIdx.x + 1").exits(1).stdout;
    assert!(said.contains("add.cu:2 (inlined from far/lib/last.cuh:2"), "{said}");
}

#[test]
fn every_kind_of_argument_arrives() {
    let source = "#include <stdint.h>
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        struct Inner { int8_t a; const int64_t *x; };
        struct Outer { bool b; Inner inner; uint16_t c; __half d; };
        __global__ void add(uint8_t e, Outer o, int16_t f, __nv_bfloat16 g, int64_t *y) {
            bool right = e == 200 && o.b && o.inner.a == -3 && o.c == 60000 && float(o.d) == -1.5f && f == -300 && float(g) == 0.25f;
            y[threadIdx.x] = o.inner.x[threadIdx.x] + (right ? FIVE + ZERO : 0);
        }";
    let inner = json!({ "struct": [{ "i8": -3 }, { "tensor": "x" }] });
    let outer = json!({ "struct": [{ "bool": true }, inner, { "u16": 60000 }, { "f16": -1.5 }] });
    let args = json!([{ "u8": 200 }, outer, { "i16": -300 }, { "bf16": 0.25 }, { "tensor": "y" }]);
    let changes =
        json!({ "args": args, "defines": { "FIVE": 5 }, "options": ["-DZERO=0", "-std=c++20"] });
    folder(source, changes).ops(ON_SIM).exits(0);
}

#[test]
fn a_file_with_host_code_goes_to_nvcc_and_can_sync_its_grid() {
    let source = "#include <type_traits>
        #include <cooperative_groups.h>
        template <class T> static __global__ void add(const T *x, T *y, int by) {
            static_assert(std::is_integral_v<T> && __CUDA_ARCH_FEAT_SM90_ALL);
            y[blockIdx.x] = x[blockIdx.x];
            cooperative_groups::this_grid().sync();
            y[3 - blockIdx.x] += by;
        }
        __global__ void sample(cudaTextureObject_t image, float *y) { *y = tex1Dfetch<float>(image, 0); }
        void run(const int *x, int *y) { add<<<4, 1>>>(x, y, 5); }
        // This variant would fail the assertion, were it compiled.
        template __global__ void add(const float *, float *, int);";
    let shell = folder(
        source,
        json!({ "entry": "add<long long>", "grid": [4], "block": [1], "cooperative": true }),
    );
    shell.ops(ON_SIM).exits(0);
    let manifest = fs::read_to_string(shell.path("add.json")).unwrap();
    shell.write("add.json", manifest.replace("true", "false"));
    assert!(shell.ops(ON_SIM).exits(1).stdout.contains("trap"));
}

#[test]
fn nvidias_own_synchronisation_raises_no_alarm() {
    let source = "#include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        #include <cuda/pipeline>
        namespace cg = cooperative_groups;
        __global__ void add(const long long *x, long long *y, int by) {
            __shared__ long long tile[4];
            __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 1> state;
            auto block = cg::this_thread_block();
            int count = cg::reduce(cg::tiled_partition<64>(block), 1, cg::plus<int>());
            auto pipe = cuda::make_pipeline(block, &state);
            pipe.producer_acquire();
            cuda::memcpy_async(block, tile, x, sizeof tile, pipe);
            pipe.producer_commit();
            pipe.consumer_wait();
            if (threadIdx.x >= 124) y[threadIdx.x % 4] = tile[threadIdx.x % 4] + by + count - 64;
            pipe.consumer_release();
        }";
    folder(source, json!({ "block": [128] })).ops(ON_SIM).exits(0);
}

#[test]
#[ignore = "slow, so only CI runs it"]
fn a_frameworks_headers_are_done_without_and_others_only_if_named() {
    let source = "#include <torch/all.h>
        #include <ranks.h>
        __global__ void add(const long long *x, long long *y, int by) { y[threadIdx.x] = x[threadIdx.x] + by; }
        struct Plan { torch::Tensor x; };
        void run(Plan plan) { add<<<rank(), 4>>>(plan.x.data_ptr(), 0, 5); }
        TORCH_LIBRARY(mine, m) { m.def(\"add\", run); }";
    folder(source, json!({})).ops(ON_SIM).refuses("the folder of ranks.h");
    let said = folder(source, json!({ "omit": ["ranks"] })).ops(ON_SIM).exits(0).stderr;
    assert!(said.contains("without torch/all.h, ranks.h"), "{said}");
}

#[test]
#[ignore = "slow, so only CI runs it"]
fn leaving_out_declarations_has_a_limit() {
    let chain = |links: usize| {
        let link = |at| format!("typedef T{at} T{};\n", at + 1);
        let source = format!(
            "#include <ranks.h>\n{}
            __global__ void add(const long long *x, long long *y, int by) {{ y[threadIdx.x] = x[threadIdx.x] + by; }}",
            (0..links).map(link).collect::<String>()
        );
        folder(&source, json!({ "omit": ["ranks"] })).ops(ON_SIM)
    };
    chain(3).exits(0);
    let refused = chain(33);
    assert!(refused.stderr.contains("T32"), "{}", refused.stderr);
    refused.refuses("after 32 rounds");
}

#[test]
fn pytorchs_narrow_floats_are_supplied() {
    let source = "#include <torch/all.h>
        #include <ATen/ATen.h>
        template <class H, class B> __global__ void add(const long long *x, long long *y, int by) {
            H h = 2043 + by;
            B b = 251 + by;
            bool rounds = h + 1 == 2048 && h + 1.0f == 2049 && b + B(1) == 256 && 1.0 + b == 257;
            h -= H(2048.0f) / 4;
            bool converts = -h < h && __half2float(h) == 1536 && B(__float2bfloat16(-by)).x == 0xc0a0;
            bool ends = std::numeric_limits<H>::lowest() == -65504 && std::numeric_limits<B>::epsilon() == 0x1p-7f;
            bool bytes = c10::Float8_e4m3fn(by * 85).x == 0x7d && c10::Float8_e5m2(by * 2e4f) > 1e9f && std::numeric_limits<at::Float8_e4m3fn>::max() == 448;
            y[threadIdx.x] = x[threadIdx.x] + by * (rounds && converts && ends && bytes);
        }";
    let entry = "add<at::Half, torch::headeronly::BFloat16>";
    folder(source, json!({ "entry": entry })).ops(ON_SIM).exits(0);
}

#[test]
fn a_kernel_that_needs_an_omitted_header_is_refused_with_its_own_error() {
    let source = "#include <ranks.h>
        void run() { start_ranks(); }
        __global__ void add(const long long *x, long long *y, int by) {
            y[threadIdx.x] = own_rank();
        }";
    let said = folder(source, json!({ "omit": ["ranks"] })).ops(ON_SIM).exits(2).stderr;
    assert!(said.contains("add.cu(4)") && !said.contains("start_ranks"), "{said}");
}

#[test]
fn a_function_that_needs_an_omitted_header_is_named_where_it_is_called() {
    let source = "#include <ranks.h>
        __device__ int rank() { return own_rank(); }
        __global__ void add(const long long *x, long long *y, int by) { y[0] = rank(); }";
    let said = folder(source, json!({ "omit": ["ranks"] })).ops(ON_SIM).exits(2).stderr;
    assert!(said.contains("left out for add.cu(2)") && said.contains("own_rank"), "{said}");
}

#[test]
fn only_a_host_functions_body_may_fail_to_compile() {
    let source = "#include <stdio.h>
        __global__ void add(const long long *x, long long *y, int by) { y[threadIdx.x] = x[threadIdx.x] + by; }
        int speed(cudaDeviceProp card) { return card.gone; }";
    let said = folder(source, json!({})).ops(ON_SIM).exits(0).stderr;
    assert!(said.contains("left out, at add.cu:3"), "{said}");
    let source = format!("{source}\nstatic_assert(sizeof(int) == 8, \"too narrow\");");
    folder(&source, json!({})).ops(ON_SIM).refuses("too narrow");
}

#[test]
fn a_known_race_is_suppressed_by_its_lines() {
    let body = "__shared__ int last; last = t;\n y[t] = x[t] + by + (*(volatile int *)&last > 9);";
    let said = launch::folder(body, json!({ "suppress": [["add.cu:3", "add.cu:3"]] }))
        .ops(ON_SIM)
        .exits(1)
        .stdout;
    assert!(said.contains("`__syncwarp()`") && !said.contains("two writes"), "{said}");
    let both = json!({ "suppress": [["add.cu:3", "add.cu:3"], ["add.cu:3", "add.cu:4"]] });
    assert!(launch::folder(body, both).ops(ON_SIM).exits(0).stderr.contains("suppressed"));
}

#[test]
fn what_cant_be_built_is_bad_input() {
    for (changes, words) in [
        (json!({ "include": ["nowhere"] }), "nowhere"),
        (json!({ "options": ["-ccbin=sh"] }), "is not one of"),
        (json!({ "options": ["-DA=$(true)"] }), "is not one of"),
        (json!({ "suppress": [["add.cu", "add.cu:1"]] }), "kernel.cu:12"),
        (json!({ "arch": "sm_9" }), "`arch`"),
        (json!({ "args": [{ "u8": 256 }] }), "u8"),
        (json!({ "args": [{ "struct": [{ "tensor": "z" }] }] }), "`z`"),
        (json!({ "args": [{ "tensor_map": { "tensor": "x", "box": [2] } }] }), "has 2 dimensions"),
        (json!({ "entry": "sub" }), "no kernel `sub`"),
    ] {
        launch::folder(launch::RIGHT, changes).ops(ON_SIM).refuses(words);
    }
}

#[test]
fn a_rival_may_be_a_template_of_the_cases_numbers() {
    let shell = rival::shell("mine.cu", json!("n"), |manifest| {
        manifest["entry"] = "mine<{k}, {n / 2}>".into();
        manifest["args"][3] = json!({ "struct": [{ "bool": "m" }, { "i16": "n" }] });
    });
    let head = "struct Size { bool any; short n; };
        template <int D, int H> __global__ void mine(const float *x, const float *w, float *y, Size size) {
        int n = size.any && D == K && 2 * H == size.n ? size.n : 0;";
    shell.write("mine.cu", format!("{head}{}", rival::CUDA.split_once('{').unwrap().1));
    let document = shell.json(&format!("{} --device sim", rival::BENCH));
    assert_eq!(column(&document, "/rivals/rival/status"), ["ok", "ok"]);
}
