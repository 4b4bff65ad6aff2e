//! Refuses code in which a warp's lanes exchange data through `volatile` memory with nothing between.
//!
//! A lane stores to `v[t]` and goes on to read `v[t + 16]`, which is right only if all lanes have stored by then.
//! Flags and locks are volatile too, so that pattern alone is looked for, in the order of the text.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::edits::Edits;
use crate::refusal;
use crate::statement::statement_end;
use crate::tokens::Tokens;

/// Volatile arrays and pointers by name, and whether each is declared `__shared__`.
type Names<'a> = HashMap<&'a [u8], bool>;

#[derive(Default)]
pub struct Lockstep<'a> {
    /// Those outside functions.
    globals: Names<'a>,
    /// The names of volatile types.
    aliases: HashSet<&'a [u8]>,
    /// The functions seen so far that wait for other threads.
    waiting: HashSet<&'a [u8]>,
}

/// An element of a volatile array.
struct Access<'a> {
    array: &'a [u8],
    is_shared: bool,
    /// With its brackets.
    index: Range<usize>,
    reads: bool,
    writes: bool,
}

impl<'a> Lockstep<'a> {
    /// Notes the declaration around a `volatile` that is in no function.
    pub fn declare(&mut self, tokens: &Tokens<'a>, at: usize) {
        let start = tokens.statement_start(at);
        match tokens.text(start) {
            b"typedef" => self.aliases.insert(tokens.text(tokens.declarator(start + 1, false).name.start)),
            b"using" => self.aliases.insert(tokens.text(start + 1)),
            _ => false,
        };
        self.globals.extend(declared(tokens, at).into_iter().filter(|&(_, is_shared)| is_shared));
    }

    /// Looks through a function, from its first token to its last.
    pub fn check(
        &mut self,
        tokens: &Tokens<'a>,
        edits: &mut Edits,
        name: Option<&'a [u8]>,
        code: Range<usize>,
    ) {
        let is_mark = |&at: &usize| tokens.is(at, "volatile") || self.aliases.contains(tokens.text(at));
        let marks: Vec<_> = code.clone().filter(is_mark).collect();
        if !marks.is_empty() || !self.globals.is_empty() {
            let locals: Names = marks.iter().flat_map(|&at| declared(tokens, at)).collect();
            for index in self.hazards(tokens, &locals, code.clone()) {
                let refusal =
                    refusal::when_reached("an exchange through volatile memory without __syncwarp()");
                edits.insert_after(index, format!("({refusal}, "));
                edits.insert_before(tokens.partner(index), ")");
            }
        }
        if code.into_iter().any(|at| self.waits(tokens, at)) {
            self.waiting.extend(name);
        }
    }

    /// The `[` of each read that counts on another lane's store.
    fn hazards(&self, tokens: &Tokens<'a>, locals: &Names<'a>, code: Range<usize>) -> HashSet<usize> {
        let access = |at| self.access(tokens, locals, at);
        // A loop's second round follows the stores of its first. One that stores nothing may be a wait.
        let mut loop_starts = HashMap::<usize, Vec<usize>>::new();
        let mut polls = HashSet::new();
        for at in code.clone().filter(|&at| matches!(tokens.text(at), b"for" | b"while" | b"do")) {
            let Some(end) = statement_end(tokens, at) else { continue };
            let ends_do = tokens.is(at, "while")
                && tokens.before(at) == b"}"
                && tokens.before(tokens.partner(at - 1)) == b"do";
            if ends_do
                || ["0", "false"].iter().any(|never| tokens.are(end.wrapping_sub(5), &["while", "(", never]))
            {
                continue;
            }
            let mut body = (at..end).take_while(|_| !tokens.out_of_fuel());
            if body.any(|at| access(at).is_some_and(|it| it.writes)) {
                loop_starts.entry(end - 1).or_default().push(at);
            } else if !tokens.is(at, "for") || tokens.are(at + 2, &[";", ";"]) {
                polls.insert(at);
            }
        }

        let (mut found, mut at) = (HashSet::new(), code.start);
        // A store takes effect at the end of its statement.
        let (mut pending, mut stores) = (Vec::<Access>::new(), HashMap::<_, Vec<_>>::new());
        while at < code.end && !tokens.out_of_fuel() {
            if self.waits(tokens, at) || polls.contains(&at) || tokens.is(at, "else") {
                stores.clear();
            } else if tokens.is(at, ";") {
                for store in pending.drain(..) {
                    stores.entry(store.array).or_default().push(store.index);
                }
            } else if let Some(access) = access(at) {
                let stored = stores.get(access.array);
                if access.reads && stored.is_some_and(|stored| is_another_lanes(tokens, &access, stored)) {
                    found.insert(at);
                }
                pending.extend(access.writes.then_some(access));
            }
            at = loop_starts.get_mut(&at).and_then(Vec::pop).unwrap_or(at) + 1;
        }
        found
    }

    fn waits(&self, tokens: &Tokens, at: usize) -> bool {
        const STARTS: [&[u8]; 5] =
            [b"__sync", b"sync", b"__shfl", b"__ballot", b"__builtin_amdgcn_s_barrier"];
        let word = tokens.text(at);
        matches!(tokens.text(at + 1), b"(" | b"<")
            && (STARTS.iter().any(|start| word.starts_with(start)) || self.waiting.contains(word))
    }

    /// The access whose first `[` is at `at`.
    fn access(&self, tokens: &Tokens<'a>, locals: &Names<'a>, at: usize) -> Option<Access<'a>> {
        if !tokens.is(at, "[") || at < 2 {
            return None;
        }
        let (array, is_shared, start) = if tokens.is(at - 1, ")") {
            // As in `((volatile int*)array)[t]`, or with a named cast.
            let open = tokens.partner(at - 1);
            let cast = open.saturating_sub(if tokens.before(open) == b">" { 6 } else { 0 })..at;
            tokens.mentions(cast, "volatile").then(|| (tokens.text(at - 2), false, open))?
        } else {
            let array = tokens.text(at - 1);
            let &is_shared = locals.get(array).or(self.globals.get(array))?;
            let is_declaration = tokens.is_name(at - 2) || tokens.is(at - 2, ">") && tokens.is(at + 1, "]");
            (!is_declaration && !matches!(tokens.text(at - 2), b"." | b"->")).then_some((
                array,
                is_shared,
                at - 1,
            ))?
        };
        let end =
            tokens.level(at).take_while(|&at| tokens.is(at, "[")).last().map(|last| tokens.step(last))?;
        let after = end + if tokens.is(end, ".") { 2 } else { 0 };
        let (reads, writes) = (!tokens.is_assignment(after), tokens.is_change(after));
        let is_address =
            tokens.before(start) == b"&" && matches!(tokens.before(start - 1), b"(" | b"," | b"=");
        (!is_address).then_some(Access { array, is_shared, index: at..end, reads, writes })
    }
}

/// Whether a read seems to be of a neighbour's element, given the indices at which this lane has stored.
fn is_another_lanes(tokens: &Tokens, read: &Access, stored: &[Range<usize>]) -> bool {
    const MOST_COMPARED: usize = 16;
    let texts = |index: &Range<usize>| index.clone().map(|at| tokens.text(at)).collect::<Vec<_>>();
    let words = |index: &Range<usize>| {
        index.clone().filter(|&at| tokens.is_word(at)).map(|at| tokens.text(at)).collect::<HashSet<_>>()
    };
    let (mut stored, wanted) = (stored.iter().rev().take(MOST_COMPARED), words(&read.index));
    let is_near = |own: HashSet<_>| {
        !own.is_empty() && (own.is_subset(&wanted) || read.is_shared && own.is_disjoint(&wanted))
    };
    !stored.clone().any(|index| texts(index) == texts(&read.index))
        && stored.any(|index| is_near(words(index)))
}

/// The pointers and shared arrays that the declaration around the `volatile` at `at` names.
fn declared<'a>(tokens: &Tokens<'a>, at: usize) -> Vec<(&'a [u8], bool)> {
    let start = tokens.statement_start(at);
    let is_parameter = tokens.before(start) == b"(";
    let last = tokens.level(at).take_while(|&at| !matches!(tokens.text(at), b";" | b"{")).last();
    let end = last.map_or(at, |last| tokens.step(last));
    let is_shared = tokens.mentions(start..at, "__shared__") || tokens.mentions(at..end, "__shared__");
    let mut names = Vec::new();
    for (number, item) in tokens.split(start..end).into_iter().enumerate() {
        let name = tokens.declarator(item.start, number > 0 && !is_parameter).name;
        let is_qualified = item.contains(&at) || !is_parameter && at < item.start;
        let is_indirect =
            is_parameter || tokens.mentions(item.start..name.start, "*") || tokens.is(item.start, "auto");
        if name.len() == 1 && is_qualified && (is_shared || is_indirect) {
            names.push((tokens.text(name.start), is_shared));
        }
    }
    names
}
