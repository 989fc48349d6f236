//! The files of an export.

use itertools::Itertools;
use kdsl::{Isa, Target};
use rayon::prelude::*;

use super::{
    Export, fill,
    launcher::{Kernels, Launcher},
    torch,
};
use crate::{
    Cache, Cc, Handwritten, Launch, Result, error::ensure, toolchain::Artifact, util::digest,
};

/// A path within the folder, and the file's contents.
type File = (String, Vec<u8>);

impl Export {
    /// The launchers, of which the forward pass's is the first, and the kernels that they share.
    pub(super) fn launchers(&self) -> Result<(Vec<Launcher<'_>>, Kernels<'_>)> {
        let mut kernels = Kernels { export: &self.name, launches: Vec::new() };
        let launchers = self.entries().map(|(suffix, entry)| {
            Launcher::new(format!("{}{suffix}", self.name), entry, &mut kernels)
        });
        Ok((launchers.try_collect()?, kernels))
    }
}

pub(super) fn render(export: &Export, cache: &Cache) -> Result<Vec<File>> {
    let (name, target) = (&export.name, export.options()?.target);
    let (launchers, kernels) = export.launchers()?;
    ensure!(!kernels.launches.is_empty(), Invalid, "`{name}` launches nothing");
    let symbols = || (0..kernels.launches.len()).map(|index| kernels.symbol(index));
    let isa = if let Target::Cpu(isa) = target { isa } else { Isa::Generic };
    let code = launchers.iter().map(Launcher::code).collect_vec();
    let python = |suffix: &str| {
        let found = launchers.iter().find(|launcher| launcher.name == format!("{name}{suffix}"));
        found.map(torch::launcher)
    };
    // `sm_90a` has all that `sm_90` does, and sorts after it.
    let flags = kernels.launches.iter().flat_map(|it| Artifact::native(target).flags(&it.code.0));
    let arch = flags.filter(|flag| flag.starts_with("-arch=")).max();
    let mut fields = vec![
        ("declarations", code.iter().map(|code| &code[0]).join("")),
        ("definitions", code.iter().map(|code| &code[1]).join("")),
        ("forward", python("").unwrap_or_default()),
        ("train", python("_train").unwrap_or("FORWARD".into())),
        ("grad", python("_grad").unwrap_or("None".into())),
        ("kernels", symbols().map(|symbol| format!(" \\\n    X({symbol})")).join("")),
        ("stems", symbols().map(|symbol| format!("kernels/{symbol}")).join(" ")),
        ("objects", symbols().map(|symbol| format!("kernels/{symbol}.o")).join(" ")),
        ("flags", Cc::flags(isa).into_iter().filter(|&flag| flag != "-shared").join(" ")),
        ("supported", supported(isa).into()),
        ("device", if target.is_cuda() { "cuda" } else { "cpu" }.into()),
        ("target", target.to_string()),
        ("arch", arch.unwrap_or_default()),
        ("NAME", name.to_uppercase()),
        ("name", name.clone()),
    ];
    let sources = kernels.launches.iter().map(|launch| launch.source());
    let stamp = digest(fields.iter().map(|field| &*field.1).chain(sources));
    fields.push(("stamp", stamp[..16].into()));
    let fill = |template: &str| fill(template, &fields).into_bytes();
    let (runner, makefile) = if target.is_cuda() {
        (include_str!("templates/cuda.c"), include_str!("templates/cuda.mk"))
    } else {
        (include_str!("templates/cpu.c"), include_str!("templates/cpu.mk"))
    };
    let mut files = vec![
        (format!("{name}.h"), fill(include_str!("templates/launcher.h"))),
        (format!("{name}.c"), fill(&[runner, include_str!("templates/dispatch.c")].concat())),
        (format!("{name}_op.py"), fill(include_str!("templates/torch_op.py.in"))),
        ("Makefile".into(), fill(makefile)),
    ];
    let built = kernels.launches.par_iter().enumerate();
    let built = built.map(|(index, launch)| kernel(&kernels.symbol(index), launch, target, cache));
    files.extend(built.collect::<Result<Vec<_>>>()?.into_iter().flatten());
    Ok(files)
}

/// A kernel's source under a symbol of its own; for a GPU, its cubin and PTX too.
fn kernel(symbol: &str, launch: &Launch, target: Target, cache: &Cache) -> Result<Vec<File>> {
    let source = launch.source().replace(&format!("{}(", launch.entry()), &format!("{symbol}("));
    let Target::Cuda(sm) = target else {
        return Ok(vec![(format!("kernels/{symbol}.c"), source.into())]);
    };
    let code = Handwritten::new(launch.code.language(), &*source, symbol);
    Ok(vec![
        (format!("kernels/{symbol}.cu"), source.into()),
        (format!("kernels/{symbol}.cubin"), cache.build(&code.0, Artifact::Cubin { sm })?.bytes),
        (
            format!("kernels/{symbol}.ptx"),
            cache.build(&code.0, Artifact::Ptx { sm, lines: false })?.bytes,
        ),
    ])
}

/// A C expression for whether the CPU has these instructions.
fn supported(isa: Isa) -> &'static str {
    match isa {
        Isa::Avx2 => r#"__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")"#,
        Isa::Avx512 => {
            r#"__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")"#
        }
        _ => "1",
    }
}
