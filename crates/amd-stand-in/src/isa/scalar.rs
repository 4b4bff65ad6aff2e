//! The scalar unit's arithmetic.

use super::alu::{ordering, relation};
use super::number::{Family, Kind};
use super::text::Line;
use super::wave::{M0, Place};
use super::{Action, on_wave};

/// Takes two sources, the condition code and the sources' type.
type Operation = fn(u64, u64, bool, Kind) -> (u64, Scc);

/// What becomes of the condition code.
enum Scc {
    Kept,
    NonZero,
    Is(bool),
}

use Scc::*;

pub fn compile(line: &Line, name: &str) -> Option<Action> {
    let (stem, kinds) = Kind::split(name);
    let kind = *kinds.last()?;
    // These name the halves that they take of whole registers.
    let kind = if stem.starts_with("pack") { Kind::U32 } else { kind };
    let mut places: Vec<_> = line.operands.iter().map(|operand| operand.place(kind)).collect();
    // These have a 16-bit constant.
    let stem = if let Some(short) =
        ["movk", "cmovk", "addk", "mulk", "cmpk"].iter().find(|it| stem.starts_with(**it))
    {
        *places.last_mut()? = Place::Constant(Kind { bits: 16, ..kind }.extend(line.bits));
        if matches!(*short, "addk" | "mulk") {
            places.insert(0, places[0]);
        }
        stem.replacen('k', "", 1)
    } else {
        stem.into()
    };
    let (to, a, b) = (*places.first()?, *places.get(1)?, places.get(2).copied().unwrap_or(Place::Off));

    if let Some(name) = stem.strip_prefix("cmp_") {
        let holds = relation(name, kind)?;
        return Some(on_wave(move |wave| {
            let [left, right] = [to, a].map(|place| kind.extend(wave.get(place)) as i64);
            wave.scc = holds & ordering(left, right) != 0;
        }));
    }
    if let Some(name) = stem.strip_suffix("_saveexec") {
        let operation = operation(name, kind)?;
        return Some(on_wave(move |wave| {
            let mask = operation(wave.get(a), wave.exec(), false, kind).0;
            wave.set(to, wave.exec());
            wave.set_exec(mask);
            wave.scc = mask != 0;
        }));
    }
    let bit = move |number: u64| 1 << (number & u64::from(kind.bits - 1));
    let moved = |place, by: u32| match place {
        Place::Scalar(first, count) => Place::Scalar((first + by as usize).min(128 - count), count),
        other => other,
    };
    Some(match stem.as_str() {
        "bitcmp0" => on_wave(move |wave| wave.scc = wave.get(to) & bit(wave.get(a)) == 0),
        "bitcmp1" => on_wave(move |wave| wave.scc = wave.get(to) & bit(wave.get(a)) != 0),
        "bitset0" => on_wave(move |wave| _ = wave.set(to, wave.get(to) & !bit(wave.get(a)))),
        "bitset1" => on_wave(move |wave| _ = wave.set(to, wave.get(to) | bit(wave.get(a)))),
        "cmov" => on_wave(move |wave| _ = wave.set(to, wave.get(if wave.scc { a } else { to }))),
        "movrels" => on_wave(move |wave| _ = wave.set(to, wave.get(moved(a, wave.scalars[M0])))),
        "movreld" => on_wave(move |wave| _ = wave.set(moved(to, wave.scalars[M0]), wave.get(a))),
        _ => {
            let operation = operation(&stem, kind)?;
            on_wave(move |wave| {
                let (result, scc) =
                    operation(kind.extend(wave.get(a)), kind.extend(wave.get(b)), wave.scc, kind);
                let result = wave.set(to, result);
                match scc {
                    Kept => {}
                    NonZero => wave.scc = result != 0,
                    Is(scc) => wave.scc = scc,
                }
            })
        }
    })
}

/// A sum, and whether it carried or overflowed.
fn sum(value: u64, kind: Kind) -> (u64, Scc) {
    (value, Is(kind.extend(value) != value))
}

fn place(count: u64, kind: Kind) -> u32 {
    count as u32 & (kind.bits - 1)
}

fn shift_right(value: u64, count: u64, kind: Kind) -> u64 {
    if kind.family == Family::Signed {
        (value as i64 >> place(count, kind)) as u64
    } else {
        value >> place(count, kind)
    }
}

fn first_bit(value: u64, zeros: u32) -> (u64, Scc) {
    (if value == 0 { u64::MAX } else { zeros.into() }, Kept)
}

fn operation(stem: &str, kind: Kind) -> Option<Operation> {
    Some(match stem {
        "mov" | "sext" => |a, _, _, _| (a, Kept),
        "cselect" => |a, b, scc, _| (if scc { a } else { b }, Kept),
        "add" => |a, b, _, kind| sum(a.wrapping_add(b), kind),
        "sub" => |a, b, _, kind| sum(a.wrapping_sub(b), kind),
        "addc" => |a, b, scc, kind| sum(a + b + u64::from(scc), kind),
        "subb" => |a, b, scc, kind| sum(a.wrapping_sub(b + u64::from(scc)), kind),
        "lshl1_add" => |a, b, _, kind| sum((a << 1) + b, kind),
        "lshl2_add" => |a, b, _, kind| sum((a << 2) + b, kind),
        "lshl3_add" => |a, b, _, kind| sum((a << 3) + b, kind),
        "lshl4_add" => |a, b, _, kind| sum((a << 4) + b, kind),
        "mul" => |a, b, _, _| (a.wrapping_mul(b), Kept),
        "mul_hi" => |a, b, _, _| (a.wrapping_mul(b) >> 32, Kept),
        "min" => |a, b, _, _| ((a as i64).min(b as i64) as u64, Is((a as i64) < b as i64)),
        "max" => |a, b, _, _| ((a as i64).max(b as i64) as u64, Is(a as i64 > b as i64)),
        "abs" => |a, _, _, _| ((a as i64).unsigned_abs(), NonZero),
        "absdiff" => |a, b, _, _| ((a.wrapping_sub(b) as i32).unsigned_abs().into(), NonZero),
        "not" => |a, _, _, _| (!a, NonZero),
        "and" => |a, b, _, _| (a & b, NonZero),
        "or" => |a, b, _, _| (a | b, NonZero),
        "xor" => |a, b, _, _| (a ^ b, NonZero),
        "nand" => |a, b, _, _| (!(a & b), NonZero),
        "nor" => |a, b, _, _| (!(a | b), NonZero),
        "xnor" => |a, b, _, _| (!(a ^ b), NonZero),
        "andn1" => |a, b, _, _| (!a & b, NonZero),
        "andn2" => |a, b, _, _| (a & !b, NonZero),
        "orn1" => |a, b, _, _| (!a | b, NonZero),
        "orn2" => |a, b, _, _| (a | !b, NonZero),
        "lshl" => |a, b, _, kind| (a << place(b, kind), NonZero),
        "lshr" | "ashr" => |a, b, _, kind| (shift_right(a, b, kind), NonZero),
        "bfm" => |a, b, _, kind| (((1 << place(a, kind)) - 1) << place(b, kind), Kept),
        "bfe" => |a, b, _, kind| {
            let bits = (b as u32 >> 16 & 127).min(64);
            (if bits == 0 { 0 } else { Kind { bits, ..kind }.extend(shift_right(a, b, kind)) }, NonZero)
        },
        "brev" => |a, _, _, kind| (a.reverse_bits() >> (64 - kind.bits), Kept),
        "bcnt0" => |a, _, _, kind| ((kind.bits - a.count_ones()).into(), NonZero),
        "bcnt1" => |a, _, _, _| (a.count_ones().into(), NonZero),
        "ff0" => |a, _, _, kind| first_bit(kind.extend(!a), a.trailing_ones()),
        "ff1" => |a, _, _, _| first_bit(a, a.trailing_zeros()),
        "flbit" if kind.family == Family::Signed => |a, _, _, kind| {
            let differing = a ^ (a as i64 >> 63) as u64;
            first_bit(differing, differing.leading_zeros() - (64 - kind.bits))
        },
        "flbit" => |a, _, _, kind| first_bit(a, a.leading_zeros() - (64 - kind.bits)),
        "pack_ll" => |a, b, _, _| (a & 0xffff | b << 16, Kept),
        "pack_lh" => |a, b, _, _| (a & 0xffff | b & 0xffff_0000, Kept),
        "pack_hh" => |a, b, _, _| (a >> 16 | b & 0xffff_0000, Kept),
        _ => return None,
    })
}
