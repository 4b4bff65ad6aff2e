//! The types of operands. Operations see every integer as an `i64` and every float as an `f64`.

unsafe extern "C" {
    pub safe fn ldexp(number: f64, exponent: i32) -> f64;
    safe fn rint(number: f64) -> f64;
    safe fn fesetround(direction: i32) -> i32;
    safe fn frexp(number: f64, exponent: &mut i32) -> f64;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    pub family: Family,
    pub bits: u32,
}

impl Kind {
    /// A lane's bit in a pair of scalar registers.
    pub const MASK: Self = Self::unsigned(1);
    pub const U32: Self = Self::unsigned(32);
    pub const F16: Self = Self { family: Family::Float, bits: 16 };
    pub const F32: Self = Self { family: Family::Float, bits: 32 };
    pub const F64: Self = Self { family: Family::Float, bits: 64 };

    pub const fn unsigned(bits: u32) -> Self {
        Self { family: Family::Unsigned, bits }
    }

    pub const fn signed(bits: u32) -> Self {
        Self { family: Family::Signed, bits }
    }

    /// Splits a name such as `cvt_f32_u32` into its stem and its types.
    pub fn split(name: &str) -> (&str, Vec<Self>) {
        let parse = |word: &str| {
            let family = match word.get(..1)? {
                "b" | "u" => Family::Unsigned,
                "i" => Family::Signed,
                "f" => Family::Float,
                _ => return None,
            };
            Some(Self { family, bits: word[1..].parse().ok()? })
        };
        match name.rsplit_once('_').and_then(|(rest, last)| Some((Self::split(rest), parse(last)?))) {
            Some(((stem, kinds), last)) => (stem, [kinds, vec![last]].concat()),
            None => (name, Vec::new()),
        }
    }

    pub fn is_float(self) -> bool {
        self.family == Family::Float
    }

    /// The integer in the low bits.
    #[inline]
    pub fn extend(self, bits: u64) -> u64 {
        let (mask, sign) =
            (u64::MAX >> (64 - self.bits), u64::from(self.family == Family::Signed) << (self.bits - 1));
        (bits & mask ^ sign).wrapping_sub(sign)
    }

    /// The bits of a float that has this width.
    pub fn float_bits(self, number: f64) -> u64 {
        match self.bits {
            16 => to_half(number, |number| rint(number)),
            64 => number.to_bits(),
            _ => (number as f32).to_bits().into(),
        }
    }

    /// From a register's bits to what operations see.
    #[inline]
    pub fn widen(self, lanes: &mut [u64]) {
        match self {
            Self::F16 => each(lanes, |bits| from_half(bits).to_bits()),
            Self::F32 => each(lanes, |bits| f64::from(f32::from_bits(bits as u32)).to_bits()),
            Self { bits: 64, .. } => {}
            _ => each(lanes, |bits| self.extend(bits)),
        }
    }

    /// The reverse, but for the upper half of a 32-bit integer, which no register takes.
    #[inline]
    pub fn narrow(self, lanes: &mut [u64]) {
        match self {
            Self::F16 => each(lanes, |bits| self.float_bits(f64::from_bits(bits))),
            Self::F32 => each(lanes, |bits| (f64::from_bits(bits) as f32).to_bits().into()),
            Self { bits: 16, .. } => each(lanes, |bits| bits & 0xffff),
            _ => {}
        }
    }

    /// Brings a float between 0 and 1, and an integer into its range.
    pub fn clamp(self, lanes: &mut [u64]) {
        let unit = |number: f64| if number > 0.0 { number.min(1.0) } else { 0.0 };
        let most = i64::MAX >> (64 - self.bits);
        match self.family {
            Family::Float => each(lanes, |bits| unit(f64::from_bits(bits)).to_bits()),
            Family::Signed => each(lanes, |bits| (bits as i64).clamp(!most, most) as u64),
            Family::Unsigned => {
                each(lanes, |bits| (bits as i64).clamp(0, most.saturating_add(most | 1) | 1) as u64)
            }
        }
    }

    /// The number of the bit that `v_cmp_class` tests for a float of this width.
    pub fn class(self, bits: u64) -> u32 {
        let fraction_bits = match self.bits {
            16 => 10,
            32 => 23,
            _ => 52,
        };
        let magnitude = bits & u64::MAX >> (65 - self.bits);
        let infinity = u64::MAX >> (65 - self.bits) >> fraction_bits << fraction_bits;
        if magnitude > infinity {
            return (magnitude >> (fraction_bits - 1) & 1) as u32;
        }
        let size =
            [1, 1 << fraction_bits, infinity].iter().filter(|&&least| magnitude >= least).count() as u32;
        if bits >> (self.bits - 1) & 1 == 1 { 5 - size } else { 6 + size }
    }
}

#[inline]
pub fn each(lanes: &mut [u64], change: impl Fn(u64) -> u64) {
    for lane in lanes {
        *lane = change(*lane);
    }
}

/// Runs `work` with the host rounding as two bits of a wave's mode say.
#[inline(never)]
pub fn with_rounding<T>(mode: u32, work: &mut dyn FnMut() -> T) -> T {
    const NEAREST_UP_DOWN_ZERO: [i32; 4] = [0, 0x800, 0x400, 0xc00];
    fesetround(NEAREST_UP_DOWN_ZERO[mode as usize & 3]);
    // The compiler assumes the default rounding, so it must not see through the call.
    let result = std::hint::black_box(work)();
    fesetround(0);
    result
}

/// The fraction and the exponent, which is 0 for what is not finite.
pub fn split_float(number: f64) -> (f64, i32) {
    let mut exponent = 0;
    if number.is_finite() { (frexp(number, &mut exponent), exponent) } else { (number, 0) }
}

pub fn from_half(bits: u64) -> f64 {
    let (exponent, fraction) = ((bits >> 10 & 31) as i32, (bits & 1023) as f64);
    let magnitude = match exponent {
        0 => ldexp(fraction, -24),
        31 => f64::from_bits(0x7ff << 52 | (bits & 1023) << 42),
        _ => ldexp(fraction + 1024.0, exponent - 25),
    };
    if bits & 0x8000 == 0 { magnitude } else { -magnitude }
}

pub fn to_half(number: f64, round: fn(f64) -> f64) -> u64 {
    let exponent = split_float(number).1.clamp(-13, 17);
    let round = |magnitude: f64| round(magnitude.copysign(number)).abs();
    let magnitude = match number.abs() {
        0.0 => 0,
        nan if nan.is_nan() => 0x7e00 | nan.to_bits() >> 42 & 1023,
        f64::INFINITY => 0x7c00,
        // Too large: infinite, or the largest number if the rounding is towards zero.
        65536.0.. => 0x7bff + round(0.75) as u64,
        // A fraction that rounds up to 2,048 carries into the exponent.
        finite => (exponent + 13) as u64 * 1024 + round(ldexp(finite, 11 - exponent)) as u64,
    };
    u64::from(number.is_sign_negative()) << 15 | magnitude
}

/// 53 bits of 2/π, from a place that suits the size of an angle, for `v_trig_preop_f64`.
pub fn two_over_pi(angle: f64, segment: u32) -> f64 {
    #[rustfmt::skip]
    const BITS: [u64; 19] = [
        0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, 0xb7246e3a424dd2e0,
        0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4,
        0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
        0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
    ];
    let exponent = (angle.to_bits() >> 52 & 0x7ff) as usize;
    let shift = (segment as usize & 31) * 53 + exponent.saturating_sub(1077);
    let word = |place: usize| u128::from(BITS.get(place).copied().unwrap_or(0));
    let bits = (word(shift / 64) << 64 | word(shift / 64 + 1)) << (shift % 64) >> 75;
    ldexp(bits as f64, if exponent >= 1968 { 128 } else { 0 } - 53 - shift as i32)
}
