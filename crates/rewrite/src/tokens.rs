//! The token sequence, with its brackets paired, and ways to step through it.

use std::cell::Cell;
use std::ops::Range;

use crate::Error;
use crate::lexer::{self, Class, Lexed};

/// Every look at a token uses fuel, and without fuel all tokens read as the end of the file. That
/// keeps the whole rewrite linear whatever the input. Real code uses under a tenth of it.
const FUEL_PER_BYTE: usize = 32;
const FUEL_AT_LEAST: usize = 100_000;

pub struct Tokens<'a> {
    pub source: &'a [u8],
    lexed: Lexed,
    /// For a bracket, the index of the other one. For anything else, its own.
    partners: Vec<u32>,
    fuel: Cell<usize>,
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a [u8]) -> Result<Self, Error> {
        if u32::try_from(source.len()).is_err() {
            let message = "the preprocessed source is larger than 4 GiB; split the file".into();
            return Err(Error { file: "<input>".into(), line: 1, message });
        }
        let lexed = lexer::lex(source);
        let partners = (0..lexed.tokens.len() as u32).collect();
        let fuel = Cell::new(source.len().saturating_mul(FUEL_PER_BYTE).max(FUEL_AT_LEAST));
        let mut tokens = Self { source, lexed, partners, fuel };
        tokens.pair_brackets()?;
        Ok(tokens)
    }

    fn pair_brackets(&mut self) -> Result<(), Error> {
        let mut open = Vec::new();
        for at in 0..self.len() {
            let opener = match self.text(at) {
                b"(" | b"[" | b"{" => {
                    open.push(at);
                    continue;
                }
                b")" => b"(",
                b"]" => b"[",
                b"}" => b"{",
                _ => continue,
            };
            match open.pop() {
                Some(start) if self.text(start) == opener => self.partners.swap(start, at),
                Some(start) if !self.is(start, "{") => return Err(self.unpaired(start)),
                _ => return Err(self.unpaired(at)),
            }
        }
        open.pop().map_or(Ok(()), |start| Err(self.unpaired(start)))
    }

    fn unpaired(&self, at: usize) -> Error {
        self.error(at, &format!("this '{}' has no matching bracket", self.text(at).escape_ascii()))
    }

    pub fn len(&self) -> usize {
        self.lexed.tokens.len()
    }

    pub fn directives(&self) -> &[Range<usize>] {
        &self.lexed.directives
    }

    pub fn out_of_fuel(&self) -> bool {
        self.fuel.get() == 0
    }

    /// Where the token is in the source. Past either end that is an empty range.
    pub fn span(&self, at: usize) -> Range<usize> {
        let end = self.source.len();
        self.lexed.tokens.get(at).map_or(end..end, |token| token.start as usize..token.end as usize)
    }

    /// The token's bytes, which are empty past either end. A digraph reads as the bracket that it stands for.
    pub fn text(&self, at: usize) -> &'a [u8] {
        let text = &self.source[self.span(at)];
        self.fuel.set(self.fuel.get().saturating_sub(1 + text.len() / 8));
        match text {
            _ if self.out_of_fuel() => b"",
            b"<%" => b"{",
            b"%>" => b"}",
            b"<:" => b"[",
            b":>" => b"]",
            _ => text,
        }
    }

    /// The token before `at`.
    pub fn before(&self, at: usize) -> &'a [u8] {
        self.text(at.wrapping_sub(1))
    }

    pub fn is(&self, at: usize, text: &str) -> bool {
        self.text(at) == text.as_bytes()
    }

    /// Whether the tokens from `at` on are these.
    pub fn are(&self, at: usize, texts: &[&str]) -> bool {
        texts.iter().enumerate().all(|(offset, text)| self.is(at.wrapping_add(offset), text))
    }

    /// Whether any token of the range is this one.
    pub fn mentions(&self, range: Range<usize>, text: &str) -> bool {
        range.take_while(|_| !self.out_of_fuel()).any(|at| self.is(at, text))
    }

    /// Whether these marks stand at `at` with no space between them, and so are one operator.
    pub fn is_operator(&self, at: usize, operator: &str) -> bool {
        self.source[self.span(at).start..].starts_with(operator.as_bytes())
    }

    /// Whether a plain `=` stands at `at`.
    pub fn is_assignment(&self, at: usize) -> bool {
        self.is(at, "=") && !self.is_operator(at, "==")
    }

    /// Whether the operator at `at` changes what comes before it.
    pub fn is_change(&self, at: usize) -> bool {
        const UPDATES: [&str; 9] = ["+=", "-=", "*=", "/=", "|=", "&=", "^=", "++", "--"];
        self.is_assignment(at) || UPDATES.iter().any(|update| self.is_operator(at, update))
    }

    fn is_class(&self, at: usize, class: Class) -> bool {
        !self.text(at).is_empty() && self.lexed.tokens[at].class == class
    }

    pub fn is_word(&self, at: usize) -> bool {
        self.is_class(at, Class::Word)
    }

    pub fn is_literal(&self, at: usize) -> bool {
        self.is_class(at, Class::Literal)
    }

    /// Whether this is a word that can end an operand, unlike `return` or `else`.
    pub fn is_name(&self, at: usize) -> bool {
        self.is_word(at)
            && !matches!(
                self.text(at),
                b"return"
                    | b"co_return"
                    | b"else"
                    | b"do"
                    | b"case"
                    | b"throw"
                    | b"__extension__"
                    | b"if"
                    | b"while"
                    | b"for"
                    | b"switch"
                    | b"constexpr"
            )
    }

    /// The bracket that pairs with the one at `at`, or `at` itself.
    pub fn partner(&self, at: usize) -> usize {
        self.partners.get(at).map_or(at, |&partner| partner as usize)
    }

    /// The token after `at`, or after the whole group if a bracket opens there.
    pub fn step(&self, at: usize) -> usize {
        self.partner(at).max(at) + 1
    }

    /// The tokens from `at` to the end of the enclosing brackets, but none inside other brackets.
    pub fn level(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), |&at| Some(self.step(at)))
            .take_while(|&at| !matches!(self.text(at), b"" | b")" | b"]" | b"}"))
    }

    /// The first token of the declaration or statement that `at` is in.
    pub fn statement_start(&self, mut at: usize) -> usize {
        loop {
            match self.before(at) {
                b"" | b";" | b"{" | b"}" | b"(" | b"[" => return at,
                _ => at = self.partner(at - 1),
            }
        }
    }

    /// The tokens as one line of text.
    pub fn join(&self, range: Range<usize>) -> Vec<u8> {
        let mut joined = Vec::new();
        for at in range.clone().take_while(|_| !self.out_of_fuel()) {
            if at > range.start && self.span(at - 1).end < self.span(at).start {
                joined.push(b' ');
            }
            push_on_one_line(&mut joined, self.text(at));
        }
        joined
    }

    /// The quoted file and the flags of the line marker that holds for the token.
    fn origin(&self, at: usize) -> Option<(&'a [u8], &'a [u8])> {
        let passed = self.directives().partition_point(|directive| directive.start < self.span(at).start);
        let mut earlier = self.directives()[..passed].iter().rev().take_while(|_| !self.text(at).is_empty());
        earlier.find_map(|directive| self.line_marker(directive))
    }

    fn line_marker(&self, directive: &Range<usize>) -> Option<(&'a [u8], &'a [u8])> {
        let text = Some(&self.source[directive.clone()])
            .filter(|text| text.get(2).is_some_and(u8::is_ascii_digit))?;
        let (open, close) =
            (text.iter().position(|&it| it == b'"')?, text.iter().rposition(|&it| it == b'"')?);
        Some((&text[open..close], &text[close..]))
    }

    pub fn is_in_header(&self, at: usize) -> bool {
        let main = self.directives().first().and_then(|directive| self.line_marker(directive));
        self.origin(at).zip(main).is_some_and(|((file, _), (main, _))| file != main)
    }

    pub fn is_in_system_header(&self, at: usize) -> bool {
        self.origin(at).is_some_and(|(_, flags)| flags.contains(&b'3'))
    }

    pub fn error(&self, at: usize, message: &str) -> Error {
        let (file, line) = lexer::place(self.source, self.directives(), self.span(at).start);
        let message = if self.out_of_fuel() { "this code is too tangled to rewrite" } else { message };
        Error { file, line, message: message.into() }
    }
}

/// Appends a token. A raw string that spans lines becomes several strings, which the compiler joins again.
fn push_on_one_line(output: &mut Vec<u8>, token: &[u8]) {
    for (number, line) in token.split(|&byte| byte == b'\n').enumerate() {
        if number > 0 {
            let after_quote = token.iter().skip_while(|&&byte| byte != b'"').skip(1);
            let delimiter: Vec<u8> =
                after_quote.take_while(|byte| !b"(\n".contains(byte)).take(16).copied().collect();
            output.extend([b")", &delimiter[..], br#"" "\n" R""#, &delimiter, b"("].concat());
        }
        output.extend(line);
    }
}
