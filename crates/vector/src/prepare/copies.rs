//! Turns short copies and fills into loads and stores, which are widened as any others are.

use crate::analysis::origin::Origin;
use crate::llvm::{Builder, Module, Op, Type, Value};

const MOST_PIECES: i64 = 32;

pub fn expand(module: &Module, function: Value) {
    for call in function.instructions() {
        let Some(name) =
            call.intrinsic().filter(|name| ["memcpy", "memmove", "memset"].contains(&name.as_str()))
        else {
            continue;
        };
        let (target, source) = (call.operand(0), call.operand(1));
        let Some(length) = call.operand(2).number() else { continue };
        let size = piece_size(&[target, source], length);
        if length / size > MOST_PIECES || call.operand(3).number() != Some(0) {
            continue;
        }
        let (builder, piece) = (Builder::before(module, call), Type::int(8 * size as u32));
        let read = |offset| match name.as_str() {
            "memset" => builder.times(builder.cast(Op::ZExt, source, piece), (u64::MAX / 255) as i64),
            _ => builder.load(piece, builder.offset(source, offset)),
        };
        // In lockstep, every lane has read before any writes.
        let pieces: Vec<_> =
            (0..length).step_by(size as usize).map(|offset| (offset, read(offset))).collect();
        for (offset, value) in pieces {
            builder.store(value, builder.offset(target, offset));
        }
        call.erase();
    }
}

/// That of the elements of a local variable among `ends`, so that all its accesses have one size, or else a word's.
fn piece_size(ends: &[Value], length: i64) -> i64 {
    let local = ends
        .iter()
        .find_map(|&end| if let Origin::Private(local) = Origin::of(end) { Some(local) } else { None });
    let mut element = local.map_or(Type::int(32), Value::allocated_type);
    while element.length() > 0 {
        element = element.member(0);
    }
    1 << (element.size() as i64 | length | 8).trailing_zeros()
}
