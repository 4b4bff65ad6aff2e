//! Mathematical functions on vectors, a register at a time.
//!
//! The commonest are written out, which is twice as fast as a call that must first save every register. They are
//! within 2 ulp. The rest come from glibc's libmvec, where it has them.

use hipshare_grid::image::Level;
use llvm_sys::LLVMRealPredicate::{LLVMRealOGT, LLVMRealOLT};

use super::Widener;
use crate::c_library;
use crate::llvm::{Builder, Compare, Kind, Op, Type, Value};

/// The logarithm of 2, in a part whose small multiples are exact and the rest.
const LN_2: [f64; 2] = [0.693359375, std::f64::consts::LN_2 - 0.693359375];
/// Adding this rounds a float to a whole number, which is then in the low bits.
const ROUNDER: f64 = (3 << 22) as f64;
/// Minimax polynomials, lowest power first: (e^r - 1 - r) / r^2 for |r| up to half of ln 2, and (ln(1 + f) - f) / f^2 for 1 + f
/// within a factor of the root of 2 from 1.
const EXP: [f64; 5] = [4.999999404e-1, 1.666652113e-1, 4.166838899e-2, 8.368710056e-3, 1.381461276e-3];
const LOG: [f64; 9] = [
    -0.5,
    3.333333135e-1,
    -2.500081956e-1,
    2.000122666e-1,
    -1.662335694e-1,
    1.420175731e-1,
    -1.316018254e-1,
    1.276157647e-1,
    -7.634496689e-2,
];

/// libmvec's forms of these miss some results that are whole numbers, which programs go on to cast to integers.
const INEXACT: [&str; 6] = ["cbrt", "cbrtf", "exp2", "exp10", "exp10f", "log10f"];

impl Widener<'_> {
    pub(super) fn maths(&mut self, call: Value) -> Option<Value> {
        let name =
            c_library::maths_name(call).filter(|_| matches!(call.ty().kind(), Kind::Float | Kind::Double))?;
        if !matches!(name.as_str(), "expf" | "exp2f" | "logf" | "log2f") {
            return self.in_library(call, &name);
        }
        let (x, is_binary) = (self.vector(call.operand(0)), name.ends_with("2f"));
        // Four registers hide each other's latency, and more would spill.
        let (b, registers) = (&self.b, self.b.split(x, self.width.min(4 * self.register_length(call.ty()))));
        if name.starts_with("exp") {
            return Some(
                b.join(&registers.into_iter().map(|x| exp(b, x, is_binary, self.level)).collect::<Vec<_>>()),
            );
        }
        let usual = b.join(&registers.into_iter().map(|x| log(b, x, is_binary)).collect::<Vec<_>>());

        // Zeros, subnormals, infinities, NaNs and negative numbers are left to the C library.
        let above_least = b.plus(b.cast(Op::BitCast, x, x.ty().with_scalar(Type::int(32))), -0x0080_0000);
        let is_special = b.compare(Compare::LLVMIntUGE, above_least, above_least.ty().constant(0x7f00_0000));
        let special = self.bits_of(is_special);
        let special = self.b.and(special, self.mask);
        let mend = |this: &mut Self| {
            let mask = std::mem::replace(&mut this.mask, special);
            let exact = this.by_lanes(call).vectors[0];
            this.mask = mask;
            vec![this.blend(special, exact, usual)]
        };
        Some(self.either(Some(self.b.equal(special, special.ty().zero())), |_| vec![usual], mend)[0])
    }

    fn register_length(&self, element: Type) -> u32 {
        let bytes = match self.level {
            Level::Baseline => 16,
            Level::Avx2 => 32,
            Level::Avx512 => 64,
        };
        bytes / element.size() as u32
    }

    fn in_library(&mut self, call: Value, name: &str) -> Option<Value> {
        let (length, arguments) = (self.register_length(call.ty()), call.arguments());
        let letter = match self.level {
            Level::Baseline => 'b',
            Level::Avx2 => 'd',
            Level::Avx512 => 'e',
        };
        let symbol = format!("_ZGV{letter}N{length}{}_{name}", "v".repeat(arguments.len()));
        if INEXACT.contains(&name) || !self.options.vector_maths.contains(&symbol) {
            return None;
        }
        let register = call.ty().vector(length);
        let function = self.b.module.declare(&symbol, register.function(&vec![register; arguments.len()]));
        function.mark("memory willreturn");
        // What an idle lane holds might take the slow path.
        let mut pieces = Vec::new();
        for argument in arguments {
            let vector = self.vector(argument);
            let tame =
                if self.is_full { vector } else { self.blend(self.mask, vector, vector.ty().real(1.0)) };
            pieces.push(self.b.split(tame, length));
        }
        let one =
            |index: usize| self.b.call(function, &pieces.iter().map(|all| all[index]).collect::<Vec<_>>());
        Some(self.b.join(&(0..pieces[0].len()).map(one).collect::<Vec<_>>()))
    }
}

fn times_plus(b: &Builder, x: Value, factor: Value, term: Value) -> Value {
    b.intrinsic("fmuladd", &[x, factor, term])
}

/// Its even and odd terms are summed side by side.
fn polynomial(b: &Builder, x: Value, coefficients: &[f64]) -> Value {
    let square = b.binary(Op::FMul, x, x);
    let every_other = |first: usize| {
        let terms =
            coefficients[first..].iter().step_by(2).rev().map(|&coefficient| x.ty().real(coefficient));
        terms.reduce(|sum, term| times_plus(b, sum, square, term)).expect("a polynomial has terms")
    };
    times_plus(b, every_other(1), x, every_other(0))
}

/// 2^n times e^r, for a whole n and a small r.
fn exp(b: &Builder, x: Value, is_binary: bool, level: Level) -> Value {
    let (real, whole) = (|number| x.ty().real(number), x.ty().with_scalar(Type::int(32)));
    // Beyond these the result is zero or infinite. A NaN passes both.
    let limit = if is_binary { 160.0 } else { 110.0 };
    let clamp = |x, how, limit| b.select(b.compare_reals(how, real(limit), x), real(limit), x);
    let x = clamp(clamp(x, LLVMRealOLT, limit), LLVMRealOGT, -limit);
    let rounded =
        times_plus(b, x, real(if is_binary { 1.0 } else { std::f64::consts::LOG2_E }), real(ROUNDER));
    let n = b.binary(Op::FSub, rounded, real(ROUNDER));
    let r = match is_binary {
        true => b.binary(Op::FMul, b.binary(Op::FSub, x, n), real(std::f64::consts::LN_2)),
        false => LN_2.iter().fold(x, |rest, &part| times_plus(b, n, real(-part), rest)),
    };
    let power =
        b.binary(Op::FAdd, times_plus(b, b.binary(Op::FMul, r, r), polynomial(b, r, &EXP), r), real(1.0));
    if level == Level::Avx512 {
        const CURRENT_ROUNDING: u32 = 4;
        let scale = b.module.intrinsic("x86.avx512.mask.scalef.ps.512", &[]);
        let one = |(power, n)| {
            b.call(scale, &[power, n, power, Type::int(16).constant(-1), Value::i32(CURRENT_ROUNDING)])
        };
        return b.join(&b.split(power, 16).into_iter().zip(b.split(n, 16)).map(one).collect::<Vec<_>>());
    }
    // In two steps, since 2^n itself may be out of range. Their biased exponents add up to this.
    let both = b.plus(b.cast(Op::BitCast, rounded, whole), 254 - i64::from((ROUNDER as f32).to_bits()));
    let first = b.lshr(both, whole.constant(1));
    let scale = |value, exponent| {
        b.binary(Op::FMul, value, b.cast(Op::BitCast, b.shl(exponent, whole.constant(23)), x.ty()))
    };
    [first, b.sub(both, first)].into_iter().fold(power, scale)
}

/// The logarithm of a normal, positive number, as that of 2^n times 1 + f.
fn log(b: &Builder, x: Value, is_binary: bool) -> Value {
    let (real, whole) = (|number| x.ty().real(number), x.ty().with_scalar(Type::int(32)));
    let least = i64::from(std::f32::consts::FRAC_1_SQRT_2.to_bits());
    let above = b.plus(b.cast(Op::BitCast, x, whole), -least);
    let n = b.cast(Op::SIToFP, b.binary(Op::AShr, above, whole.constant(23)), x.ty());
    let near_one = b.cast(Op::BitCast, b.plus(b.and(above, whole.constant((1 << 23) - 1)), least), x.ty());
    let f = b.binary(Op::FSub, near_one, real(1.0));
    let small = times_plus(b, b.binary(Op::FMul, f, f), polynomial(b, f, &LOG), f);
    match is_binary {
        true => times_plus(b, small, real(std::f64::consts::LOG2_E), n),
        false => LN_2.iter().rev().fold(small, |sum, &part| times_plus(b, n, real(part), sum)),
    }
}
