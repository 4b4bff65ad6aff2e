//! The one pass over the tokens, which keeps track of scopes and hands each construct to its module.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use crate::declarator::is_attribute;
use crate::device_code::DeviceCode;
use crate::edits::Edits;
use crate::kernel::Kernel;
use crate::rejoin::WarpFunctions;
use crate::tokens::Tokens;
use crate::variable::Variables;
use crate::{Error, launch};

/// An open brace.
struct Scope {
    is_namespace: bool,
    /// Equal for the several blocks of one namespace.
    identity: u64,
}

struct Walk<'t, 'a> {
    tokens: &'t Tokens<'a>,
    edits: Edits,
    scopes: Vec<Scope>,
    /// The `{` of the namespace whose head was just read, and its name.
    next_namespace: Option<(usize, Vec<u8>)>,
    device_code: Option<DeviceCode<'a>>,
    warp_functions: WarpFunctions<'a>,
    /// Qualifiers before this token belong to a declaration that was already read.
    declared: usize,
    /// The `extern __shared__` arrays of each scope, which may be declared again.
    dynamic_arrays: HashSet<(u64, &'a [u8])>,
}

pub fn rewrite(tokens: &Tokens) -> Result<Edits, Error> {
    let mut walk = Walk {
        tokens,
        edits: Edits::default(),
        scopes: Vec::new(),
        next_namespace: None,
        device_code: None,
        warp_functions: WarpFunctions::new(),
        declared: 0,
        dynamic_arrays: HashSet::new(),
    };
    for at in 0..tokens.len() {
        walk.visit(at)?;
        if tokens.out_of_fuel() {
            return Err(tokens.error(at, ""));
        }
    }
    Ok(walk.edits)
}

impl Walk<'_, '_> {
    fn visit(&mut self, at: usize) -> Result<(), Error> {
        let tokens = self.tokens;
        match tokens.text(at) {
            b"{" => self.open_scope(at),
            b"}" => {
                self.scopes.pop();
                self.device_code.take_if(|code| code.end <= at);
            }
            b"namespace" => {
                let open = tokens.level(at).find(|&at| matches!(tokens.text(at), b"{" | b";"));
                self.next_namespace = open.map(|open| (open, tokens.join(at + 1..open)));
            }
            b"<" if launch::starts_at(tokens, at) => launch::rewrite(tokens, &mut self.edits, at)?,
            b"__global__" => self.kernel(at)?,
            b"__device__" | b"__constant__" | b"__managed__" => self.device_declaration(at),
            b"__shared__" => self.shared(at)?,
            b"__launch_bounds__" if tokens.is(at + 1, "(") => {
                self.edits.remove(tokens, at..tokens.step(at + 1))
            }
            b"__forceinline__" => {
                let has_inline =
                    ["inline", "__inline", "__inline__"].map(|word| self.has_neighbour(at, word));
                let inline = if has_inline.contains(&true) { "" } else { " inline" };
                self.edits.replace(at, format!("__attribute__((always_inline)){inline}"));
            }
            // The standard library spells the attribute itself this way.
            b"__noinline__" if !matches!(tokens.text(at + 1), b")" | b"," | b"]") => {
                self.edits.replace(at, "__attribute__((noinline))");
            }
            _ => {
                if let Some(code) = &mut self.device_code
                    && tokens.is_word(at)
                    && !self.edits.is_replaced(at)
                {
                    code.visit(tokens, &mut self.edits, at);
                }
            }
        }
        Ok(())
    }

    fn in_namespace(&self) -> bool {
        self.scopes.last().is_none_or(|scope| scope.is_namespace)
    }

    fn scope_identity(&self) -> u64 {
        self.scopes.last().map_or(0, |scope| scope.identity)
    }

    fn open_scope(&mut self, at: usize) {
        let outer = self.scope_identity();
        let is_linkage =
            self.tokens.is_literal(at.wrapping_sub(1)) && self.tokens.before(at - 1) == b"extern";
        self.scopes.push(match self.next_namespace.take_if(|(open, _)| *open == at) {
            Some((_, name)) => {
                let identity = BuildHasherDefault::<DefaultHasher>::default().hash_one((outer, name));
                Scope { is_namespace: true, identity }
            }
            None if is_linkage => Scope { is_namespace: true, identity: outer },
            None => Scope { is_namespace: false, identity: at as u64 + 1 },
        });
    }

    /// Whether `word` is among the words and attributes that stand around the one at `at`.
    fn has_neighbour(&self, at: usize, word: &str) -> bool {
        let tokens = self.tokens;
        let goes_on = |&at: &usize| tokens.is_word(at) || is_attribute(tokens.before(at));
        let previous = |&at: &usize| at.checked_sub(1).map(|at| tokens.partner(at).min(at));
        let before = std::iter::successors(Some(at), previous).take_while(goes_on);
        before.chain(tokens.level(at).take_while(goes_on)).any(|at| tokens.is(at, word))
    }

    fn enter_device_code(&mut self, marker: usize, body: usize) {
        let tokens = self.tokens;
        self.declared = body;
        if self.device_code.is_some() {
            return;
        }
        let start = tokens.statement_start(marker);
        // A constexpr function cannot call the scheduler.
        let may_yield = !tokens.level(start).take_while(|&at| at < body).any(|at| tokens.is(at, "constexpr"));
        self.device_code = Some(DeviceCode::new(tokens, start, body, may_yield));
        if may_yield {
            let name = tokens.declarator(tokens.template_heads(start).1, false).name;
            let is_callable = !name.is_empty() && !tokens.is(marker, "__global__");
            let name = is_callable.then(|| tokens.plain_name(name));
            self.warp_functions.rewrite(tokens, &mut self.edits, name, body);
        }
    }

    fn kernel(&mut self, marker: usize) -> Result<(), Error> {
        self.edits.replace(marker, "");
        if marker < self.declared {
            return Ok(());
        }
        if let Some(kernel) = Kernel::read(self.tokens, marker)? {
            let may_wait = self.warp_functions.calls(self.tokens, kernel.body).next().is_some();
            kernel.rewrite(self.tokens, &mut self.edits, may_wait);
            self.enter_device_code(marker, kernel.body);
        }
        Ok(())
    }

    fn device_declaration(&mut self, marker: usize) {
        let tokens = self.tokens;
        self.edits.replace(marker, "");
        if marker < self.declared || self.device_code.is_some() || self.has_neighbour(marker, "__global__") {
            return;
        }
        if let Some(variables) = Variables::read(tokens, marker) {
            if self.in_namespace() {
                variables.register(tokens, &mut self.edits);
            }
            self.declared = variables.names.first().map_or(marker, |(name, _)| name.start);
        } else if let Some(body) = tokens.function_body(marker) {
            self.enter_device_code(marker, body);
        }
    }

    fn shared(&mut self, marker: usize) -> Result<(), Error> {
        let tokens = self.tokens;
        if !self.has_neighbour(marker, "extern") {
            let is_static = self.has_neighbour(marker, "static");
            self.edits.replace(marker, if is_static { "thread_local" } else { "static thread_local" });
            return Ok(());
        }
        let variables = Variables::read(tokens, marker);
        let variables =
            variables.ok_or_else(|| tokens.error(marker, "expected `extern __shared__ T name[];`"))?;
        let scope = self.scope_identity();
        let is_new =
            |(name, _): &(Range<usize>, usize)| self.dynamic_arrays.insert((scope, tokens.text(name.start)));
        if variables.names.iter().map(is_new).filter(|&new| new).count() == 0 {
            self.edits.remove(tokens, variables.range);
            return Ok(());
        }
        if let Some(at) = variables.specifier(tokens, "extern") {
            self.edits.remove(tokens, at..at + 1 + usize::from(tokens.is_literal(at + 1)));
        }
        self.edits.replace(marker, "static thread_local");
        variables.bind_to_dynamic_shared(tokens, &mut self.edits)
    }
}
