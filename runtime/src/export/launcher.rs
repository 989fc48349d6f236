//! One launcher's declaration and definition in C.

use itertools::Itertools;
use kdsl::{Arg, MAX_DIM};

use super::{
    entry::{Case, Entry, Port, is_open},
    fill,
    launches::WORKSPACE,
};
use crate::{Launch, Result, TensorRole};

/// Each distinct kernel of an export.
pub(super) struct Kernels<'a> {
    pub export: &'a str,
    pub launches: Vec<&'a Launch>,
}

impl<'a> Kernels<'a> {
    pub fn symbol(&self, index: usize) -> String {
        format!("{}_kernel_{index}", self.export)
    }

    fn add(&mut self, launch: &'a Launch) -> String {
        let known =
            self.launches.iter().position(|known| known.code.0.digest == launch.code.0.digest);
        let index = known.unwrap_or_else(|| {
            self.launches.push(launch);
            self.launches.len() - 1
        });
        self.symbol(index)
    }
}

/// An entry, with its cases merged and placed in the workspace.
pub(super) struct Launcher<'a> {
    /// What its symbols start with.
    pub name: String,
    pub entry: &'a Entry,
    pub ports: Vec<Port>,
    pub workspace_bytes: usize,
    /// The bytes at the start of the workspace that must be zeros.
    pub zeroed_bytes: usize,
    /// The inputs that a launch may read before the kernel ahead of it has ended.
    pub early: Vec<&'a str>,
    cases: String,
}

/// Cases that are launched by the same C.
struct Merged<'a> {
    ranges: Vec<(usize, usize)>,
    case: &'a Case,
    body: String,
    workspace_bytes: usize,
    zeroed_bytes: usize,
}

impl<'a> Launcher<'a> {
    pub fn new(name: String, entry: &'a Entry, kernels: &mut Kernels<'a>) -> Result<Self> {
        let cases = merged(entry, kernels);
        // Cases lay their counters out differently, so one that has any gets a part of the workspace
        // to itself. The rest share what follows.
        let padded = |case: &Merged| case.workspace_bytes.next_multiple_of(256);
        let (own, sharing): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.zeroed_bytes > 0);
        let own_bytes: usize = own.iter().copied().map(padded).sum();
        let (sizes, mut next, mut zeroed_bytes) = (entry.c_sizes(), 0, 0);
        let mut code = String::new();
        for case in &cases {
            let start = if case.zeroed_bytes > 0 { next } else { own_bytes };
            if case.zeroed_bytes > 0 {
                (zeroed_bytes, next) = (start + case.zeroed_bytes, start + padded(case));
            }
            let body = case.body.replace(WORKSPACE, &start.to_string());
            let ranges =
                sizes.iter().zip(&case.ranges).map(|(size, &(least, most))| match least == most {
                    true => format!("{size} == {least}"),
                    false => format!("{size} >= {least} && {size} <= {most}"),
                });
            code += &match ranges.chain(case.case.conditions.clone()).join(" &&\n        ") {
                test if test.is_empty() => {
                    format!("{}    return 0;\n", body.replace("        KDSL_TRY", "    KDSL_TRY"))
                }
                test => format!("    if ({test}) {{\n{body}        return 0;\n    }}\n"),
            };
        }
        if !sizes.is_empty() {
            code += "    return @NAME@_BAD_SIZE;\n";
        }
        Ok(Self {
            name,
            entry,
            ports: entry.ports()?,
            workspace_bytes: own_bytes + sharing.into_iter().map(padded).max().unwrap_or(0),
            zeroed_bytes,
            early: entry
                .cases
                .iter()
                .flat_map(|case| &case.early)
                .map(|name| &**name)
                .unique()
                .collect(),
            cases: code,
        })
    }

    /// Its part of the header, and its definition.
    pub fn code(&self) -> [String; 2] {
        let (sizes, scalars) = (self.entry.c_sizes(), &self.entry.scalars);
        let is_packed = sizes.len() <= 1 && scalars.is_empty();
        let c_type = |value| if matches!(value, Arg::F32(_)) { "float" } else { "int" };
        let constness = |port: &Port| if port.role == TensorRole::Input { "const " } else { "" };
        let parameters = (sizes.iter().map(|size| format!("int {size}")))
            .chain(
                self.ports
                    .iter()
                    .map(|port| format!("{}void *{}", constness(port), port.parameter())),
            )
            .chain(scalars.iter().map(|(name, value)| format!("{} arg_{name}", c_type(*value))));
        let pointers = || (0..self.ports.len()).map(|index| format!("pointers[{index}]"));
        let unpacked = (0..sizes.len()).map(|index| format!("sizes[{index}]")).chain(pointers());
        let values = scalars.iter().enumerate();
        let values =
            values.map(|(at, (_, value))| format!("*(const {} *)scalars[{at}]", c_type(*value)));
        let workspace = format!("pointers[{}]", self.ports.len());
        let fields = [
            ("parameters", parameters.chain(["void *workspace, void *stream".into()]).join(", ")),
            ("unpacked", unpacked.chain(values).chain([workspace, "stream".into()]).join(", ")),
            ("signature", self.signature()),
            ("unusable", self.unusable()),
            ("empty", self.empty()),
            ("cases", self.cases.clone()),
            ("workspace_bytes", self.workspace_bytes.to_string()),
            ("ENTRY", self.name.to_uppercase()),
            ("entry", self.name.clone()),
        ];
        let templates = [
            [include_str!("templates/entry.h"), include_str!("templates/packed.h")],
            [include_str!("templates/entry.c"), include_str!("templates/packed.c")],
        ];
        templates.map(|parts| fill(&parts[..1 + usize::from(is_packed)].concat(), &fields))
    }

    /// The header's list of the tensors and the sizes, and its warning about weights.
    fn signature(&self) -> String {
        let sizes = self.entry.c_sizes();
        let tensors = self.ports.iter().map(|port| {
            let dims = port.dims.iter().map(|dim| dim.spelled(&sizes, None)).join(", ");
            let zeros = if port.starts_as_zeros { ", which starts as zeros" } else { "" };
            format!("//   {}: {}[{dims}]{zeros}", port.parameter(), port.dtype)
        });
        let values = sizes.iter().enumerate().map(|(at, size)| {
            format!("//   {size}: {}", runs(self.entry.cases.iter().map(|case| case.ranges[at])))
        });
        let warning = (!self.early.is_empty()).then(|| {
            format!(
                "// Its launches are dependent, so the kernel just before it on the stream must not \
                 write\n// {}.",
                self.early.join(", ")
            )
        });
        tensors.chain(values).chain(warning).join("\n")
    }

    /// A C condition for whether some pointer is null or misaligned.
    fn unusable(&self) -> String {
        let sizes = self.entry.c_sizes();
        let may_be_zero =
            |at: &&usize| self.entry.cases.iter().any(|case| case.ranges[**at].0 == 0);
        // An empty tensor's pointer may be null.
        let tensors = self.ports.iter().map(|port| {
            let own = port.dims.iter().flat_map(|dim| &dim.sizes).unique().filter(may_be_zero);
            match own.map(|&at| format!("{} && ", sizes[at])).join("") {
                none if none.is_empty() => format!("kdsl_unusable({})", port.parameter()),
                all => format!("({all}kdsl_unusable({}))", port.parameter()),
            }
        });
        let workspace = "(@ENTRY@_WORKSPACE_BYTES && kdsl_unusable(workspace))".into();
        tensors.chain([workspace]).join(" ||\n        ")
    }

    /// C that returns early if a size of 0 makes every output empty.
    fn empty(&self) -> String {
        let empties = |at: usize| {
            let mut outputs = self.ports.iter().filter(|port| port.role != TensorRole::Input);
            outputs.all(|port| port.dims.iter().any(|dim| dim.sizes.contains(&at)))
        };
        let sizes = self.entry.c_sizes().into_iter().enumerate().filter(|size| empties(size.0));
        sizes.map(|(_, size)| format!("    if ({size} == 0) return 0;\n")).collect()
    }
}

/// The cases in the order of their sizes. Adjacent ones that have the same C are merged.
fn merged<'a>(entry: &'a Entry, kernels: &mut Kernels<'a>) -> Vec<Merged<'a>> {
    let cases = entry.cases.iter().sorted_by_key(|case| &case.ranges).map(|case| {
        let lines = case.launches.iter().map(|(launch, arguments)| {
            format!("        KDSL_TRY(KDSL_LAUNCH({}, {arguments}));\n", kernels.add(launch))
        });
        let &Case { workspace_bytes, zeroed_bytes, .. } = case;
        Merged {
            ranges: case.ranges.clone(),
            case,
            body: lines.collect(),
            workspace_bytes,
            zeroed_bytes,
        }
    });
    (0..entry.sizes.len()).rev().fold(cases.collect(), |cases: Vec<_>, along| {
        let mut joined: Vec<Merged> = Vec::new();
        for case in cases {
            match joined.last_mut().filter(|last| last.is_continued_by(&case, along)) {
                Some(last) => {
                    last.ranges[along].1 = case.ranges[along].1;
                    last.workspace_bytes = last.workspace_bytes.max(case.workspace_bytes);
                    last.zeroed_bytes = last.zeroed_bytes.max(case.zeroed_bytes);
                }
                None => joined.push(case),
            }
        }
        joined
    })
}

/// A size's first value and its last.
type Span = (usize, usize);

impl Merged<'_> {
    /// Whether `next` has the same C, and the next values of the size at `along`.
    fn is_continued_by(&self, next: &Self, along: usize) -> bool {
        let meet = |(at, (own, other)): (usize, (&Span, &Span))| {
            if at == along { own.1 + 1 == other.0 } else { own == other }
        };
        (&self.body, &self.case.conditions) == (&next.body, &next.case.conditions)
            && self.ranges.iter().zip(&next.ranges).enumerate().all(meet)
    }
}

/// Ranges, as in `1 to 4, 8` or `1 or more`.
fn runs(ranges: impl Iterator<Item = (usize, usize)>) -> String {
    let joined = |a: (usize, usize), b: (usize, usize)| {
        if b.0 <= a.1 + 1 { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) }
    };
    let mut runs =
        ranges.sorted().coalesce(joined).map(|range @ (least, most)| match least == most {
            true => least.to_string(),
            false if is_open(range) => {
                format!("{least} or more, up to {MAX_DIM} or the largest grid")
            }
            false => format!("{least} to {most}"),
        });
    runs.join(", ")
}
