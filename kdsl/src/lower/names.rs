//! C identifiers for the user's names, unique among those in scope.

use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Names {
    visible: HashSet<String>,
    /// The visible names that will leave scope, oldest first.
    stack: Vec<String>,
    ever: HashSet<String>,
    /// Where to resume the search for a free suffix, once there are many.
    suffixes: HashMap<String, usize>,
}

impl Names {
    /// A name for the rest of the innermost scope.
    pub fn local(&mut self, wanted: &str) -> String {
        let name = self.pick(wanted, |names, name| names.visible.contains(name));
        self.stack.push(name.clone());
        name
    }

    /// A name for the whole routine. It differs from every name used so far, in scope or not.
    pub fn global(&mut self, wanted: &str) -> String {
        self.pick(wanted, |names, name| names.ever.contains(name))
    }

    pub fn is_visible(&self, name: &str) -> bool {
        self.visible.contains(name)
    }

    fn pick(&mut self, wanted: &str, taken: impl Fn(&Self, &str) -> bool) -> String {
        let base = identifier(wanted);
        let is_helper = crate::print::PREFIXES.iter().any(|prefix| base.starts_with(prefix));
        let base = if is_helper { format!("t_{base}") } else { base };
        let joint = if base.ends_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
        let spell = |n: usize| if n == 1 { base.clone() } else { format!("{base}{joint}{n}") };
        let resume = self.suffixes.get(&base).copied().unwrap_or(10);
        let free = |&n: &usize| !taken(self, &spell(n)) && !crate::print::is_reserved(&spell(n));
        let suffix = (1..10).chain(resume..).find(free).expect("some suffix is free");
        let name = spell(suffix);
        self.suffixes.insert(base, resume.max(suffix));
        self.visible.insert(name.clone());
        self.ever.insert(name.clone());
        name
    }

    pub fn mark(&self) -> usize {
        self.stack.len()
    }

    /// Ends the scope of the local names made since `mark`.
    pub fn release(&mut self, mark: usize) {
        self.stack.drain(mark..).for_each(|name| _ = self.visible.remove(&name));
    }
}

/// Lower-case ASCII with no leading underscore, which no macro of a C compiler is.
pub fn identifier(name: &str) -> String {
    let letter = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let name: String = name.chars().map(letter).collect();
    let name = name.trim_start_matches('_');
    let has_letter = name.starts_with(|c: char| c.is_ascii_alphabetic());
    if has_letter { name.into() } else { format!("t{name}") }
}
