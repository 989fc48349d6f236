//! Merges the variables that successive iterations of a Rust loop declared into one array:
//! `words[3]`, not `words4`. Its indices are all constants, so the C compiler still keeps it in
//! registers.

use std::collections::HashMap;

use crate::{
    Location,
    thread::{Expr, Kind, Node, Stmt, Storage, Type},
};

/// What the members of an array have in common.
#[derive(PartialEq, Eq, Hash)]
struct Family {
    stem: String,
    at: Location,
    ty: Type,
    dims: Vec<usize>,
    storage: Storage,
}

/// The array of each variable that has joined one, and its place there.
type Members = HashMap<String, (String, usize)>;

/// `nested` says whether a member may be an array itself, which needs all its loops unrolled.
pub fn gather(body: &mut Vec<Stmt>, nested: bool) {
    block(body, nested, &mut Members::new());
}

fn family(stmt: &Stmt, nested: bool) -> Option<(Family, String)> {
    let (name, ty, dims, storage) = match &stmt.kind {
        Kind::Let(name, value) => (name, value.ty, Vec::new(), Storage::Registers),
        Kind::Declare { name, ty, dims, storage } if nested => (name, *ty, dims.clone(), *storage),
        _ => return None,
    };
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_');
    let stem = stem.trim_end_matches(|c: char| c.is_ascii_digit()).into();
    Some((Family { stem, at: stmt.at?, ty, dims, storage }, name.clone()))
}

fn block(body: &mut Vec<Stmt>, nested: bool, members: &mut Members) {
    let mut families: HashMap<Family, Vec<String>> = HashMap::new();
    for (family, name) in body.iter().filter_map(|stmt| family(stmt, nested)) {
        families.entry(family).or_default().push(name);
    }
    let mut joined: HashMap<String, usize> = HashMap::new();
    for mut stmt in std::mem::take(body) {
        visit(&mut stmt.kind, nested, members);
        let found = family(&stmt, nested).filter(|(family, _)| families[family].len() > 1);
        let Some((family, name)) = found else {
            body.push(stmt);
            continue;
        };
        let (names, Family { ty, dims, storage, .. }) = (&families[&family], &family);
        let (array, place) =
            (&names[0], *joined.entry(names[0].clone()).and_modify(|n| *n += 1).or_default());
        if place == 0 {
            let (name, dims) = (array.clone(), [&[names.len()], &dims[..]].concat());
            body.push(Stmt {
                kind: Kind::Declare { name, ty: *ty, dims, storage: *storage },
                ..stmt
            });
        }
        if let Kind::Let(_, value) = stmt.kind {
            let kind = Kind::Assign(Expr::name(array, *ty).at(place.into()), None, value);
            body.push(Stmt { kind, at: stmt.at });
        }
        members.insert(name, (array.clone(), place));
    }
    families.values().flatten().for_each(|name| _ = members.remove(name));
}

fn visit(kind: &mut Kind, nested: bool, members: &mut Members) {
    match kind {
        Kind::Let(_, value) | Kind::Do(value) => rename(value, members),
        Kind::Assign(place, _, value) => {
            [place, value].into_iter().for_each(|e| rename(e, members))
        }
        Kind::For { range, step, body, .. } => {
            range.iter_mut().chain([step]).for_each(|bound| rename(bound, members));
            block(body, nested, members);
        }
        Kind::If(condition, then, otherwise) => {
            rename(condition, members);
            [then, otherwise].into_iter().for_each(|side| block(side, nested, members));
        }
        Kind::Declare { .. } | Kind::Break | Kind::Return => {}
    }
}

fn rename(expr: &mut Expr, members: &Members) {
    match &mut *expr.node {
        Node::Name(name) if let Some((array, place)) = members.get(name) => {
            *expr = Expr::name(array, expr.ty).at((*place).into());
        }
        node => node.children_mut().into_iter().for_each(|child| rename(child, members)),
    }
}
