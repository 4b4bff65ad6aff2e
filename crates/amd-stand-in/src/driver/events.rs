//! amdkfd's events, on which the host sleeps until the GPU interrupts it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};

use super::{abi, topology};
use crate::lock;

const SIGNAL: u32 = 0;
const DEBUG: u32 = 5;
const MEMORY: u32 = 8;
/// Only events with lower numbers can be set by the GPU.
const SIGNAL_LIMIT: u32 = 4096;
const TICK_MILLISECONDS: u64 = 4;

#[derive(Default)]
pub struct Events(Mutex<BTreeMap<u32, Event>>);

struct Event {
    kind: u32,
    auto_reset: bool,
    set: bool,
    /// Counts the times that it was set, so that a waiter can tell that it missed one.
    age: u64,
    fault: [u64; 4],
    /// Each with this event's place in its list.
    waiters: Vec<(Arc<Waiter>, usize)>,
}

struct Waiter {
    thread: Thread,
    woken_by: Vec<AtomicBool>,
}

impl Event {
    fn set(&mut self) {
        self.set = !self.auto_reset || self.waiters.is_empty();
        self.age += 1;
        for (waiter, place) in &self.waiters {
            waiter.woken_by[*place].store(true, SeqCst);
            waiter.thread.unpark();
        }
    }
}

impl Events {
    pub(super) fn create(&self, request: &mut abi::CreateEvent) -> Result<()> {
        let mut events = lock(&self.0);
        let kind = request.kind;
        let mut ids = if matches!(kind, SIGNAL | DEBUG) { 1..SIGNAL_LIMIT } else { 1 << 30..u32::MAX };
        let id = ids.find(|id| !events.contains_key(id)).ok_or(Errno::NOSPC)?;
        let auto_reset = request.auto_reset != 0;
        events.insert(id, Event { kind, auto_reset, set: false, age: 1, fault: [0; 4], waiters: Vec::new() });
        (request.id, request.trigger, request.slot, request.page_offset) = (id, id, id, 2 << 62);
        Ok(())
    }

    pub(super) fn destroy(&self, id: u32) -> Result<()> {
        lock(&self.0).remove(&id).ok_or(Errno::INVAL)?.set();
        Ok(())
    }

    pub fn set(&self, id: u32) -> Result<()> {
        lock(&self.0).get_mut(&id).filter(|_| id < SIGNAL_LIMIT).ok_or(Errno::INVAL)?.set();
        Ok(())
    }

    pub(super) fn reset(&self, id: u32) -> Result<()> {
        lock(&self.0).get_mut(&id).filter(|_| id < SIGNAL_LIMIT).ok_or(Errno::INVAL)?.set = false;
        Ok(())
    }

    /// A wave's interrupt may carry only the low byte of its event's number. ROCr bears with waking for nothing.
    pub fn interrupt(&self, low_byte: u8) {
        for (_, event) in lock(&self.0).range_mut(..SIGNAL_LIMIT).filter(|(id, _)| **id as u8 == low_byte) {
            event.set();
        }
    }

    pub fn memory_fault(&self, gpu: usize, address: u64, read_only: bool) {
        let cause = if read_only { 1 << 32 } else { 1 };
        for event in lock(&self.0).values_mut().filter(|event| event.kind == MEMORY) {
            event.fault = [cause, 0, address & !4095, topology::gpu_id(gpu).into()];
            event.set();
        }
    }

    /// Returns whether the events came in time.
    pub(super) fn wait(&self, list: &mut [abi::EventData], all: bool, milliseconds: u32) -> Result<bool> {
        // amdkfd rounds up to the kernel's ticks, and adds one.
        let ticks = u64::from(milliseconds).div_ceil(TICK_MILLISECONDS) + u64::from(milliseconds > 0);
        let deadline = Instant::now() + Duration::from_millis(ticks * TICK_MILLISECONDS);
        let woken_by = list.iter().map(|_| AtomicBool::new(false)).collect();
        let waiter = Arc::new(Waiter { thread: thread::current(), woken_by });
        let mut events = lock(&self.0);
        if !list.iter().all(|item| events.contains_key(&item.id)) {
            return Err(Errno::INVAL);
        }
        for (place, item) in list.iter().enumerate() {
            let Some(event) = events.get_mut(&item.id) else { continue };
            let missed = event.kind == SIGNAL && item.data[0] != 0 && item.data[0] != event.age;
            if event.set || missed {
                waiter.woken_by[place].store(true, SeqCst);
            } else {
                event.waiters.push((waiter.clone(), place));
            }
            event.set &= !event.auto_reset;
        }
        drop(events);

        let needed = if all { list.len() } else { list.len().min(1) };
        let complete = || waiter.woken_by.iter().filter(|woken| woken.load(SeqCst)).count() >= needed;
        while !complete() && Instant::now() < deadline {
            thread::park_timeout(deadline - Instant::now());
        }

        let mut events = lock(&self.0);
        let mut result = Ok(complete());
        for (item, woken) in list.iter_mut().zip(&waiter.woken_by) {
            let Some(event) = events.get_mut(&item.id) else {
                result = Err(Errno::IO);
                continue;
            };
            event.waiters.retain(|(other, _)| !Arc::ptr_eq(other, &waiter));
            match event.kind {
                _ if result != Ok(true) || !woken.load(SeqCst) => {}
                MEMORY => item.data = event.fault,
                SIGNAL if item.data[0] != 0 => item.data[0] = event.age,
                _ => {}
            }
        }
        result
    }
}
