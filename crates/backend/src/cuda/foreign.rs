//! Waits for all of a device's work, in a way that spoils no graph capture.
//!
//! The driver's calls for that end every capture in the context, and nothing tells whether there is one. But
//! unloading a module also waits for the work that was queued before, leaves captures alone, and holds up no
//! other thread. So a thread keeps a stock of empty modules, and spends one on each wait. Loading one waits
//! too, and does hold up other threads' calls, so the stock is refilled when the device is idle if possible.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use hipshare_os::exit::unless_exiting;
use hipshare_os::sync::{Condvar, Mutex};

use super::context::Context;
use super::status::Status;
use super::sys::Handle;
use super::{stalls, streams};
use crate::{CaptureRule, Error, ErrorKind, ForeignWork, Result};

const EMPTY_MODULE: &[u8] = b".version 6.0\n.target sm_50\n.address_size 64\n\0";
const STACK: usize = 4 << 20;
const STOCK: usize = 128;
/// A wait that is this short has found the device idle.
const INSTANT: Duration = Duration::from_micros(50);
const PAUSE: Duration = Duration::from_millis(10);

type Then = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Waiter {
    waiting: Mutex<Vec<Then>>,
    work: Condvar,
}

impl ForeignWork for Waiter {
    fn after(&self, then: Then) {
        self.waiting.lock().push(then);
        self.work.notify_all();
    }
}

impl Waiter {
    /// The caller is in the relaxed mode.
    pub(super) fn start(context: &'static Context) -> Result<&'static Self> {
        let mut stock = Stock { context, modules: Vec::new(), unloading_waits: false };
        stock.fill(STOCK)?;
        stock.unloading_waits = stock.try_unloading()?;
        let waiter: &Self = Box::leak(Box::default());
        hipshare_os::exit::watch();
        hipshare_os::thread::spawn("hipshare-device", STACK, move || waiter.run(stock))
            .map_err(|error| Error::system("start a thread", error))?;
        Ok(waiter)
    }

    fn run(&self, mut stock: Stock) {
        let mut rule = CaptureRule::RELAXED.0;
        // SAFETY: the driver reads and writes one integer.
        let _ = stock.context.with(|driver| unsafe { (driver.cuThreadExchangeStreamCaptureMode)(&mut rule) });
        loop {
            let mut waiting = self.waiting.lock();
            while waiting.is_empty() {
                self.work.wait(&mut waiting);
            }
            let mut batch = std::mem::take(&mut *waiting);
            drop(waiting);
            loop {
                let began = Instant::now();
                unless_exiting(|| {
                    if stock.wait().map_or_else(|error| has_ended_all_work(&error), |is_done| is_done) {
                        let was_idle = began.elapsed() < INSTANT;
                        batch.drain(..).for_each(|then| then());
                        if was_idle && !stalls::any() {
                            let _ = stock.fill(stock.modules.len() + 2);
                        }
                    }
                });
                if batch.is_empty() {
                    break;
                }
                std::thread::sleep(PAUSE);
            }
        }
    }
}

fn has_ended_all_work(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::IllegalAddress | ErrorKind::Assertion | ErrorKind::WorkFailed)
}

struct Stock {
    context: &'static Context,
    modules: Vec<Handle>,
    unloading_waits: bool,
}

impl Stock {
    fn fill(&mut self, count: usize) -> Result<()> {
        while self.modules.len() < count.min(STOCK) {
            // SAFETY: the text ends with a zero, and the driver writes one handle.
            self.modules.push(self.context.fetch("load an empty module", |driver, out| unsafe {
                (driver.cuModuleLoadData)(out, EMPTY_MODULE.as_ptr())
            })?);
        }
        Ok(())
    }

    fn unload(&mut self) -> Result<()> {
        self.fill(if self.modules.is_empty() { STOCK } else { 0 })?;
        let module = self.modules.pop().unwrap_or(Handle::NULL);
        // SAFETY: the module is ours, and has no code that could be running.
        self.context.with(|driver| unsafe { (driver.cuModuleUnload)(module) }).check("wait for a device")
    }

    /// Whether this driver's unloading waits, which NVIDIA does not promise.
    fn try_unloading(&mut self) -> Result<bool> {
        extern "C" fn dawdle(is_done: *mut c_void) {
            std::thread::sleep(Duration::from_millis(2));
            // SAFETY: it is the flag below, which is never freed.
            unsafe { &*is_done.cast::<AtomicBool>() }.store(true, SeqCst);
        }
        let is_done: &AtomicBool = Box::leak(Box::default());
        let (stream, flag) =
            (streams::create(self.context, 0)?, std::ptr::from_ref(is_done).cast_mut().cast());
        // SAFETY: the stream is new, and is not used again.
        unsafe {
            let queued = self.context.with(|driver| (driver.cuLaunchHostFunc)(stream, dawdle, flag));
            streams::destroy(self.context, stream);
            queued.check("queue a host function")?;
        }
        self.unload().map(|()| is_done.load(SeqCst))
    }

    /// False if it must be tried again: what holds up other threads is not done while a stream may need them.
    fn wait(&mut self) -> Result<bool> {
        if (self.modules.is_empty() || !self.unloading_waits) && stalls::any() {
            return Ok(false);
        }
        if self.unloading_waits {
            return self.unload().map(|()| true);
        }
        // Freeing is documented to wait.
        let mut address = 0;
        // SAFETY: the driver writes one address, which nothing else learns.
        let status = self.context.with(|driver| unsafe {
            match (driver.cuMemAllocManaged)(&mut address, 1, 1) {
                Status::SUCCESS => (driver.cuMemFree_v2)(address),
                failed => failed,
            }
        });
        status.check("wait for a device").map(|()| true)
    }
}
