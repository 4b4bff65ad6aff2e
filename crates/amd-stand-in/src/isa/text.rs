//! Splits the disassembler's text into a name, operands and modifiers.

use std::cell::Cell;

use super::number::Kind;
use super::wave::{EXEC, FLAT_SCRATCH, M0, Place, VCC};
use crate::driver::topology::{LDS_APERTURE, SCRATCH_APERTURE};

pub struct Line<'a> {
    /// Without the suffix that names the encoding.
    pub name: &'a str,
    pub operands: Vec<Operand>,
    /// For some instructions, these say more plainly what the text does.
    pub bits: u64,
    /// Each with its value, and whether anything has asked for it.
    modifiers: Vec<(&'a str, &'a str, Cell<bool>)>,
}

#[derive(Clone, Copy)]
pub struct Operand {
    value: Value,
    pub negate: bool,
    pub absolute: bool,
    pub sign_extend: bool,
}

/// What a constant's bits are depends on the type that the instruction reads.
#[derive(Clone, Copy)]
enum Value {
    Place(Place),
    Literal(u64),
    Float(f64),
}

impl Operand {
    pub fn place(&self, kind: Kind) -> Place {
        match self.value {
            Value::Place(place) => place,
            Value::Literal(high) if kind == Kind::F64 && high >> 32 == 0 => Place::Constant(high << 32),
            Value::Literal(bits) => Place::Constant(bits),
            Value::Float(number) => Place::Constant(kind.float_bits(number)),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let inside = |open, close| Self::parse(text.strip_prefix(open)?.strip_suffix(close)?);
        let value = if let Some(inner) = inside("|", "|").or_else(|| inside("abs(", ")")) {
            return Some(Self { absolute: true, ..inner });
        } else if let Some(inner) = inside("sext(", ")") {
            return Some(Self { sign_extend: true, ..inner });
        } else if let Some(inner) = inside("lit(", ")") {
            return Some(inner);
        } else if let Some(number) = integer(text) {
            if text.starts_with("0x") {
                Value::Literal(number)
            } else {
                Value::Place(Place::Constant(number))
            }
        } else if text.contains('.')
            && let Ok(number) = text.parse()
        {
            Value::Float(number)
        } else if let Some(inner) = inside("neg(", ")").or_else(|| inside("-", "")) {
            return Some(Self { negate: true, ..inner });
        } else {
            Value::Place(register(text)?)
        };
        Some(Self { value, negate: false, absolute: false, sign_extend: false })
    }
}

fn integer(text: &str) -> Option<u64> {
    if let Some(rest) = text.strip_prefix('-') {
        return integer(rest).map(u64::wrapping_neg);
    }
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

fn register(text: &str) -> Option<Place> {
    for (name, first) in [("vcc", VCC), ("exec", EXEC), ("flat_scratch", FLAT_SCRATCH)] {
        match text.strip_prefix(name) {
            Some("") => return Some(Place::Scalar(first, 2)),
            Some("_lo") => return Some(Place::Scalar(first, 1)),
            Some("_hi") => return Some(Place::Scalar(first + 1, 1)),
            _ => {}
        }
    }
    match text {
        "m0" => return Some(Place::Scalar(M0, 1)),
        "off" => return Some(Place::Off),
        "src_scc" => return Some(Place::Scc),
        "src_shared_base" => return Some(Place::Constant(LDS_APERTURE)),
        "src_private_base" => return Some(Place::Constant(SCRATCH_APERTURE)),
        _ => {}
    }
    let (file, numbers) = text.split_at_checked(1)?;
    let (first, last) = numbers.trim_matches(['[', ']']).split_once(':').unwrap_or((numbers, numbers));
    let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
    match file {
        "s" => Some(Place::Scalar(first, last + 1 - first)),
        "v" => Some(Place::Vector(first, last + 1 - first)),
        "a" => Some(Place::Accumulator(first, last + 1 - first)),
        _ => None,
    }
}

/// Finds the commas and spaces that are not in brackets.
fn separates() -> impl FnMut(char) -> bool {
    let mut depth = 0;
    move |letter| {
        depth += i32::from("([".contains(letter)) - i32::from(")]".contains(letter));
        depth == 0 && (letter == ',' || letter.is_whitespace())
    }
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str, bits: u64) -> Self {
        // Newer disassemblers put remarks among the operands.
        let code = text.split("/*").map(|part| part.split_once("*/").map_or(part, |(_, rest)| rest));
        let mut words = code.flat_map(|part| part.split(separates())).filter(|word| !word.is_empty());
        let name = words.next().unwrap_or_default();
        let name = ["_e32", "_e64", "_sdwa", "_dpp"]
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))
            .unwrap_or(name);
        let mut line = Self { name, operands: Vec::new(), bits, modifiers: Vec::new() };
        for word in words {
            if let Some(operand) = Operand::parse(word) {
                line.operands.push(operand);
            } else {
                let (name, value) = word.split_once(':').unwrap_or((word, ""));
                line.modifiers.push((name, value, Cell::new(false)));
            }
        }
        line
    }

    /// The operands, for an instruction whose constants are integers.
    pub fn places(&self) -> Vec<Place> {
        self.operands.iter().map(|operand| operand.place(Kind::U32)).collect()
    }

    pub fn modifier(&self, name: &str) -> Option<&'a str> {
        let (_, value, asked) = self.modifiers.iter().find(|modifier| modifier.0 == name)?;
        asked.set(true);
        Some(value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.modifier(name).is_some()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        integer(self.modifier(name)?)
    }

    /// One item of a modifier such as `op_sel:[0,1]`.
    pub fn item(&self, name: &str, place: usize) -> Option<u64> {
        integer(self.modifier(name)?.trim_matches(['[', ']']).split(',').nth(place)?)
    }

    pub fn is_understood(&self) -> bool {
        self.modifiers.iter().all(|modifier| modifier.2.get())
    }
}
