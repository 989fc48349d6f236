//! The manual stays true: its code is tested as shown, its links lead somewhere, and what it quotes
//! is what kdsl says.

use std::{
    fs,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kdsl::{Call, Kernel, Target, TensorSpec, prelude::*};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read(page: &str) -> String {
    fs::read_to_string(root().join(page)).unwrap()
}

fn pages() -> Vec<String> {
    let docs = fs::read_dir(root().join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    docs.chain(["README.md".into()]).collect()
}

/// The text outside a page's fences, and each block's language with its code.
fn split(page: &str) -> (String, Vec<(&str, &str)>) {
    let parts = || page.split("\n```");
    let blocks = parts().skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    (parts().step_by(2).collect(), blocks.collect())
}

#[test]
fn every_block_of_rust_is_a_doctest_with_nothing_hidden() {
    let tested = read("tests/src/lib.rs");
    for page in pages() {
        for (language, code) in split(&read(&page)).1 {
            if language.starts_with("rust") {
                assert!(tested.contains(page.trim_start_matches("docs/")), "{page} is not tested");
                assert!(!language.contains("ignore"), "{page} has an ignored block");
                let hidden = code.lines().find(|line| line.trim_start().starts_with("# "));
                assert_eq!(hidden, None, "in {page}");
            }
        }
    }
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |heading: &str| {
        let heading = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        heading.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for page in pages() {
        let (prose, path) = (split(&read(&page)).0, root().join(&page));
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = |text: String| {
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                heading.is_empty() || headings.any(|line| anchor(line) == heading)
            };
            if !fs::read_to_string(target).is_ok_and(has_heading) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// Declares a kernel, and keeps its text for comparing with the page's.
macro_rules! quoted {
    ($text:ident: $($kernel:tt)*) => {
        $($kernel)*
        const $text: &str = stringify!($($kernel)*);
    };
}

/// Compiles a call, whose kernel `page` must show.
fn compile<K: Kernel, const N: usize>(
    page: &str,
    kernel: &str,
    call: Call<K, TensorSpec, N>,
) -> Result<kdsl::Program, kdsl::Error> {
    let code = |text: &str| {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        lines.flat_map(str::split_whitespace).join("")
    };
    assert!(code(page).contains(&code(kernel)), "the page no longer has\n{kernel}");
    kdsl::compile(&call.kernel, &call.args, Target::Cuda(90).into())
}

fn floats(shape: &[usize]) -> TensorSpec {
    TensorSpec::new(DType::F32, shape)
}

#[test]
fn the_readme_shows_the_cuda_that_its_kernel_becomes() {
    quoted! { RMS_NORM:
        #[kernel]
        fn rms_norm(x: In<2>, w: Weights<1>, y: Out<2>) {
            let [lane] = threads([32]);
            let row = x.axis(0).blocks(1);
            let k = x.axis(1).over(lane).vector(4);
            let x = x.load((row, k));
            let mean = (x * x).sum(k) / k.len();
            let scale = (mean + 1e-6).rsqrt();
            y.store((row, k), x * scale * w.load(k));
        }
    }
    let (page, rows) = (read("README.md"), floats(&[4096, 128]));
    let source = compile(&page, RMS_NORM, RmsNorm.bind(rows, floats(&[128]), rows)).unwrap().source;
    let (helpers, kernel) = source.split_at(source.find("extern").unwrap());
    assert!(split(&page).1.contains(&("cuda", kernel.trim_end())), "{kernel}");
    assert_eq!(helpers.matches("__device__").count(), 3);
}

#[test]
fn the_tutorials_mistakes_give_its_messages() {
    quoted! { SCALE:
        #[kernel]
        fn scale(x: In<2>, gamma: In<1>, y: Out<2>) {
            let [lane] = threads([64]);
            let (row, column) = (x.axis(0).blocks(1), x.axis(1).over(lane).vector(4));
            y.store((row, column), x.load((row, column)) * gamma.load(gamma.axis(0)));
        }
    }
    quoted! { CENTRE:
        #[kernel]
        fn centre(x: In<1>, y: Out<1>) {
            let column = x.axis(0).blocks(256);
            let x = x.load(column);
            y.store(column, x - x.sum(column) / column.len());
        }
    }
    quoted! { LARGEST:
        #[kernel]
        fn largest(x: In<1>, y: Out<1>) {
            let mut most = full(f32::MIN);
            for column in x.axis(0).steps(256) {
                most = most.maximum(x.load(column).max(column));
            }
            y.store(0, most);
        }
    }
    let (page, rows, row) = (read("docs/tutorial.md"), floats(&[8, 768]), floats(&[768]));
    let quotes = page.lines().filter_map(|line| line.strip_prefix("> ")).join(" ");
    for result in [
        compile(&page, SCALE, Scale.bind(rows, row, rows)),
        compile(&page, CENTRE, Centre.bind(row, row)),
        compile(&page, LARGEST, Largest.bind(row, floats(&[1]))),
    ] {
        let error = result.unwrap_err().to_string();
        let (_place, message) = error.split_once(": ").unwrap();
        assert!(quotes.contains(message), "{message}");
    }
}
