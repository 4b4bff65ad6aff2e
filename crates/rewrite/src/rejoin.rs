//! Brings a warp's lanes back together after the branches that hold a warp function.
//!
//! `__shfl`, `__ballot` and their kin involve the lanes that reach them in lockstep. Here a lane that
//! skips a branch would run on alone to the next such call, so it is made to wait at the branch's
//! end. Lanes at the earliest end go on first: an inner branch ends before an outer one, and a
//! function is defined before its callers.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use crate::edits::Edits;
use crate::tokens::Tokens;

const BUILT_IN: [&[u8]; 13] = [
    b"__shfl",
    b"__shfl_up",
    b"__shfl_down",
    b"__shfl_xor",
    b"__all",
    b"__any",
    b"__ballot",
    b"__ballot64",
    b"__activemask",
    b"__match_any",
    b"__match_all",
    b"__syncwarp",
    b"coalesced_threads",
];

pub struct WarpFunctions<'a> {
    /// The warp functions without a mask, and the functions seen so far that call one.
    names: HashSet<&'a [u8]>,
    /// How many ends of branches have been numbered.
    ends: usize,
}

impl<'a> WarpFunctions<'a> {
    pub fn new() -> Self {
        Self { names: BUILT_IN.into(), ends: 0 }
    }

    /// Where the body that opens at `open` calls one.
    pub fn calls(&self, tokens: &Tokens, open: usize) -> impl Iterator<Item = usize> {
        let is_call =
            |&at: &usize| matches!(tokens.text(at + 1), b"(" | b"<") && self.names.contains(tokens.text(at));
        (open..tokens.partner(open)).filter(is_call)
    }

    /// Rewrites the body that opens at `open`. A kernel or an operator has no `name` to call it by.
    pub fn rewrite(&mut self, tokens: &Tokens<'a>, edits: &mut Edits, name: Option<&'a [u8]>, open: usize) {
        let body = open + 1..tokens.partner(open);
        let calls: Vec<_> = self.calls(tokens, open).collect();
        let Some(&last_call) = calls.last() else { return };
        self.names.extend(name);
        // A jump may not enter the scope of a variable with a destructor.
        if tokens.mentions(body.clone(), "goto") {
            return;
        }
        let returns_early =
            name.is_some() && tokens.mentions(body.start..tokens.statement_start(last_call), "return");
        let mut regions = Vec::from_iter(returns_early.then(|| body.clone()));
        regions.extend(body.flat_map(|at| regions_from(tokens, at, &calls)));

        // Of two that end together, the one found later is the inner one.
        let mut ends: Vec<_> =
            regions.iter().enumerate().map(|(found, region)| (region.end, Reverse(found))).collect();
        ends.sort_unstable();
        for (found, region) in regions.into_iter().enumerate() {
            let order = self.ends + ends.partition_point(|&end| end < (region.end, Reverse(found)));
            // This goes after the token before, since a loop's pragma must stay next to the loop.
            edits.insert_after(
                region.start - 1,
                format!(" {{ const ::__hipshare::cpu::Rejoin<{order}> __hipshare_rejoin_{order}{{}};"),
            );
            edits.insert_after(region.end - 1, " }");
        }
        self.ends += ends.len();
    }
}

/// If a branch with one of the calls starts at `at`: that branch, and its body if it is a loop with
/// a `continue`.
fn regions_from(tokens: &Tokens, at: usize, calls: &[usize]) -> Vec<Range<usize>> {
    let has_call =
        |&end: &usize| calls.get(calls.partition_point(|&call| call < at)).is_some_and(|&call| call < end);
    let end = starts_branch(tokens, at).then(|| statement_end(tokens, at)).flatten();
    let Some(end) = end.filter(has_call) else { return Vec::new() };
    let first = match tokens.text(at) {
        b"do" => Some(at + 1),
        b"for" | b"while" => Some(tokens.step(at + 1)),
        _ => None,
    };
    let body = first.filter(|&first| tokens.mentions(first..end, "continue"));
    let body = body.and_then(|first| Some(first..statement_end(tokens, first)?));
    std::iter::once(at..end).chain(body).collect()
}

fn starts_branch(tokens: &Tokens, at: usize) -> bool {
    match tokens.text(at) {
        b"if" => tokens.is(at + 1, "(") && tokens.before(at) != b"else",
        // This may be the end of a `do`, and has nothing in it to wait for otherwise.
        b"while" => tokens.is(at + 1, "(") && !tokens.is(tokens.step(at + 1), ";"),
        b"for" | b"switch" => tokens.is(at + 1, "("),
        b"do" => true,
        _ => false,
    }
}

/// The token after the statement that starts at `at`.
fn statement_end(tokens: &Tokens, mut at: usize) -> Option<usize> {
    // The `if`s and `do`s around the innermost statement, which may go on after it.
    let mut open = Vec::new();
    'statement: loop {
        match tokens.text(at) {
            word @ (b"if" | b"do") => {
                open.push(word);
                at = if word == b"do" {
                    at + 1
                } else {
                    tokens.step(at + 1 + usize::from(tokens.is(at + 1, "constexpr")))
                };
                continue;
            }
            b"for" | b"while" | b"switch" => {
                at = tokens.step(at + 1);
                continue;
            }
            // An attribute.
            b"[" if tokens.is(at + 1, "[") => {
                at = tokens.step(at);
                continue;
            }
            b"{" => at = tokens.step(at),
            b"try" | b"case" | b"default" => return None,
            _ => at = tokens.level(at).find(|&at| tokens.is(at, ";"))? + 1,
        }
        while let Some(word) = open.pop() {
            if word == b"do" {
                at = tokens
                    .are(at, &["while", "("])
                    .then(|| tokens.step(at + 1) + 1)
                    .filter(|&end| tokens.before(end) == b";")?;
            } else if tokens.is(at, "else") {
                at += 1;
                continue 'statement;
            }
        }
        return Some(at);
    }
}
