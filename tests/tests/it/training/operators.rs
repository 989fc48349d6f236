//! The operators of a training step, each alone.

use kdsl::Target;
use kdsl_ops::harness::HostTensors;
use kdsl_tests::{
    check, check_covering, check_with, cpu, devices, gpus, inputs, job, outputs, record, sampled,
    set,
};

#[test]
fn layernorm_from_one_channel_to_many() {
    check(
        &devices(),
        "layernorm",
        &[
            "rows=9 hidden=1 without=beta",
            "rows=9 hidden=1027 dtype=f16 x_dtype=f32 with=skip+residual dependent",
        ],
    );
    check(
        &devices(),
        "layernorm-backward",
        &[
            "rows=300 hidden=2 without=dbeta",
            "rows=9 hidden=1027 dtype=f16 x_dtype=f32 with=dresidual+dskip dependent",
        ],
    );
}

#[test]
fn layernorm_keeps_a_small_variance_beside_a_large_mean() {
    for device in devices() {
        let (job, row) =
            (job("layernorm rows=9 hidden=4 without=beta"), [1e4, 1e4, 1e4 + 2.0, 1e4 + 2.0]);
        let mut inputs = inputs(&job);
        set(&mut inputs, "x", row.repeat(9));
        set(&mut inputs, "gamma", [1.0; 4]);
        let y = outputs(&device, &job, &inputs)["y"].row(0);
        assert!(
            y.iter().zip([-1.0, -1.0, 1.0, 1.0]).all(|(y, want)| (y - want).abs() < 1e-4),
            "{y:?}"
        );
    }
}

#[test]
fn a_linear_layer_with_and_without_each_gradient() {
    let cases = [
        "m=131 k=19 n=70 dtype=bf16 activation=gelu-tanh without=dbias",
        "m=1100 k=8 n=5 without=dx dependent",
    ];
    check(&devices(), "linear-backward", &cases);
}

#[test]
fn an_embedding_adds_up_every_token_of_one_id() {
    for device in devices() {
        check_with(
            &device,
            "embedding-backward tokens=600 vocab=5 hidden=300 with=dtable_start dependent",
            |inputs| {
                inputs["ids"] =
                    inputs["ids"].edited([0], |_, at, id| if at % 100 < 90 { 3.0 } else { id });
            },
        );
    }
}

#[test]
fn cross_entropy_with_huge_logits_a_masked_word_and_no_target() {
    let case = "cross-entropy-backward tokens=11 hidden=16 vocab=1031 dtype=bf16 with=bias+dbias chunk=4 dependent";
    let edits: [fn(&mut HostTensors); 2] = [
        |inputs| {
            let masked = (0..1031)
                .find(|&word| !inputs["targets"].to_f64().contains(&f64::from(word)))
                .unwrap();
            set(
                inputs,
                "bias",
                (0..1031).map(|word| if word == masked { f64::NEG_INFINITY } else { 200.0 }),
            );
        },
        |inputs| inputs["targets"] = inputs["targets"].edited([0], |_, _, _| -100.0),
    ];
    for (device, edit) in itertools::iproduct!(&sampled(1, devices().into_iter().rev()), edits) {
        check_with(device, case, edit);
    }
}

#[test]
fn cross_entropy_never_holds_all_the_logits() {
    for (dtype, target) in itertools::iproduct!(["f32", "f16"], [Target::Cuda(90), cpu().target()])
    {
        let job =
            job(&format!("cross-entropy-backward tokens=512 hidden=768 vocab=50304 dtype={dtype}"));
        assert!(
            kdsl_tests::plan(&job, target).workspace_bytes() < 4 * 512 * 50304 * 9 / 10,
            "{dtype} on {target}"
        );
    }
}

#[test]
fn hyper_connections_over_one_stream_and_over_four() {
    let cases = [
        "tokens=5 width=530 streams=4 constrained=true dtype=bf16 dependent",
        "tokens=3 width=7 streams=1",
    ];
    // The GPU is first, since the mutants' test has several streams on the CPU.
    let devices = [gpus(), vec![cpu()]].concat();
    check_covering(&devices, "hyper-read", &cases);
    check_covering(&devices, "hyper-read-backward", &cases);
    let case = ["tokens=5 width=530 streams=4 branch_dtype=f16"];
    check(&devices, "hyper-write", &case);
    check(&devices, "hyper-write-backward", &case);
}

#[test]
fn adamw_at_its_first_step_and_when_the_scale_is_due_to_grow() {
    let job = job("adamw n=20011 growth_interval=4");
    for device in devices() {
        let mut inputs = inputs(&job);
        assert_eq!(outputs(&device, &job, &inputs)["scaler"].to_f64(), [0.5, 0.0]);
        for steps in [0.0, 100_000.0] {
            inputs["steps"] = inputs["steps"].edited([0], |_, _, _| steps);
            kdsl_tests::check_plan(
                &device.queue().dependent(true),
                &job,
                &inputs,
                &*kdsl_tests::plan(&job, device.target()),
            );
        }
    }
}

#[test]
fn an_overflow_changes_nothing_but_the_scale() {
    let job = job("adamw n=20011");
    for (device, bad) in itertools::iproduct!(&devices(), [f64::INFINITY, f64::NAN]) {
        let mut inputs = inputs(&job);
        inputs["gradients"] =
            inputs["gradients"].edited([0], |_, at, own| if at == 20010 { bad } else { own });
        let after = outputs(device, &job, &inputs);
        assert!(
            ["parameters", "m", "v", "steps"]
                .iter()
                .all(|&name| after[name].bytes() == inputs[name].bytes())
        );
        assert_eq!(after["scaler"].to_f64(), [0.125, 0.0]);
    }
}

#[test]
fn snapshots() {
    for (case, entries) in [
        (
            "layernorm rows=512 hidden=768 dtype=f16 skip_dtype=f32 with=skip+residual",
            &["layernorm"][..],
        ),
        ("embedding-backward tokens=512 vocab=50304 hidden=768", &["embedding_gradient"]),
        ("cross-entropy-backward tokens=512 hidden=768 vocab=50304 dtype=f16", &["softmax_loss"]),
        ("hyper-read tokens=512 width=768 constrained=true", &["hyper_read"]),
        ("adamw n=124475904", &["adamw_norm", "adamw_update"]),
    ] {
        let recording = record(&job(case), Target::Cuda(90));
        for &entry in entries {
            let launch = recording
                .launches()
                .find(|launch| launch.entry().trim_end_matches("_kernel") == entry);
            insta::assert_snapshot!(entry, launch.unwrap().source());
        }
    }
}
