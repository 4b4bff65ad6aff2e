//! The functions of the host's C library that device code may call.

use crate::llvm::{Kind, Value};

/// Each also has a form for floats, with an `f`.
const MATHS: &str = "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2 expm1 \
    fabs fdim floor fma fmax fmin fmod frexp hypot ilogb j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2 logb \
    lrint lround modf nan nearbyint nextafter pow remainder remquo rint round scalbln scalbn sin sincos sinh sqrt tan \
    tanh tgamma trunc y0 y1 yn";
const OTHERS: &str =
    "__printf_chk bcmp clock_gettime free malloc memchr memcmp printf putchar puts strcmp strlen strncmp";

pub fn has(name: &str) -> bool {
    let is_it = |stem| name == stem || name.strip_suffix('f') == Some(stem);
    MATHS.split_whitespace().any(is_it) || OTHERS.split(' ').any(|other| other == name)
}

/// The C name of the mathematical function that a call or an intrinsic stands for.
pub fn maths_name(call: Value) -> Option<String> {
    let name = match (call.intrinsic(), call.ty().kind()) {
        (Some(stem), Kind::Float) => stem + "f",
        (Some(stem), Kind::Double) => stem,
        (None, _) if !call.callee()?.is_function() || call.callee()?.is_defined() => return None,
        _ => call.called_name()?,
    };
    has(&name).then_some(name)
}
