//! The comment at the top of the emitted source.

use itertools::Itertools;

use crate::{
    Arg, Kernel, Size, TensorSpec,
    ir::{self, Function},
};

/// Its lines, which say which specialisation this is, and how to launch it.
pub fn header<K: Kernel>(kernel: &K, args: &[Arg<TensorSpec>], f: &Function) -> Vec<String> {
    let dependent = if f.options.dependent { ", as a dependent launch" } else { "" };
    let (target, specific) = (f.options.target, if f.is_hopper() { "a" } else { "" });
    let mut lines = vec![format!("{}, by kdsl for {target}{specific}{dependent}", K::NAME)];
    let constexprs =
        kernel.constexprs().iter().map(|(name, value)| format!("{name} = {value}")).join(", ");
    lines.extend((!constexprs.is_empty()).then(|| format!("  {constexprs}")));
    let tensors = K::PARAMS
        .iter()
        .zip(args)
        .filter_map(|(param, arg)| Some(format!("{}: {}", param.name, arg.tensor()?)));
    lines.push(format!("  {}", tensors.format(", ")));
    let counts = f.grid.iter().map(|(_, (cut, _))| match cut.extent {
        Size::Static(extent) => extent.div_ceil(cut.piece).to_string(),
        Size::Dim { param, axis } if cut.piece == 1 => {
            format!("{}.dim({axis})", K::PARAMS[param].name)
        }
        Size::Dim { param, axis } => {
            format!("ceil({}.dim({axis}) / {})", K::PARAMS[param].name, cut.piece)
        }
    });
    let counts = counts.chain([f.cluster.to_string()]).filter(|count| count != "1").join(" x ");
    let blocks = if counts.is_empty() { "1 block".into() } else { counts + " blocks" };
    let threads = match f.producer.is_empty() {
        _ if !f.is_cuda() => String::new(),
        true => format!(" of {} threads", f.threads),
        false => format!(" of {} consumers and a producer's {} threads", f.threads, ir::WARPGROUP),
    };
    let up_to =
        if f.is_cuda() && (f.strided.is_some() || f.persistent.is_some()) { "up to " } else { "" };
    lines.push(format!("  {up_to}{blocks}{threads}"));
    for map in &f.maps {
        let sides = map.sides.iter().map(|(dimension, len)| format!("{len} along {dimension}"));
        let (name, sides) = (K::PARAMS[map.param].name, sides.format(", "));
        lines.push(format!(
            "  a map of {name}: boxes of {sides}, swizzled by {} bytes",
            map.swizzle
        ));
    }
    lines
}
