//! Recognises types by their spelling, which is all that a macro sees.

use syn::{GenericArgument, Ident, PathArguments, Type};

pub fn is(ty: &Type, name: &str) -> bool {
    last_segment(ty).is_some_and(|(ident, _)| ident == name)
}

/// A type's own name, and its first generic argument.
pub fn last_segment(ty: &Type) -> Option<(&Ident, Option<&GenericArgument>)> {
    let Type::Path(path) = ty else { return None };
    let segment = path.path.segments.last()?;
    let PathArguments::AngleBracketed(generics) = &segment.arguments else {
        return Some((&segment.ident, None));
    };
    Some((&segment.ident, generics.args.first()))
}

/// The `T` of an `Option<T>`, or else the type itself, and whether it was an `Option`.
pub fn without_option(ty: &Type) -> (&Type, bool) {
    match last_segment(ty) {
        Some((outer, Some(GenericArgument::Type(inner)))) if outer == "Option" => (inner, true),
        _ => (ty, false),
    }
}
