//! Finds the kernels that may signal to other work while they run, or wait for its signals.
//!
//! `hipshare check` calls nothing that those do a race. Names are matched by their spelling alone, so some other
//! kernels are taken for such, at the cost of a report.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::statement::statement_end;
use crate::tokens::Tokens;

/// Stands for the operators and lambdas, which any kernel may call with no name.
const NAMELESS: &[u8] = b"";

type Names<'a> = HashSet<&'a [u8]>;

#[derive(Default)]
pub struct Signals<'a> {
    /// The functions that signal, and the variables and types through which one may.
    means: Names<'a>,
    /// Likewise for the use of an update's result. That only takes a number, unless a loop waits by it.
    readers: Names<'a>,
}

/// Whether the word at `at` is a means of signalling in itself.
fn is_means(tokens: &Tokens, at: usize) -> bool {
    const STARTS: [&[u8]; 5] =
        [b"__atomic_", b"__hip_atomic_", b"__scoped_atomic_", b"__sync_", b"__builtin_amdgcn_fence"];
    match tokens.text(at) {
        b"volatile" | b"__volatile__" | b"__threadfence" | b"__threadfence_system" => true,
        word if word.starts_with(b"atomicExch") || word.starts_with(b"atomicCAS") => true,
        word if word.starts_with(b"atomic") => word.starts_with(b"atomic_") || !tokens.is(at + 1, "("),
        word => STARTS.iter().any(|start| word.starts_with(start)),
    }
}

/// Whether the word at `at` is an atomic update whose result is used.
fn is_used_update(tokens: &Tokens, at: usize) -> bool {
    let is_statement = || {
        matches!(tokens.before(at), b";" | b"{" | b"}" | b")" | b"else")
            && tokens.is(tokens.step(at + 1), ";")
            && tokens.before(tokens.partner(at - 1)) != b"="
    };
    tokens.text(at).starts_with(b"atomic") && tokens.is(at + 1, "(") && !is_statement()
}

/// Whether the word at `at` is assigned to, or has its address taken.
fn is_changed(tokens: &Tokens, at: usize) -> bool {
    let next = tokens.level(at + 1).find(|&at| !tokens.is(at, "[")).unwrap_or(at);
    tokens.is_change(next)
        || ["++", "--"].iter().any(|change| at >= 2 && tokens.is_operator(at - 2, change))
        || tokens.before(at) == b"&"
}

/// Whether nothing in the body of a `for` loop has a say in when it ends.
fn is_counted(tokens: &Tokens, head: Range<usize>, mut body: Range<usize>) -> bool {
    let names: Names = head.filter(|&at| tokens.is_word(at)).map(|at| tokens.text(at)).collect();
    !body.any(|at| match tokens.text(at) {
        b"break" | b"return" => true,
        word => names.contains(word) && is_changed(tokens, at),
    })
}

/// Adds the functions that have any of these names in them, and so on.
fn add_users<'a>(names: &mut Names<'a>, users: &HashMap<&'a [u8], Vec<&'a [u8]>>) {
    let mut unseen: Vec<_> = names.iter().copied().collect();
    while let Some(name) = unseen.pop() {
        let callers = users.get(name).into_iter().flatten().copied();
        unseen.extend(callers.filter(|caller| names.insert(caller)));
    }
}

/// The names that the declaration around `at` gives to variables, members or types.
fn declared_around<'a>(tokens: &Tokens<'a>, at: usize) -> Vec<&'a [u8]> {
    let start = tokens.statement_start(at);
    if tokens.before(start) == b"(" {
        return Vec::new();
    }
    let words = tokens.level(start).take_while(|&at| !matches!(tokens.text(at), b";" | b"{"));
    let is_name =
        |&at: &usize| tokens.is_word(at) && matches!(tokens.text(at + 1), b";" | b"," | b"[" | b"=" | b"{");
    words.filter(is_name).map(|at| tokens.text(at)).collect()
}

impl<'a> Signals<'a> {
    pub fn find(tokens: &Tokens<'a>) -> Self {
        let is_users = |at| !tokens.is_in_system_header(at);
        let mut found = Self::default();
        let mut bodies = Vec::new();
        // For each word, the device functions that have it.
        let mut users = HashMap::<&[u8], Vec<&[u8]>>::new();
        let (mut declared, mut defined) = (HashSet::new(), HashSet::new());
        let (mut at, mut host_code_ends) = (0, 0);
        while at < tokens.len() && !tokens.out_of_fuel() {
            let word = tokens.text(at);
            if word == b"__device__" {
                let start = tokens.statement_start(at);
                let name = tokens.declarator(tokens.template_heads(start).1, false).name;
                let is_named = !name.is_empty() && tokens.is(name.end, "(") && tokens.before(at) != b"]";
                let is_users_name = is_named && is_users(name.start);
                let name = if is_named { tokens.plain_name(name) } else { NAMELESS };
                if let Some(body) = tokens.function_body(at) {
                    let code = at..tokens.partner(body);
                    if is_named || is_users(body) {
                        defined.insert(name);
                        for at in code.clone().filter(|&at| tokens.is_word(at)) {
                            users.entry(tokens.text(at)).or_default().push(name);
                            found.means.extend(is_means(tokens, at).then_some(name));
                            found.readers.extend(is_used_update(tokens, at).then_some(name));
                        }
                        bodies.push((name, code.clone()));
                    }
                    at = code.end;
                } else if is_users_name {
                    declared.insert(name);
                }
            } else if word == b"{" && tokens.before(at) == b")" {
                let is_attribute = crate::declarator::is_attribute(tokens.before(tokens.partner(at - 1)));
                host_code_ends = host_code_ends.max(if is_attribute { 0 } else { tokens.partner(at) });
            } else if at > host_code_ends && found.has(tokens, at) && is_users(at) {
                found.means.extend(declared_around(tokens, at));
            } else if at > host_code_ends && found.readers.contains(word) && is_users(at) {
                found.readers.extend(declared_around(tokens, at));
            }
            at += 1;
        }
        // Another file's function may do anything.
        found.means.extend(declared.difference(&defined));
        add_users(&mut found.readers, &users);
        for (name, code) in bodies {
            if found.readers.contains(name) && (name == NAMELESS || found.waits(tokens, code)) {
                found.means.insert(name);
            }
        }
        add_users(&mut found.means, &users);
        found
    }

    fn has(&self, tokens: &Tokens, at: usize) -> bool {
        tokens.is_word(at) && (is_means(tokens, at) || self.means.contains(tokens.text(at)))
    }

    /// Whether some code may have a loop whose end depends on an update's result.
    fn waits(&self, tokens: &Tokens, code: Range<usize>) -> bool {
        let reads = |mut range: Range<usize>| {
            range.any(|at| {
                tokens.is_word(at) && (is_used_update(tokens, at) || self.readers.contains(tokens.text(at)))
            })
        };
        let end = |at| statement_end(tokens, at).unwrap_or(code.end);
        let starts_wait = |at: usize| match tokens.text(at) {
            b"goto" => true,
            b"while" | b"do" => reads(at..end(at)),
            b"for" => {
                let (head, body) = (at + 1..tokens.step(at + 1), tokens.step(at + 1)..end(at));
                reads(head.clone()) || reads(body.clone()) && !is_counted(tokens, head, body)
            }
            // Any loop may call a lambda.
            b"]" if matches!(tokens.text(at + 1), b"(" | b"{") => {
                let body = tokens.level(at + 1).find(|&at| matches!(tokens.text(at), b"{" | b";"));
                body.is_some_and(|body| reads(body..tokens.step(body)))
            }
            _ => false,
        };
        reads(code.clone()) && code.clone().any(starts_wait)
    }

    /// Whether the kernel with these tokens may signal or wait.
    pub fn are_in(&self, tokens: &Tokens, kernel: Range<usize>) -> bool {
        self.means.contains(NAMELESS)
            || kernel.clone().any(|at| self.has(tokens, at))
            || self.waits(tokens, kernel)
    }
}
