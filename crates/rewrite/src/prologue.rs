//! The declarations that open a kernel, as far as they are plain arithmetic with no effect.
//!
//! A *row* is a block's threads that differ only in `threadIdx.x`. A value is either *common* to a
//! row, or an *index*: `threadIdx.x` plus something common. Anything else ends the analysis.

use std::collections::HashSet;
use std::ops::Range;

use crate::tokens::Tokens;

const INTEGER_WORDS: [&str; 17] = [
    "const",
    "auto",
    "int",
    "long",
    "signed",
    "unsigned",
    "std",
    "::",
    "size_t",
    "ssize_t",
    "ptrdiff_t",
    "uint",
    "int32_t",
    "int64_t",
    "uint32_t",
    "uint64_t",
    "ulong",
];

pub struct Prologue<'t, 'a> {
    tokens: &'t Tokens<'a>,
    /// The variables that are indices.
    indices: HashSet<&'a [u8]>,
}

impl<'t, 'a> Prologue<'t, 'a> {
    /// Reads from the body's `{` at `open`, and returns the first token that is not part of it.
    pub fn read(tokens: &'t Tokens<'a>, open: usize) -> (Self, usize) {
        let mut prologue = Self { tokens, indices: HashSet::new() };
        let mut at = open + 1;
        while let Some(next) = prologue.declaration(at).or_else(|| prologue.constant(at)) {
            at = next;
        }
        (prologue, at)
    }

    pub fn is_integer_word(&self, at: usize) -> bool {
        INTEGER_WORDS.iter().any(|word| self.tokens.is(at, word))
    }

    fn skip_integer_type(&self, at: usize) -> usize {
        (at..).find(|&at| !self.is_integer_word(at)).unwrap_or(at)
    }

    /// Reads a declaration of integers without effects, and returns the token after it.
    pub fn declaration(&mut self, start: usize) -> Option<usize> {
        let tokens = self.tokens;
        let first = Some(self.skip_integer_type(start))
            .filter(|&first| first > start && tokens.before(first) != b"::")?;
        let end = tokens.level(first).find(|&at| tokens.is(at, ";"))?;
        for item in self.split(first..end, ",") {
            let (name, value) = (tokens.text(item.start), item.start + 2..item.end);
            if !tokens.is_word(item.start) || !tokens.is(item.start + 1, "=") || name == b"threadIdx" {
                return None;
            }
            if self.is_index(value.clone()) {
                self.indices.insert(name);
            } else if !self.is_common(value) {
                return None;
            }
        }
        Some(end + 1)
    }

    /// Reads `const T name = value;`, likewise.
    fn constant(&self, start: usize) -> Option<usize> {
        let tokens = self.tokens;
        let end = tokens.level(start).find(|&at| tokens.is(at, ";"))?;
        let has_shape = matches!(tokens.text(start), b"const" | b"constexpr")
            && tokens.is_word(start + 1)
            && tokens.is_word(start + 2)
            && tokens.is(start + 3, "=");
        (has_shape && self.is_common(start + 4..end)).then_some(end + 1)
    }

    /// The parts between an operator, outside brackets.
    pub fn split(&self, range: Range<usize>, operator: &str) -> Vec<Range<usize>> {
        let (mut parts, mut start) = (Vec::new(), range.start);
        for at in self.tokens.level(range.start).take_while(|&at| at < range.end) {
            if at >= start && self.tokens.is_operator(at, operator) {
                parts.push(start..at);
                start = at + operator.len();
            }
        }
        parts.push(start..range.end);
        parts
    }

    /// Whether this is plain arithmetic, with one value for a whole row. No operator in it binds
    /// more loosely than `+`.
    pub fn is_common(&self, range: Range<usize>) -> bool {
        let tokens = self.tokens;
        let is_plain = |at: usize| match tokens.text(at) {
            b"threadIdx" => tokens.are(at + 1, &[".", "y"]) || tokens.are(at + 1, &[".", "z"]),
            b"+" | b"-" => tokens.text(at + 1) != tokens.text(at),
            b"*" => {
                at > range.start
                    && (tokens.is_word(at - 1)
                        || tokens.is_literal(at - 1)
                        || matches!(tokens.before(at), b")" | b"}"))
            }
            b"(" | b"{" => {
                !tokens.is_word(at - 1) && !matches!(tokens.before(at), b")" | b"}")
                    || self.is_integer_word(at - 1)
            }
            // Those of a cast.
            b"<" => tokens.before(at) == b"static_cast" && tokens.is(self.skip_integer_type(at + 1), ">"),
            b">" => self.is_integer_word(at - 1) && tokens.is(at + 1, "("),
            b"/" | b"%" | b"." | b"::" | b")" | b"}" => true,
            b"new" | b"delete" | b"throw" | b"and" | b"or" | b"not" | b"xor" | b"bitand" | b"bitor"
            | b"not_eq" => false,
            word => tokens.is_literal(at) || tokens.is_word(at) && !self.indices.contains(word),
        };
        !range.is_empty() && range.clone().all(is_plain)
    }

    /// Whether this is a sum of `threadIdx.x`, or of an index, and of what a row has in common.
    fn is_index(&self, range: Range<usize>) -> bool {
        let terms = self.split(range, "+");
        let mut varying = terms.into_iter().filter(|term| !self.is_common(term.clone()));
        let (Some(mut term), None) = (varying.next(), varying.next()) else { return false };
        while let Some(inner) = self.uncast(term.clone()) {
            term = inner;
        }
        term.start += usize::from(self.tokens.is(term.start, "::"));
        term.len() == 3 && self.tokens.are(term.start, &["threadIdx", ".", "x"])
            || term.len() == 1 && self.indices.contains(self.tokens.text(term.start))
    }

    /// What is inside one layer of parentheses, or of a cast to an integer.
    fn uncast(&self, term: Range<usize>) -> Option<Range<usize>> {
        let tokens = self.tokens;
        let after_type = self.skip_integer_type(term.start + 1);
        if tokens.is(term.start, "(") && tokens.partner(term.start) == after_type && after_type < term.end {
            return Some(after_type + 1..term.end);
        }
        let is_named = tokens.are(term.start, &["static_cast", "<"]);
        let open = if is_named {
            self.skip_integer_type(term.start + 2) + 1
        } else {
            self.skip_integer_type(term.start)
        };
        (matches!(tokens.text(open), b"(" | b"{") && tokens.step(open) == term.end)
            .then(|| open + 1..term.end - 1)
    }

    /// The one index of a condition that only compares it, and common values, with common values.
    pub fn bounded_index(&self, condition: Range<usize>, connective: &str) -> Option<&'a [u8]> {
        let tokens = self.tokens;
        let mut indices = HashSet::new();
        for mut comparison in self.split(condition, connective) {
            if tokens.is(comparison.start, "(") && tokens.step(comparison.start) == comparison.end {
                comparison = comparison.start + 1..comparison.end - 1;
            }
            let mut level = tokens.level(comparison.start).take_while(|&at| at < comparison.end);
            let operator = level.find(|&at| matches!(tokens.text(at), b"<" | b">"))?;
            let right = operator + 1 + usize::from(tokens.is(operator + 1, "="));
            for side in [comparison.start..operator, right..comparison.end] {
                if side.len() == 1 && self.indices.contains(tokens.text(side.start)) {
                    indices.insert(tokens.text(side.start));
                } else if !self.is_common(side) {
                    return None;
                }
            }
        }
        indices.iter().next().copied().filter(|_| indices.len() == 1)
    }
}
