//! What an `#[operator]` struct declares, from its fields' types and attributes.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{
    Attribute, Error, Expr, Ident, ItemStruct, LitInt, LitStr, Meta, Result, Token, Type,
    bracketed,
    parse::{ParseStream, Parser},
    punctuated::Punctuated,
    spanned::Spanned,
};

use crate::types::{is, without_option};

#[derive(Default)]
pub struct Declaration {
    pub name: Option<LitStr>,
    pub onnx: Option<LitStr>,
    pub backward: Option<Type>,
    pub refuses: Vec<(Ident, Expr)>,
    /// The field that holds another operator, whose parameters and tunables this one has too.
    pub shared: Option<(Ident, Type)>,
    pub params: Vec<Param>,
    pub tensors: Vec<Tensor>,
    pub tunables: Vec<Tunable>,
}

pub struct Param {
    pub name: Ident,
    pub docs: Vec<Attribute>,
    /// `None` for an `AnyFloat`, which is no field.
    pub ty: Option<Type>,
    pub default: Option<Expr>,
    /// The earlier parameter whose value it takes by default, on a command line.
    pub leader: Option<Ident>,
    /// The builder calls on the harness's `Param` that its attributes stand for.
    pub calls: TokenStream,
}

pub struct Tensor {
    pub name: Ident,
    pub docs: Vec<Attribute>,
    pub role: Ident,
    pub is_optional: bool,
    /// More than one if each has a `when`.
    pub layouts: Vec<Layout>,
    pub values: Option<Expr>,
}

pub struct Layout {
    pub dtype: Ident,
    /// As the harness spells them: `...rows`, `4*width`.
    pub dims: Vec<String>,
    /// The parameters among their factors.
    pub sizes: Vec<Ident>,
    pub flags: Vec<Ident>,
    pub in_place: Option<Ident>,
    /// The formula whose tensor it is.
    pub of: Option<Ident>,
    /// A parameter, and the values for which the tensor exists.
    pub when: Option<(Ident, Expr)>,
}

pub struct Tunable {
    pub name: Ident,
    pub ty: Type,
    /// The values to try on a GPU, and on a CPU.
    pub values: [Vec<Expr>; 2],
}

const PARAM_ATTRIBUTES: [&str; 9] =
    ["default", "follows", "range", "dynamic", "up_to", "one_of", "example", "inferred", "added"];
const FLAGS: [&str; 4] = ["usual", "any_float", "broadcast", "packed"];

pub fn declaration(arguments: TokenStream, item: &ItemStruct) -> Result<Declaration> {
    let mut all = Declaration::default();
    (|input: ParseStream| header(input, &mut all)).parse2(arguments)?;
    if !item.generics.params.is_empty() {
        return Err(Error::new_spanned(&item.generics, "an operator can't be generic"));
    }
    for field in &item.fields {
        let name =
            field.ident.clone().ok_or_else(|| Error::new(field.span(), "name each field"))?;
        if ["workspace", "target", "with", "without", "new", "plan"].iter().any(|word| name == word)
        {
            return Err(Error::new_spanned(name, "this name is taken; choose another"));
        }
        let (docs, attrs): (Vec<_>, Vec<_>) =
            field.attrs.iter().cloned().partition(|attr| attr.path().is_ident("doc"));
        let find = |word: &str| attrs.iter().find(|attr| attr.path().is_ident(word));
        let (inner, is_optional) = without_option(&field.ty);
        let role = ["Input", "Output", "State"].into_iter().find(|role| is(inner, role));
        if let Some(role) = role {
            only(&attrs, &["tensor", "values"])?;
            let layouts = attrs.iter().filter(|attr| attr.path().is_ident("tensor"));
            let layouts =
                layouts.map(|attr| attr.parse_args_with(layout)).collect::<Result<Vec<_>>>()?;
            if layouts.is_empty() {
                let message = "give its dtype and shape, as in `#[tensor(f32[rows, hidden])]`";
                return Err(Error::new_spanned(name, message));
            }
            let values = find("values").map(Attribute::parse_args).transpose()?;
            let role = Ident::new(role, inner.span());
            all.tensors.push(Tensor { name, docs, role, is_optional, layouts, values });
        } else if let Some(tune) = find("tune") {
            only(&attrs, &["tune"])?;
            all.tunables.push(Tunable { name, ty: field.ty.clone(), values: space(tune)? });
        } else if let Some(shares) = find("shares") {
            only(&attrs, &["shares"])?;
            if all.shared.replace((name, field.ty.clone())).is_some() {
                return Err(Error::new_spanned(shares, "only one field can have `#[shares]`"));
            }
        } else {
            let param = param(name, docs, &field.ty, &attrs, &all.params)?;
            all.params.push(param);
        }
    }
    Ok(all)
}

/// `"name", onnx = "…", backward = Type, refuses(tensor = "why")`.
fn header(input: ParseStream, all: &mut Declaration) -> Result<()> {
    let expected = |_| input.error("name the operator, as in `#[operator(\"layer-norm\")]`");
    all.name = Some(input.parse().map_err(expected)?);
    if input.parse::<Option<Token![,]>>()?.is_none() {
        return Ok(());
    }
    let options = syn::meta::parser(|meta| {
        if meta.path.is_ident("onnx") {
            all.onnx = Some(meta.value()?.parse()?);
        } else if meta.path.is_ident("backward") {
            all.backward = Some(meta.value()?.parse()?);
        } else if meta.path.is_ident("refuses") {
            meta.parse_nested_meta(|refused| {
                all.refuses
                    .push((refused.path.require_ident()?.clone(), refused.value()?.parse()?));
                Ok(())
            })?;
        } else {
            return Err(meta.error("expected `onnx`, `backward` or `refuses`"));
        }
        Ok(())
    });
    options.parse2(input.parse()?)
}

fn only(attrs: &[Attribute], known: &[&str]) -> Result<()> {
    match attrs.iter().find(|attr| !known.iter().any(|word| attr.path().is_ident(word))) {
        Some(attr) => {
            Err(Error::new_spanned(attr, format!("this field takes only {}", known.join(", "))))
        }
        None => Ok(()),
    }
}

fn param(
    name: Ident,
    docs: Vec<Attribute>,
    ty: &Type,
    attrs: &[Attribute],
    earlier: &[Param],
) -> Result<Param> {
    only(attrs, &PARAM_ATTRIBUTES)?;
    let ty = Some(ty.clone()).filter(|ty| !is(ty, "AnyFloat"));
    let mut param =
        Param { name, docs, ty, default: None, leader: None, calls: TokenStream::new() };
    let is_earlier = |name: &&Ident| earlier.iter().any(|param| param.name == **name);
    for attr in attrs {
        let (word, ty) = (attr.path().require_ident()?, &param.ty);
        let list = || attr.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        let call = match &*word.to_string() {
            "default" | "follows" => {
                let value: Expr = attr.parse_args()?;
                let named =
                    if let Expr::Path(path) = &value { path.path.get_ident() } else { None };
                param.leader = named.filter(is_earlier).cloned();
                // `new` can default one size to another only if that is one of its arguments, which
                // no setter changes afterwards.
                let is_given = |of: &Param| of.default.is_none() && of.leader.is_none();
                let leader = earlier.iter().find(|of| Some(&of.name) == named);
                if leader.is_some_and(is_given) && ty.as_ref().is_some_and(|ty| is(ty, "usize")) {
                    param.default = Some(value.clone());
                }
                match &param.leader {
                    Some(leader) if word == "follows" => {
                        quote!(.following(stringify!(#leader)))
                    }
                    Some(leader) => quote!(.or_like(stringify!(#leader))),
                    None if word == "follows" => {
                        return Err(Error::new_spanned(value, "name an earlier parameter"));
                    }
                    None => {
                        let ty = ty.as_ref().map_or(quote!(::kdsl::DType), |ty| quote!(#ty));
                        param.default = Some(value.clone());
                        quote!(.or::<#ty>(#value))
                    }
                }
            }
            "range" => attr.parse_args().map(|range: Expr| quote!(.range::<#ty>(#range)))?,
            "example" => list().map(|values| quote!(.examples::<#ty>(&[#values])))?,
            "one_of" => {
                let words =
                    attr.parse_args_with(Punctuated::<Ident, Token![,]>::parse_terminated)?;
                let words = words.iter();
                quote!(.one_of(&[#(stringify!(#words)),*]))
            }
            _ => attr.meta.require_path_only().map(|_| quote!(.#word()))?,
        };
        param.calls.extend(call);
    }
    Ok(param)
}

/// A number, a size parameter, or a sum of those in parentheses.
fn factor(input: ParseStream, sizes: &mut Vec<Ident>) -> Result<String> {
    if input.peek(LitInt) {
        return Ok(input.parse::<LitInt>()?.base10_parse::<usize>()?.to_string());
    }
    if !input.peek(syn::token::Paren) {
        sizes.push(input.parse()?);
        return Ok(sizes[sizes.len() - 1].to_string());
    }
    let inside;
    syn::parenthesized!(inside in input);
    let mut terms = Vec::new();
    while terms.is_empty() || inside.parse::<Option<Token![+]>>()?.is_some() {
        terms.push(factor(&inside, sizes)?);
    }
    Ok(format!("({})", terms.join("+")))
}

/// `dtype[..rows, 4 * width], usual, in_place = x, when(rung in DENSE)`.
fn layout(input: ParseStream) -> Result<Layout> {
    let (dtype, inside) = (input.parse()?, {
        let inside;
        bracketed!(inside in input);
        inside
    });
    let (dims, sizes, flags) = Default::default();
    let mut layout = Layout { dtype, dims, sizes, flags, in_place: None, of: None, when: None };
    while !inside.is_empty() {
        let is_leading = layout.dims.is_empty() && inside.parse::<Option<Token![..]>>()?.is_some();
        let mut factors = Vec::new();
        while factors.is_empty() || inside.parse::<Option<Token![*]>>()?.is_some() {
            factors.push(factor(&inside, &mut layout.sizes)?);
        }
        layout.dims.push(format!("{}{}", if is_leading { "..." } else { "" }, factors.join("*")));
        if !inside.is_empty() && inside.parse::<Token![,]>().is_err() {
            return Err(inside.error("a dimension is a number, a parameter, or a product of those; put a sum in parentheses, and set any other shape in `Op::adjust`"));
        }
    }
    if layout.dims.is_empty() {
        return Err(
            inside.error("a tensor has at least one dimension; write `[1]` for one element")
        );
    }
    while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
        let word: Ident = input.parse()?;
        if word == "in_place" {
            input.parse::<Token![=]>()?;
            layout.in_place = Some(input.parse()?);
        } else if word == "of" {
            input.parse::<Token![=]>()?;
            layout.of = Some(input.parse()?);
        } else if word == "when" {
            let inside;
            syn::parenthesized!(inside in input);
            let (param, _, values) =
                (inside.parse()?, inside.parse::<Token![in]>()?, inside.parse()?);
            layout.when = Some((param, values));
        } else if FLAGS.iter().any(|flag| word == flag) {
            layout.flags.push(word);
        } else {
            return Err(Error::new_spanned(
                word,
                format!("expected in_place, of, when, {}", FLAGS.join(", ")),
            ));
        }
    }
    Ok(layout)
}

/// `#[tune]`, `#[tune(1, 2)]` or `#[tune(gpu = [1, 2], cpu = [4])]`.
fn space(tune: &Attribute) -> Result<[Vec<Expr>; 2]> {
    let mut values = [Vec::new(), Vec::new()];
    if matches!(tune.meta, Meta::Path(_)) {
        return Ok(values);
    }
    for item in tune.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)? {
        let Expr::Assign(assign) = &item else {
            values.iter_mut().for_each(|values| values.push(item.clone()));
            continue;
        };
        let is_word = |word| matches!(&*assign.left, Expr::Path(left) if left.path.is_ident(word));
        match (["gpu", "cpu"].into_iter().position(is_word), &*assign.right) {
            (Some(device), Expr::Array(list)) => values[device].extend(list.elems.iter().cloned()),
            _ => return Err(Error::new_spanned(item, "expected `gpu = [..]` or `cpu = [..]`")),
        }
    }
    Ok(values)
}
