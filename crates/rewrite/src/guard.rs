//! Lets a kernel's opening `if (i < n)`, or its one strided loop, be decided for a whole row of threads.
//!
//! Compilers vectorise such a branch with masked stores, which are slow, or not at all. So the kernel
//! is first run as far as its guard for a row's two ends, and if both pass, the row runs with no guard.
//! A loop runs that way one step at a time, which also visits memory in order. Whatever is not
//! plainly sound is left alone. The other half is in `hip/detail/cpu/rows.h`.

use std::ops::Range;

use crate::edits::{Edits, code};
use crate::prologue::Prologue;
use crate::tokens::Tokens;

/// Functions that take their arguments by value and never wait.
const PURE: [&[u8]; 16] = [
    b"sqrt", b"sqrtf", b"fma", b"fmaf", b"fabs", b"fabsf", b"min", b"max", b"fmin", b"fminf", b"fmax",
    b"fmaxf", b"exp", b"expf", b"float", b"double",
];

/// Rewrites the guard of the body that opens at `open`, and returns the name of its `Shape`.
pub fn lift(tokens: &Tokens, edits: &mut Edits, open: usize) -> Option<&'static str> {
    let (mut prologue, at) = Prologue::read(tokens, open);
    if tokens.are(at, &["if", "("]) {
        lift_branch(tokens, edits, &prologue, at).map(|()| "guarded")
    } else if tokens.are(at, &["for", "("]) {
        lift_loop(tokens, edits, &mut prologue, at..tokens.partner(open)).map(|()| "strided")
    } else {
        None
    }
}

fn lift_branch(tokens: &Tokens, edits: &mut Edits, prologue: &Prologue, at: usize) -> Option<()> {
    let close = tokens.partner(at + 1);
    let leaves = tokens.is(close + 1, "return") || tokens.are(close + 1, &["{", "return"]);
    let index = prologue.bounded_index(at + 2..close, if leaves { "||" } else { "&&" })?;
    let (not, connective) = if leaves { ("!", "&&") } else { ("", "||") };
    edits.replace(at, "const bool __hipshare_taken =");
    edits.insert_after(
        close,
        code!("; if (__hipshare_guard.probe(", not, "__hipshare_taken, ", index, ", 0)) { return; }"),
    );
    edits.insert_after(close, format!(" if ({not}__hipshare_guard.lifted {connective} __hipshare_taken)"));
    Some(())
}

/// `rest` must be exactly `for (T i = index; i < common; i += common) statement`.
fn lift_loop(tokens: &Tokens, edits: &mut Edits, prologue: &mut Prologue, rest: Range<usize>) -> Option<()> {
    let (open, close) = (rest.start + 1, tokens.partner(rest.start + 1));
    let [start, condition, step] = <[_; 3]>::try_from(prologue.split(open + 1..close, ";")).ok()?;
    prologue.declaration(start.start)?;
    let index = prologue.bounded_index(condition.clone(), ";")?;
    let (stride, body) = (step.start + 3..step.end, close + 1..rest.end);
    let body_end = if tokens.is(body.start, "{") {
        tokens.step(body.start)
    } else {
        tokens.level(body.start).find(|&at| matches!(tokens.text(at), b";" | b"{"))? + 1
    };
    let has_shape = [condition.start, step.start].iter().all(|&at| tokens.text(at) == index)
        && tokens.is(condition.start + 1, "<")
        && tokens.is_operator(step.start + 1, "+=")
        && prologue.is_common(stride.clone())
        && body_end == body.end;
    if !has_shape || !body.clone().all(|at| keeps_no_state(tokens, prologue, at)) {
        return None;
    }
    let report = code!(tokens.join(condition), ", ", index, ", ", tokens.join(stride));
    edits.replace(rest.start, "");
    edits.replace(open, "{");
    edits.insert_after(
        start.end,
        code!(" __hipshare_guard.skip(", index, "); if (__hipshare_guard.probe(", report, ")) { return; }"),
    );
    edits.insert_after(start.end, " for (; __hipshare_guard.lifted || ");
    edits.replace(step.start, code!("__hipshare_guard.note_step(), ", index));
    edits.insert_after(close, " {");
    edits.insert_after(body.end - 1, " if (__hipshare_guard.lifted) break; } }");
    Some(())
}

/// Whether this token of a loop's body can neither leave the loop, nor wait, nor change a variable
/// that the next step would see. That leaves new variables, and stores to elements of arrays.
fn keeps_no_state(tokens: &Tokens, prologue: &Prologue, at: usize) -> bool {
    let (text, before) = (tokens.text(at), tokens.before(at));
    match text {
        b"break" | b"continue" | b"return" | b"goto" | b"do" | b"new" | b"delete" | b"throw" => false,
        b"+" | b"-" => before != text,
        b"&" => before == text || tokens.is(at + 1, "&"),
        b"(" if before == b">" => tokens.before(at.saturating_sub(3)) == b"static_cast",
        b"(" if tokens.is_word(at - 1) => {
            before == b"if" || PURE.contains(&before) || prologue.is_integer_word(at - 1)
        }
        b"(" => !matches!(before, b")" | b"]" | b"}"),
        b"{" => matches!(before, b")" | b"else"),
        b"=" => {
            let is_shift = matches!(before, b"<" | b">") && tokens.before(at - 1) == before;
            let compares = matches!(before, b"=" | b"!" | b"<" | b">") && !is_shift || tokens.is(at + 1, "=");
            let is_compound = matches!(before, b"+" | b"-" | b"*" | b"/" | b"%" | b"|" | b"^");
            let target = at - 1 - usize::from(is_compound);
            let declares = tokens.is_word(at - 1) && tokens.is_name(at - 2);
            compares || declares || tokens.is(target, "]") || tokens.are(target - 2, &["]", "."])
        }
        _ => true,
    }
}
