//! Buffers that this crate keeps for its own ends, such as pins, and frames that wait in a channel.
//!
//! They are all in one table, so that a forked child, which has no use for them, can let go of them.

use hipshare_os::fork::{Generation, PerProcess};
use hipshare_os::sync::{Mutex, MutexGuard};
use slotmap::{DefaultKey, SlotMap};

use crate::{Buffer, Result};

type Table = SlotMap<DefaultKey, Buffer>;

/// No other lock is taken under this one, and no buffer is dropped.
static RETAINED: PerProcess<Mutex<Table>> = PerProcess::new();

/// Keeps a buffer until it is dropped.
pub(crate) struct Retained {
    key: DefaultKey,
    generation: Generation,
    pub(crate) size: usize,
}

impl Retained {
    pub(crate) fn new(buffer: Buffer) -> Self {
        Self { size: buffer.size, generation: Generation::current(), key: RETAINED.lock().insert(buffer) }
    }

    pub(crate) fn buffer(&self) -> Result<Buffer> {
        ensure!(!self.generation.is_inherited(), Forked, "this process was forked during a hand-off");
        Ok(RETAINED.lock()[self.key].clone())
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        if !self.generation.is_inherited() {
            let buffer = RETAINED.lock().remove(self.key);
            drop(buffer);
        }
    }
}

/// Keeps the table as it is, for a fork.
pub(crate) struct RetainedLock(MutexGuard<'static, Table>);

pub(crate) fn lock() -> RetainedLock {
    RetainedLock(RETAINED.lock())
}

impl RetainedLock {
    pub(crate) fn take_in_child(mut self) -> Vec<Buffer> {
        self.0.drain().map(|(_, buffer)| buffer).collect()
    }
}
