//! Splits a `__global__` function into its body and its host stub. `hip/detail/cpu/kernel.h` shows
//! the result.

use std::collections::HashMap;
use std::ops::Range;

use crate::declarator::Declarator;
use crate::edits::{Edits, code};
use crate::tokens::Tokens;
use crate::{Error, guard};

/// A longer body gets no second, vectorised copy: it would rarely pay for its compile time.
const MAX_FLAT_TOKENS: usize = 600;

/// The first tokens of what no compiler vectorises across threads.
const NOT_FLAT: [&[u8]; 12] = [
    b"__sync",
    b"__shfl",
    b"__ballot",
    b"__shared__",
    b"__assert_fail",
    b"atomic",
    b"printf",
    b"while",
    b"volatile",
    b"clock",
    b"wall_clock",
    b"cooperative_groups",
];

/// The parts of a kernel's definition.
pub struct Kernel {
    name: Range<usize>,
    /// Its own template parameters, if it is a template or a specialisation.
    head: Option<Range<usize>>,
    parameters: Range<usize>,
    /// The parenthesised arguments of `__launch_bounds__`.
    bounds: Option<Range<usize>>,
    /// The index of the body's `{`.
    pub body: usize,
}

/// What the runtime is told of a kernel.
pub struct Traits {
    pub signals: bool,
    pub divides: bool,
    /// Whether its file has `__shared__` variables that stay in thread-local storage.
    pub has_local_shared: bool,
    /// Zero if files share their device code.
    pub file: u32,
    /// Whether its stub only puts it in a code object's list.
    pub is_listed: bool,
}

impl Kernel {
    /// Reads the declaration that has `__global__` at `marker`, if it is a definition.
    pub fn read(tokens: &Tokens, marker: usize) -> Result<Option<Self>, Error> {
        let start = tokens.statement_start(marker);
        let Some(body) = tokens.function_body(marker) else { return Ok(None) };
        // This passes over a label such as `public:`.
        let label = tokens.is_word(start) && tokens.is(start + 1, ":");
        let (mut heads, after_heads) = tokens.template_heads(start + 2 * usize::from(label));
        let read_from = |at| Some(tokens.declarator(at, false).name).filter(|name| tokens.is(name.end, "("));
        let name = read_from(after_heads).or_else(|| read_from(marker));
        let Some(name) = name.filter(|name| !name.is_empty() && name.end < body) else {
            let message = "cannot find this kernel's name; declare it as `__global__ void name(parameters)`";
            return Err(tokens.error(marker, message));
        };
        let enclosing_templates = name.clone().filter(|&at| tokens.are(at, &[">", "::"])).count();
        let is_specialisation = tokens.before(name.end) == b">";
        let head = (heads.len() > enclosing_templates && !is_specialisation).then(|| heads.pop()).flatten();
        let mut specifiers = tokens.level(start).take_while(|&at| at < body);
        let bounds =
            specifiers.find(|&at| tokens.is(at, "__launch_bounds__")).map(|at| at + 1..tokens.step(at + 1));
        let parameters = name.end + 1..tokens.partner(name.end);
        Ok(Some(Self { name, head, parameters, bounds, body }))
    }

    /// `may_wait` says that the body is known to call something that waits for other threads.
    pub fn rewrite(&self, tokens: &Tokens, edits: &mut Edits, may_wait: bool, traits: Traits) {
        let open = self.body;
        let close = tokens.partner(open);
        let name = tokens.join(self.name.clone());
        let stub = code!(name, self.template_arguments(tokens, edits));
        let Parameters { types, values, received } = self.rename_parameters(tokens, edits);
        let bounds = self.bounds.clone().map_or(code!("(0)"), |bounds| tokens.join(bounds));
        let lifted = (!may_wait && is_flat(tokens, open..close)).then(|| guard::lift(tokens, edits, open));
        let has_stride = tokens.mentions(open..close, "gridDim") && tokens.mentions(open..close, "for");
        let shape = lifted.and_then(|lifted| lifted.or((!has_stride).then_some("flat")));
        let plain_name = tokens.plain_name(self.name.clone());

        let comma = if types.is_empty() { "" } else { ", " };
        let mut prologue = code!(" typedef ::__hipshare::cpu::StubOf<", types, "> __hipshare_type;");
        for at in open..close {
            match tokens.text(at) {
                b"__func__" | b"__FUNCTION__" => edits.replace(at, "__hipshare_function"),
                b"__PRETTY_FUNCTION__" => edits.replace(at, "__hipshare_signature"),
                b"" => break,
                _ => {}
            }
        }
        prologue.extend(code!(
            " static constexpr char __hipshare_function[] = \"",
            plain_name,
            "\";",
            " static const char* const __hipshare_signature __attribute__((unused)) = __PRETTY_FUNCTION__;",
            " struct __hipshare_source {",
            format!(" enum : unsigned {{ __hipshare_signals = {},", u8::from(traits.signals)),
            format!(" __hipshare_divides = {}, __hipshare_file = {}u,", u8::from(traits.divides), traits.file),
            format!(" __hipshare_local_shared = {},", u8::from(traits.has_local_shared)),
            " __hipshare_bounds = ::__hipshare::cpu::launch_bounds",
            bounds,
            " }; static constexpr ::__hipshare::cpu::Shape __hipshare_shape() { return ::__hipshare::cpu::Shape::",
            shape.unwrap_or("general"),
            "; }",
            " static constexpr const char* __hipshare_name() { return __hipshare_function; }",
            " static constexpr __hipshare_type __hipshare_stub() { return &",
            stub,
            "; } static ",
            if shape.is_some() { "inline __attribute__((always_inline)) " } else { "" },
            "void __hipshare_body(::__hipshare::cpu::Guard& __hipshare_guard __attribute__((unused))",
            comma,
            received,
            ") {",
        ));
        edits.insert_after(open, prologue);
        let call = if traits.is_listed { ">::list(" } else { ">::launch(" };
        let launch = code!("::__hipshare::cpu::Kernel<__hipshare_source", comma, types, call, values, ");");
        edits.insert_before(close, code!("} }; ", launch, " "));
    }

    /// The `<T, N>` that names this very instantiation. Unnamed parameters get a name.
    fn template_arguments(&self, tokens: &Tokens, edits: &mut Edits) -> Vec<u8> {
        let Some(head) = self.head.clone() else { return Vec::new() };
        let mut arguments = Vec::new();
        for (number, parameter) in tokens.split(head).into_iter().enumerate() {
            let Declarator { name, is_pack } = tokens.template_parameter(parameter);
            let mut argument = tokens.join(name.clone());
            if name.is_empty() {
                argument = format!("__hipshare_t{number}").into_bytes();
                edits.insert_before(name.start, code!(" ", argument, " "));
            }
            arguments.push(code!(argument, if is_pack { "..." } else { "" }));
            // What follows a pack can only be deduced.
            if is_pack {
                break;
            }
        }
        code!("<", arguments.join(&b','), ">")
    }

    /// Gives the stub's parameters names of ours, since the user's may hide the kernel's own.
    fn rename_parameters(&self, tokens: &Tokens, edits: &mut Edits) -> Parameters {
        let (mut types, mut values, mut received) = (Vec::new(), Vec::new(), Vec::new());
        let mut renamed = HashMap::new();
        let is_void = self.parameters.len() == 1 && tokens.is(self.parameters.start, "void");
        let list = if is_void { Vec::new() } else { tokens.split(self.parameters.clone()) };
        for (number, parameter) in list.into_iter().enumerate() {
            // As in `decltype(earlier) later`.
            for at in parameter.clone().filter(|&at| matches!(tokens.before(at), b"(" | b"*")) {
                if let Some(ours) = renamed.get(tokens.text(at)) {
                    edits.replace(at, ours);
                }
            }
            let Declarator { name, is_pack } = tokens.declarator(parameter.start, false);
            let ours = format!("__hipshare_{number}");
            if name.is_empty() {
                edits.insert_before(name.start, code!(" ", ours, " "));
            } else {
                edits.replace(name.start, &ours);
                renamed.insert(tokens.text(name.start), ours.clone());
            }
            let dots = if is_pack { "..." } else { "" };
            types.push(code!("decltype(", ours, ")", dots));
            values.push(code!(ours, dots));
            let unused = if name.is_empty() { "" } else { " __attribute__((unused))" };
            let name = tokens.join(name);
            received.push(code!(
                "::__hipshare::cpu::Argument<decltype(",
                ours,
                ")>",
                dots,
                " ",
                name,
                unused
            ));
        }
        Parameters { types: types.join(&b','), values: values.join(&b','), received: received.join(&b',') }
    }
}

/// Three comma-separated lists.
struct Parameters {
    types: Vec<u8>,
    values: Vec<u8>,
    /// The body's parameters, under the user's names.
    received: Vec<u8>,
}

/// Whether the body is worth a vectorised copy. A wrong guess costs only time.
fn is_flat(tokens: &Tokens, body: Range<usize>) -> bool {
    let is_obstacle = |at| NOT_FLAT.iter().any(|word| tokens.text(at).starts_with(word));
    body.len() <= MAX_FLAT_TOKENS && !body.into_iter().any(is_obstacle)
}
