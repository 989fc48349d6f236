//! The table of pairs: a fault that needs two features at once is found only by a kernel with both.

use itertools::Itertools;
use kdsl::DType;

use super::{
    recipe::{Exit, Extent, Layout, Recipe, Reduction, State},
    term::{Index, Route, Term, Via},
};

/// A name is `choice: value` where the values of one choice exclude each other.
type Feature = (&'static str, fn(&Recipe) -> bool);

fn on_an_axis(recipe: &Recipe, test: fn(&Layout) -> bool) -> bool {
    recipe.layouts.iter().any(test)
}

fn in_a_load(recipe: &Recipe, test: fn(Route) -> bool) -> bool {
    recipe.loads().into_iter().any(|load| test(load.1))
}

fn in_a_term(recipe: &Recipe, test: fn(&Term) -> bool) -> bool {
    recipe.terms().into_iter().any(test)
}

fn is_linear(route: Route) -> bool {
    route.index != Index::Direct && !route.gathers()
}

#[rustfmt::skip]
const FEATURES: &[Feature] = &[
    ("reduction: sum", |r| r.reduction == Reduction::Sum),
    ("reduction: partial", |r| r.reduction == Reduction::Partial),
    ("reduction: max", |r| r.reduction == Reduction::Max),
    ("reduction: min", |r| r.reduction == Reduction::Min),
    ("reduction: search", |r| r.reduction == Reduction::Search),
    ("reduction: online", |r| r.reduction == Reduction::Online),
    ("reduction: dot in f32", |r| matches!(r.reduction, Reduction::Dot(_)) && !r.fragments),
    ("reduction: tensor cores", |r| r.fragments && r.copies == 1),
    ("reduction: tensor cores with copies", |r| r.fragments && r.copies > 1),
    ("product of bytes", |r| matches!(r.reduction, Reduction::Dot(_)) && r.factors[1].size() == 1),
    ("two axes reduced", |r| r.both && r.reduction != Reduction::None),
    ("state: shared", |r| r.state == State::Shared && r.reduction != Reduction::None),
    ("state: global", |r| r.state == State::Global && r.reduction != Reduction::None),
    ("extent: static range", |r| matches!(r.extent, Extent::Between(..))),
    ("extent: range from a scalar", |r| matches!(r.extent, Extent::FromScalar | Extent::ToScalar | Extent::Loaded)),
    ("extent: causal", |r| r.extent == Extent::Causal),
    ("extent: last block", |r| matches!(r.extent, Extent::Split(_))),
    ("extent: early exit", |r| r.extent == Extent::Stopped && r.reduction != Reduction::None),
    ("exit: reversed", |r| r.exit == Exit::Reversed),
    ("exit: moved", |r| matches!(r.exit, Exit::Moved(_))),
    ("exit: summed to", |r| matches!(r.exit, Exit::SummedTo(..))),
    ("blocks", |r| on_an_axis(r, |axis| axis.blocks.is_some())),
    ("reversed blocks", |r| on_an_axis(r, |axis| axis.reversed)),
    ("grouped blocks", |r| on_an_axis(r, |axis| axis.grouped.is_some())),
    ("rows: grid stride", |r| r.layouts[0].strided),
    ("rows: blocks of a range", |r| r.some_rows),
    ("cluster", Recipe::has_cluster),
    ("padded", |r| on_an_axis(r, |axis| axis.padded.is_some())),
    ("steps", |r| on_an_axis(r, |axis| !axis.steps.is_empty())),
    ("nested steps", |r| on_an_axis(r, |axis| axis.steps.len() > 1)),
    ("stages", |r| on_an_axis(r, |axis| axis.stages.is_some())),
    ("two digits", |r| on_an_axis(r, |axis| axis.digits.len() > 1)),
    ("vector", |r| on_an_axis(r, |axis| axis.vector.is_some())),
    ("aligned", |r| on_an_axis(r, |axis| axis.aligned)),
    ("dynamic", |r| on_an_axis(r, |axis| axis.dynamic)),
    ("linear index", |r| in_a_load(r, is_linear)),
    ("gather along k", |r| in_a_load(r, |load| load.gathers() && !load.gathers_rows())),
    ("gathered rows", |r| in_a_load(r, Route::gathers_rows)),
    ("staged", |r| in_a_load(r, |load| load.via == Via::Staged)),
    ("staged linear index", |r| in_a_load(r, |load| load.via == Via::Staged && is_linear(load))),
    ("staged gather", |r| in_a_load(r, |load| load.via == Via::Staged && load.gathers())),
    ("staged gather by remainder", |r| in_a_load(r, |load| load.via == Via::Staged && matches!(load.index, Index::Folded(_)))),
    ("moved load", |r| in_a_load(r, |load| matches!(load.via, Via::Moved(_)))),
    ("table", |r| in_a_term(r, |term| matches!(term, Term::Gather(_)))),
    ("dot4", |r| in_a_term(r, |term| matches!(term, Term::Dot4(..)))),
    ("integers", |r| in_a_term(r, |term| matches!(term, Term::Binary(_, DType::I32, _)))),
    ("truncation", |r| in_a_term(r, |term| matches!(term, Term::Unary("truncated", _)))),
    ("undone: scan", |r| in_a_term(r, |term| matches!(term, Term::Undone("scan", _)))),
    ("undone: sort", |r| in_a_term(r, |term| matches!(term, Term::Undone("sort", _)))),
    ("undone: top k", |r| in_a_term(r, |term| matches!(term, Term::Undone("top_k", _)))),
    ("undone: fetch", |r| in_a_term(r, |term| matches!(term, Term::Undone("fetch", _)))),
    ("pairs", |r| r.has_pairs() && in_a_term(r, |term| matches!(term, Term::Swapped(_)))),
    ("random", |r| in_a_term(r, |term| matches!(term, Term::Random(_)))),
    ("atomic: global", |r| r.again.is_some() && matches!(r.tally, Some((_, false)))),
    ("atomic: shared", |r| r.again.is_some() && matches!(r.tally, Some((_, true)))),
    ("read back", |r| r.echo.is_some()),
    ("second pass", |r| r.again.is_some()),
    ("in place", |r| r.in_place),
    ("streaming", |r| r.streams),
    ("prefetch", |r| r.prefetches),
    ("when", |r| r.branches && r.reduction != Reduction::None),
    ("read once", |r| r.reads_once),
    ("resident blocks", |r| r.resident.is_some()),
    ("dependent", |r| r.dependent),
    ("warpgroups", |r| r.warpgroups),
    ("persistent", |r| r.persistent),
];

/// Whether the language refuses these two together. Kernels with both must be made all the same,
/// so that each is seen to be refused cleanly or to run correctly.
fn is_refused(pair: [&str; 2]) -> bool {
    let has = |start: &str| pair.iter().any(|name| name.starts_with(start));
    let unaligned = [
        "reduction: dot",
        "reduction: tensor",
        "product of bytes",
        "extent: static",
        "extent: range",
        "extent: causal",
        "staged linear",
        "extent: early",
        "undone",
        "atomic: shared",
        "staged gather",
    ];
    (has("cluster") && ["when", "extent: early", "atomic: shared"].into_iter().any(has))
        || (has("aligned") && unaligned.into_iter().any(has))
}

/// Whether no recipe can have both.
fn exclude_each_other(pair: [&str; 2]) -> bool {
    let has = |start: &str| pair.iter().any(|name| name.starts_with(start));
    let [a, b] = pair.map(|name| name.split_once(':').map(|parts| parts.0));
    let is_product = has("reduction: dot") || has("reduction: tensor");
    (a.is_some() && a == b)
        || (has("product of bytes") && has("reduction:") && !is_product)
        || (has("pairs") && (has("extent:") || has("aligned")))
        // A grid is cut outside loops, and the parts of a split k come after the rows.
        || (has("rows:") && has("extent: last block"))
}

#[test]
#[ignore = "slow, so only CI runs it"]
fn every_feature_meets_every_other() {
    // How many kernels have each pair: of those that must run, and of those that may be refused.
    let mut table = vec![vec![[0; 2]; FEATURES.len()]; FEATURES.len()];
    for recipe in (0..40_000).map(Recipe::new) {
        let (kind, features) =
            (recipe.may_be_refused(), FEATURES.iter().positions(|f| f.1(&recipe)));
        for (a, b) in features.collect_vec().into_iter().tuple_combinations() {
            table[a][b][usize::from(kind)] += 1;
        }
    }
    let empty = (0..FEATURES.len()).tuple_combinations().filter_map(|(a, b)| {
        let pair = [FEATURES[a].0, FEATURES[b].0];
        (!exclude_each_other(pair) && table[a][b][usize::from(is_refused(pair))] == 0)
            .then_some(pair)
    });
    assert_eq!(empty.collect_vec(), [[""; 2]; 0], "no kernel has both");
}
