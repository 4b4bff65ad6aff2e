//! Writes random kernels that have no race and nothing undefined, and so one result on any device.

use std::fmt::Write;

const BLOCKS: &[&str] = &[
    "256", "128", "100", "64", "48", "1", "32, 8", "16, 16", "16, 3", "64, 2", "8, 8", "7, 5, 3", "16, 2, 4",
];

/// What may be written at a place in a kernel.
#[derive(Clone, Copy)]
struct Place {
    depth: u32,
    /// The number of the mask that names the lanes which get here, if there is one.
    mask: Option<u32>,
    /// The whole block gets here together.
    is_uniform: bool,
    may_break: bool,
    /// The number of loops around it, each with its counter.
    loops: u32,
}

struct Writer {
    dice: fastrand::Rng,
    has_rows: bool,
    /// Threads may return early, so there are no barriers.
    returns: bool,
    labels: u32,
}

/// A program of the kernels with these seeds.
pub fn program(seeds: std::ops::Range<u64>) -> String {
    let (mut text, mut launches) = (String::from("#include \"support.hh\"\n"), String::new());
    for seed in seeds {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (block, n) = (BLOCKS[dice.usize(..BLOCKS.len())], [1, 7, 64, 100, 256, 1000][dice.usize(..6)]);
        let grid = ["1", "3", "2, 2", "8"][dice.usize(..4)];
        let (has_rows, returns) = (block.contains(',') || dice.u32(..8) == 0, dice.u32(..3) == 0);
        let mut writer = Writer { dice, has_rows, returns, labels: 0 };
        let thread = if has_rows {
            "(threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x"
        } else {
            "threadIdx.x"
        };
        let body = writer.statements(Place {
            depth: 0,
            mask: Some(0),
            is_uniform: true,
            may_break: false,
            loops: 0,
        });
        writeln!(text, "KERNEL(kernel_{seed}) {{\nconst U t = {thread};\nSTART\n{body}FINISH;\n}}").unwrap();
        writeln!(launches, "{{kernel_{seed}, dim3({grid}), dim3({block}), {n}}},").unwrap();
    }
    text + &format!("int main() {{ return report({{\n{launches}}}); }}\n")
}

impl Writer {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.dice.usize(..choices.len())].into()
    }

    fn variable(&mut self) -> String {
        self.pick(&["a", "b", "c", "d"])
    }

    /// A small number that is the same throughout a block.
    fn uniform(&mut self, place: Place) -> String {
        match self.dice.u32(..5) {
            0 if place.loops > 0 => format!("i{}", self.dice.u32(..place.loops)),
            0 | 1 => self.pick(&["n", "int(blockIdx.x)", "int(blockDim.x)", "warpSize"]),
            _ => self.pick(&["1", "2", "3", "5", "16", "31", "32", "64", "70"]),
        }
    }

    /// An `int` that follows the thread's index in one of the ways that addresses do, and cannot overflow.
    fn index(&mut self, place: Place, depth: u32) -> String {
        if depth == 0 {
            let across = if self.has_rows { "int(threadIdx.y)" } else { "x" };
            return self.pick(&["x", "int(threadIdx.x)", "int(t)", "int(id)", "int(lane)", across]);
        }
        let (inner, other) = (self.index(place, depth - 1), self.uniform(place));
        match self.dice.u32(..10) {
            0 | 1 => format!("({inner} + {other})"),
            2 => format!("({inner} - {other})"),
            3 => format!("({other} - {inner})"),
            4 => format!("({inner} * {})", self.pick(&["2", "3", "4", "-1", "17"])),
            5 => {
                format!("({inner} {} {})", self.pick(&["/", "%"]), self.pick(&["n", "32", "warpSize", "300"]))
            }
            6 => format!(
                "({inner} {})",
                self.pick(&["& 15", "& 31", "& 255", "& ~31", ">> 4", ">> 5", ">> 9", "^ 1"])
            ),
            7 => format!(
                "int(static_cast<{}>({inner}))",
                self.pick(&["signed char", "unsigned char", "unsigned short"])
            ),
            8 => format!("({inner} + {} * 16)", self.index(place, 0)),
            _ => format!("(n > 50 ? {inner} : {})", self.index(place, 0)),
        }
    }

    /// An index of any type, which may wrap around.
    fn wide_index(&mut self, place: Place) -> String {
        let depth = self.dice.u32(..3);
        let index = self.index(place, depth);
        match self.dice.u32(..8) {
            0 => format!("U({index})"),
            1 => format!("(U({index}) - U({}))", self.uniform(place)),
            2 => format!("(Lanes(U({index}) + 0xfffffff0u) - 0xffffff00u)"),
            3 => format!("(long(int(U({index}) + 0x7fffffe0u)) + 0x80000000l)"),
            4 => format!("(Lanes({index}) {} n)", self.pick(&["+", "/", "%"])),
            _ => index,
        }
    }

    fn value(&mut self, place: Place, depth: u32) -> String {
        if depth == 0 {
            return match self.dice.u32(..10) {
                0..4 => self.variable(),
                4 => format!("U({})", self.uniform(place)),
                5 => format!("U({} >> {})", self.wide_index(place), self.pick(&["0", "0", "3", "30"])),
                6 => format!(
                    "local[U({}) % 8]",
                    if self.dice.bool() { self.uniform(place) } else { self.variable() }
                ),
                7 => format!(
                    "read_record<{}, {}>(in, {})",
                    self.pick(&["U", "signed char", "short", "Lanes"]),
                    self.dice.u32(2..=4),
                    self.wide_index(place)
                ),
                _ => format!(
                    "read<{}>(in, {})",
                    self.pick(&["U", "U", "signed char", "short", "Lanes"]),
                    self.wide_index(place)
                ),
            };
        }
        let (left, right) = (self.value(place, depth - 1), self.value(place, depth - 1));
        match self.dice.u32(..16) {
            0..7 => format!("({left} {} {right})", self.pick(&["+", "-", "*", "^", "&", "|"])),
            7 => format!("({left} {} ({right} & 31))", self.pick(&["<<", ">>"])),
            8 => format!("({left} {} ({right} | 1))", self.pick(&["/", "%"])),
            9 => format!("U(int({left}) {} (int({right} >> 20) + 1))", self.pick(&["/", "%"])),
            10 => format!("({} ? {left} : {right})", self.condition(place)),
            11 => format!("U(float({left} & 1023) * float({right} & 255) + 0.5f)"),
            12 => format!("U(Lanes({left}) * {right} >> 21)"),
            13 => format!("(U({}({left})) + min({right}, 99u))", self.pick(&["__popc", "__clz", "__brev"])),
            14 => format!("U(mixed[{left} % 3].half + short({right}))"),
            _ => format!("{}({left} % 999)", self.pick(&["digits", "with_thread", "functions[b % 2]"])),
        }
    }

    fn condition(&mut self, place: Place) -> String {
        let how = self.pick(&["<", "<", ">", "<=", ">=", "==", "!="]);
        match self.dice.u32(..7) {
            0..3 => format!("({} {how} {})", self.wide_index(place), self.uniform(place)),
            3 => format!("({} {how} {})", self.uniform(place), self.uniform(place)),
            4 => {
                format!("({} {} {})", self.condition(place), self.pick(&["&&", "||"]), self.condition(place))
            }
            _ => format!("({} % 5 {how} 2)", self.value(place, 0)),
        }
    }

    fn statements(&mut self, place: Place) -> String {
        let count = if place.depth == 0 { self.dice.u32(3..7) } else { self.dice.u32(1..4) };
        (0..count).map(|_| self.statement(Place { depth: place.depth + 1, ..place }) + "\n").collect()
    }

    fn statement(&mut self, place: Place) -> String {
        let (target, value) = (self.variable(), self.value(place, 1));
        match (self.dice.u32(..20), place.mask) {
            (0..3, _) if place.depth < 4 => self.branch(place),
            (3..5, _) if place.depth < 4 => self.repeat(place),
            (5, _) if place.depth < 3 => self.tangle(place),
            (6..9, Some(mask)) => self.in_warp(place, mask, &target, &value),
            (9..12, _) if place.is_uniform && !self.returns => self.in_block(place, &target, &value),
            (9 | 10, _) if place.may_break => {
                format!("if {} {};", self.condition(place), self.pick(&["break", "continue"]))
            }
            (11, _) if self.returns => format!("if {} {{ FINISH; }}", self.condition(place)),
            (12, _) => {
                let (which, at) = (
                    self.dice.usize(..4),
                    if self.dice.bool() { self.variable() } else { self.uniform(place) },
                );
                format!(
                    "atomic{}(sums + {which} * 16 + U({at}) % 16, {value});",
                    ["Add", "Xor", "Max", "Or"][which]
                )
            }
            (13 | 14, _) => {
                let slots = [
                    "out[all + id]",
                    "out[3 * all - 1 - id]",
                    "out[3 * all + 2 * id + 1]",
                    "out[5 * all + 5 * id]",
                    "reinterpret_cast<unsigned char*>(out + 10 * all)[id]",
                    "reinterpret_cast<short*>(out + 11 * all)[2 * id]",
                ];
                format!("{} {} {value};", self.pick(&slots), self.pick(&["=", "^="]))
            }
            (17, _) if self.dice.u32(..4) == 0 => {
                format!("if (t % 8 < 3) add_locked(sums, {target}, {value});")
            }
            (18, _) if self.dice.bool() => {
                let arrays = [
                    "U, 3>(out + 12",
                    "unsigned char, 4>(out + 15",
                    "short, 4>(out + 16",
                    "Lanes, 2>(out + 18",
                ];
                format!("write_record<{} * all, id, {target}, {value});", self.pick(&arrays))
            }
            (15, _) => format!(
                "local[U({}) % 8] += {value};",
                if self.dice.bool() { self.uniform(place) } else { target }
            ),
            (16, _) => format!(
                "mixed[U({}) % 3].{} ^= {value};",
                self.value(place, 0),
                self.pick(&["byte", "half", "wide"])
            ),
            _ => format!("{target} {} {};", self.pick(&["=", "+=", "^="]), self.value(place, 2)),
        }
    }

    fn branch(&mut self, place: Place) -> String {
        if place.is_uniform && self.dice.u32(..3) == 0 {
            let condition = format!("{} > {}", self.uniform(place), self.uniform(place));
            return format!(
                "if ({condition}) {{\n{}}} else {{\n{}}}",
                self.statements(place),
                self.statements(place)
            );
        }
        let (condition, depth) = (self.condition(place), place.depth);
        let has_mask = place.mask.is_some() && self.dice.bool();
        let inside = Place { is_uniform: false, mask: has_mask.then_some(depth), ..place };
        let other = Place { mask: inside.mask.filter(|_| self.dice.u32(..4) == 0), ..inside };
        let (yes, no) =
            (self.statements(inside), if self.dice.bool() { self.statements(other) } else { String::new() });
        let Some(outer) = place.mask.filter(|_| has_mask) else {
            return format!("if {condition} {{\n{yes}}} else {{\n{no}}}");
        };
        format!(
            "{{ const bool go = {condition}; const Lanes votes = __ballot_sync(m{outer}, go), m{depth} = go ? votes : m{outer} & ~votes;\n\
             if (go) {{\n{yes}}} else {{\n{no}}} }}"
        )
    }

    fn repeat(&mut self, place: Place) -> String {
        let (counter, depth) = (format!("i{}", place.loops), place.depth);
        let inside = Place { loops: place.loops + 1, may_break: false, ..place };
        let (kind, limit) = (self.dice.u32(..4), self.value(place, 0));
        let divergent = Place { is_uniform: false, mask: None, may_break: true, ..inside };
        match (kind, place.mask) {
            (0, _) => format!(
                "for (int {counter} = 0; {counter} < n % 3 + 2; ++{counter}) {{\n{}}}",
                self.statements(inside)
            ),
            (1, Some(outer)) => format!(
                "{{ Lanes m{depth} = m{outer}; for (int {counter} = 0, end = {limit} % 4;; ++{counter}) {{\n\
                 m{depth} = __ballot_sync(m{depth}, {counter} < end); if ({counter} >= end) break;\n{}}} }}",
                self.statements(Place { is_uniform: false, mask: Some(depth), ..inside })
            ),
            (2, _) => format!(
                "for (int {counter} = {}; {counter} < 300; {counter} += 100 + size) {{\n{}}}",
                self.index(place, 0),
                self.statements(divergent)
            ),
            _ => format!(
                "for (int {counter} = 0, end = {limit} % 5; {counter} < end; ++{counter}) {{\n{}}}",
                self.statements(divergent)
            ),
        }
    }

    /// A switch that falls through, or a loop with two ways in.
    fn tangle(&mut self, place: Place) -> String {
        let inside =
            Place { depth: place.depth + 1, is_uniform: false, mask: None, may_break: false, ..place };
        let (first, second) = (self.statements(inside), self.statements(inside));
        if self.dice.bool() {
            let value = self.value(place, 0);
            return format!(
                "switch ({value} % 5) {{ case 0: {{\n{first}}} case 2: {{\n{second}}} break; case 3: ++a; }}"
            );
        }
        self.labels += 1;
        let (label, condition) = (self.labels, self.condition(place));
        format!(
            "{{ U turns = d % 3; if {condition} goto into_{label}; do {{ {{\n{first}}} into_{label}: {{\n{second}}} }} while (turns--); }}"
        )
    }

    /// Lanes that have returned are in no vote, so a fresh one says whose values can be read.
    fn in_warp(&mut self, place: Place, mask: u32, target: &str, value: &str) -> String {
        let source =
            if self.dice.bool() { format!("U({})", self.uniform(place)) } else { self.value(place, 0) };
        let source = if place.loops > 0 { self.pick(&[&source, "lane ^ 1"]) } else { source };
        let start = format!(
            "const Lanes here = __ballot_sync(m{mask}, 1); const U from = ({source}) % warpSize, own = {value};"
        );
        let is_there = "(here >> from & 1)";
        let action = match self.dice.u32(..7) {
            0 | 1 => format!("const U got = __shfl_sync(here, own, from); if {is_there} {target} += got;"),
            2 => format!(
                "const U got = __shfl_down_sync(here, own, 3); if (lane + 3 < warpSize && (here >> lane >> 3 & 1)) {target} ^= got;"
            ),
            3 => format!(
                "{target} += U(__ballot_sync(here, own % 3) % 1000003) + __all_sync(here, own) + 2 * __any_sync(here, own % 64 == 0);"
            ),
            4 => format!("{target} += __popcll(__match_any_sync(here, own % 4));"),
            5 => format!(
                "const Lanes got = __shfl_sync(here, Lanes(own) << 20, from); if {is_there} {target} += U(got >> 22);"
            ),
            _ => format!(
                "beside[t] = own; IN_STEP(here); if {is_there} {target} += beside[t - lane + from]; IN_STEP(here);"
            ),
        };
        format!("{{ {start}\n{action} }}")
    }

    fn in_block(&mut self, place: Place, target: &str, value: &str) -> String {
        match self.dice.u32(..4) {
            0 => format!("{target} += __syncthreads_count({});", self.condition(place)),
            1 => format!(
                "for (U i = t; i < 8; i += size) totals[i] = 0;\n__syncthreads(); atomicAdd(&totals[U({}) % 8], {value});\n\
                 __syncthreads(); {target} += totals[t % 8]; __syncthreads();",
                self.value(place, 0)
            ),
            _ => format!(
                "common[t] = {value}; __syncthreads();\n{{ const Lanes at = {}; if (at < size) {target} ^= common[at]; }} __syncthreads();",
                self.wide_index(place)
            ),
        }
    }
}
