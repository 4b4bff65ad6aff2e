//! A compute queue, whose packets have 64 bytes and run one after another.

use std::sync::atomic::Ordering::SeqCst;

use super::dispatch::Dispatch;
use super::{Outcome, Ring, counter};
use crate::driver::{events::Events, page_table::Memory};
use crate::isa::Core;
use crate::skip;

/// Offsets in ROCr's `amd_queue_t`, which the hardware finds from the read pointer.
pub mod field {
    pub const READ_POINTER: u64 = 128;
    pub const SCRATCH_SIZES: u64 = 140;
    pub const SCRATCH_DESCRIPTOR: u64 = 144;
    pub const SCRATCH_BASE: u64 = 160;
    pub const PROPERTIES: u64 = 180;
    pub const INACTIVE_SIGNAL: u64 = 192;
}

/// Offsets in `amd_signal_t`.
const VALUE: u64 = 8;
const MAILBOX: u64 = 16;
const EVENT: u64 = 24;
const START_TIME: u64 = 32;
const END_TIME: u64 = 40;

const VENDOR: u8 = 0;
const INVALID: u8 = 1;
const DISPATCH: u8 = 2;
const BARRIER_AND: u8 = 3;
const BARRIER_OR: u8 = 5;
const VENDOR_PM4: u8 = 1;
const VENDOR_BARRIER_VALUE: u8 = 2;

/// What the hardware asks of ROCr through the inactive signal.
const MORE_SCRATCH: u64 = 1;
const TAKE_SCRATCH_BACK: u64 = 512;
const USE_SCRATCH_ONCE: u32 = 1 << 4;

#[derive(Default)]
pub struct Queue {
    /// When the current packet was first seen.
    started: Option<u64>,
    dispatch: Option<Dispatch>,
    /// The request that ROCr has yet to answer.
    asked: Option<u64>,
}

impl Queue {
    /// Returns whether it got on.
    pub fn turn(&mut self, ring: &Ring, memory: &Memory, events: &Events, core: &mut Core) -> Outcome<bool> {
        let queue = ring.read_pointer - field::READ_POINTER;
        let lends_scratch = || Ok(memory.u32(queue + field::PROPERTIES)? & USE_SCRATCH_ONCE != 0);
        if let Some(request) = self.asked {
            let answered = memory.u64(memory.u64(queue + field::INACTIVE_SIGNAL)? + VALUE)? == 0;
            if !answered || request == TAKE_SCRATCH_BACK && lends_scratch()? {
                return Ok(false);
            }
            self.asked = None;
        }
        let index = memory.u64(ring.read_pointer)?;
        if index >= memory.u64(ring.write_pointer)? {
            return Ok(false);
        }
        let packet = ring.base + index * 64 % ring.size;
        let header = memory.u32(packet)?;
        let [kind, _, format, _] = header.to_le_bytes();
        if kind == INVALID {
            return Ok(false);
        }
        let started = *self.started.get_or_insert_with(counter);
        let mut used_scratch = false;
        match (kind, format) {
            (DISPATCH, _) => {
                if self.dispatch.is_none() {
                    self.dispatch = Dispatch::new(memory, queue, packet, index)?;
                }
                let Some(dispatch) = &mut self.dispatch else {
                    return self.ask(MORE_SCRATCH, queue, memory, events);
                };
                let progress = dispatch.turn(memory, events, core)?;
                if !dispatch.is_done() {
                    return Ok(progress);
                }
                used_scratch = dispatch.uses_scratch();
            }
            (BARRIER_AND | BARRIER_OR, _) if !signals_are_zero(memory, packet, kind == BARRIER_AND)? => {
                return Ok(false);
            }
            (VENDOR, VENDOR_BARRIER_VALUE) if !signal_has_value(memory, packet)? => return Ok(false),
            // ROCr's PM4 commands only flush caches.
            (BARRIER_AND | BARRIER_OR, _) | (VENDOR, VENDOR_BARRIER_VALUE | VENDOR_PM4) => {}
            _ => skip(&format!("the AQL packet {header:#x}")),
        }

        *self = Self::default();
        let signal = memory.u64(packet + 56)?;
        memory.atomic_u32(packet)?.store(header & !0xffff | u32::from(INVALID), SeqCst);
        memory.atomic_u64(ring.read_pointer)?.store(index + 1, SeqCst);
        if signal != 0 {
            memory.atomic_u64(signal + START_TIME)?.store(started, SeqCst);
            memory.atomic_u64(signal + END_TIME)?.store(counter(), SeqCst);
            change_signal(memory, events, signal, |value| value.wrapping_sub(1))?;
        }
        if used_scratch && lends_scratch()? {
            return self.ask(TAKE_SCRATCH_BACK, queue, memory, events);
        }
        Ok(true)
    }

    fn ask(&mut self, request: u64, queue: u64, memory: &Memory, events: &Events) -> Outcome<bool> {
        self.asked = Some(request);
        change_signal(memory, events, memory.u64(queue + field::INACTIVE_SIGNAL)?, |_| request)?;
        Ok(true)
    }
}

fn change_signal(memory: &Memory, events: &Events, signal: u64, change: impl Fn(u64) -> u64) -> Outcome<()> {
    // The host may destroy the signal as soon as it has changed.
    let (mailbox, event) = (memory.u64(signal + MAILBOX)?, memory.u32(signal + EVENT)?);
    let _ = memory.atomic_u64(signal + VALUE)?.fetch_update(SeqCst, SeqCst, |value| Some(change(value)));
    if mailbox != 0 {
        let _ = events.set(event);
    }
    Ok(())
}

fn signals_are_zero(memory: &Memory, packet: u64, all: bool) -> Outcome<bool> {
    for place in 1..=5 {
        let signal = memory.u64(packet + 8 * place)?;
        if signal != 0 && (memory.u64(signal + VALUE)? == 0) != all {
            return Ok(!all);
        }
    }
    Ok(all)
}

fn signal_has_value(memory: &Memory, packet: u64) -> Outcome<bool> {
    let signal = memory.u64(packet + 8)?;
    if signal == 0 {
        return Ok(true);
    }
    let value = (memory.u64(signal + VALUE)? & memory.u64(packet + 24)?) as i64;
    let wanted = memory.u64(packet + 16)? as i64;
    Ok(match memory.u32(packet + 32)? {
        0 => value == wanted,
        1 => value != wanted,
        2 => value < wanted,
        _ => value >= wanted,
    })
}

/// Tells ROCr of an exception, as its trap handler and amdkfd do together.
pub fn report(code: u32, ring: &Ring, memory: &Memory, events: &Events) -> Outcome<()> {
    let (reasons, event) = (memory.u64(ring.save_area + 24)?, memory.u32(ring.save_area + 32)?);
    memory.atomic_u64(reasons)?.fetch_or(1 << (code - 1), SeqCst);
    let _ = events.set(event);
    Ok(())
}
