//! The addresses of variables and functions.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::{Decoded, Decoder, Linker};
use crate::address::{self, MAX_SHARED_BYTES, MAX_SHARED_VARIABLES};
use crate::code::{Address, InitialValue, Reg, SharedVariable, Window};
use crate::ptx::ast::{Initial, Name, Operand, Source, Storage, Variable};
use crate::types::Type;

/// The shared memory that CUDA keeps for itself, where cooperative groups have their scratch.
pub(super) const RESERVED_BYTES: u32 = 1024;

/// The module's own names, each with its index in the [`Source`].
pub(crate) struct Symbols<'a> {
    pub variables: FxHashMap<&'a str, usize>,
    pub functions: FxHashMap<&'a str, usize>,
    /// The functions that a pointer could lead to, since their addresses are taken.
    pub pointed_to: Vec<usize>,
}

impl<'a> Symbols<'a> {
    pub fn of(source: &Source<'a>) -> Self {
        let functions = source.functions.iter().zip(0..).filter(|(function, _)| !function.is_entry);
        let functions: FxHashMap<_, _> =
            functions.map(|(function, index)| (function.name, index)).collect();
        let initial = source.variables.iter().flat_map(|variable| &variable.initial);
        let in_tables = initial.filter_map(|one| match one {
            Initial::Address { symbol, .. } => Some(symbol),
            Initial::Literal(_) => None,
        });
        let statements = source.functions.iter().flat_map(|function| &function.statements);
        let operands = statements.filter(|one| one.opcode != "call").flat_map(|one| &one.operands);
        let named = operands
            .filter_map(|one| if let Operand::Name(name, _) = one { Some(name) } else { None });
        let taken = in_tables.chain(named).take_while(|_| !functions.is_empty());
        Self {
            variables: source.variables.iter().map(|variable| variable.name).zip(0..).collect(),
            pointed_to: taken.filter_map(|name| functions.get(name).copied()).collect(),
            functions,
        }
    }
}

impl Linker<'_> {
    pub(super) fn reserved_shared(&mut self) -> Decoded<Reg> {
        let variable = Variable {
            name: "memory that CUDA reserves",
            line: 0,
            storage: Storage::Shared,
            element: Type::U32,
            align: 16,
            size: RESERVED_BYTES,
            initial: Vec::new(),
        };
        let key = (None, usize::MAX);
        let base = self.shared_address(key, &variable)?;
        let start = address::packed_offset(self.shared[&key]) as usize;
        self.kernel.reserved_shared = start..start + RESERVED_BYTES as usize;
        Ok(base)
    }

    /// The address of a shared variable. Only those that a kernel names take up its memory.
    fn shared_address(
        &mut self,
        key: (Option<usize>, usize),
        variable: &Variable<'_>,
    ) -> Decoded<Reg> {
        let kernel = &mut self.kernel;
        if variable.size == 0 {
            self.dynamic_alignment = self.dynamic_alignment.max(Some(variable.align));
            variable.name.clone_into(&mut kernel.shared[0].name);
            return Ok(Reg::at(self.constant(InitialValue::DynamicShared), 32));
        }
        if let Entry::Vacant(place) = self.shared.entry(key) {
            let start = kernel.entry.static_shared_bytes.next_multiple_of(variable.align);
            let range = start..start + variable.size;
            if range.end > MAX_SHARED_BYTES || kernel.shared.len() == MAX_SHARED_VARIABLES {
                let variables = MAX_SHARED_VARIABLES - 1;
                return Err(format!(
                    "more than {MAX_SHARED_BYTES} bytes or {variables} variables of shared memory"
                ));
            }
            kernel.entry.static_shared_bytes = range.end;
            place.insert(address::of_shared(kernel.shared.len(), start));
            kernel
                .shared
                .push(SharedVariable { name: source_name(variable.name).to_owned(), range });
        }
        Ok(Reg::word(self.constant(InitialValue::Constant(self.shared[&key]))))
    }
}

/// Demangles a function's static variable: `_ZZ…E4tile` becomes `tile`. Other names stay as they
/// are.
fn source_name(mangled: &str) -> &str {
    let after = |(at, _): (usize, &str)| {
        let tail = &mangled[at + 1..];
        let rest = tail.trim_start_matches(|c: char| c.is_ascii_digit());
        let (name, suffix) =
            rest.split_at_checked(tail[..tail.len() - rest.len()].parse().ok()?)?;
        (suffix.is_empty() || suffix.starts_with('_')).then_some(name)
    };
    mangled
        .rmatch_indices('E')
        .filter(|_| mangled.starts_with("_ZZ"))
        .find_map(after)
        .unwrap_or(mangled)
}

impl<'a> Decoder<'a, '_> {
    /// The address of a variable or a function, in the space where it lives.
    pub(super) fn symbol(&mut self, name: &'a str) -> Decoded<Address> {
        let function = self.locals.function;
        let at = |window, base, offset: u32| Ok(Address { window, base, offset: offset.into() });
        if let Some((_, meaning)) = function.lookup(self.statement.scope, name) {
            let Name::Variable(index) = meaning else {
                return Err(format!("`{name}` has no address"));
            };
            let (variable, start) = (&function.variables[index], self.locals.places[index].start);
            return match variable.storage {
                Storage::Param if function.is_entry && index < function.param_count => {
                    at(Window::Param, Reg::ZERO, start)
                }
                Storage::Param | Storage::Local => {
                    at(Window::Local, Reg::word(self.locals.routine.frame_pointer), start)
                }
                Storage::Shared => {
                    let key = (Some(self.locals.routine.function), index);
                    at(Window::Shared, self.linker.shared_address(key, variable)?, 0)
                }
                Storage::Global | Storage::Const => {
                    Err(format!("`{name}` must be declared outside the function"))
                }
            };
        }
        if let Some(&index) = self.linker.symbols.functions.get(name) {
            self.linker.want(index);
            return at(Window::Generic, self.constant(address::of_function(index)), 0);
        }
        let &index = self.linker.symbols.variables.get(name).ok_or_else(|| {
            format!(
                "`{name}` is not defined in this module, and external symbols are not supported"
            )
        })?;
        let variable = &self.linker.source.variables[index];
        if variable.storage == Storage::Shared {
            return at(Window::Shared, self.linker.shared_address((None, index), variable)?, 0);
        }
        let base = Reg { high: self.linker.constant(InitialValue::Variable(index)), ..Reg::ZERO };
        at(if variable.storage == Storage::Const { Window::Const } else { Window::Global }, base, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::source_name;

    #[test]
    fn a_static_variable_is_demangled_and_any_other_name_is_kept() {
        assert_eq!(source_name("_ZZ6kernelPfE4tile"), "tile");
        assert_eq!(source_name("_ZZ1kILi4EEvPfE5E_sum_0"), "E_sum");
        for kept in ["tile", "aE1b", "_ZZE", "_ZZ1kE9short", "_ZZ1kE99999999999999999999x"] {
            assert_eq!(source_name(kept), kept);
        }
    }
}
