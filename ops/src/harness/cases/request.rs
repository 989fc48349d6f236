//! From what a user gave to a whole [`Problem`]: parameters from tensors, and tensors from
//! parameters.

use indexmap::IndexMap;
use itertools::Itertools;
use kdsl_runtime::Tensor;

use super::{Job, Layout, Layouts, Problem};
use crate::harness::{
    Declared, Error, FLOATS, Operator, Param, Params, Port, Result, Tunables, Value,
    declare::check_broadcast, unknown,
};

/// Part of a problem.
#[derive(Clone)]
pub struct Request {
    operator: &'static dyn Operator,
    params: Params,
    /// Optional tensors that were asked for or dropped.
    wanted: IndexMap<&'static str, bool>,
    given: Layouts,
}

/// The settings that add and drop optional tensors.
const SWITCHES: [&str; 2] = ["with", "without"];

impl Request {
    /// Nothing yet.
    pub fn new(operator: &'static dyn Operator) -> Self {
        Self { operator, params: Params::new(), wanted: IndexMap::new(), given: Layouts::new() }
    }

    /// Asks for `problem` again, by its parameters and its choice of tensors, so that
    /// [`set`](Self::set) can change its shape.
    pub fn like(operator: &'static dyn Operator, problem: &Problem) -> Self {
        let ports = operator.signature().tensors.iter();
        let optional = ports.filter(|port| port.is_optional && problem.allows(port));
        let wanted = optional.map(|port| (port.name, problem.has(port.name))).collect();
        let mut params = problem.params.clone();
        for param in operator.signature().params.iter().filter(|param| param.follows) {
            if param.default.map(|leader| problem.params[leader]) == Some(params[param.name]) {
                params.shift_remove(param.name);
            }
        }
        Self { params, wanted, ..Self::new(operator) }
    }

    /// Asks for an operator with its parameters as they are.
    pub fn of<O: Declared>(op: &O) -> Self {
        let params = O::signature()
            .params
            .iter()
            .filter_map(|param| Some((param.name, op.value(param.name)?)));
        Self { params: params.collect(), ..Self::new(O::erased()) }
    }

    /// Asks for a backward pass with the parameters of its forward pass. It fails if that has a
    /// formula which the backward pass doesn't take.
    pub fn backward(operator: &'static dyn Operator, forward: &Self) -> Result<Self> {
        let mut request = Self::new(operator);
        for (name, value) in &forward.params {
            let param = forward.param(name).expect("a request has only its operator's parameters");
            if request.param(name).is_some() {
                request.set(name, &value.to_string())?;
            } else if param.is_formula() && !param.is_default(&forward.params) {
                return Err(Error::Invalid(format!("it takes no `{name}`")));
            }
        }
        Ok(request)
    }

    /// The case that has these tensors, at the sizes that are asked for. It takes their dtypes, and
    /// has just the optional ones that are given.
    pub(crate) fn with_tensors<'a>(
        mut self,
        tensor: impl Fn(&str) -> Option<&'a Tensor>,
    ) -> Result<Job> {
        let ports = &self.operator.signature().tensors;
        for port in ports.iter().filter(|port| port.is_optional) {
            self.wanted.insert(port.name, tensor(port.name).is_some());
        }
        for (name, layout) in self.resolve()?.layouts() {
            let dtype = tensor(name).map_or(layout.dtype, Tensor::dtype);
            self.given.insert(name, Layout { dtype, ..layout.clone() });
        }
        Ok(Job::new(self.operator, self.resolve()?, Tunables::new()))
    }

    /// What it is for.
    pub fn operator(&self) -> &'static dyn Operator {
        self.operator
    }

    /// Whether [`set`](Self::set) knows this name.
    pub fn takes(&self, name: &str) -> bool {
        self.param(name).is_some() || SWITCHES.contains(&name)
    }

    /// The parameters that have no default and no value yet.
    pub fn missing(&self) -> impl Iterator<Item = &'static str> {
        let shape = self.operator.signature().params.iter().filter(|param| param.default.is_none());
        shape.map(|param| param.name).filter(|name| !self.params.contains_key(name))
    }

    /// Sets a parameter, or `with` or `without` to names joined by `+`.
    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        let signature = self.operator.signature();
        if let Some(param) = self.param(name) {
            self.params.insert(param.name, param.parse(text)?);
        } else if SWITCHES.contains(&name) {
            for tensor in text.split(['+', ',']).map(str::trim) {
                let optional = signature.tensors.iter().filter(|port| port.is_optional);
                self.wanted.insert(self.find(optional, "optional tensor", tensor)?, name == "with");
            }
        } else {
            let names = signature.params.iter().map(|param| param.name);
            return Err(unknown(&format!("{} parameter", signature.name), name, names));
        }
        Ok(())
    }

    /// Gives an input. Once one is given, an optional input is used exactly when it is given.
    pub fn input(&mut self, name: &str, layout: Layout) -> Result<()> {
        self.give("input", Port::is_input, name, layout)
    }

    /// Gives an output, likewise.
    pub fn output(&mut self, name: &str, layout: Layout) -> Result<()> {
        self.give("output", Port::is_output, name, layout)
    }

    /// Works out the rest, and checks that it all fits. An `inferred` parameter that wasn't set takes
    /// the first of its words that fits, if its default doesn't.
    pub fn resolve(&self) -> Result<Problem> {
        let resolve = |request: &Self| request.resolve_if(|params| self.operator.validate(params));
        resolve(self).or_else(|error| {
            let open = self.operator.signature().params.iter();
            let open =
                open.filter(|param| param.is_inferred && !self.params.contains_key(param.name));
            let words = open
                .map(|param| param.words().iter().map(|&word| (param.name, Value::Choice(word))));
            let guess = |words| {
                let mut request = self.clone();
                request.params.extend(words);
                resolve(&request).ok()
            };
            words.multi_cartesian_product().find_map(guess).ok_or(error)
        })
    }

    /// A job's problem with other values of its dynamic sizes, as a launch may have them.
    pub fn resized(
        job: &Job,
        sizes: impl Iterator<Item = (&'static str, usize)>,
    ) -> Result<Problem> {
        let mut request = Self::like(job.operator, &job.problem);
        request.params.extend(sizes.map(|(name, size)| (name, Value::Size(size))));
        let mut problem = request.resolve_if(|_| Ok(()))?;
        problem
            .inputs
            .iter_mut()
            .for_each(|(name, layout)| layout.dtype = job.problem.inputs[name].dtype);
        Ok(problem)
    }

    fn resolve_if(&self, validate: impl Fn(&Params) -> Result<()>) -> Result<Problem> {
        let signature = self.operator.signature();
        let mut inference =
            Inference { request: self, params: self.params.clone(), sources: IndexMap::new() };
        let ports: Vec<_> = signature.tensors.iter().filter(|port| self.uses(port)).collect();
        for port in &ports {
            match self.given.get(port.name) {
                Some(layout) => inference.learn(port, layout)?,
                None if port.is_input() && self.gives_any(Port::is_input) => {
                    let message = format!("{} needs the tensor `{}`", signature.name, port.name);
                    return Err(Error::Invalid(format!("{message} [{}]", port.dims.join(", "))));
                }
                None => {}
            }
        }
        let mut problem = Problem { params: inference.complete()?, ..Problem::default() };
        validate(&problem.params)?;
        for port in ports {
            let layout = inference.layout(port, &problem)?;
            problem.inputs.extend(port.is_input().then(|| (port.name, layout.clone())));
            problem.outputs.extend(port.is_output().then_some((port.name, layout)));
        }
        Ok(problem)
    }

    fn param(&self, name: &str) -> Option<&'static Param> {
        self.operator.signature().param(name)
    }

    fn give(
        &mut self,
        what: &str,
        is_kind: fn(&Port) -> bool,
        name: &str,
        layout: Layout,
    ) -> Result<()> {
        let ports = self.operator.signature().tensors.iter().filter(|port| is_kind(port));
        self.given.insert(self.find(ports, what, name)?, layout);
        Ok(())
    }

    fn find(
        &self,
        ports: impl Iterator<Item = &'static Port>,
        what: &str,
        name: &str,
    ) -> Result<&'static str> {
        let signature = self.operator.signature();
        signature.admit(name)?;
        let names: Vec<_> = ports.map(|port| port.name).unique().collect();
        let found = names.iter().copied().find(|&known| known == name);
        found.ok_or_else(|| unknown(&format!("{} {what}", signature.name), name, names))
    }

    /// Whether any tensor of this kind was given.
    fn gives_any(&self, is_kind: impl Fn(&Port) -> bool) -> bool {
        let mut ports = self.operator.signature().tensors.iter();
        ports.any(|port| is_kind(port) && self.given.contains_key(port.name))
    }

    /// Whether the parameters so far let this tensor exist.
    fn allows(&self, port: &Port) -> bool {
        port.exists(|name| {
            let default = || self.param(name).and_then(|param| param.parse(param.default?).ok());
            self.params.get(name).copied().or_else(default)
        })
    }

    /// Whether the problem has this tensor.
    fn uses(&self, port: &Port) -> bool {
        let by_default = match self.gives_any(|other| other.is_input() == port.is_input()) {
            true => self.given.contains_key(port.name) || !port.is_optional,
            false => port.is_usual,
        };
        self.allows(port) && self.wanted.get(port.name).copied().unwrap_or(by_default)
    }
}

/// The parameters known so far, and the tensors that they came from.
struct Inference<'a> {
    request: &'a Request,
    params: Params,
    sources: IndexMap<&'static str, &'static str>,
}

impl Inference<'_> {
    /// Takes from a given tensor each parameter that is still unknown.
    fn learn(&mut self, port: &Port, layout: &Layout) -> Result<()> {
        let misfit = |cause: &dyn std::fmt::Display| {
            Error::Invalid(format!("`{}` is {layout}, but {cause}", port.name))
        };
        let Some(sizes) = port.sizes(&layout.shape) else {
            return Err(misfit(&format_args!("should be [{}]", port.dims.join(", "))));
        };
        let names = port.dims.iter().map(|dim| dim.trim_start_matches("..."));
        let mut facts = names.zip(sizes.iter().map(usize::to_string)).collect_vec();
        if !port.takes_any_float {
            facts.push((port.dtype, layout.dtype.to_string()));
        }
        for (name, text) in facts {
            let Some(param) = self.request.param(name) else { continue };
            if !self.params.contains_key(name) {
                let value = param.parse(&text).map_err(|error| {
                    Error::Invalid(format!("`{}` is {layout}, so {error}", port.name))
                })?;
                self.params.insert(param.name, value);
                self.sources.insert(param.name, port.name);
            }
        }
        Ok(())
    }

    /// Every parameter in the signature's order, with defaults for those still unknown.
    fn complete(&self) -> Result<Params> {
        let signature = self.request.operator.signature();
        let mut params = Params::new();
        for param in &signature.params {
            let value = match (self.params.get(param.name), param.default) {
                (Some(&value), _) => value,
                (None, Some(text)) => {
                    params.get(text).map_or_else(|| param.parse(text), |&v| Ok(v))?
                }
                (None, None) => {
                    let message = format!("{} needs a value for `{}`", signature.name, param.name);
                    return Err(Error::Invalid(format!("{message}: add {}=…", param.name)));
                }
            };
            params.insert(param.name, value);
        }
        Ok(params)
    }

    /// The layout that `port` must have, which a given tensor is held to.
    fn layout(&self, port: &Port, so_far: &Problem) -> Result<Layout> {
        let given = self.request.given.get(port.name);
        let dtype = match given {
            Some(given) if port.takes_any_float && FLOATS.contains(&given.dtype.name()) => {
                given.dtype
            }
            _ => port.stored_dtype(so_far.params.get(port.dtype).copied()),
        };
        let shape = port.dims.iter().flat_map(|dim| self.sizes(dim, so_far)).collect();
        let mut layout = Layout { dtype, shape };
        self.request.operator.adjust(&so_far.params, port.name, &mut layout.shape)?;
        if let Some(given) = given.filter(|_| port.is_broadcast) {
            let mut ports = self.request.operator.signature().tensors.iter();
            let leader =
                ports.find(|other| other.dims.first() == port.dims.first()).unwrap_or(port);
            check_broadcast(
                (port.name, &given.shape),
                (leader.name, &layout.shape),
                port.dims.len(),
            )?;
            layout.shape.clone_from(&given.shape);
        }
        match given {
            Some(given) if *given != layout => Err(Error::Invalid(format!(
                "`{}` is {given}, but should be {layout}{}",
                port.name,
                self.reasons(port, so_far)
            ))),
            _ => Ok(layout),
        }
    }

    /// The dimensions that one entry of a port's `dims` stands for.
    fn sizes(&self, dim: &str, so_far: &Problem) -> Vec<usize> {
        let Some(name) = dim.strip_prefix("...") else {
            return vec![so_far.declared_size(dim)];
        };
        let rows = so_far.size(name);
        let ports = self.request.operator.signature().tensors.iter();
        let leading = ports.filter(|port| port.dims.first() == Some(&dim)).find_map(|port| {
            let shape = &self.request.given.get(port.name)?.shape;
            let fits = port.sizes(shape)?[0] == rows;
            fits.then(|| shape[..shape.len() + 1 - port.dims.len()].to_vec())
        });
        leading.unwrap_or(vec![rows])
    }

    /// Says where the parameters of a port came from: `: k = 64 from `x``.
    fn reasons(&self, port: &Port, so_far: &Problem) -> String {
        let names = port.factors().flatten();
        let reasons = names.chain([port.dtype]).unique().filter_map(|name| {
            let value = so_far.params.get(name)?;
            match self.sources.get(name) {
                Some(&source) if source == port.name => None,
                Some(source) => Some(format!("{name} = {value} from `{source}`")),
                None => Some(format!("{name} = {value}")),
            }
        });
        let reasons = reasons.collect_vec().join(", ");
        if reasons.is_empty() { reasons } else { format!(" ({reasons})") }
    }
}
