//! How the user's names reach the emitted source.
//!
//! After each `let`, the macros add `(&Naming(&x)).name("x")`. Method resolution prefers
//! [`NameIt`] where `x` can be named, and falls back on [`NameNothing`].

use super::{
    Axis, Digit, Tile, Var, View,
    trace::{Trace, with},
};
use crate::ir::{Atom, AxisId, Id, ValueId, VarId, ViewId};

#[doc(hidden)]
pub struct Naming<'a, T>(pub &'a T);

#[doc(hidden)]
pub trait NameIt {
    fn name(&self, name: &'static str);
}

#[doc(hidden)]
pub trait NameNothing {
    fn name(&self, _: &'static str) {}
}

impl<T> NameNothing for &Naming<'_, T> {}

impl<T: Nameable> NameIt for Naming<'_, T> {
    #[track_caller]
    fn name(&self, name: &'static str) {
        with(|trace| {
            self.0.take_name(trace, name);
            Ok(())
        });
    }
}

/// A handle takes a name only in the body that made it.
pub trait Nameable {
    fn take_name(&self, trace: &mut Trace, name: &'static str);
}

impl<T: Nameable, const N: usize> Nameable for [T; N] {
    fn take_name(&self, trace: &mut Trace, name: &'static str) {
        self.iter().for_each(|item| item.take_name(trace, name));
    }
}

impl Nameable for Tile {
    fn take_name(&self, t: &mut Trace, name: &'static str) {
        if let Some(at) = t.made_here(self.0) {
            t.f.values[ValueId::new(at)].name.get_or_insert(name);
        }
    }
}

impl Nameable for Var {
    fn take_name(&self, t: &mut Trace, name: &'static str) {
        if let Some(at) = t.made_here(self.0) {
            t.f.vars[VarId::new(at)].name.get_or_insert(name);
        }
    }
}

impl Nameable for View {
    fn take_name(&self, t: &mut Trace, name: &'static str) {
        if let Some(at) = t.made_here(self.0) {
            let buffer = t.f.views[ViewId::new(at)].buffer;
            t.f.buffers[buffer].name.get_or_insert(name);
        }
    }
}

impl Nameable for Digit {
    fn take_name(&self, t: &mut Trace, name: &'static str) {
        if let Some(at) = t.made_here(self.handle)
            && t.f.digit_names.iter().all(|named| named.0 != t.digits[at])
        {
            let digit = t.digits[at];
            t.f.digit_names.push((digit, name));
        }
    }
}

impl Nameable for Axis {
    fn take_name(&self, t: &mut Trace, name: &'static str) {
        let Some(at) = t.made_here(self.0) else { return };
        let axis = &mut t.f.axes[AxisId::new(at)];
        if axis.rest_of.is_none() {
            axis.name = Some(name);
        }
        for atom in axis.origin.clone().atoms() {
            match atom {
                Atom::Block(cut) => t.f.grid[cut].1.get_or_insert(name),
                Atom::Step(id) => t.f.loops[id].name.get_or_insert(name),
                _ => continue,
            };
        }
    }
}
