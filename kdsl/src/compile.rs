//! The whole compiler.

use crate::{
    Arg, Error, Kernel, Options, Program, TensorSpec,
    header::header,
    ir::{self, Function},
    lang, lower,
    passes::{self, promises},
    print, thread,
};

/// A pass's name, the pass, and what it promises of its result.
type Pass =
    (&'static str, fn(Function) -> Result<Function, Error>, fn(&Function) -> promises::Kept);

const PASSES: [Pass; 19] = [
    ("check_stores", passes::check_stores::run, promises::stores_are_distinct),
    ("prune", passes::prune::run, promises::nothing_is_unused),
    ("expand_atomics", passes::expand_atomics::run, promises::old_values_are_handed_out),
    ("expand_exchanges", passes::expand_exchanges::run, promises::exchanges_stay_in_warps),
    ("tile_products", passes::tile_products::run, promises::factors_are_loaded_once),
    ("make_persistent", passes::make_persistent::run, promises::one_loop_has_all),
    ("choose_transfers", passes::choose_transfers::run, promises::maps_suit_tma),
    ("expand_dots", passes::expand_dots::run, promises::no_dots),
    ("expand_reductions", passes::expand_reductions::run, promises::no_reductions),
    ("expand_stages", passes::expand_stages::run, promises::copies_are_spread),
    ("split_producer", passes::split_producer::run, promises::slots_are_held_in_use),
    ("defer_products", passes::defer_products::run, promises::slots_are_held_in_use),
    ("hoist_loads", passes::hoist_loads::run, promises::loads_are_together),
    ("lay_out_shared", passes::lay_out_shared::run, promises::buffers_are_apart),
    ("place_barriers", passes::place_barriers::run, promises::reads_are_ordered),
    ("await_products", passes::await_products::run, promises::products_are_awaited),
    ("place_wait", passes::place_wait::run, promises::only_weights_are_early),
    ("skip_idle_warps", passes::skip_idle_warps::run, promises::skipped_stores_are_masked),
    ("choose_residency", passes::choose_residency::run, promises::blocks_can_be_resident),
];

/// Traces `kernel` for these arguments and prints it for the target.
pub fn compile<K: Kernel>(
    kernel: &K,
    args: &[Arg<TensorSpec>],
    options: Options,
) -> Result<Program, Error> {
    let (function, routine, effects) = pipeline(kernel, args, options, &mut |_, _| {})?;
    let entry = format!("{}_kernel", lower::identifier(K::NAME));
    let source = print::print(&routine, &entry, &header(kernel, args, &function));
    let strided = function.strided.filter(|_| function.is_cuda());
    Ok(Program {
        entry,
        source: source.text,
        options: function.options,
        params: K::PARAMS,
        slots: routine.params.iter().map(|param| param.slot).collect(),
        threads: routine.threads,
        cluster: routine.cluster,
        shared_bytes: source.launch_bytes,
        grid: function.grid.iter().map(|(_, cut)| cut.0).collect(),
        effects,
        strided: strided.map(|cut| (function.grid[cut].0, routine.resident_blocks)),
        persistent: function.persistent.map(|_| routine.resident_blocks),
        maps: function.maps,
        fallbacks: function.fallbacks,
        equal: function.equal,
        origins: source.origins,
    })
}

/// The IR after each step of the compiler, as `(step, text)`. The text is for people to read, and
/// changes from release to release.
pub fn inspect<K: Kernel>(
    kernel: &K,
    args: &[Arg<TensorSpec>],
    options: Options,
) -> Result<Vec<(&'static str, String)>, Error> {
    let mut steps = Vec::new();
    pipeline(kernel, args, options, &mut |step, ir| steps.push((step, ir.to_string())))?;
    Ok(steps)
}

fn pipeline<K: Kernel>(
    kernel: &K,
    args: &[Arg<TensorSpec>],
    options: Options,
    show: &mut dyn FnMut(&'static str, &dyn std::fmt::Display),
) -> Result<(Function, thread::Routine, Vec<ir::Effect>), Error> {
    // A caller may have set the field by hand, for a target that has no dependent launch.
    let options = options.dependent(options.dependent);
    let mut function = lang::trace(kernel, args, options)?;
    ir::verify(&function, "trace")?;
    show("trace", &function);
    let effects = function.effects();
    // A cluster barrier needs every thread of each block, and a producer can't take part. Only the
    // later passes decide whether the kernel has such a barrier, so they get a trial run.
    if function.is_hopper() && function.cluster > 1 {
        let trial = PASSES.iter().try_fold(function.clone(), |function, pass| pass.1(function));
        function.forbids_producer = trial.is_ok_and(|function| function.waits_for_cluster());
    }
    for (name, pass, promise) in PASSES {
        function = pass(function)?;
        ir::verify(&function, name)?;
        promise(&function).map_err(|broken| Error::Bug(format!("after {name}: {broken}")))?;
        show(name, &function);
    }
    let routine = lower::lower(&function)?;
    thread::verify(&routine)?;
    show("lower", &routine);
    Ok((function, routine, effects))
}
