//! Tells the trace the name of each variable that a `let` or a `for` binds.

use syn::{
    Block, ExprForLoop, Ident, Item, Pat, PatIdent, Stmt,
    ext::IdentExt,
    parse_quote,
    visit_mut::{self, VisitMut},
};

pub fn record_names(body: &mut Block) {
    Namer.visit_block_mut(body);
    let import = parse_quote! {
        #[allow(unused_imports)]
        use ::kdsl::__private::{NameIt as _, NameNothing as _};
    };
    body.stmts.insert(0, import);
}

struct Namer;

impl VisitMut for Namer {
    fn visit_block_mut(&mut self, block: &mut Block) {
        visit_mut::visit_block_mut(self, block);
        for mut stmt in std::mem::take(&mut block.stmts) {
            let names = match &mut stmt {
                Stmt::Local(local) if local.init.is_some() && local.attrs.is_empty() => {
                    name_each(&mut local.pat)
                }
                _ => Vec::new(),
            };
            block.stmts.push(stmt);
            block.stmts.extend(names);
        }
    }

    fn visit_expr_for_loop_mut(&mut self, each: &mut ExprForLoop) {
        visit_mut::visit_expr_for_loop_mut(self, each);
        each.body.stmts.splice(..0, name_each(&mut each.pat));
    }

    /// A nested function may be called where nothing is being traced.
    fn visit_item_mut(&mut self, _: &mut Item) {}
}

fn name_each(pattern: &mut Pat) -> Vec<Stmt> {
    let mut bindings = Bindings(Vec::new());
    bindings.visit_pat_mut(pattern);
    let name = |ident: &Ident| {
        let text = ident.unraw().to_string();
        parse_quote!((&::kdsl::__private::Naming(&#ident)).name(#text);)
    };
    bindings.0.iter().map(name).collect()
}

struct Bindings(Vec<Ident>);

impl VisitMut for Bindings {
    fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
        // `None` parses as a binding too.
        if !binding.ident.to_string().starts_with(|c: char| c.is_uppercase() || c == '_') {
            self.0.push(binding.ident.clone());
        }
    }
}
