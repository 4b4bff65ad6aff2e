//! Safe, self-cleaning forms of what the tests need from a back end.

use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hipshare_backend::{
    Access, Address, Backend, Block, Command, GRANULARITY, HostKind, Kind, Location, Queue, Side, Space,
    Transfer, Urgency,
};
use rustix::thread::futex;

pub const MIB: usize = 1 << 20;
/// How long a test waits before it calls something a hang.
const PATIENCE: Duration = Duration::from_secs(20);
const ROLE: &str = "CONFORMANCE_HELPER";

pub fn kind() -> Kind {
    std::env::var("HIPSHARE_BACKEND").map_or(Kind::Cpu, |name| name.parse().unwrap())
}

/// A back end. Tests take turns, since they block queues and count what the process holds.
pub struct Rig {
    pub queue: Box<dyn Queue>,
    pub backend: Box<dyn Backend>,
    _turn: MutexGuard<'static, ()>,
}

impl Rig {
    pub fn new() -> Self {
        Self::of(kind())
    }

    pub fn of(kind: Kind) -> Self {
        Self::open(kind, |_| {})
    }

    /// As the `hipshare` crate opens it.
    pub fn shared() -> Self {
        Self::open(kind(), |backend| backend.expect_other_libraries())
    }

    fn open(kind: Kind, set_up: fn(&mut dyn Backend)) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut backend = hipshare_backend::open(kind).unwrap();
        set_up(&mut *backend);
        Self { queue: backend.create_queue(0, 0).unwrap(), backend, _turn }
    }

    pub fn another_queue(&self) -> Box<dyn Queue> {
        self.backend.create_queue(0, 0).unwrap()
    }

    pub fn block(&self, size: usize, exportable: bool) -> Box<dyn Block> {
        self.backend.create_block(Location::Device(0), size, exportable).unwrap()
    }

    pub fn map(&self, block: &dyn Block, size: usize) -> Mapped<'_> {
        let address = self.backend.reserve(size, GRANULARITY, 0).unwrap();
        // SAFETY: the range was reserved just now.
        unsafe { block.map(address, size) }.unwrap();
        let mapped = Mapped { rig: self, device: block.location().device().unwrap_or(0), address, size };
        mapped.allow(Access::ReadWrite);
        mapped
    }

    /// Device memory whose block is dropped already.
    pub fn memory(&self, size: usize) -> Mapped<'_> {
        self.map(&*self.block(size, false), size)
    }

    pub fn host(&self, size: usize, kind: HostKind) -> Host<'_> {
        Host { rig: self, address: self.backend.allocate_host(0, size, kind).unwrap(), size, kind }
    }

    pub fn gate(&self) -> Gate<'_> {
        let page = self.host(4096, HostKind::Pinned);
        // SAFETY: the page is aligned, and outlives the gate's watchdog.
        let counter = unsafe { AtomicU64::from_ptr(page.address as _) };
        counter.store(0, Ordering::SeqCst);
        let (alive, dropped) = mpsc::channel();
        let watchdog = std::thread::spawn(move || {
            let in_time = dropped.recv_timeout(PATIENCE) != Err(mpsc::RecvTimeoutError::Timeout);
            raise(counter, 1);
            in_time
        });
        Gate { page, counter, watchdog: Some((alive, watchdog)) }
    }

    pub fn write(&self, address: Address, bytes: &[u8]) {
        let transfer = linear((address, Space::Device), pageable(bytes), bytes.len());
        // SAFETY: the tests pass addresses of live memory.
        unsafe { self.queue.submit(Command::Copy(&transfer, Urgency::Finished)) }.unwrap();
    }

    /// Reads with the urgency that promises least, since a pageable destination must be complete anyway.
    pub fn read(&self, address: Address, size: usize) -> Vec<u8> {
        let mut bytes = vec![0xee; size];
        let transfer =
            linear((bytes.as_mut_ptr() as Address, Space::Pageable), (address, Space::Device), size);
        // SAFETY: the tests pass addresses of live memory.
        unsafe { self.queue.submit(Command::Copy(&transfer, Urgency::Queued)) }.unwrap();
        bytes
    }

    pub fn word(&self, address: Address) -> u32 {
        u32::from_ne_bytes(self.read(address, 4).try_into().unwrap())
    }

    pub fn free_memory(&self) -> usize {
        self.backend.memory_info(0).unwrap().free
    }
}

pub struct Mapped<'a> {
    rig: &'a Rig,
    device: usize,
    pub address: Address,
    size: usize,
}

impl Mapped<'_> {
    pub fn allow(&self, access: Access) {
        // SAFETY: the range is one mapping.
        unsafe {
            self.rig.backend.set_access(self.address, self.size, &[(self.device, access)], None, access)
        }
        .unwrap();
    }

    pub fn side(&self) -> (Address, Space) {
        (self.address, Space::Device)
    }
}

impl Drop for Mapped<'_> {
    fn drop(&mut self) {
        // SAFETY: the range is one mapping in a reservation of its own, and the tests have waited.
        unsafe {
            self.rig.backend.unmap(self.address, self.size).unwrap();
            self.rig.backend.unreserve(self.address, self.size).unwrap();
        }
    }
}

pub struct Host<'a> {
    rig: &'a Rig,
    pub address: Address,
    size: usize,
    kind: HostKind,
}

impl Host<'_> {
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the tests look only while no work uses the memory.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.size) }
    }

    pub fn side(&self) -> (Address, Space) {
        (self.address, if self.kind == HostKind::Pinned { Space::Pinned } else { Space::Device })
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        // SAFETY: these are the allocation's arguments, and the tests have waited.
        unsafe { self.rig.backend.free_host(0, self.address, self.size, self.kind) }.unwrap();
    }
}

/// Holds queues back until it is opened. A watchdog turns a call that waits for it into a failure.
pub struct Gate<'a> {
    page: Host<'a>,
    counter: &'a AtomicU64,
    watchdog: Option<(mpsc::Sender<()>, JoinHandle<bool>)>,
}

impl Gate<'_> {
    pub fn hold(&self, queue: &dyn Queue) {
        // SAFETY: the gate is freed only when the device is idle.
        unsafe { queue.submit(Command::WaitCounter(self.page.address, 1)) }.unwrap();
    }

    pub fn open(&self) {
        raise(self.counter, 1);
    }

    /// What opens it from another thread.
    pub fn opener(&self) -> impl FnOnce() + Send + '_ {
        let counter = self.counter;
        move || raise(counter, 1)
    }

    pub fn assert_shut(&self, step: &str) {
        assert_eq!(self.counter.load(Ordering::SeqCst), 0, "{step} waited for a blocked queue");
    }
}

impl Drop for Gate<'_> {
    fn drop(&mut self) {
        let (alive, watchdog) = self.watchdog.take().unwrap();
        drop(alive);
        let in_time = watchdog.join().unwrap();
        let _ = self.page.rig.backend.synchronize(0);
        assert!(in_time || std::thread::panicking(), "a call waited for a blocked queue");
    }
}

/// Raises a counter from the host.
pub fn raise(counter: &AtomicU64, value: u64) {
    counter.store(value, Ordering::SeqCst);
    // SAFETY: only the kernel looks at the low half.
    let low = unsafe { std::sync::atomic::AtomicU32::from_ptr(counter.as_ptr().cast()) };
    futex::wake(low, futex::Flags::empty(), i32::MAX as u32).unwrap();
}

pub fn pageable(bytes: &[u8]) -> (Address, Space) {
    (bytes.as_ptr() as Address, Space::Pageable)
}

pub fn linear(to: (Address, Space), from: (Address, Space), size: usize) -> Transfer {
    let side = |(address, space)| Side { address, space, row_pitch: 0, slice_pitch: 0 };
    Transfer { to: side(to), from: side(from), extent: [size, 1, 1] }
}

/// Bytes whose period divides no size that the tests use.
pub fn pattern(size: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(size.div_ceil(251));
    bytes.truncate(size);
    bytes
}

pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Whether this process was started by [`helper`].
pub fn is_helper() -> bool {
    std::env::var_os(ROLE).is_some()
}

/// Runs the calling test again in another process, where [`is_helper`] is true.
pub fn helper() -> std::process::Command {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture", "--test-threads=1"]);
    command.env(ROLE, "1").stdout(Stdio::null());
    command
}

/// Runs `body` in a process of its own, with these variables.
pub fn isolated(variables: &[(&str, &str)], body: impl FnOnce()) {
    if is_helper() {
        return body();
    }
    let _turn = Rig::of(Kind::Cpu);
    assert!(helper().envs(variables.iter().copied()).status().unwrap().success());
}

pub fn count_entries(folder: &str) -> usize {
    std::fs::read_dir(folder).unwrap().count()
}
