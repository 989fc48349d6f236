//! Prologues and epilogues, in every schedule that takes them.

use kdsl::{DType::F32, Target};
use kdsl_ops::{
    Tunables,
    linear::{Format, Forward, ForwardArgs},
    op::{Formula, Slot},
};
use kdsl_tests::{check, check_covering, cpu, devices, job, jobs, record, sim};

/// Neither is 0 at 0, so what lies past an edge would show.
const FORMULAS: &str = "prologue=cos(x)*a[j]+b[i] epilogue=silu(x)*c[ij]+d[0] with=saved";

#[test]
fn in_every_schedule_of_linear() {
    let both = [
        "m=3 k=100 n=29 activation=gelu with=bias",
        "m=45 k=77 n=50 schedule=tiled",
        "m=45 k=72 n=50 dtype=bf16 schedule=tiled",
        "m=2 k=288 n=19 w_dtype=q8_0",
        "m=2 k=288 n=19 w_dtype=q5_0 exact=true",
        "m=9 k=288 n=19 w_dtype=q4_0 dtype=f16 dependent",
    ];
    check_covering(&devices(), &format!("linear {FORMULAS}"), &both);
    check(
        [&sim(80)],
        &format!("linear {FORMULAS}"),
        &["m=19 k=1100 n=24 dtype=f16 schedule=split-k"],
    );
}

#[test]
fn in_the_norm_and_in_its_gradients() {
    let formulas = "prologue=tanh(x*a[i])+b[0] epilogue=x*silu(c[ij])+d[j] epsilon=1e-5";
    let rows = ["rows=9 hidden=301", "rows=5 hidden=64 dtype=bf16 with=bias"];
    let forward = [rows[0], rows[1], "rows=3 hidden=77 schedule=two-pass"];
    check_covering(&devices(), &format!("skip-rmsnorm {formulas}"), &forward);
    check_covering(&devices(), &format!("skip-rmsnorm-backward {formulas}"), &rows);
}

#[test]
fn every_function_and_its_derivative_in_a_kernel() {
    let all = "abs(x)+exp(x)+ln(2+sin(x))+sqrt(x*x+1)+sigmoid(x)+erf(x)/(2+cos(x))+step(x)+relu(-x)\
               +gelu(x)-gelu_tanh(x)+max(x,0.5)*min(x,a[j])";
    for operator in ["skip-rmsnorm", "skip-rmsnorm-backward"] {
        check(
            [&sim(90), &cpu()],
            operator,
            &[&format!("rows=2 hidden=200 epsilon=0 prologue={all}")],
        );
    }
}

/// y = (x·w) · gate, and then the gradient of x, as another layer with a derived prologue.
#[test]
fn a_user_trains_a_gated_layer_with_no_kernel_of_their_own() {
    let (device, open) = (cpu(), Tunables::new());
    let upload = |shape: &[usize], values: &[f32]| device.upload(shape, values).unwrap();
    let (x, w, gate) =
        (upload(&[1, 2], &[1., 2.]), upload(&[2, 2], &[1., 0., 1., 1.]), upload(&[2], &[2., -1.]));
    let [y, sums, dx] = [(); 3].map(|()| device.zeros(F32, &[1, 2]).unwrap());
    let (layer, gated) =
        (Forward::new(1, 2, 2, Format::Dense(F32)), Formula::X * Formula::X * Slot::A.by_column());

    let forward = layer.epilogue(gated).plan(device.target(), &open).unwrap();
    forward.launch(&device.queue(), ForwardArgs::new(&x, &w, &y).a(&gate).saved(&sums)).unwrap();
    assert_eq!(y.to_f64().unwrap(), [2., -9.]);

    let backward =
        layer.prologue(gated.gradient(Formula::X, Slot::B)).plan(device.target(), &open).unwrap();
    let (dy, transposed) = (upload(&[1, 2], &[1., 10.]), w.transpose(0, 1).unwrap());
    let args = ForwardArgs::new(&dy, &transposed, &dx).a(&gate);
    assert_eq!(backward.launch(&device.queue(), args).unwrap_err().to_string(), "`b` is needed");
    backward.launch(&device.queue(), args.b(&sums)).unwrap();
    assert_eq!(dx.to_f64().unwrap(), [4. - 60., -60.]);
}

#[test]
fn a_wrong_formula_names_its_cause() {
    for (settings, cause) in [
        ("epilogue=x*gate", "`epilogue` is `x*gate`: unknown name `gate`"),
        ("prologue=x*a[j] epilogue=x*a[j]", "name `a`; give each its own tensors"),
    ] {
        let error = jobs(&format!("linear m=1 k=8 n=8 {settings}")).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn snapshot() {
    let case = job("skip-rmsnorm rows=64 hidden=4096 dtype=bf16 epilogue=x*silu(a[ij])");
    insta::assert_snapshot!(record(&case, Target::Cuda(90)).launches().next().unwrap().source());
}
