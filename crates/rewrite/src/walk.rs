//! The one pass over the tokens, which keeps track of scopes and hands each construct to its module.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use crate::declarator::is_attribute;
use crate::device_code::{DeviceCode, casts_pointer, divides, functions_divide};
use crate::edits::Edits;
use crate::kernel::{Kernel, Traits};
use crate::linkage::{Declaration, Linkage};
use crate::lockstep::Lockstep;
use crate::merged::Merged;
use crate::rejoin::{Function, WarpFunctions};
use crate::signals::Signals;
use crate::tokens::Tokens;
use crate::variable::Variables;
use crate::{Error, Family, Options, launch, refusal, shared};

/// An open brace.
struct Scope {
    is_namespace: bool,
    /// Equal for the several blocks of one namespace.
    identity: u64,
    /// Names here are not mangled.
    is_c: bool,
}

pub struct Outcome {
    pub edits: Edits,
    /// Whether any device code does.
    pub casts_pointers: bool,
}

struct Walk<'t, 'a> {
    tokens: &'t Tokens<'a>,
    family: Family,
    is_code_object: bool,
    edits: Edits,
    scopes: Vec<Scope>,
    /// The `{` of the namespace whose head was just read, and its name.
    next_namespace: Option<(usize, Vec<u8>)>,
    device_code: Option<DeviceCode<'a>>,
    warp_functions: WarpFunctions<'a>,
    signals: Option<Signals<'a>>,
    /// Qualifiers before this token belong to a declaration that was already read.
    declared: usize,
    /// The `extern __shared__` arrays of each scope, which may be declared again.
    dynamic_arrays: HashSet<(u64, &'a [u8])>,
    /// Those that may wait for other threads.
    functions: Vec<Function<'a>>,
    /// The `{` of each kernel that was taken to call no warp function.
    unwaiting_kernels: Vec<usize>,
    lockstep: Lockstep<'a>,
    /// None if files share their device code, or if no other is linked with this.
    linkage: Option<Linkage<'a>>,
    merged: Merged<'a>,
    casts_pointers: bool,
    /// Whether any that a kernel may call does.
    functions_divide: bool,
    has_local_shared: bool,
}

pub fn rewrite(tokens: &Tokens, options: Options) -> Result<Outcome, Error> {
    let (mut walk, found) = walk_once(tokens, options, WarpFunctions::new())?;
    // A kernel's shape depends on whether it waits, which a function defined later may decide.
    if walk.unwaiting_kernels.iter().any(|&body| found.are_called(tokens, body)) {
        walk = walk_once(tokens, options, found)?.0;
    }
    Ok(Outcome { edits: walk.edits, casts_pointers: walk.casts_pointers })
}

/// Takes the warp functions that are known beforehand, and returns all of them.
fn walk_once<'t, 'a>(
    tokens: &'t Tokens<'a>,
    options: Options,
    warp_functions: WarpFunctions<'a>,
) -> Result<(Walk<'t, 'a>, WarpFunctions<'a>), Error> {
    let mut walk = Walk {
        tokens,
        family: options.family,
        is_code_object: options.is_code_object,
        edits: Edits::default(),
        scopes: Vec::new(),
        next_namespace: None,
        device_code: None,
        warp_functions,
        signals: None,
        declared: 0,
        dynamic_arrays: HashSet::new(),
        functions: Vec::new(),
        unwaiting_kernels: Vec::new(),
        lockstep: Lockstep::default(),
        linkage: (!options.shares_device_code && !options.is_code_object).then(|| Linkage::new(tokens)),
        merged: Merged::default(),
        casts_pointers: false,
        functions_divide: options.shares_device_code || functions_divide(tokens),
        has_local_shared: options.shares_device_code || shared::any_stays_local(tokens),
    };
    for at in 0..tokens.len() {
        walk.visit(at)?;
        if tokens.out_of_fuel() {
            return Err(tokens.error(at, ""));
        }
    }
    if let Some(linkage) = &walk.linkage {
        walk.merged.keep_apart(tokens, &mut walk.edits, linkage);
    }
    let found = WarpFunctions::rewrite_all(tokens, &mut walk.edits, &walk.functions);
    if tokens.out_of_fuel() {
        return Err(tokens.error(0, ""));
    }
    Ok((walk, found))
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
            b"__host__" => self.edits.replace(at, ""),
            b"friend" | b"extern" => {
                if let Some(linkage) = &mut self.linkage {
                    linkage.note(tokens, at);
                }
            }
            b"template" if self.in_namespace() => self.merged.note_template(tokens, at),
            b"volatile" if self.in_namespace() => self.lockstep.declare(tokens, at),
            // g++ drops these with a warning, and leaves one element of the vector.
            word @ (b"ext_vector_type" | b"__ext_vector_type__" | b"matrix_type")
                if self.family == Family::Gcc && names_attribute(tokens, at) =>
            {
                return Err(refusal::error(
                    tokens,
                    at,
                    &format!("clang's attribute {}", word.escape_ascii()),
                ));
            }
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
        let was_c = self.scopes.last().is_some_and(|scope| scope.is_c);
        let is_c = if is_linkage { self.tokens.is(at - 1, "\"C\"") } else { was_c };
        self.scopes.push(match self.next_namespace.take_if(|(open, _)| *open == at) {
            Some((_, name)) => {
                let identity = BuildHasherDefault::<DefaultHasher>::default().hash_one((outer, name));
                Scope { is_namespace: true, identity, is_c }
            }
            None if is_linkage => Scope { is_namespace: true, identity: outer, is_c },
            None => Scope { is_namespace: false, identity: at as u64 + 1, is_c: false },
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
        let code = start..tokens.partner(body);
        self.casts_pointers |= (body..code.end).any(|at| casts_pointer(tokens, at));
        let is_kernel = tokens.is(marker, "__global__");
        let name = tokens.declarator(tokens.template_heads(start).1, false).name;
        let is_callable = !name.is_empty() && tokens.is(name.end, "(") && !is_kernel;
        let function = Function { name: is_callable.then(|| tokens.plain_name(name)), is_kernel, body };
        self.lockstep.check(tokens, &mut self.edits, function.name, code);
        if may_yield {
            self.warp_functions.note(tokens, function);
            self.functions.push(function);
        }
    }

    fn kernel(&mut self, marker: usize) -> Result<(), Error> {
        self.edits.replace(marker, "");
        if marker < self.declared {
            return Ok(());
        }
        if let Some(kernel) = Kernel::read(self.tokens, marker)? {
            let may_wait = self.warp_functions.are_called(self.tokens, kernel.body);
            let signals = self.signals.get_or_insert_with(|| Signals::find(self.tokens));
            let signals = signals.are_in(self.tokens, marker..self.tokens.partner(kernel.body));
            let file = self.linkage.as_ref().map_or(0, Linkage::file);
            let divides = self.functions_divide || divides(self.tokens, kernel.body);
            let (has_local_shared, is_listed) = (self.has_local_shared, self.is_code_object);
            let traits = Traits { signals, divides, has_local_shared, file, is_listed };
            kernel.rewrite(self.tokens, &mut self.edits, may_wait, traits);
            self.enter_device_code(marker, kernel.body);
            self.unwaiting_kernels.extend((!may_wait).then_some(kernel.body));
        }
        Ok(())
    }

    fn device_declaration(&mut self, marker: usize) {
        let tokens = self.tokens;
        self.edits.replace(marker, "");
        if marker < self.declared || self.has_neighbour(marker, "__global__") {
            return;
        }
        let variables = Variables::read(tokens, marker);
        let is_local_variable = variables.is_some() && !self.in_namespace();
        if let Some(linkage) = &mut self.linkage
            && (is_local_variable || self.device_code.is_some())
        {
            linkage.note_local(tokens, &Declaration::read(tokens, marker, false, false));
        }
        if self.device_code.is_some() {
            return;
        }
        let (in_namespace, in_c_block) =
            (self.in_namespace(), self.scopes.last().is_some_and(|scope| scope.is_c));
        if let Some(linkage) = self.linkage.as_mut().filter(|_| !is_local_variable) {
            let declaration = Declaration::read(tokens, marker, in_namespace, in_c_block);
            linkage.keep_in_file(tokens, &mut self.edits, &declaration);
            match &variables {
                Some(variables) => self.merged.note_variables(tokens, variables),
                None => self.merged.note_function(tokens, declaration),
            }
        }
        if let Some(variables) = variables {
            if self.in_namespace() {
                variables.register(tokens, &mut self.edits, self.is_code_object);
                if self.is_code_object {
                    variables.require_constant(tokens, &mut self.edits, self.family);
                }
            }
            self.declared = variables.names.first().map_or(marker, |(name, _)| name.start);
        } else if let Some(body) = tokens.function_body(marker) {
            self.enter_device_code(marker, body);
        }
    }

    fn shared(&mut self, marker: usize) -> Result<(), Error> {
        let tokens = self.tokens;
        if !self.has_neighbour(marker, "extern") {
            let (is_static, in_namespace) = (self.has_neighbour(marker, "static"), self.in_namespace());
            // No specifier may come before an `alignas`.
            let mut last = marker;
            while tokens.is(last + 1, "alignas") && tokens.is(last + 2, "(") {
                last = tokens.partner(last + 2);
            }
            self.edits.replace(marker, "");
            self.edits.insert_after(last, if is_static { " thread_local " } else { " static thread_local " });
            shared::rewrite(tokens, &mut self.edits, marker, in_namespace);
            if self.family == Family::Clang {
                shared::refuse_anonymous(tokens, &mut self.edits, last, in_namespace)?;
            }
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

/// Whether the word at `at` is in `__attribute__((…))`, or follows `clang::`.
fn names_attribute(tokens: &Tokens, at: usize) -> bool {
    let list = tokens.statement_start(at);
    tokens.is(at + 1, "(")
        && (tokens.are(list.wrapping_sub(2), &["(", "("]) && is_attribute(tokens.before(list - 2))
            || tokens.are(at.wrapping_sub(2), &["clang", "::"]))
}
