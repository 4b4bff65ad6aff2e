//! Stream work, at the time when it ran.
//!
//! A traced queue signals a timed fence before and after each piece of work. Nothing ever waits for these:
//! they are read after the program's own waits, by a thread that polls, and at exit.

mod clock;
mod queue;
mod track;

use std::ffi::CStr;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use hipshare_os::{exit, fork};
use hipshare_runtime::backend::{Backend, CaptureRule, Kernel, Queue};
use queue::Traced;
use track::Track;

use crate::Kind;
use crate::file::Head;
use crate::recorder::{now, record};

const POLL: Duration = Duration::from_millis(1);
/// How many polls find no work before the thread sleeps until there is some.
const IDLE_POLLS: u32 = 100;
/// Enough for the driver's calls, and for a host program's thread-local storage.
const STACK: usize = 4 << 20;
/// How long an exit waits for a track that another thread is using.
const PATIENCE: Duration = Duration::from_millis(100);

/// A runtime keeps its queues for good, and so do we their tracks.
static TRACKS: boxcar::Vec<Track> = boxcar::Vec::new();

/// `queue`, with its work recorded. `number` is its stream's; `None` for a null stream.
pub(crate) fn watch_queue(
    backend: &'static dyn Backend,
    device: usize,
    number: Option<usize>,
    queue: Box<dyn Queue>,
) -> Box<dyn Queue> {
    let index = TRACKS.push_with(|index| Track::new(index as u64, backend, device));
    let stream = number.map_or("null stream".into(), |number| format!("stream {number}"));
    let name = format!("{stream} ({}:{device})", backend.kind());
    record(Head { kind: Kind::Stream, time: now(), subject: index as u64, name: &name }, &|_| {});
    Box::new(Traced { inner: queue, track: &TRACKS[index] })
}

/// Gives the trace the linker's name for a kernel that is about to be used.
pub(crate) fn name_kernel(kernel: &Arc<dyn Kernel>, name: &CStr) {
    // Its address is its number, which a later module's kernel must not get before this one's work is recorded.
    std::mem::forget(Arc::downgrade(kernel));
    let name = &name.to_string_lossy();
    record(Head { kind: Kind::Kernel, time: now(), subject: kernel_number(kernel), name }, &|_| {});
}

fn kernel_number(kernel: &Arc<dyn Kernel>) -> u64 {
    Arc::as_ptr(kernel).addr() as u64
}

/// Records the work that has run by now. It asks the device, and does not wait for it.
pub(crate) fn collect() {
    busy_tracks().for_each(Track::collect);
}

fn busy_tracks() -> impl Iterator<Item = &'static Track> {
    TRACKS.iter().map(|(_, track)| track).filter(|track| track.is_busy())
}

/// Sees to it that new work is recorded even if the program never waits for it.
fn rouse_collector() {
    static COLLECTOR: OnceLock<Option<Thread>> = OnceLock::new();
    let collector = COLLECTOR.get_or_init(|| {
        // The driver has started, so these run before its own handlers.
        exit::watch();
        // SAFETY: the handler is a plain function, which glibc runs before it unloads this library.
        unsafe { libc::atexit(collect_at_exit) };
        let spawned = hipshare_os::thread::spawn("hipshare-trace", STACK, keep_collecting);
        spawned.ok().map(|handle| handle.thread().clone())
    });
    if let Some(thread) = collector {
        thread.unpark();
    }
}

fn keep_collecting() {
    // Its questions must not spoil another library's capture.
    for (_, track) in &TRACKS {
        track.backend.exchange_capture_rule(CaptureRule::RELAXED);
    }
    let mut idle = 0;
    loop {
        thread::sleep(POLL);
        exit::unless_exiting(collect);
        idle = if busy_tracks().next().is_some() { 0 } else { idle + 1 };
        if idle >= IDLE_POLLS {
            thread::park();
            idle = 0;
        }
    }
}

extern "C" fn collect_at_exit() {
    if !fork::in_child() {
        busy_tracks().for_each(|track| track.collect_within(PATIENCE));
    }
}
