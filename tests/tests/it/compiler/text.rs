//! The user's names and labels stay text, whatever they say.

use std::{collections::BTreeSet, env, process::Command, sync::LazyLock, thread};

use kdsl::{__private::Naming, Isa, Target, TensorSpec, prelude::*};

use super::devices;

#[kernel]
fn r#switch(
    int: In<1>,
    größe: Out<1>,
    r#for: Scalar<f32>,
    comment: &'static str,
    #[tune(1)] r#loop: usize,
) {
    let [threadidx] = threads([32]);
    let block = int.axis(0).over(threadidx).vector(4);
    let shared = int.load(block) * r#for;
    let 合計 = shared.sum(block);
    let 平均 = 合計 / 3;
    größe.store(block, shared - 平均 + comment.len() * r#loop);
}

#[test]
fn keywords_and_other_alphabets_are_names_like_any() {
    let comment = "*/\n#error \\\n??/";
    for device in devices() {
        let x = device.upload(&[3], &[1f32, 2.0, 6.0]).unwrap();
        let y = device.poisoned(DType::F32, &[3]).unwrap();
        device.queue().launch(Switch { comment, r#loop: 1 }.bind(&x, &y, 2.0)).unwrap();
        assert_eq!(y.to_vec::<f32>().unwrap(), [-4.0, -2.0, 6.0].map(|y| y + comment.len() as f32));
    }
}

/// Their structs hide the prelude's types.
mod shadows {
    use kdsl::prelude::*;

    #[kernel]
    fn vec() {}

    #[kernel]
    fn option() {}
}

#[test]
fn a_raw_name_is_tuned_without_its_prefix() {
    assert_eq!(<Switch as kdsl::Kernel>::space(&[]), [("loop", vec![1])]);
}

/// Words that mean something to a C or C++ compiler.
const RESERVED: &str = "alignas and asm assert auto bool catch char16_t char32_t char8_t class co_await \
    co_return co_yield compl concept constexpr decltype default defined delete dim3 double \
    dynamic_cast errno explicit export float friend goto i386 import inline linux long main memcpy \
    module namespace new not nullptr offsetof operator or register reinterpret_cast requires \
    restrict short signed size_t sizeof stdout template this throw try typedef typeid typename \
    typeof typeof_unqual union unix unsigned using va_list virtual void volatile wchar_t xor \
    NAN INFINITY NULL _Bool __global__ blockIdx warpSize";

/// Those, and every word of the kernel's own source.
static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let spec = TensorSpec::new(DType::F16, &[3]);
    let call = Named { hostile: false }.bind(spec, spec);
    let source =
        |target: Target| kdsl::compile(&call.kernel, &call.args, target.into()).unwrap().source;
    let text = [Target::Cuda(90), Target::Cpu(Isa::Avx2)].map(source).join(RESERVED);
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_').map(String::from);
    words.collect::<BTreeSet<_>>().into_iter().collect()
});

#[kernel]
fn named(x: In<1>, y: Out<1>, hostile: bool) {
    let [lane] = threads([64]);
    let mut count = full(0.0);
    for word in if hostile { &WORDS[..] } else { &[] } {
        count = count + 1;
        Naming(&count).name(word);
    }
    let i = x.axis(0).over(lane).vector(4);
    // No thread gets here, but the compiler must take the call, whose label names helpers that
    // can't be compiled.
    let label = "f32_to_u8 vi32_to_f32 mma_u8 select_i8";
    axis(1).range(0, count.i32() - 9999).steps(1).for_each(|_| _ = count.debug(label));
    let x = x.load(i);
    y.store(i, (x - x.max(i)).exp().round() + count);
}

#[test]
fn no_name_collides_with_the_emitted_source() {
    for device in devices() {
        let x = device.upload_as(DType::F16, &[3], &[1.0, 9.0, 2.0]).unwrap();
        let y = device.poisoned(DType::F16, &[3]).unwrap();
        device.queue().launch(Named { hostile: true }.bind(&x, &y)).unwrap();
        assert_eq!(y.to_f64().unwrap(), [0, 1, 0].map(|y| (y + WORDS.len()) as f64));
    }
}

const LABEL: &str = "\"%n%s\" \\ // é??/";

#[kernel]
fn show(x: In<2>, y: Out<1>) {
    let [_, lane] = threads([2, 4]);
    let (m, k) = (x.axis(0).blocks(2), x.axis(1).over(lane).vector(2));
    y.store(m, x.load((m, k)).debug(LABEL).sum(k));
    (m * 2).debug("twice");
    full(f32::INFINITY).debug("//");
    (m.index().f32() - f32::INFINITY).lt(0).debug("below");
}

/// Devices print to the process's own streams, so the test runs itself in another process.
#[test]
fn debug_prints_each_valid_element_once() {
    if env::var_os("KDSL_TEST_CHILD").is_some() {
        for device in devices() {
            let values: Vec<f32> = (0..9).map(|at| at as f32 + 0.5).collect();
            let x = device.upload_as(DType::BF16, &[3, 3], &values).unwrap();
            let y = device.poisoned(DType::F32, &[3]).unwrap();
            println!();
            device.queue().launch(Show.bind(&x, &y)).unwrap();
            assert_eq!(y.to_vec::<f32>().unwrap(), [4.5, 13.5, 22.5]);
        }
        return;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    let output = child.env("KDSL_TEST_CHILD", "1").output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{text}");
    let elements = (0..9).map(|at| format!("{LABEL}[{}, {}] = {at}.5", at / 3, at % 3));
    let rows = (0..3).flat_map(|m| [format!("twice[{m}] = {}", 2 * m), format!("below[{m}] = 1")]);
    for wanted in elements.chain(rows) {
        let count = text.lines().filter(|line| *line == wanted).count();
        assert_eq!(count, devices().len(), "{wanted} in\n{text}");
    }
    assert_eq!(text.matches("//[] = inf").count(), 2 * devices().len(), "once a block in\n{text}");
    assert_eq!(text.matches("] = ").count(), 17 * devices().len(), "{text}");
}

#[kernel]
fn row_sums(x: In<2>, y: Out<1>) {
    let [lane] = threads([64]);
    let (m, k) = (x.axis(0).blocks(1), x.axis(1).over(lane).vector(2));
    y.store(m, x.load((m, k)).sum(k));
}

#[test]
fn inspect_shows_each_step() {
    let spec = |shape: &[usize]| TensorSpec::new(DType::F32, shape);
    let call = RowSums.bind(spec(&[4, 200]), spec(&[4]));
    let steps = kdsl::inspect(&call.kernel, &call.args, Target::Cuda(90).into()).unwrap();
    let [(first, trace), .., (_, passed), (last, lowered)] = &steps[..] else {
        panic!("{steps:?}")
    };
    assert_eq!([*first, *last], ["trace", "lower"]);
    insta::assert_snapshot!([&**trace, passed, lowered].join("\n"));
}
