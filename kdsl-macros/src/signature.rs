//! What each parameter of a kernel is, from its type and its attributes.

use quote::format_ident;
use syn::{
    Attribute, Error, Expr, ExprClosure, ExprLit, FnArg, GenericArgument, Ident, Lit, Pat, PatType,
    Result, ReturnType, Signature, Token, Type, punctuated::Punctuated,
};

use crate::types::{is, last_segment, without_option};

pub struct Parameter {
    pub name: Ident,
    pub ty: Type,
    pub kind: Kind,
    /// The array that it is an element of.
    pub array: Option<Ident>,
}

pub enum Kind {
    Tensor {
        role: Ident,
        rank: Box<GenericArgument>,
        optional: bool,
        in_place: Option<Ident>,
    },
    /// With the variant of `Role` and `Arg`, and the Rust type.
    Scalar(Ident, Ident),
    Constexpr(Option<Space>),
}

pub enum Space {
    Values(Vec<Expr>),
    /// A closure, and the tensors whose shapes it takes.
    OfShapes(Box<ExprClosure>, Vec<Ident>),
}

/// Reads the parameters, and takes kdsl's attributes off them.
pub fn parameters(signature: &mut Signature) -> Result<Vec<Parameter>> {
    if let ReturnType::Type(_, ty) = &signature.output {
        return Err(Error::new_spanned(
            ty,
            "a kernel returns nothing; store to an `Out<N>` parameter",
        ));
    }
    if !signature.generics.params.is_empty() {
        let message = "a kernel can't be generic; dtypes come with the tensors, and a constexpr is a parameter";
        return Err(Error::new_spanned(&signature.generics, message));
    }
    let all = signature.inputs.iter_mut().map(elements).collect::<Result<Vec<_>>>()?;
    let all: Vec<_> = all.into_iter().flatten().collect();
    for parameter in &all {
        let (named, inputs_only) = match &parameter.kind {
            Kind::Tensor { in_place, .. } => (in_place.as_slice(), true),
            Kind::Constexpr(Some(Space::OfShapes(_, tensors))) => (tensors.as_slice(), false),
            _ => continue,
        };
        let fits = |other: &Parameter| matches!(&other.kind, Kind::Tensor { role, .. } if !inputs_only || role == "In");
        if let Some(name) =
            named.iter().find(|&name| !all.iter().any(|other| other.name == *name && fits(other)))
        {
            let what = if inputs_only { "an `In<N>` parameter" } else { "a tensor parameter" };
            return Err(Error::new_spanned(name, format!("`{name}` isn't {what} of this kernel")));
        }
    }
    Ok(all)
}

/// One parameter, or for `w: [Option<In<2>>; 2]` the tensors `w_a` and `w_b`.
fn elements(input: &mut FnArg) -> Result<Vec<Parameter>> {
    let FnArg::Typed(input) = input else {
        return Err(Error::new_spanned(input, "a kernel is a free function, with no `self`"));
    };
    let (name, ty) = (plain_name(&input.pat)?, (*input.ty).clone());
    let is_optional_tensor = |ty: &Type| {
        let (inner, optional) = without_option(ty);
        optional && last_segment(inner).is_some_and(|(name, _)| is_tensor(name))
    };
    let array = match &ty {
        Type::Array(array) if is_optional_tensor(&array.elem) => array,
        _ => return Ok(vec![parameter(input, name, ty)?]),
    };
    let len = match &array.len {
        Expr::Lit(ExprLit { lit: Lit::Int(len), .. }) => len.base10_parse().ok(),
        _ => None,
    };
    let Some(len @ 1..=26) = len else {
        return Err(Error::new_spanned(&array.len, "write this as a number from 1 to 26"));
    };
    if let Some(in_place) = take(&mut input.attrs, "in_place") {
        return Err(Error::new_spanned(in_place, "`in_place` goes on one output, not on an array"));
    }
    let element = |letter| {
        let own = parameter(input, format_ident!("{name}_{letter}"), (*array.elem).clone())?;
        Ok(Parameter { array: Some(name.clone()), ..own })
    };
    ('a'..='z').take(len).map(element).collect()
}

fn parameter(input: &mut PatType, name: Ident, ty: Type) -> Result<Parameter> {
    let (tune, in_place) = (take(&mut input.attrs, "tune"), take(&mut input.attrs, "in_place"));
    let (inner, optional) = without_option(&ty);
    if let Type::Reference(reference) = inner
        && last_segment(&reference.elem).is_some_and(|(name, _)| is_tensor(name))
    {
        return Err(Error::new_spanned(inner, "take a tensor by value, as in `y: Out<2>`"));
    }
    let kind = match last_segment(inner) {
        Some((role, rank)) if is_tensor(role) => {
            let missing = || {
                let message = format!(
                    "say how many dimensions it has, as in `{role}<2>`; its dtype comes with the tensor"
                );
                Error::new_spanned(inner, message)
            };
            let rank = rank.filter(|rank| !is_dtype(rank));
            let in_place = in_place.as_ref().map(Attribute::parse_args).transpose()?;
            Kind::Tensor {
                role: role.clone(),
                rank: rank.ok_or_else(missing)?.clone().into(),
                optional,
                in_place,
            }
        }
        Some((scalar, of)) if scalar == "Scalar" => match of {
            Some(GenericArgument::Type(of)) if !optional && (is(of, "f32") || is(of, "i32")) => {
                let (variant, of) = if is(of, "f32") { ("F32", "f32") } else { ("I32", "i32") };
                Kind::Scalar(Ident::new(variant, scalar.span()), Ident::new(of, scalar.span()))
            }
            _ => return Err(Error::new_spanned(ty, "a scalar is `Scalar<f32>` or `Scalar<i32>`")),
        },
        _ if is(inner, "f32") || is(inner, "f64") => {
            return Err(Error::new_spanned(
                ty,
                "a float can't be part of a compile key; use `Scalar<f32>`",
            ));
        }
        _ => Kind::Constexpr(tune.as_ref().map(space).transpose()?),
    };
    if let Some(tune) = tune.filter(|_| !is(&ty, "usize")) {
        return Err(Error::new_spanned(tune, "only a `usize` can be tuned"));
    }
    if let Some(in_place) =
        in_place.filter(|_| !matches!(&kind, Kind::Tensor { role, .. } if role == "Out"))
    {
        return Err(Error::new_spanned(
            in_place,
            "`in_place` goes on the `Out<N>`, and names the input",
        ));
    }
    Ok(Parameter { name, ty, kind, array: None })
}

fn space(tune: &Attribute) -> Result<Space> {
    let values: Vec<_> = tune
        .parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)?
        .into_iter()
        .collect();
    match &values[..] {
        [] => Err(Error::new_spanned(tune, "list the values to try, as in `#[tune(128, 256)]`")),
        [Expr::Closure(closure)] => {
            let tensors = closure.inputs.iter().map(plain_name).collect::<Result<_>>()?;
            Ok(Space::OfShapes(Box::new(closure.clone()), tensors))
        }
        _ => Ok(Space::Values(values)),
    }
}

fn plain_name(pattern: &Pat) -> Result<Ident> {
    match pattern {
        Pat::Ident(binding) => Ok(binding.ident.clone()),
        _ => Err(Error::new_spanned(pattern, "this must be a plain name")),
    }
}

fn take(attrs: &mut Vec<Attribute>, name: &str) -> Option<Attribute> {
    attrs.iter().position(|attr| attr.path().is_ident(name)).map(|at| attrs.remove(at))
}

fn is_tensor(name: &Ident) -> bool {
    name == "In" || name == "Weights" || name == "Out"
}

/// A constant parses as a type too, but its name is in capitals.
fn is_dtype(argument: &GenericArgument) -> bool {
    let GenericArgument::Type(ty) = argument else { return false };
    last_segment(ty).is_some_and(|(name, _)| name.to_string().starts_with(char::is_lowercase))
}
