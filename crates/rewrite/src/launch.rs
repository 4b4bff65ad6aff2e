//! `kernel<<<configuration>>>(arguments)` becomes `(push(configuration) ? (void)0 : kernel(arguments))`.
//! It stays a call, so overloads, deduction and default arguments work.

use crate::Error;
use crate::edits::{Edits, code};
use crate::tokens::Tokens;

/// Whether a launch's `<<<` starts at `at`. As under nvcc, it may have spaces in it.
pub fn starts_at(tokens: &Tokens, at: usize) -> bool {
    tokens.are(at, &["<", "<", "<"]) && !matches!(tokens.before(at), b"operator" | b"<")
}

pub fn rewrite(tokens: &Tokens, edits: &mut Edits, open: usize) -> Result<(), Error> {
    let start =
        callee_start(tokens, open).ok_or_else(|| tokens.error(open, "expected a kernel before '<<<'"))?;
    let mut configuration = tokens.level(open + 3).take_while(|&at| !tokens.is(at, ";"));
    let close = configuration.find(|&at| tokens.are(at, &[">", ">", ">", "("]));
    let close =
        close.ok_or_else(|| tokens.error(open, "expected '>>>' and the kernel's arguments after '<<<'"))?;
    let callee = tokens.join(start..open);
    edits.remove(tokens, start..open + 3);
    edits.replace(open, "(::__hipPushCallConfiguration(");
    edits.remove(tokens, close..close + 3);
    edits.replace(close, code!(") ? static_cast<void>(0) : ", callee));
    edits.insert_after(tokens.partner(close + 3), ")");
    Ok(())
}

/// The first token of the postfix expression that ends before `end`.
fn callee_start(tokens: &Tokens, end: usize) -> Option<usize> {
    let mut at = end;
    loop {
        // One operand's last part: brackets, or a name with its template arguments.
        match tokens.before(at) {
            b")" | b"]" => {
                at = tokens.partner(at - 1);
                if ends_operand(tokens, at) {
                    continue;
                }
                if !tokens.is(at, "(") {
                    return None;
                }
                return Some(at);
            }
            b">" => at = angles_start(tokens, at - 1)?,
            _ => {}
        }
        at = at.checked_sub(1).filter(|&name| tokens.is_name(name))?;
        at -= usize::from(tokens.before(at) == b"template");
        match tokens.before(at) {
            b"::" if !ends_scope(tokens, at - 1) => return Some(at - 1),
            b"::" | b"." | b"->" => at -= 1,
            _ => return Some(at),
        }
    }
}

/// Whether an operand ends just before `at`, unlike in `if (c) (k)<<<`.
fn ends_operand(tokens: &Tokens, at: usize) -> bool {
    match tokens.before(at) {
        b"]" => !tokens.is(tokens.partner(at - 1) + 1, "["),
        b">" => true,
        b")" => {
            let word = tokens.partner(at - 1).wrapping_sub(1);
            !tokens.is_word(word) || tokens.is_name(word)
        }
        _ => tokens.is_name(at.wrapping_sub(1)),
    }
}

/// Whether the `::` at `at` follows a scope's name, and so is not the global one.
pub fn ends_scope(tokens: &Tokens, at: usize) -> bool {
    match tokens.before(at) {
        b">" => true,
        b")" => tokens.before(tokens.partner(at - 1)) == b"decltype",
        _ => tokens.is_name(at.wrapping_sub(1)),
    }
}

/// The `<` that the `>` at `close` closes.
fn angles_start(tokens: &Tokens, close: usize) -> Option<usize> {
    let (mut at, mut depth) = (close, 1);
    while depth > 0 {
        at = tokens.partner(at.checked_sub(1)?).min(at - 1);
        match tokens.text(at) {
            b"" | b";" => return None,
            b">" if !tokens.is_operator(at, ">=") => depth += 1,
            b"<" if tokens.is_operator(at, "<<") || tokens.is_operator(at, "<=") => {}
            b"<" if tokens.is_word(at.wrapping_sub(1)) => depth -= 1,
            _ => {}
        }
    }
    Some(at)
}
