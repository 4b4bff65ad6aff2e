//! Makes static `__shared__` variables references to memory of the library's. `hip/detail/cpu/shared.h` shows the
//! result.

use std::ops::Range;

use crate::edits::{Edits, code};
use crate::tokens::Tokens;
use crate::variable::Variables;
use crate::{Error, refusal};

/// How much of a scope is searched for what rules an automatic reference out.
const MOST_SEARCHED: usize = 20_000;

/// The variables that are declared with `__shared__` at `marker`, unless they must stay in thread-local storage: a
/// template, an anonymous union, or one with an initialiser.
fn movable(tokens: &Tokens, marker: usize) -> Option<Variables> {
    let variables = Variables::read(tokens, marker)?;
    let Variables { range, names, .. } = &variables;
    let is_plain = |(name, end): &(Range<usize>, usize)| {
        let mut rest = tokens.level(name.end).take_while(|at| at < end);
        name.len() == 1 && !tokens.is(name.end, "(") && !rest.any(|at| matches!(tokens.text(at), b"=" | b"{"))
    };
    let is_unfit = |at| matches!(tokens.text(at), b"if" | b"else" | b"template");
    let stays = names.is_empty() || !names.iter().all(is_plain) || (range.start..marker).any(is_unfit);
    (!stays).then_some(variables)
}

pub fn any_stays_local(tokens: &Tokens) -> bool {
    (0..tokens.len()).any(|at| tokens.is(at, "__shared__") && movable(tokens, at).is_none())
}

/// Renames the variables that are declared with `__shared__` at `marker`, which then only lend their types, and gives
/// their names to references.
pub fn rewrite(tokens: &Tokens, edits: &mut Edits, marker: usize, in_namespace: bool) {
    let Some(Variables { range, names, .. }) = movable(tokens, marker) else { return };

    // In a template, g++ cannot take the `decltype` of a local pointer that has this.
    for at in range.clone().filter(|&at| matches!(tokens.text(at), b"__restrict__" | b"__restrict")) {
        edits.replace(at, "");
    }
    let is_automatic = !in_namespace && may_be_automatic(tokens, range.end);
    let mut ending = code!(";");
    for (Range { start, .. }, _) in names {
        // The names are the same in every file that has an inline function, so that those share its variables.
        let name = tokens.text(start);
        let (model, place) = (code!("__hipshare_shared_", name), code!("__hipshare_place_", name));
        // A later declarator may take its size.
        let is_use =
            |&at: &usize| tokens.text(at) == name && !matches!(tokens.before(at), b"." | b"->" | b"::");
        for at in (start..range.end).filter(is_use) {
            edits.replace(at, &model);
        }
        ending.extend(code!(
            code!(" static __thread void* ", place, "; "),
            if is_automatic { "" } else { "static thread_local " },
            code!("auto& ", name, " __attribute__((unused)) ="),
            code!(
                " *static_cast<decltype(__builtin_addressof(",
                model,
                "))>(::__hipshare::cpu::shared(",
                place
            ),
            code!(", \"", name, "\", sizeof(", model, "), __alignof__(", model, ")));"),
        ));
    }
    // What is inserted after the semicolon belongs to the next statement.
    edits.replace(range.end, ending);
}

/// Refuses an anonymous union that follows the specifier at `at`. clang ignores its `thread_local`, so the blocks on all
/// cores would have the same one.
pub fn refuse_anonymous(
    tokens: &Tokens,
    edits: &mut Edits,
    at: usize,
    in_namespace: bool,
) -> Result<(), Error> {
    const WHY: &str = "a __shared__ union with no name, under clang++";
    let union = at + 1 + usize::from(tokens.is(at + 1, "static"));
    if !(tokens.is(union, "union") && tokens.is(union + 1, "{") && tokens.is(tokens.step(union + 1), ";")) {
        return Ok(());
    } else if in_namespace {
        return Err(refusal::error(tokens, at, WHY));
    }
    edits.replace(tokens.step(union + 1), code!("; ", refusal::when_reached(WHY), ";"));
    Ok(())
}

/// Whether a reference that is declared at `at` may be automatic, which lets it stay in a register. A lambda or a
/// local class would have to capture it, and no jump may pass it.
fn may_be_automatic(tokens: &Tokens, at: usize) -> bool {
    let is_obstacle = |at: usize| match tokens.text(at) {
        b"[" => {
            let is_subscript = tokens.is_name(at - 1) || matches!(tokens.before(at), b"]" | b")");
            !is_subscript || matches!(tokens.text(at + 1), b"=" | b"&")
        }
        b"struct" | b"union" | b"class" => matches!(tokens.text(at + 2), b"{" | b":" | b"final"),
        b":" => tokens.before(at) != b"default" && matches!(tokens.before(at - 1), b";" | b"{" | b"}"),
        _ => false,
    };
    let mut end = at;
    for next in tokens.level(at) {
        end = tokens.step(next);
        if matches!(tokens.text(next), b"case" | b"default") || end - at > MOST_SEARCHED {
            return false;
        }
    }
    !(at..end).any(is_obstacle)
}
