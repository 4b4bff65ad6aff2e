//! Giving memory back after the work that may still use it.
//!
//! This may run at any moment and on any thread, so it never waits, and spoils no graph capture.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use hipshare_os::fork::PerProcess;
use hipshare_runtime::backend::ForeignWork;

use crate::buffer::Origin;
use crate::process::runtime;
use crate::users::{User, Users};
use crate::{Device, ErrorKind, Result, chores};

/// How many releases have begun to wait for a whole device, and how many of those waits have ended.
static BEGUN: PerProcess<AtomicU64> = PerProcess::new();
static ENDED: PerProcess<AtomicU64> = PerProcess::new();

/// Memory that the program has finished with.
pub(crate) struct Release {
    pub(crate) address: usize,
    pub(crate) device: Device,
    pub(crate) origin: Origin,
    pub(crate) users: Users,
}

impl Release {
    pub(crate) fn begin(self) {
        match self.device.foreign_work() {
            Ok(Some(device)) if !self.users.may_all_be_asked() => self.after(device),
            _ => self.finish(),
        }
    }

    fn after(mut self, device: &dyn ForeignWork) {
        BEGUN.fetch_add(1, SeqCst);
        device.after(Box::new(move || {
            self.users.forget_those_on(self.device);
            self.finish();
            ENDED.fetch_add(1, SeqCst);
        }));
    }

    /// Memory whose order with the work cannot be told is never reused, so a failure is tried again.
    fn finish(self) {
        if self.attempt().is_err() {
            chores::repeat(move || self.attempt().is_ok());
        }
    }

    fn attempt(&self) -> Result<()> {
        let runtime = runtime()?;
        let _beside = runtime.devices.beside_captures();
        let busy = match self.users.ahead_of(User::Anyone, true, self.device) {
            // After a fault nothing runs any more.
            Err(error) if error.kind() == ErrorKind::Device => Vec::new(),
            busy => busy?,
        };
        match &self.origin {
            Origin::Pool(_) => runtime.memory.free_after(self.address, &busy)?,
            Origin::Range(reservation) => reservation.release_after(&busy)?,
        }
        chores::rouse(chores::LATER);
        Ok(())
    }
}

/// Gives the releases so far this long to end. False if there has never been one.
pub(crate) fn await_earlier(patience: Duration) -> bool {
    let (begun, began) = (BEGUN.load(SeqCst), Instant::now());
    while ENDED.load(SeqCst) < begun && began.elapsed() < patience {
        std::thread::sleep(Duration::from_micros(20).max(began.elapsed() / 16));
    }
    begun > 0
}
