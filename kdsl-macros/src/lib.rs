//! The attribute macros of kdsl. Use them through `kdsl` and `kdsl-ops`.

mod expand;
mod naming;
mod operator;
mod signature;
#[cfg(test)]
mod tests;
mod types;

use proc_macro::TokenStream;
use quote::ToTokens;
use syn::{ItemEnum, ItemFn, ItemStruct, parse::Nothing, parse_macro_input};

/// Makes a function a kernel.
///
/// `fn add_rows(..)` gains a struct `AddRows`, whose fields are its constexprs, and whose `bind`
/// takes its other parameters in order and gives something to launch or compile.
///
/// | Parameter | Is |
/// |---|---|
/// | `In<N>`, `Weights<N>`, `Out<N>`, or an `Option` of one | A tensor of `N` dimensions. |
/// | `w: [Option<In<N>>; 2]` | The optional tensors `w_a` and `w_b`. |
/// | `#[in_place(x)] y: Out<N>` | An output that may be the same tensor as `x`. |
/// | `Scalar<f32>`, `Scalar<i32>` | A number passed at the launch. |
/// | `#[tune(1, 2, 4)] n: usize` | A constexpr with the values that tuning tries. |
/// | `#[tune(\|x\| 1..=x[0])] n: usize` | The same, from the shapes of the tensors named. |
/// | Anything else that is `Clone + Debug + Eq + Hash` | A constexpr. |
#[proc_macro_attribute]
pub fn kernel(args: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(args as Nothing);
    let function = parse_macro_input!(item as ItemFn);
    expand::kernel(function).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets the names in a function that kernels call reach the emitted source. Without it the function
/// works just the same.
#[proc_macro_attribute]
pub fn helper(args: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(args as Nothing);
    let mut function = parse_macro_input!(item as ItemFn);
    naming::record_names(&mut function.block);
    function.into_token_stream().into()
}

/// Declares an operator. The page of `kdsl_ops::op` has the attributes, and an example.
#[proc_macro_attribute]
pub fn operator(args: TokenStream, item: TokenStream) -> TokenStream {
    let item = parse_macro_input!(item as ItemStruct);
    operator::operator(args.into(), item).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets an enum be an operator's parameter or tunable. `GeluTanh` is spelt `gelu-tanh`.
#[proc_macro_derive(Choice)]
pub fn choice(item: TokenStream) -> TokenStream {
    let item = parse_macro_input!(item as ItemEnum);
    operator::choice(&item).unwrap_or_else(syn::Error::into_compile_error).into()
}
