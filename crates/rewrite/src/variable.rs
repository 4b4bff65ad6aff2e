//! `__shared__`, `__device__`, `__constant__` and `__managed__` variables.

use std::ops::Range;

use crate::edits::{Edits, code};
use crate::tokens::Tokens;
use crate::{Error, Family};

/// A declaration of one or more variables.
pub struct Variables {
    /// From the first token to the `;`.
    pub range: Range<usize>,
    /// Each variable's name, and the token after its declarator and initialiser.
    pub names: Vec<(Range<usize>, usize)>,
    is_template: bool,
}

impl Variables {
    /// Reads the declaration around the qualifier at `marker`, unless it declares a function.
    pub fn read(tokens: &Tokens, marker: usize) -> Option<Self> {
        let start = tokens.statement_start(marker);
        let (heads, first) = tokens.template_heads(start);
        let name = tokens.declarator(first, false).name;
        let is_function = |name: &Range<usize>| {
            let first_argument = name.end + 1 + usize::from(matches!(tokens.text(name.end + 1), b"-" | b"&"));
            tokens.is(name.end, "(") && !tokens.is_literal(first_argument)
        };
        if name.is_empty() || is_function(&name) || marker > name.start {
            return None;
        }
        // The name may be inside parentheses, so the search for the end starts outside them.
        let end = tokens.level(marker).find(|&at| tokens.is(at, ";"))?;
        let mut names = Vec::new();
        for (number, item) in tokens.split(first..end).into_iter().enumerate() {
            let name = tokens.declarator(item.start, number > 0).name;
            if !name.is_empty() && !is_function(&name) {
                names.push((name, item.end));
            }
        }
        Some(Self {
            range: start..end,
            names,
            is_template: !heads.is_empty() || tokens.is(start, "template"),
        })
    }

    /// Where the word stands before the first name.
    pub fn specifier(&self, tokens: &Tokens, word: &str) -> Option<usize> {
        let end = self.names.first().map_or(self.range.end, |(name, _)| name.start);
        tokens.level(self.range.start).take_while(|&at| at < end).find(|&at| tokens.is(at, word))
    }

    /// Tells the runtime the address and size of each variable that a namespace defines here, or has it listed.
    pub fn register(&self, tokens: &Tokens, edits: &mut Edits, is_listed: bool) {
        if self.is_template || self.specifier(tokens, "__shared__").is_some() {
            return;
        }
        let is_extern = self.specifier(tokens, "extern").is_some();
        let managed = if self.specifier(tokens, "__managed__").is_some() { "1" } else { "0" };
        for (name, end) in &self.names {
            if is_extern && !(name.end..*end).any(|at| matches!(tokens.text(at), b"=" | b"{")) {
                continue;
            }
            let variable = tokens.join(name.clone());
            if is_listed {
                let function =
                    format!(" __attribute__((used)) static void __hipshare_variable_{}()", name.start);
                let call = code!("list_variable<__builtin_addressof(", variable, "), ", managed, ">()");
                edits.insert_after(self.range.end, code!(function, " { ::__hipshare::cpu::", call, "; }"));
                continue;
            }
            let registration = code!(
                format!(" static ::__hipshare::cpu::VariableRegistration __hipshare_variable_{}", name.start),
                " __attribute__((init_priority(101))) (__builtin_addressof(",
                variable,
                "), sizeof(",
                variable,
                "), \"",
                tokens.before(name.end),
                "\", ",
                managed,
                ");",
            );
            edits.insert_after(self.range.end, registration);
        }
    }

    /// Has the compiler refuse an initialiser that needs a constructor, as hipcc does. A code object would not run it.
    pub fn require_constant(&self, tokens: &Tokens, edits: &mut Edits, family: Family) {
        let has_value = |(name, end): &(Range<usize>, usize)| {
            let is_start = |at| matches!(tokens.text(at), b"=" | b"{" | b"(");
            tokens.level(name.end).take_while(|at| at < end).any(is_start)
                && !tokens.are(end - 2, &["{", "}"])
        };
        // To clang a cast of an address is no constant.
        let casts =
            self.range.clone().any(|at| tokens.are(at, &["*", ")"]) || tokens.is(at, "reinterpret_cast"));
        let word = match family {
            _ if self.specifier(tokens, "constexpr").is_some() || !self.names.iter().all(has_value) => return,
            Family::Gcc => " __constinit ",
            Family::Clang if casts => return,
            Family::Clang => " __attribute__((require_constant_initialization)) ",
        };
        edits.insert_before(tokens.specifiers_start(tokens.template_heads(self.range.start).1), word);
    }

    /// Makes each `extern __shared__ T name[]` a reference to the host thread's buffer.
    pub fn bind_to_dynamic_shared(&self, tokens: &Tokens, edits: &mut Edits) -> Result<(), Error> {
        for (name, end) in &self.names {
            if name.len() != 1 {
                return Err(tokens.error(name.start, "an extern __shared__ array needs a plain name"));
            }
            let variable = tokens.text(name.start);
            edits.replace(name.start, code!("(&", variable, ")"));
            let buffer = code!("*static_cast<decltype(&", variable, ")>(::__hipshareDynamicShared())");
            edits.insert_before(*end, code!(" __attribute__((unused)) = ", buffer));
        }
        Ok(())
    }
}
