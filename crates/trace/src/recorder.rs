//! The process's one trace: whether there is one, its start, and adding a record to it.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::mem::take;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;
use std::{env, fs, io};

pub(crate) use hipshare_os::now;
use hipshare_os::sync::Mutex;
use hipshare_runtime::observer::Describe;
use hipshare_runtime::{Result, error};

use crate::file::{Head, Log, encode, is_out_of_space};
use crate::sharing::digest;
use crate::{EXTENSION, Kind};

const DEFAULT_LIMIT: usize = 256 << 20;
const LEAST_LIMIT: usize = 4 << 10;

/// It starts as true, so that a process's first call comes to ask the environment.
static ON: AtomicBool = AtomicBool::new(true);
/// Whether a runtime has started, and so the environment has had its last word.
static STARTED: AtomicBool = AtomicBool::new(false);
static RECORDER: Mutex<Option<Recorder>> = Mutex::new(None);
/// hiprtc's calls that ended before there was a file. They start no runtime, and may take most of a program's time.
static COMPILED: Mutex<Vec<u8>> = Mutex::new(Vec::new());
const MOST_COMPILED: usize = 1 << 20;

thread_local! {
    /// The thread's id, once the file has its name; else 0.
    static THREAD: Cell<u32> = const { Cell::new(0) };
    /// The beginnings of calls that the thread entered before there was a file. That is opened only as the
    /// runtime starts, since until then the process may fork.
    static EARLY: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct Recorder {
    log: Log,
    scratch: Vec<u8>,
}

/// Whether there may be anything to record: one load. It is exact once a runtime has started.
#[inline(always)]
pub(crate) fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Whether calls are recorded, or will be as soon as the runtime starts.
pub(crate) fn is_wanted() -> bool {
    if STARTED.load(Relaxed) { is_on() && !hipshare_os::fork::in_child() } else { folder().is_some() }
}

fn folder() -> Option<OsString> {
    env::var_os("HIPSHARE_TRACE").filter(|folder| !folder.is_empty())
}

/// Starts the trace if the environment asks for one. Call it just before a back end is opened.
pub fn start() -> Result<()> {
    let mut recorder = RECORDER.lock();
    if STARTED.load(Relaxed) {
        return Ok(());
    }
    if let Some(folder) = folder() {
        match open(Path::new(&folder), limit()?) {
            Ok(log) => *recorder = Some(Recorder { log, scratch: Vec::new() }),
            Err(error) if is_out_of_space(&error) => {
                tell(&format!("nothing is traced in {folder:?}: {error}"))
            }
            Err(error) => {
                let cause = hipshare_os::explain(&error);
                return Err(error!(
                    InvalidValue,
                    "HIPSHARE_TRACE={folder:?} cannot be used: {cause}; name a writable folder"
                ));
            }
        }
    }
    ON.store(recorder.is_some(), Relaxed);
    STARTED.store(true, Relaxed);
    // The call that starts the runtime may be the one that never returns.
    attempt(&mut recorder, |recorder| {
        recorder.thread().and_then(|_| recorder.log.append(&take(&mut *COMPILED.lock())))
    });
    Ok(())
}

fn limit() -> Result<usize> {
    let Some(text) = env::var_os("HIPSHARE_TRACE_LIMIT").filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_LIMIT);
    };
    let size = text.to_str().and_then(hipshare_os::parse_size).filter(|&size| size >= LEAST_LIMIT);
    size.ok_or_else(|| {
        error!(
            InvalidValue,
            "HIPSHARE_TRACE_LIMIT={text:?} is not a size of 4K or more; write it like 64M or 2GiB"
        )
    })
}

fn open(folder: &Path, limit: usize) -> io::Result<Log> {
    // If the name is a file's, the next step says so more clearly.
    fs::create_dir_all(folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    // A pid is not enough: containers, an exec and a second runtime all repeat one.
    let (pid, unique) = (std::process::id(), u64::from_ne_bytes(hipshare_os::random()?));
    let mut log = Log::create(&folder.join(format!("{pid}-{unique:016x}.{EXTENSION}")), limit)?;

    let program = env::args_os().next().unwrap_or_default();
    let program = Path::new(&program).file_name().unwrap_or_default().to_string_lossy();
    let name: String = program.chars().take(255).collect();
    let clock = ["/proc/sys/kernel/random/boot_id", "/proc/self/timens_offsets"];
    let clock = digest(&clock.map(|path| fs::read(path).unwrap_or_default()).concat());
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let mut record = Vec::new();
    let head = Head { kind: Kind::Process, time: now(), subject: pid.into(), name: &name };
    encode(&mut record, head, 0, &|fields| {
        fields.number("wall", wall);
        fields.number("clock", clock);
    });
    log.append(&record).map(|()| log)
}

fn tell(line: &str) {
    hipshare_os::stdio::complain(format_args!("hipshare: {line}"));
}

fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

/// Adds a record for this thread. `fill` runs under the file's lock.
pub(crate) fn record(head: Head<'_>, fill: Describe<'_>) {
    // Another thread may have had the lock at the fork.
    if hipshare_os::fork::in_child() {
        return;
    }
    if !STARTED.load(Relaxed) {
        let _ = EARLY.try_with(|early| match head.kind {
            Kind::Enter => encode(&mut early.borrow_mut(), head, thread_id(), fill),
            Kind::Leave if head.name.starts_with("HIPRTC_") && COMPILED.lock().len() < MOST_COMPILED => {
                let mut call = early.take();
                encode(&mut call, head, thread_id(), fill);
                COMPILED.lock().extend(call);
            }
            _ => early.borrow_mut().clear(),
        });
        return;
    }
    attempt(&mut RECORDER.lock(), |recorder| {
        let thread = recorder.thread()?;
        recorder.append(head, thread, fill)
    });
}

/// Adds a record that has no name and no fields.
pub(crate) fn note(kind: Kind, subject: u64, time: u64) {
    record(Head { kind, time, subject, name: "" }, &|_| {});
}

/// Writes if there is a trace, and ends it if that fails.
fn attempt(recorder: &mut Option<Recorder>, write: impl FnOnce(&mut Recorder) -> io::Result<()>) {
    if let Some(Err(error)) = recorder.as_mut().map(write)
        && let Some(Recorder { log, .. }) = recorder.take()
    {
        ON.store(false, Relaxed);
        tell(&format!("tracing to {:?} has stopped: {error}", log.path));
        log.stop(now(), &error.to_string());
    }
}

impl Recorder {
    fn append(&mut self, head: Head<'_>, thread: u32, fill: Describe<'_>) -> io::Result<()> {
        self.scratch.clear();
        encode(&mut self.scratch, head, thread, fill);
        self.log.append(&self.scratch)
    }

    /// This thread's id. The first time, it writes the thread's name and what it has kept back.
    fn thread(&mut self) -> io::Result<u32> {
        if THREAD.get() == 0 {
            THREAD.set(thread_id());
            let name = rustix::thread::name().unwrap_or_default();
            let head = Head { kind: Kind::Thread, time: now(), subject: 0, name: &name.to_string_lossy() };
            self.append(head, THREAD.get(), &|_| {})?;
            self.log.append(&EARLY.try_with(RefCell::take).unwrap_or_default())?;
        }
        Ok(THREAD.get())
    }
}
