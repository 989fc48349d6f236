//! The macros' parsers, on wrong and on mangled input. `tests/ui/` checks where errors point.

use proc_macro2::TokenStream;
use syn::Result;

use crate::{expand, operator};

fn expand_kernel(item: &str) -> Result<TokenStream> {
    expand::kernel(syn::parse_str(item)?)
}

fn expand_operator(arguments: &str, item: &str) -> Result<TokenStream> {
    operator::operator(syn::parse_str(arguments)?, syn::parse_str(item)?)
}

#[track_caller]
fn assert_refused(result: Result<TokenStream>, wanted: &str) {
    let message = result.expect_err(wanted).to_string();
    assert!(message.contains(wanted), "`{message}` lacks `{wanted}`");
}

#[test]
fn an_array_of_tensors_has_1_to_26() {
    let array = |len: &str| expand_kernel(&format!("fn f(w: [Option<In<2>>; {len}]) {{}}"));
    assert!(array("26").unwrap().to_string().contains("\"w_z\""));
    for len in ["0", "27", "N", "99999999999999999999999"] {
        assert_refused(array(len), "a number from 1 to 26");
    }
}

#[test]
fn an_array_of_outputs_is_not_in_place() {
    let item = "fn f(x: In<1>, #[in_place(x)] y: [Option<Out<1>>; 2]) {}";
    assert_refused(expand_kernel(item), "on one output, not on an array");
}

#[test]
fn an_operator_refuses_wrong_fields() {
    for (fields, wanted) in [
        ("plan: usize", "this name is taken"),
        ("#[follows(m)] n: usize", "name an earlier parameter"),
        ("#[tune(tpu = [1])] n: usize", "expected `gpu = [..]` or `cpu = [..]`"),
        ("#[tune(1)] #[dynamic] n: usize", "this field takes only tune"),
        ("#[shares] #[dynamic] a: A", "this field takes only shares"),
        ("#[shares] a: A, #[shares] b: B", "only one field can have `#[shares]`"),
        ("#[tensor(f32[])] x: Input", "at least one dimension"),
        ("#[tensor(f32[1], often)] x: Input", "expected in_place, of, when"),
        ("#[tensor(f32[1], in_place = y)] z: Output", "`in_place` names an `Input`"),
        ("#[tensor(f32[1, 1], of = f)] x: Input", "a formula's tensor is a matrix"),
    ] {
        let item = format!("struct Op {{ {fields}, #[tensor(f32[1])] y: Output }}");
        assert_refused(expand_operator("\"op\"", &item), wanted);
    }
}

#[test]
fn an_operator_refuses_a_wrong_outline() {
    assert_refused(expand_operator("\"op\", torch = 1", "struct Op {}"), "expected `onnx`");
    assert_refused(expand_operator("\"op\"", "struct Op<T> {}"), "can't be generic");
    assert_refused(expand_operator("\"op\"", "struct Op(usize);"), "name each field");
    let with_field = syn::parse_str("enum Kind { A(usize) }").unwrap();
    assert_refused(operator::choice(&with_field), "has no fields");
}

/// Every text that differs from `text` by one word, which is dropped or replaced.
fn mutants(text: &str) -> Vec<String> {
    const OTHERS: [&str; 9] =
        ["", "r#type", "0", "99999999999999999999999", "()", "x", "Out", "..", ","];
    let (words, mut all): (Vec<_>, _) = (text.split_whitespace().collect(), Vec::new());
    for at in 0..words.len() {
        all.extend(
            OTHERS.map(|other| [&words[..at], &[other], &words[at + 1..]].concat().join(" ")),
        );
    }
    all
}

/// Expands each mutant of a correct text. None may panic, and both outcomes must occur.
fn assert_survives(text: &str, expand: impl Fn(&str) -> Result<TokenStream>) {
    expand(text).unwrap();
    let mutants = mutants(text);
    let accepted = mutants.iter().filter(|mutant| expand(mutant).is_ok()).count();
    assert!(0 < accepted && accepted < mutants.len());
}

#[test]
fn a_mangled_kernel_is_expanded_or_refused() {
    let item = "fn add ( x : In < 2 > , w : [ Option < Weights < 1 > > ; 2 ] ,
        #[ in_place ( x ) ] y : Out < 2 > , by : Scalar < f32 > , #[ tune ( 1 , 2 ) ] m : usize ,
        #[ tune ( | x | 1 .. x [ 0 ] ) ] n : usize ) { let ( a , b ) = x ; for k in a { } }";
    assert_survives(item, expand_kernel);
}

#[test]
fn a_mangled_operator_is_expanded_or_refused() {
    let item = "struct Op { #[ dynamic ] #[ example ( 1 , 2 ) ] m : usize ,
        #[ default ( m ) ] #[ range ( 1 .. 9 ) ] n : usize , #[ one_of ( f16 ) ] dtype : DType ,
        #[ tensor ( dtype [ .. m , 2 * ( n + 1 ) ] , usual , when ( n in [ 1 ] ) ) ] x : Input ,
        #[ tensor ( f32 [ m ] , in_place = x ) ] y : Option < Output > ,
        #[ tune ( 1 , gpu = [ 2 ] ) ] block : usize }";
    let arguments = "\"op\" , onnx = \"Op\" , backward = Back , refuses ( z = \"why\" )";
    assert_survives(item, |item| expand_operator(arguments, item));
    assert_survives(arguments, |arguments| expand_operator(arguments, item));
}
