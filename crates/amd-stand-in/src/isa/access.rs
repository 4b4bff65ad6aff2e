//! Loads, stores and atomics, once each lane has its address.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::{array, ptr};

use super::Context;
use super::number::{Kind, from_half};
use super::wave::{FLAT_SCRATCH, Place, Wave, lanes_of};
use crate::driver::page_table::Mapping;
use crate::driver::topology::{LDS_APERTURE, SCRATCH_APERTURE};
use crate::gpu::{Fault, Outcome};

/// What an address counts from.
#[derive(Clone, Copy)]
pub enum Space {
    Global,
    /// Global, but for two apertures.
    Flat,
    Lds,
    /// A lane's own memory, whose words alternate with the other lanes' from this global address.
    Private(u64),
}

/// Takes what is in memory, the operand, and what a swap compares with.
pub type Update = Box<dyn Fn(u64, u64, u64) -> u64>;

/// What is moved, to or from which registers.
pub enum Access {
    /// `half` is the place of the 16 bits that it changes, if it does not change whole registers.
    Load {
        to: Place,
        kind: Kind,
        half: Option<u32>,
    },
    Store {
        from: Place,
        bytes: usize,
        shift: u32,
    },
    Atomic {
        before: Place,
        operand: Place,
        compared: Place,
        wide: bool,
        update: Update,
    },
}

/// Finds the host's addresses for one instruction.
struct Finder<'a, 'b, 'c> {
    context: &'a mut Context<'b, 'c>,
    space: Space,
    write: bool,
    flat_scratch: u64,
    last: Mapping,
    /// Beyond a work-group's memory, loads give zero and stores do nothing.
    nowhere: [u64; 2],
}

impl Finder<'_, '_, '_> {
    #[inline(always)]
    fn global(&mut self, address: u64) -> Outcome<(*mut u8, u64)> {
        if !self.last.contains(address) {
            if address >> 48 != 0 {
                return Err(Fault::OUTSIDE_APERTURES);
            }
            self.last = self.context.memory.mapping(address, self.write)?;
        }
        Ok(self.last.at(address))
    }

    /// The host's address, and how many of the bytes from there are the lane's next ones.
    #[inline(always)]
    fn find(&mut self, address: u64, lane: usize) -> Outcome<(*mut u8, u64)> {
        if matches!(self.space, Space::Global | Space::Flat) && self.last.contains(address) {
            return Ok(self.last.at(address));
        }
        let offset = address & 0xffff_ffff;
        let space = match (self.space, address - offset) {
            (Space::Flat, LDS_APERTURE) => Space::Lds,
            (Space::Flat, SCRATCH_APERTURE) => Space::Private(self.flat_scratch),
            (space, _) => space,
        };
        match space {
            Space::Global | Space::Flat => self.global(address),
            Space::Private(base) => {
                let address = base.wrapping_add(offset / 4 * 256 + lane as u64 * 4 + offset % 4);
                Ok((self.global(address)?.0, 4 - offset % 4))
            }
            Space::Lds => match (size_of_val(self.context.lds) as u64).saturating_sub(offset) {
                0 => {
                    self.nowhere = [0; 2];
                    Ok((self.nowhere.as_mut_ptr().cast(), 16))
                }
                left => Ok((self.context.lds.as_mut_ptr().cast::<u8>().wrapping_add(offset as usize), left)),
            },
        }
    }

    /// Copies between `bytes` and a lane's memory, piece by piece.
    #[inline(never)]
    fn transfer(&mut self, address: u64, lane: usize, bytes: &mut [u8]) -> Outcome<()> {
        let mut done = 0;
        while done < bytes.len() {
            let (host, room) = self.find(address.wrapping_add(done as u64), lane)?;
            let (ours, part) = (bytes[done..].as_mut_ptr(), (bytes.len() - done).min(room as usize));
            let (from, to) = if self.write { (ours, host) } else { (host, ours) };
            // SAFETY: both have room for `part`.
            unsafe { ptr::copy_nonoverlapping(from, to, part) };
            done += part;
        }
        Ok(())
    }

    /// Moves `N` whole registers. What lies in one piece moves at once, so that no pair of words is torn.
    fn words<const N: usize>(&mut self, wave: &mut Wave, place: Place, addresses: &[u64; 64]) -> Outcome<()> {
        let (exec, first, write) = (wave.exec(), wave.row(place).unwrap_or(0), self.write);
        let rows = &mut wave.vectors[first..][..N];
        for lane in lanes_of(exec) {
            let mut words: [[u8; 4]; N] = array::from_fn(|word| rows[word][lane].to_le_bytes());
            match self.find(addresses[lane], lane)? {
                (_, room) if room < 4 * N as u64 => {
                    let mut pieces = words;
                    self.transfer(addresses[lane], lane, pieces.as_flattened_mut())?;
                    words = pieces;
                }
                // SAFETY: there is room.
                (host, _) if write => unsafe { host.cast::<[[u8; 4]; N]>().write(words) },
                // SAFETY: as above.
                (host, _) => words = unsafe { host.cast::<[[u8; 4]; N]>().read() },
            }
            if !write {
                for (row, word) in rows.iter_mut().zip(words) {
                    row[lane] = u32::from_le_bytes(word);
                }
            }
        }
        Ok(())
    }

    /// Moves one byte or two, and returns them.
    fn part(&mut self, address: u64, lane: usize, bytes: usize, value: u64) -> Outcome<u64> {
        let mut value = value.to_le_bytes();
        self.transfer(address, lane, &mut value[..bytes])?;
        Ok(u64::from_le_bytes(value))
    }
}

impl Access {
    pub fn run(
        &self,
        wave: &mut Wave,
        context: &mut Context,
        space: Space,
        addresses: &[u64; 64],
    ) -> Outcome<()> {
        let (write, flat_scratch) = (!matches!(self, Self::Load { .. }), wave.pair(FLAT_SCRATCH));
        let mut finder =
            Finder { context, space, write, flat_scratch, last: Mapping::default(), nowhere: [0; 2] };
        wave.stored |= matches!(self, Self::Store { .. });
        let active = lanes_of(wave.exec()).map(|lane| (lane, addresses[lane]));
        match *self {
            Self::Load { to: place, kind: Kind { bits: 32.., .. }, .. }
            | Self::Store { from: place, bytes: 4.., .. } => match place.registers() {
                1 => finder.words::<1>(wave, place, addresses)?,
                2 => finder.words::<2>(wave, place, addresses)?,
                3 => finder.words::<3>(wave, place, addresses)?,
                _ => finder.words::<4>(wave, place, addresses)?,
            },
            Self::Load { to, kind, half } => {
                for (lane, address) in active {
                    let value = kind.extend(finder.part(address, lane, kind.bits as usize / 8, 0)?);
                    let merged =
                        half.map(|at| wave.lane(to, lane) & !(0xffff << at) | (value & 0xffff) << at);
                    wave.set_lane(to, lane, merged.unwrap_or(value));
                }
            }
            Self::Store { from, bytes, shift } => {
                for (lane, address) in active {
                    finder.part(address, lane, bytes, wave.lane(from, lane) >> shift)?;
                }
            }
            Self::Atomic { before, operand, compared, wide, ref update } => {
                for (lane, address) in active {
                    let (host, room) = finder.find(address, lane)?;
                    let size = if wide { 8 } else { 4 };
                    if room < size || !address.is_multiple_of(size) {
                        return Err(Fault::OUTSIDE_APERTURES);
                    }
                    let update = |old| update(old, wave.lane(operand, lane), wave.lane(compared, lane));
                    // SAFETY: it is mapped and aligned.
                    let old = unsafe {
                        if wide {
                            AtomicU64::from_ptr(host.cast())
                                .fetch_update(SeqCst, SeqCst, |old| Some(update(old)))
                                .ok()
                        } else {
                            let word = AtomicU32::from_ptr(host.cast());
                            word.fetch_update(SeqCst, SeqCst, |old| Some(update(old.into()) as u32))
                                .ok()
                                .map(u64::from)
                        }
                    };
                    wave.set_lane(before, lane, old.unwrap_or(0));
                }
            }
        }
        Ok(())
    }
}

/// An atomic operation, by its name for LDS.
pub fn update(name: &str, kind: Kind) -> Option<Update> {
    let floats = |combine: fn(f64, f64) -> f64| -> Update {
        Box::new(move |old, operand, _| {
            let mut both = [old, operand];
            kind.widen(&mut both);
            kind.float_bits(combine(f64::from_bits(both[0]), f64::from_bits(both[1])))
        })
    };
    // With its sign bit flipped, a signed number compares as an unsigned one does.
    let sign = u64::from(kind == Kind::signed(kind.bits)) << (kind.bits - 1);
    let rank = move |bits: u64| bits ^ sign;
    Some(match name {
        "cmpst" => Box::new(|old, new, compared| if old == compared { new } else { old }),
        "wrxchg" => Box::new(|_, new, _| new),
        "pk_add" => Box::new(move |old, operand, _| {
            [0, 16]
                .iter()
                .map(|at| kind.float_bits(from_half(old >> at) + from_half(operand >> at)) << at)
                .sum()
        }),
        "add" if kind.is_float() => floats(|a, b| a + b),
        "min" if kind.is_float() => floats(f64::min),
        "max" if kind.is_float() => floats(f64::max),
        "add" => Box::new(|old, operand, _| old.wrapping_add(operand)),
        "sub" => Box::new(|old, operand, _| old.wrapping_sub(operand)),
        "rsub" => Box::new(|old, operand, _| operand.wrapping_sub(old)),
        "min" => Box::new(move |old, operand, _| if rank(operand) < rank(old) { operand } else { old }),
        "max" => Box::new(move |old, operand, _| if rank(operand) > rank(old) { operand } else { old }),
        "and" => Box::new(|old, operand, _| old & operand),
        "or" => Box::new(|old, operand, _| old | operand),
        "xor" => Box::new(|old, operand, _| old ^ operand),
        "inc" => Box::new(|old, most, _| if old >= most { 0 } else { old + 1 }),
        "dec" => Box::new(|old, most, _| if old == 0 || old > most { most } else { old - 1 }),
        _ => return None,
    })
}
