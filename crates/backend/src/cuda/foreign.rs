//! Waits for all of a device's work, in a way that spoils no graph capture.
//!
//! The driver's calls for that end every capture in the context, and nothing tells whether there is one. Two
//! others wait for the work that was queued before, and leave captures alone:
//!
//! - Unloading a module, which holds up nobody. Each wait spends one from a stock of empty ones. Loading one
//!   also waits, and holds up other threads' calls meanwhile, so that is done just after a wait has ended.
//! - Freeing memory, which holds them up too, but unlike a load needs no turn on the GPU. It takes over while
//!   waits follow each other within three milliseconds and keep finding the device idle.
//!
//! Neither is done while the program's own calls keep showing that the work is done, as a stream of sends does.

use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use hipshare_os::Context as _;
use hipshare_os::exit::unless_exiting;
use hipshare_os::sync::{Condvar, Mutex};

use super::context::Context;
use super::sys::Handle;
use super::{stalls, streams};
use crate::gpu::followers::{Followers, Then};
use crate::{Address, CaptureRule, Error, ErrorKind, ForeignWork, Result};

const EMPTY_MODULE: &[u8] = b".version 6.0\n.target sm_50\n.address_size 64\n\0";
const STACK: usize = 4 << 20;
const FIRST_STOCK: usize = 16;
const STOCK: usize = 128;
/// A wait that is this short has found the device idle, or as good as idle.
const INSTANT: Duration = Duration::from_micros(250);
/// After this many such waits in a row, each soon after the last, the next is expected to be one too.
const IDLE_STREAK: usize = 8;
const SOON: Duration = Duration::from_millis(3);
/// The rest after each wait. What comes meanwhile shares the next, and need not wake the thread.
const REST: Duration = Duration::from_micros(200);
/// The same while the waits are frees, each of which holds up the program's own calls.
const LONG_REST: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Waiter {
    waiting: Mutex<Followers>,
    work: Condvar,
    /// Whether another thread has done this one's job since it last looked.
    is_relieved: AtomicBool,
}

impl ForeignWork for Waiter {
    fn after(&self, then: Then) {
        self.waiting.lock().add(then);
        self.work.notify_all();
    }

    fn count(&self) -> u64 {
        self.waiting.lock().count
    }

    fn reached(&self, count: u64) {
        let due = self.waiting.lock().take_due(count);
        for then in due {
            self.is_relieved.store(true, SeqCst);
            then();
        }
    }
}

impl Waiter {
    /// The caller is in the relaxed mode.
    pub(super) fn start(context: &'static Context) -> Result<&'static Self> {
        let mut device = DeviceWait {
            context,
            modules: Vec::new(),
            unloading_waits: false,
            idle_streak: 0,
            last_wait: Instant::now(),
        };
        device.fill(FIRST_STOCK)?;
        // While one is kept, the driver carves the next from the same page. Without it they are only slower.
        let _ = device.allocate();
        device.unloading_waits = device.try_unloading()?;
        let waiter: &Self = Box::leak(Box::default());
        hipshare_os::exit::watch();
        hipshare_os::thread::spawn("hipshare-device", STACK, move || waiter.run(device))
            .to("start a thread")?;
        Ok(waiter)
    }

    fn run(&self, mut device: DeviceWait) {
        let mut rule = CaptureRule::RELAXED.0;
        // SAFETY: the driver reads and writes one integer.
        let _ =
            device.context.with(|driver| unsafe { (driver.cuThreadExchangeStreamCaptureMode)(&mut rule) });
        loop {
            while self.is_relieved.swap(false, SeqCst) {
                std::thread::sleep(REST);
                device.last_wait = Instant::now();
            }
            let mut waiting = self.waiting.lock();
            while waiting.functions.is_empty() {
                self.work.wait(&mut waiting);
            }
            let mut batch = std::mem::take(&mut waiting.functions);
            drop(waiting);
            while !batch.is_empty() {
                unless_exiting(|| {
                    if device.wait().unwrap_or_else(|error| has_ended_all_work(&error)) {
                        batch.drain(..).for_each(|then| then());
                    }
                });
                let rest = if device.idle_streak > IDLE_STREAK { LONG_REST } else { REST };
                std::thread::sleep(if batch.is_empty() { rest } else { PAUSE });
            }
        }
    }
}

fn has_ended_all_work(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::IllegalAddress | ErrorKind::Assertion | ErrorKind::WorkFailed)
}

struct DeviceWait {
    context: &'static Context,
    modules: Vec<Handle>,
    unloading_waits: bool,
    idle_streak: usize,
    last_wait: Instant,
}

impl DeviceWait {
    fn fill(&mut self, count: usize) -> Result<()> {
        while self.modules.len() < count {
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
        let (may_hold_up, began) = (!stalls::any(), Instant::now());
        let is_soon = began - self.last_wait < SOON;
        let streak = if is_soon { std::mem::take(&mut self.idle_streak) } else { 0 };
        if may_hold_up && (streak >= IDLE_STREAK || !self.unloading_waits) {
            self.free()?;
        } else if self.unloading_waits && (may_hold_up || !self.modules.is_empty()) {
            self.unload()?;
        } else {
            return Ok(false);
        }
        let was_idle = began.elapsed() < INSTANT;
        let topped_up = if was_idle && !is_soon { FIRST_STOCK.min(self.modules.len() + 2) } else { 0 };
        let wanted = if self.modules.is_empty() { STOCK } else { topped_up };
        // A stream may have stalled during the wait.
        if self.unloading_waits && wanted > self.modules.len() && !stalls::any() {
            // The next wait reports a failure.
            let _ = self.fill(wanted);
        }
        (self.idle_streak, self.last_wait) = (if was_idle { streak + 1 } else { 0 }, Instant::now());
        Ok(true)
    }

    fn allocate(&self) -> Result<Address> {
        // SAFETY: the driver writes one address.
        self.context
            .fetch("wait for a device", |driver, out| unsafe { (driver.cuMemAllocManaged)(out, 1, 1) })
    }

    fn free(&self) -> Result<()> {
        let address = self.allocate()?;
        // SAFETY: nothing else has learnt the address.
        self.context.with(|driver| unsafe { (driver.cuMemFree_v2)(address) }).check("wait for a device")
    }
}
