//! What the vector unit does in one lane.

use std::f64::consts::TAU;

use super::number::{Family, Kind, ldexp, split_float, to_half, two_over_pi};

/// An instruction's operands and results, widened.
pub struct Lanes {
    pub sources: [[u64; 64]; 3],
    pub results: [u64; 64],
    /// Carries, or the outcomes of a comparison.
    pub mask: u64,
    /// No later lane is active.
    pub count: usize,
}

impl Default for Lanes {
    fn default() -> Self {
        Self { sources: [[0; 64]; 3], results: [0; 64], mask: 0, count: 0 }
    }
}

pub struct Operation {
    pub sources: Vec<Kind>,
    /// Nothing for a comparison.
    pub result: Option<Kind>,
    pub sets_mask: bool,
    pub run: Box<dyn Fn(&mut Lanes)>,
}

trait Input {
    fn read(bits: u64) -> Self;
}

trait Output {
    const VALUE: bool = true;
    const FLAG: bool = false;
    fn write(self) -> (u64, bool);
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Input for $type {
            fn read(bits: u64) -> Self {
                bits as _
            }
        }

        impl Output for $type {
            fn write(self) -> (u64, bool) {
                (self as _, false)
            }
        }
    )*};
}

integers!(u32, i32, u64, i64);

impl Input for f64 {
    fn read(bits: u64) -> Self {
        Self::from_bits(bits)
    }
}

impl Output for f64 {
    fn write(self) -> (u64, bool) {
        (self.to_bits(), false)
    }
}

impl Output for bool {
    const VALUE: bool = false;
    const FLAG: bool = true;
    fn write(self) -> (u64, bool) {
        (0, self)
    }
}

impl<T: Output> Output for (T, bool) {
    const FLAG: bool = true;
    fn write(self) -> (u64, bool) {
        (self.0.write().0, self.1)
    }
}

impl Operation {
    fn new<T: Output>(
        sources: Vec<Kind>,
        result: Kind,
        each: impl Fn([u64; 3], usize) -> T + 'static,
    ) -> Self {
        let run = move |lanes: &mut Lanes| {
            let ([a, b, c], mut mask) = (&lanes.sources, 0);
            for lane in 0..lanes.count.min(64) {
                let (value, flag) = each([a[lane], b[lane], c[lane]], lane).write();
                lanes.results[lane] = value;
                mask |= u64::from(flag) << lane;
            }
            lanes.mask = mask;
        };
        Self { sources, result: T::VALUE.then_some(result), sets_mask: T::FLAG, run: Box::new(run) }
    }

    /// For a source whose type the instruction's name does not give.
    fn with(mut self, source: usize, kind: Kind) -> Self {
        self.sources[source] = kind;
        self
    }
}

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

#[inline]
pub fn ordering<T: PartialOrd>(a: T, b: T) -> u8 {
    let ordered = (u8::from(a < b) * LESS) | (u8::from(a == b) * EQUAL) | (u8::from(a > b) * GREATER);
    if ordered == 0 { UNORDERED } else { ordered }
}

/// The orderings for which a comparison holds.
pub fn relation(name: &str, kind: Kind) -> Option<u8> {
    let names =
        ["f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"];
    let name = match name {
        "ne" if !kind.is_float() => "lg",
        "t" => "tru",
        _ => name,
    };
    names.iter().position(|&known| known == name).map(|bits| bits as u8)
}

/// Like `f64::min`, but -0 is less than 0.
fn min(a: f64, b: f64) -> f64 {
    if a == b { f64::from_bits(a.to_bits() | b.to_bits()) } else { a.min(b) }
}

fn max(a: f64, b: f64) -> f64 {
    if a == b { f64::from_bits(a.to_bits() & b.to_bits()) } else { a.max(b) }
}

fn carry(sum: i64) -> (i64, bool) {
    (sum, sum >> 32 != 0)
}

fn first_bit(value: u32, zeros: u32) -> u32 {
    if value == 0 { u32::MAX } else { zeros }
}

fn permute_bytes(bytes: u64, selectors: u32) -> u32 {
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match selector {
        0..8 => (bytes >> (8 * selector)) as u8,
        8..12 => (bytes >> (16 * (selector - 8) + 15) & 1) as u8 * 255,
        12 => 0,
        _ => 255,
    }))
}

/// The sum of the products of the parts of two words.
fn dot(a: u64, b: u64, part: Kind) -> i64 {
    (0..32)
        .step_by(part.bits as usize)
        .map(|at| part.extend(a >> at) as i64 * part.extend(b >> at) as i64)
        .sum()
}

/// A source that the text does not list is the result's register.
#[rustfmt::skip]
pub fn operation(stem: &str, to: Kind, from: Kind) -> Option<Operation> {
    macro_rules! op {
        ($($lane:ident)? |$($name:ident: $type:ty),*| $body:expr) => {
            Operation::new(vec![from; [$(stringify!($name)),*].len()], to, move |[$($name,)* ..], _lane| {
                $(let $lane = _lane;)?
                $(let $name = <$type>::read($name);)*
                $body
            })
        };
    }
    if let Some(name) = stem.strip_prefix("cmp_").or(stem.strip_prefix("cmpx_")) {
        if name == "class" {
            let class = op!(|a: u64, b: u32| b >> from.class(a) & 1 == 1);
            return Some(class.with(0, Kind::unsigned(from.bits)).with(1, Kind::U32));
        }
        let holds = relation(name, from)?;
        return Some(match from.family {
            Family::Float => op!(|a: f64, b: f64| holds & ordering(a, b) != 0),
            Family::Signed => op!(|a: i64, b: i64| holds & ordering(a, b) != 0),
            Family::Unsigned => op!(|a: u64, b: u64| holds & ordering(a, b) != 0),
        });
    }
    let (places, single) = (from.bits - 1, from == Kind::F32);
    let round = move |number: f64| if single { f64::from(number as f32) } else { number };
    Some(if from.is_float() {
        let below_one = 1.0 - ldexp(1.0, match from.bits { 16 => -11, 32 => -24, _ => -53 });
        match stem {
            "cvt" if to.is_float() => op!(|a: f64| a),
            "cvt" => op!(|a: f64| a as i64),
            "cvt_flr" => op!(|a: f64| a.floor() as i64),
            "cvt_rpi" => op!(|a: f64| (a + 0.5).floor() as i64),
            "cvt_pkrtz" => Operation { result: Some(Kind::U32), ..op!(|a: f64, b: f64| to_half(a, f64::trunc) | to_half(b, f64::trunc) << 16) },
            "pack" => op!(|a: u32, b: u32| a | b << 16).with(0, Kind::unsigned(16)).with(1, Kind::unsigned(16)),
            "add" => op!(|a: f64, b: f64| a + b),
            "sub" => op!(|a: f64, b: f64| a - b),
            "subrev" => op!(|a: f64, b: f64| b - a),
            "mul" => op!(|a: f64, b: f64| a * b),
            "fma" | "fmac" | "div_fmas" if single => op!(|a: f64, b: f64, c: f64| f64::from((a as f32).mul_add(b as f32, c as f32))),
            "fma" | "fmac" | "div_fmas" => op!(|a: f64, b: f64, c: f64| a.mul_add(b, c)),
            "mad" | "mac" | "madak" | "madmk" if single => op!(|a: f64, b: f64, c: f64| round(a * b) + c),
            // The steps of a division scale its operands, refine a quotient, and fix that up to be the correctly
            // rounded one. Here the last step divides, so nothing needs scaling.
            "div_scale" => op!(|a: f64, _b: f64, _c: f64| (a, false)),
            "div_fixup" => op!(|_a: f64, b: f64, c: f64| c / b),
            "min" => op!(|a: f64, b: f64| min(a, b)),
            "max" => op!(|a: f64, b: f64| max(a, b)),
            "min3" => op!(|a: f64, b: f64, c: f64| min(min(a, b), c)),
            "max3" => op!(|a: f64, b: f64, c: f64| max(max(a, b), c)),
            "med3" => op!(|a: f64, b: f64, c: f64| {
                let any_nan = a.is_nan() || b.is_nan() || c.is_nan();
                if any_nan { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
            }),
            "floor" => op!(|a: f64| a.floor()),
            "ceil" => op!(|a: f64| a.ceil()),
            "trunc" => op!(|a: f64| a.trunc()),
            "rndne" => op!(|a: f64| a.round_ties_even()),
            "fract" => op!(|a: f64| (a - a.floor()).clamp(0.0, below_one)),
            "rcp" | "rcp_iflag" => op!(|a: f64| 1.0 / a),
            "sqrt" => op!(|a: f64| a.sqrt()),
            "rsq" => op!(|a: f64| 1.0 / a.sqrt()),
            "exp" => op!(|a: f64| a.exp2()),
            "log" => op!(|a: f64| a.log2()),
            "sin" => op!(|a: f64| (a.fract() * TAU).sin()),
            "cos" => op!(|a: f64| (a.fract() * TAU).cos()),
            "ldexp" => op!(|a: f64, b: i32| ldexp(a, b)).with(1, Kind::signed(from.bits.min(32))),
            "frexp_mant" => op!(|a: f64| split_float(a).0),
            "frexp_exp" => op!(|a: f64| split_float(a).1),
            "trig_preop" => op!(|a: f64, b: u32| two_over_pi(a, b)).with(1, Kind::U32),
            _ => return None,
        }
    } else {
        match stem {
            "mov" | "accvgpr_read" | "accvgpr_write" | "accvgpr_mov" => op!(|a: u64| a),
            "cvt" => op!(|a: i64| a as f64),
            "cndmask" => op!(|a: u64, b: u64, c: u64| if c == 0 { a } else { b }).with(2, Kind::MASK),
            "add" => op!(|a: i64, b: i64| a + b),
            "sub" => op!(|a: i64, b: i64| a - b),
            "subrev" => op!(|a: i64, b: i64| b - a),
            "add3" => op!(|a: i64, b: i64, c: i64| a + b + c),
            "add_co" => op!(|a: i64, b: i64| carry(a + b)),
            "sub_co" => op!(|a: i64, b: i64| carry(a - b)),
            "subrev_co" => op!(|a: i64, b: i64| carry(b - a)),
            "addc_co" => op!(|a: i64, b: i64, c: i64| carry(a + b + c)).with(2, Kind::MASK),
            "subb_co" => op!(|a: i64, b: i64, c: i64| carry(a - b - c)).with(2, Kind::MASK),
            "subbrev_co" => op!(|a: i64, b: i64, c: i64| carry(b - a - c)).with(2, Kind::MASK),
            "mul" | "mul_lo" => op!(|a: i64, b: i64| a.wrapping_mul(b)),
            "mul_hi" => op!(|a: i64, b: i64| a.wrapping_mul(b) >> 32),
            "mad" if to == Kind::unsigned(64) => op!(|a: u64, b: u64, c: u64| (a * b).overflowing_add(c)).with(2, to),
            "mad" if to.bits == 64 => op!(|a: i64, b: i64, c: i64| (a * b).overflowing_add(c)).with(2, to),
            "mad" | "mad_legacy" => op!(|a: i64, b: i64, c: i64| a * b + c).with(2, to),
            "sad" if from.bits == 32 => op!(|a: u64, b: u64, c: u64| a.abs_diff(b) + c),
            "dot2" | "dot4" | "dot8" | "dot2c" | "dot4c" | "dot8c" => {
                op!(|a: u64, b: u64, c: i64| dot(a, b, from) + c).with(0, to).with(1, to).with(2, to)
            }
            "min" => op!(|a: i64, b: i64| a.min(b)),
            "max" => op!(|a: i64, b: i64| a.max(b)),
            "min3" => op!(|a: i64, b: i64, c: i64| a.min(b).min(c)),
            "max3" => op!(|a: i64, b: i64, c: i64| a.max(b).max(c)),
            "med3" => op!(|a: i64, b: i64, c: i64| a.min(b).max(a.max(b).min(c))),
            "not" => op!(|a: u64| !a),
            "and" => op!(|a: u64, b: u64| a & b),
            "or" => op!(|a: u64, b: u64| a | b),
            "xor" => op!(|a: u64, b: u64| a ^ b),
            "xnor" => op!(|a: u64, b: u64| !(a ^ b)),
            "or3" => op!(|a: u64, b: u64, c: u64| a | b | c),
            "and_or" => op!(|a: u64, b: u64, c: u64| a & b | c),
            "xad" => op!(|a: u64, b: u64, c: u64| (a ^ b) + c),
            "lshlrev" => op!(|a: u32, b: u64| b << (a & places)),
            "lshrrev" => op!(|a: u32, b: u64| b >> (a & places)),
            "ashrrev" => op!(|a: u32, b: i64| b >> (a & places)),
            "lshl_add" => op!(|a: u64, b: u32, c: u64| (a << (b & 31)) + c),
            "lshl_or" => op!(|a: u64, b: u32, c: u64| a << (b & 31) | c),
            "add_lshl" => op!(|a: u64, b: u64, c: u32| (a + b) << (c & 31)),
            "alignbit" => op!(|a: u64, b: u64, c: u32| (a << 32 | b) >> (c & 31)),
            "alignbyte" => op!(|a: u64, b: u64, c: u32| (a << 32 | b) >> (8 * (c & 3))),
            "perm" => op!(|a: u64, b: u64, c: u32| permute_bytes(a << 32 | b, c)),
            "bfi" => op!(|a: u64, b: u64, c: u64| a & b | !a & c),
            "bfm" => op!(|a: u32, b: u32| ((1u64 << (a & 31)) - 1) << (b & 31)),
            "bfe" => op!(|a: i64, b: u32, c: u32| match c & 31 {
                0 => 0,
                bits => Kind { bits, ..from }.extend((a >> (b & 31)) as u64),
            }),
            "bfrev" => op!(|a: u32| a.reverse_bits()),
            "bcnt" => op!(|a: u32, b: u32| a.count_ones().wrapping_add(b)),
            "ffbl" => op!(|a: u32| first_bit(a, a.trailing_zeros())),
            "ffbh" => op!(|a: i64| {
                let differing = (a ^ a >> 63) as u32;
                first_bit(differing, differing.leading_zeros())
            }),
            "mbcnt_lo" => op!(lane |a: u64, b: u32| (a & ((1 << lane) - 1)).count_ones().wrapping_add(b)),
            "mbcnt_hi" => op!(lane |a: u64, b: u32| (a << 32 & ((1 << lane) - 1)).count_ones().wrapping_add(b)),
            "cvt_pk" if from.bits == 32 => Operation { result: Some(Kind::U32), ..op!(|a: u64, b: u64| {
                let mut halves = [a, b];
                to.clamp(&mut halves);
                halves[0] & 0xffff | halves[1] << 16
            }) },
            _ => return None,
        }
    })
}
