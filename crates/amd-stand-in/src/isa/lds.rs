//! The instructions for a work-group's memory, and the permutations that share its unit.

use std::array;

use super::access::{self, Access, Space};
use super::number::{Kind, each};
use super::text::Line;
use super::wave::{Place, Wave, lanes_of};
use super::{Action, on_wave, swizzle};

pub fn compile(line: &Line, name: &str) -> Option<Action> {
    let (name, half) = match name.split_once("_d16") {
        Some((name, suffix)) => (name, Some(if suffix.is_empty() { 0 } else { 16 })),
        None => (name, None),
    };
    let (stem, kinds) = Kind::split(name);
    let (kind, places, offset) = (*kinds.first()?, line.places(), line.number("offset").unwrap_or(0));
    let bytes = kind.bits as usize / 8;
    let load = |to| Access::Load { to, kind, half };
    let store = |from| Access::Store { from, bytes, shift: half.unwrap_or(0) };
    let stride = bytes as u64 * if stem.ends_with("st64") { 64 } else { 1 };
    let [first, second] = ["offset0", "offset1"].map(|name| line.number(name).unwrap_or(0) * stride);
    let chosen = move |wave: &Wave, address, lane| (wave.lane(address, lane) + offset) as usize / 4 % 64;

    let (address, accesses) = match (stem, &places[..]) {
        ("swizzle", &[to, from]) => {
            let pattern = swizzle::pattern(line.bits as u16)?;
            return Some(on_wave(move |wave| gather(wave, to, from, |_, lane| pattern[lane])));
        }
        ("bpermute", &[to, address, from]) => {
            return Some(on_wave(move |wave| {
                gather(wave, to, from, |wave, lane| chosen(wave, address, lane))
            }));
        }
        ("permute", &[to, address, from]) => {
            return Some(on_wave(move |wave| {
                let mut values = [0; 64];
                for lane in lanes_of(wave.exec()) {
                    values[chosen(wave, address, lane)] = wave.lane(from, lane);
                }
                wave.write(to, &values, wave.exec());
            }));
        }
        ("read", &[to, address]) => (address, vec![(offset, load(to))]),
        ("write", &[address, from]) => (address, vec![(offset, store(from))]),
        ("read2" | "read2st64", &[to, address]) => {
            let [low, high] = to.halves()?;
            (address, vec![(first, load(low)), (second, load(high))])
        }
        ("write2" | "write2st64", &[address, low, high]) => {
            (address, vec![(first, store(low)), (second, store(high))])
        }
        _ => {
            let (name, before, places) = match stem.strip_suffix("_rtn") {
                Some(name) => (name, *places.first()?, &places[1..]),
                None => (stem, Place::Off, &places[..]),
            };
            let (address, compared, operand) = match *places {
                [address, operand] => (address, Place::Off, operand),
                [address, compared, operand] if !kind.is_float() => (address, compared, operand),
                _ => return None,
            };
            let (wide, update) = (kind.bits == 64, access::update(name, kind)?);
            (address, vec![(offset, Access::Atomic { before, operand, compared, wide, update })])
        }
    };
    Some(Box::new(move |wave, context, lanes| {
        // The first of two loads may replace the address.
        wave.read(address, &mut lanes.sources[0]);
        for (offset, access) in &accesses {
            lanes.results = lanes.sources[0];
            each(&mut lanes.results, |address| address + offset);
            access.run(wave, context, Space::Lds, &lanes.results)?;
        }
        Ok(())
    }))
}

/// Each lane reads another, and gets zero from one that is not active.
fn gather(wave: &mut Wave, to: Place, from: Place, source: impl Fn(&Wave, usize) -> usize) {
    let exec = wave.exec();
    let values =
        array::from_fn(|lane| source(wave, lane)).map(|lane| wave.lane(from, lane) * (exec >> lane & 1));
    wave.write(to, &values, exec);
}
