//! What a plan demands of each launch's tensors, worked out once from the declaration.

use std::ops::RangeInclusive;

use itertools::Itertools;
use kdsl::DType;

use crate::harness::{
    Error, FLOATS, Op, Param, Parameter, Port, Result,
    declare::{Binding, Kind, size},
};

/// The most sizes that an operator may leave to its launches.
pub(super) const MAX_SIZES: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct Rules {
    /// For each declared tensor; `None` where the operator lacks it with these parameters.
    pub rules: Vec<(&'static str, Option<Rule>)>,
    pub sizes: Vec<Size>,
    /// The rules for what `pack` takes.
    pub unpacked: Vec<Rule>,
}

/// A size that a launch gives.
#[derive(Clone, Debug)]
pub(super) struct Size {
    pub param: &'static Param,
    pub planned: usize,
    pub allowed: RangeInclusive<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub port: &'static Port,
    pub dtypes: Vec<DType>,
    pub dims: Vec<Dim>,
    /// Whether the plan leaves the dtype to the tensor.
    pub has_open_dtype: bool,
    pub flattens: bool,
    /// A bit for each dimension that has a size which a launch gives.
    pub dynamic: u8,
    /// The position of the tensor that a broadcast one follows.
    pub leader: Option<usize>,
    /// The position of the input that an output may be.
    pub in_place: Option<usize>,
    pub is_packed: bool,
}

/// A constant, times some of the sizes that a launch gives.
#[derive(Clone, Debug)]
pub(super) struct Dim {
    pub constant: usize,
    /// Positions in [`Rules::sizes`].
    pub sizes: Vec<usize>,
}

impl Rules {
    pub fn new<O: Op>(op: &O, packed_bytes: impl Fn(&str) -> usize) -> Result<Self> {
        let (signature, value) = (O::signature(), |name: &str| op.value(name));
        let given = signature
            .params
            .iter()
            .filter(|p| p.kind == Kind::Size && p.binding != Binding::Planned);
        let sizes = given.filter_map(|param| {
            let planned = usize::read(value(param.name)?);
            let most =
                if param.binding == Binding::UpTo { planned } else { param.limits[1] as usize };
            Some(Size { param, planned, allowed: param.limits[0] as usize..=most })
        });
        let mut all = Self { rules: Vec::new(), sizes: sizes.collect(), unpacked: Vec::new() };
        if all.sizes.len() > MAX_SIZES {
            return Err(Error::Limit(format!("an operator has at most {MAX_SIZES} dynamic sizes")));
        }
        for name in signature.fields() {
            let port =
                signature.tensors.iter().find(|port| port.name == name && port.exists(value));
            let mut rule = port.map(|port| all.rule(op, port)).transpose()?;
            let packed_bytes = port.filter(|port| port.is_packed).map_or(0, |_| packed_bytes(name));
            if let Some(rule) = rule.as_mut().filter(|_| packed_bytes > 0) {
                all.unpacked.push(rule.clone());
                *rule = Rule {
                    dtypes: vec![DType::U8],
                    dims: vec![Dim { constant: packed_bytes, sizes: Vec::new() }],
                    is_packed: true,
                    dynamic: 0,
                    ..rule.clone()
                };
            }
            all.rules.push((name, rule));
        }
        Ok(all)
    }

    fn rule<O: Op>(&self, op: &O, port: &'static Port) -> Result<Rule> {
        let (signature, value) = (O::signature(), |name: &str| op.value(name));
        let dtypes = match signature.param(port.dtype) {
            _ if port.takes_any_float => FLOATS.into(),
            Some(param) if value(param.name).is_none() => param.allowed(&value),
            _ => vec![port.stored_dtype(value(port.dtype)).name()],
        };
        let dims = port.factors().map(|factors| {
            let position =
                |factor: &str| self.sizes.iter().position(|size| size.param.name == factor);
            let fixed = factors.clone().filter(|factor| position(factor).is_none());
            let sizes = factors.filter_map(position).collect();
            Dim {
                constant: fixed.map(|factor| size(factor, &value)).fold(1, usize::saturating_mul),
                sizes,
            }
        });
        let mut dims = dims.collect_vec();
        let mut constants = dims.iter().map(|dim| dim.constant).collect_vec();
        op.adjust(port.name, &mut constants)?;
        dims.iter_mut().zip(constants).for_each(|(dim, constant)| dim.constant = constant);
        let field = |name: &str| signature.fields().position(|field| field == name);
        let leader = signature.tensors.iter().find(|other| other.dims.first() == port.dims.first());
        Ok(Rule {
            port,
            dtypes: dtypes.into_iter().filter_map(|word| word.parse().ok()).unique().collect(),
            has_open_dtype: signature.param(port.dtype).is_some() && value(port.dtype).is_none(),
            flattens: port.flattens(),
            dynamic: dims
                .iter()
                .rev()
                .fold(0, |bits, dim| bits << 1 | u8::from(!dim.sizes.is_empty())),
            dims,
            leader: leader.filter(|_| port.is_broadcast).and_then(|leader| field(leader.name)),
            in_place: port.in_place.and_then(field),
            is_packed: false,
        })
    }

    pub fn packs(&self, name: &str) -> bool {
        self.unpacked.iter().any(|rule| rule.port.name == name)
    }
}
