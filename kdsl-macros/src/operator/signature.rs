//! An operator's declaration as the harness reads it.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Error, Expr, ExprLit, Ident, ItemStruct, Lit, Meta, Result};

use super::read::{Declaration, Layout, Param, Tensor, Tunable};

/// The `Declared` impl, given the names of the structs for its arguments and its tunables.
pub fn declared(
    item: &ItemStruct,
    [args, tunables]: [&Ident; 2],
    all: &Declaration,
) -> Result<TokenStream> {
    let (op, signature, checks) = (&item.ident, signature(item, all)?, checks(all)?);
    let params: Vec<_> =
        all.params.iter().filter(|param| param.ty.is_some()).map(|param| &param.name).collect();
    let (shared, shared_type): (Vec<_>, Vec<_>) =
        all.shared.iter().map(|(name, ty)| (name, ty)).unzip();
    let knobs = all.tunables.iter().map(|tunable| &tunable.name);
    let values = all.tensors.iter().filter_map(|Tensor { name, values, .. }| {
        values.as_ref().map(|values| quote!(if input == stringify!(#name) { return #values; }))
    });
    let names = all.tensors.iter().map(|tensor| &tensor.name);
    let at: Vec<_> = (0..all.tensors.len()).collect();
    let fields = all.tensors.iter().enumerate().map(|(at, tensor @ Tensor { name, .. })| {
        match tensor.may_be_absent() {
            true => quote!(#name: tensor(#at)),
            false => quote!(#name: tensor(#at).expect("a required tensor")),
        }
    });
    let count = all.tensors.len();
    Ok(quote! {
        const _: () = {
            use ::kdsl_ops::{harness as __harness, op::Declared as __Declared};

            const _: fn(&#op) = |_op| { #checks };

            #[automatically_derived]
            #[allow(unused_variables)]
            impl __Declared for #op {
                type Args<'a> = #args<'a>;
                type Tunables = #tunables;

                fn signature() -> &'static __harness::Signature {
                    static SIGNATURE: ::std::sync::LazyLock<__harness::Signature> =
                        ::std::sync::LazyLock::new(|| #signature);
                    &SIGNATURE
                }

                fn erased() -> &'static dyn __harness::Operator {
                    static ERASED: ::std::sync::LazyLock<__harness::Erased<#op>> =
                        ::std::sync::LazyLock::new(::std::default::Default::default);
                    &*ERASED
                }

                fn read(value: &dyn Fn(&str) -> __harness::Value) -> Self {
                    Self {
                        #(#shared: <#shared_type as __Declared>::read(value),)*
                        #(#params: __harness::Parameter::read(value(stringify!(#params))),)*
                    }
                }

                fn value(&self, name: &str) -> ::std::option::Option<__harness::Value> {
                    #(if name == stringify!(#params) { return Some(__harness::Parameter::value(self.#params)); })*
                    None #(.or(__Declared::value(&self.#shared, name)))*
                }

                fn values(&self, input: &str) -> ::kdsl_ops::op::Values {
                    #(#values)*
                    ::kdsl_ops::op::Values::normal(1.0)
                }

                fn knobs(choices: &__harness::Choices) -> #tunables {
                    #tunables {
                        target: choices.target(),
                        every_choice: choices.clone(),
                        #(shared: <#shared_type as __Declared>::knobs(choices),)*
                        #(#knobs: choices.knob(stringify!(#knobs)),)*
                    }
                }

                #[inline]
                fn tensor<'a>(args: &Self::Args<'a>, at: usize) -> ::std::option::Option<&'a ::kdsl_ops::op::Tensor> {
                    match at {
                        #(#at => args.#names.into(),)*
                        _ => args.workspace,
                    }
                }

                #[inline]
                fn views<'a>(args: &Self::Args<'a>) -> impl ::std::convert::AsMut<[::std::option::Option<__harness::Borrowed<'a>>]> {
                    [#(Self::tensor(args, #at).map(__harness::Borrowed::new)),*]
                }

                #[inline]
                fn args<'a>(
                    tensor: impl Fn(usize) -> ::std::option::Option<&'a ::kdsl_ops::op::Tensor>,
                ) -> Self::Args<'a> {
                    #args { #(#fields,)* workspace: tensor(#count) }
                }
            }
        };
    })
}

fn signature(item: &ItemStruct, all: &Declaration) -> Result<TokenStream> {
    let Declaration { name, refuses, .. } = all;
    let params = all.params.iter().map(|Param { name, ty, calls, .. }| match ty {
        Some(ty) => quote!(__harness::Param::of::<#ty>(stringify!(#name)) #calls),
        None => quote!(__harness::Param::any_float(stringify!(#name)) #calls),
    });
    let ports = all
        .tensors
        .iter()
        .flat_map(|tensor| tensor.layouts.iter().map(move |layout| port(tensor, layout)));
    let tunables = all.tunables.iter().map(|Tunable { name, ty, values: [gpu, cpu] }| {
        quote!(__harness::TunableSpec::of::<#ty>(stringify!(#name), [&[#(#gpu),*], &[#(#cpu),*]]))
    });
    let shared =
        option(all.shared.as_ref().map(|(_, ty)| quote!(<#ty as __Declared>::signature())));
    let backward = option(all.backward.as_ref().map(|ty| quote!(<#ty as __Declared>::erased)));
    let (onnx, summary) = (option(all.onnx.as_ref().map(|onnx| quote!(#onnx))), summary(item));
    let refuses = refuses.iter().map(|(tensor, why)| quote!((stringify!(#tensor), #why)));
    if all.tensors.iter().all(|tensor| tensor.role == "Input") {
        return Err(Error::new_spanned(&item.ident, "an operator needs an `Output` or a `State`"));
    }
    Ok(quote! {
        __harness::Signature {
            name: #name,
            onnx: #onnx,
            summary: #summary,
            params: vec![#(#params),*],
            tensors: [#(#ports),*].concat(),
            tunables: vec![#(#tunables),*],
            refuses: vec![#(#refuses),*],
            backward: #backward,
        }
        .sharing(#shared)
    })
}

/// The ports of one layout.
fn port(Tensor { name, role, is_optional, .. }: &Tensor, layout: &Layout) -> TokenStream {
    let Layout { dtype, dims, flags, .. } = layout;
    let (in_place, optional) = (layout.in_place.iter(), is_optional.then(|| quote!(.optional())));
    let when =
        layout.when.iter().map(|(param, values)| quote!(.when(stringify!(#param), &#values)));
    let port = quote! {
        __harness::Port::new(stringify!(#name), __harness::TensorRole::#role, stringify!(#dtype), &[#(#dims),*])
            #optional #(.#flags())* #(.in_place(stringify!(#in_place)))* #(#when)*
    };
    layout.of.as_ref().map_or(quote!(vec![#port]), |of| quote!(#port.of(stringify!(#of))))
}

/// Statements that compile only if each name in a layout is a parameter of the right type.
fn checks(all: &Declaration) -> Result<TokenStream> {
    const DTYPES: &str = "bool u8 i8 u16 i16 u32 i32 u64 i64 f16 bf16 f32 f64 e4m3 e5m2";
    let mut checks = TokenStream::new();
    let layouts =
        all.tensors.iter().flat_map(|of| of.layouts.iter().map(|layout| (&of.name, layout)));
    for (name, Layout { dtype, dims, sizes, in_place, of, .. }) in layouts {
        if let Some(of) = of {
            if dims.len() != 2 || !"a b c d da db dc dd".split(' ').any(|slot| name == slot) {
                let message = "a formula's tensor is a matrix, and is `a`, `b`, `c`, `d` or the gradient of one";
                return Err(Error::new_spanned(name, message));
            }
            checks.extend(quote_spanned!(of.span()=> let _: ::kdsl_ops::op::Formula = _op.#of;));
        }
        checks.extend(
            sizes.iter().map(|size| quote_spanned!(size.span()=> let _: usize = _op.#size;)),
        );
        let is_known = DTYPES.split(' ').any(|known| dtype == known)
            || all.params.iter().any(|param| param.name == *dtype);
        if !is_known && all.shared.is_none() {
            return Err(Error::new_spanned(dtype, "this is neither a dtype nor a parameter"));
        }
        let is_input =
            |name: &&Ident| all.tensors.iter().any(|of| of.name == **name && of.role == "Input");
        if let Some(name) = in_place.as_ref().filter(|name| !is_input(name)) {
            return Err(Error::new_spanned(name, "`in_place` names an `Input`"));
        }
    }
    Ok(checks)
}

/// The first paragraph of the docs, without its full stop.
fn summary(item: &ItemStruct) -> String {
    let lines = item.attrs.iter().filter_map(|attr| match &attr.meta {
        Meta::NameValue(doc) if doc.path.is_ident("doc") => match &doc.value {
            Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
            _ => None,
        },
        _ => None,
    });
    lines
        .take_while(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
        .trim_end_matches('.')
        .into()
}

fn option(value: Option<TokenStream>) -> TokenStream {
    value.map_or(quote!(None), |value| quote!(Some(#value)))
}
