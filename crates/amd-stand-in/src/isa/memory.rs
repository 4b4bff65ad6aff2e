//! The instructions for global, flat and scratch memory, and the scalar loads.

use super::Action;
use super::access::{self, Access, Space};
use super::number::{Kind, each};
use super::text::Line;
use super::wave::{FLAT_SCRATCH, Place};
use crate::skip;

pub fn scalar_load(line: &Line, name: &str) -> Option<Action> {
    let [Place::Scalar(first, count), base, offset] = line.places()[..] else { return None };
    let constant = line.number("offset").unwrap_or(0);
    line.has("glc");
    name.starts_with("load_dword").then_some(Box::new(move |wave, context, _| {
        let address = wave.get(base).wrapping_add(wave.get(offset)).wrapping_add(constant);
        for word in 0..count {
            wave.scalars[first + word] = context.memory.u32(address.wrapping_add(4 * word as u64))?;
        }
        Ok(())
    }))
}

pub fn compile(line: &Line, space: &str, name: &str) -> Option<Action> {
    let (direction, what) = name.split_once('_')?;
    let returns = direction == "load" || direction == "atomic" && line.has("glc");
    // These choose how caches treat the access.
    let _ = ["glc", "slc", "scc"].map(|name| line.has(name));
    let mut places = line.places().into_iter();
    let (result, address, data) = if space == "buffer" {
        let data = places.next()?;
        (if returns { data } else { Place::Off }, places.next()?, data)
    } else {
        let result = if returns { places.next()? } else { Place::Off };
        (result, places.next()?, if direction == "load" { Place::Off } else { places.next()? })
    };
    let (base, offset) = (places.next().unwrap_or(Place::Off), line.number("offset").unwrap_or(0));
    let access = match direction {
        "atomic" if space != "buffer" => atomic(what, result, data)?,
        "load" | "store" => load_or_store(what, result, data)?,
        _ => return None,
    };

    let (flat, scratch) = (space == "flat", space == "scratch");
    match (space, base) {
        ("global" | "flat" | "scratch", _) => Some(Box::new(move |wave, context, lanes| {
            let (addresses, start) = (&mut lanes.results, wave.get(base).wrapping_add(offset));
            wave.read(address, addresses);
            each(addresses, |address| address.wrapping_add(start));
            let global = if flat { Space::Flat } else { Space::Global };
            access.run(
                wave,
                context,
                if scratch { Space::Private(wave.pair(FLAT_SCRATCH)) } else { global },
                addresses,
            )
        })),
        ("buffer", Place::Scalar(descriptor, 4)) => {
            let wave_offset = places.next()?;
            line.has("offen");
            Some(Box::new(move |wave, context, lanes| {
                let (start, addresses) = (wave.pair(descriptor), &mut lanes.results);
                if start >> 63 == 0 {
                    skip("a buffer that is not scratch memory");
                }
                wave.read(address, addresses);
                each(addresses, |address| address + offset);
                let start = (start & 0xffff_ffff_ffff) + (wave.get(wave_offset) & 0xffff_ffff);
                access.run(wave, context, Space::Private(start), addresses)
            }))
        }
        _ => None,
    }
}

fn load_or_store(what: &str, to: Place, from: Place) -> Option<Access> {
    let (unit, half) = match what.split_once('_') {
        None => (what, None),
        Some((unit, "d16")) => (unit, Some(0)),
        Some((unit, "d16_hi")) => (unit, Some(16)),
        _ => return None,
    };
    let kind = match unit {
        "byte" | "ubyte" => Kind::unsigned(8),
        "short" | "ushort" => Kind::unsigned(16),
        "sbyte" => Kind::signed(8),
        "sshort" => Kind::signed(16),
        "dword" | "dwordx2" | "dwordx3" | "dwordx4" => Kind::U32,
        _ => return None,
    };
    Some(match to {
        Place::Off => Access::Store { from, bytes: kind.bits as usize / 8, shift: half.unwrap_or(0) },
        _ => Access::Load { to, kind, half },
    })
}

fn atomic(what: &str, before: Place, data: Place) -> Option<Access> {
    let (name, bits) = what.strip_suffix("_x2").map_or((what, 32), |name| (name, 64));
    let (name, kinds) = Kind::split(name);
    let (name, kind) = match name {
        "swap" => ("wrxchg", Kind::unsigned(bits)),
        "cmpswap" => ("cmpst", Kind::unsigned(bits)),
        "smin" | "smax" => (&name[1..], Kind::signed(bits)),
        "umin" | "umax" => (&name[1..], Kind::unsigned(bits)),
        _ => (name, kinds.first().copied().unwrap_or(Kind::unsigned(bits))),
    };
    let [operand, compared] = if name == "cmpst" { data.halves()? } else { [data, Place::Off] };
    Some(Access::Atomic {
        before,
        operand,
        compared,
        wide: kind.bits == 64,
        update: access::update(name, kind)?,
    })
}
