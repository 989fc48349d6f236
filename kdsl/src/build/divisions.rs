//! Quotients and remainders in a staged view's indices.
//!
//! `k % c` hides that its elements are consecutive. Where a piece of `k` lies between two multiples
//! of `c`, it is `k.start() % c` plus the position in the piece, and `k / c` is a single number.

use std::collections::{BTreeMap, BTreeSet};

use super::{Builder, Result};
use crate::ir::{Access, Affine, Atom, Binary, Function, Kind, Op, ValueId, gcd};

/// A `/` or a `%`.
#[derive(PartialEq)]
pub(super) struct Division {
    pub op: Binary,
    pub dividend: Affine,
    pub divisor: Affine,
}

impl Division {
    /// Matches a shift or a mask too. That is the same only if the dividend isn't negative.
    pub fn of(f: &Function, value: ValueId) -> Option<Self> {
        let Op::Binary(op, dividend, by) = f.values[value].op else { return None };
        let (op, divisor) = match (op, f.affine(by).as_constant()) {
            (Binary::Div | Binary::Rem, _) => (op, f.affine(by)),
            (Binary::Shr, Some(bits @ 0..31)) => (Binary::Div, (1i64 << bits).into()),
            (Binary::And, Some(mask @ 0..0x7fff_ffff)) if mask & (mask + 1) == 0 => {
                (Binary::Rem, (mask + 1).into())
            }
            _ => return None,
        };
        Some(Self { op, dividend: f.affine(dividend), divisor })
    }
}

/// The divided tiles that an index is made of, at any depth. Each follows those that it uses.
fn divisions(f: &Function, index: &[Affine]) -> BTreeMap<ValueId, Division> {
    let (mut found, mut seen) = (BTreeMap::new(), BTreeSet::new());
    let mut atoms: Vec<_> = index.iter().flat_map(Affine::atoms).collect();
    while let Some(atom) = atoms.pop() {
        if let Atom::Value(value) = atom
            && !f.values[value].axes.is_empty()
            && seen.insert(value)
            && let Some(division) = Division::of(f, value)
        {
            atoms.extend(division.dividend.atoms());
            found.insert(value, division);
        }
    }
    found
}

impl Builder {
    /// The same elements, with divisions applied to the piece's start where that makes an axis
    /// contiguous and none was before. The result holds for these pieces alone.
    pub(super) fn divide_starts(&mut self, view: Access) -> Result<Access> {
        let is_contiguous =
            |f: &Function, view: &Access| view.axes.iter().any(|&id| f.pitch(view, id) == Some(1));
        if is_contiguous(&self.f, &view) {
            return Ok(view);
        }
        let mut results = BTreeMap::<ValueId, Affine>::new();
        let with = |results: &BTreeMap<ValueId, Affine>, index: &Affine| {
            index.substitute(|atom| results.get(&Affine::from(atom).as_value()?).cloned())
        };
        for (value, division) in divisions(&self.f, &view.index) {
            let division = Division { dividend: with(&results, &division.dividend), ..division };
            if let Some(result) = self.divide_start(division, self.f.values[value].name)? {
                results.insert(value, result);
            }
        }
        let index = view.index.iter().map(|index| with(&results, index)).collect();
        let linear = Access { index, ..view.clone() };
        Ok(if is_contiguous(&self.f, &linear) { linear } else { view })
    }

    /// The result in affine form, if all of the tile has one quotient.
    fn divide_start(
        &mut self,
        Division { op, dividend, divisor }: Division,
        name: Option<&'static str>,
    ) -> Result<Option<Affine>> {
        let (f, dividend) = (&self.f, self.f.localize(&dividend));
        let start =
            dividend.substitute(|atom| matches!(atom, Atom::Local(_)).then(Affine::default));
        let offset = dividend.clone() - start.clone();
        let (reach, unit) = (f.range(&offset), gcd(f.multiple(&start), f.multiple(&divisor)));
        let has_one_quotient = f.axes_of(&start).is_empty()
            && f.fits(&dividend)
            && f.range(&start).low >= 0
            && reach.low >= 0
            && reach.high < unit as i64;
        if !has_one_quotient {
            return Ok(None);
        }
        let result = self.divide_once(Division { op, dividend: start, divisor })?;
        name.inspect(|name| self.name_uniform(&result, name));
        Ok(Some(if op == Binary::Rem { result + offset } else { result }))
    }

    /// Several views often share a quotient, which the source should state only once.
    fn divide_once(&mut self, division: Division) -> Result<Affine> {
        // `expand_stages` may replace a loop's slot and its trip by a counter, so no index shares them.
        let slot = self.known_slot().and_then(|slot| slot.as_value());
        let trip = slot.and_then(|slot| match self.f.values[slot].op {
            Op::Binary(_, trip, _) => Some(trip),
            _ => None,
        });
        let known = self.open.last().into_iter().flatten().find_map(|stmt| match stmt.kind {
            Kind::Def(value) if ![slot, trip].contains(&Some(value)) => {
                let is_uniform = self.f.values[value].axes.is_empty();
                (is_uniform && Division::of(&self.f, value)? == division).then_some(value)
            }
            _ => None,
        });
        match known {
            Some(value) => Ok(self.f.affine(value)),
            None => self.uniform(division.op, division.dividend, division.divisor),
        }
    }
}
