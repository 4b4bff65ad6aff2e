//! What the supervisor and the workers share, apart from what is tested. A death leaves it usable.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::time::Duration;

use hipshare_os::Mapping;

use super::frames::Channel;
use super::items::Items;
use super::letters::Letter;
use super::versions::Versions;

/// The worker in place 0, the anchor, is never killed.
pub const WORKERS: usize = 5;
pub const THREADS: usize = 5;

/// All zeroes at first.
#[repr(C)]
pub struct Board {
    pub patience_in_seconds: AtomicU64,
    pub sabotage: Text<32>,
    /// One more than the place that failed first.
    first_to_fail: AtomicUsize,
    pub places: [Place; WORKERS],
    /// By the number of a worker's life. It is set before the kill.
    is_killed: [AtomicBool; 1 << 16],
    /// Those that a worker has met.
    pub fail_points: [FailPoint; 64],
    pub letters: [Letter; 24],
    pub versions: Versions,
    pub items: Items,
    /// The most milliseconds that a thread's step has taken.
    pub longest_step: AtomicU64,
    tallies: [AtomicU64; Tally::ALL.len()],
}

#[repr(C)]
pub struct Place {
    pub life: AtomicU64,
    failure: Text<1024>,
    pub steps: [AtomicU64; THREADS],
    /// Tells the worker to end its threads. The anchor then counts its resources, and lowers this.
    pub must_finish: AtomicBool,
    /// The key of the fail point at which it stops or kills itself, and then 0.
    pub trap: AtomicU64,
    pub trap_kills: AtomicBool,
    /// The number of its latest channel, and whether that has its name now.
    pub channel: AtomicU64,
    pub is_sending: AtomicBool,
    /// Its recent channels.
    pub channels: [Channel; 128],
}

#[repr(C)]
pub struct FailPoint {
    pub key: AtomicU64,
    pub name: Text<32>,
    pub sprung: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
pub enum Tally {
    Kills,
    Stops,
    Exits,
    Opened,
    OpenedAfterAnExit,
    Published,
    Attached,
    Frames,
    FramesAfterAKill,
    PassedOn,
    ItemsOfDeadWorkers,
    ItemsOfDeadProducers,
}

impl Tally {
    pub const ALL: [Self; 12] = {
        use Tally::*;
        [
            Kills,
            Stops,
            Exits,
            Opened,
            OpenedAfterAnExit,
            Published,
            Attached,
            Frames,
            FramesAfterAKill,
            PassedOn,
            ItemsOfDeadWorkers,
            ItemsOfDeadProducers,
        ]
    };

    pub fn add(self) {
        board().tallies[self as usize].fetch_add(1, SeqCst);
    }

    pub fn count(self) -> u64 {
        board().tallies[self as usize].load(SeqCst)
    }
}

#[repr(C)]
pub struct Text<const MOST: usize> {
    length: AtomicUsize,
    bytes: [AtomicU8; MOST],
}

impl<const MOST: usize> Text<MOST> {
    pub fn set(&self, bytes: &[u8]) {
        self.bytes.iter().zip(bytes).for_each(|(place, &byte)| place.store(byte, SeqCst));
        self.length.store(bytes.len().min(MOST), SeqCst);
    }

    pub fn get(&self) -> Vec<u8> {
        self.bytes[..self.length.load(SeqCst)].iter().map(|byte| byte.load(SeqCst)).collect()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.get()).into()
    }
}

static BOARD: OnceLock<Mapping> = OnceLock::new();

/// Maps it, and has this process meet its traps and its sabotage.
pub fn open(path: &std::path::Path) {
    unsafe extern "C" {
        safe fn __hipshareHookFailPoints(hook: extern "C" fn(*const u8, usize, bool) -> bool);
    }
    let file = std::fs::File::options().read(true).write(true).open(path).unwrap();
    file.set_len(size_of::<Board>() as u64).unwrap();
    BOARD.set(Mapping::shared(&file, size_of::<Board>()).unwrap()).unwrap();
    __hipshareHookFailPoints(at_fail_point);
}

pub fn board() -> &'static Board {
    // SAFETY: it stays mapped, and has only atomics, for which zeroes are values.
    unsafe { &*(BOARD.get().unwrap().address() as *const Board) }
}

/// This worker's place. The supervisor has none.
pub static PLACE: OnceLock<usize> = OnceLock::new();

impl Board {
    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.patience_in_seconds.load(SeqCst))
    }

    /// One thread of a worker at a time may call it.
    pub fn fail(&self, place: usize, verdict: &str) {
        if self.first_to_fail.load(SeqCst) == 0 {
            self.places[place].failure.set(verdict.as_bytes());
            let _ = self.first_to_fail.compare_exchange(0, place + 1, SeqCst, SeqCst);
        }
    }

    pub fn verdict(&self) -> Option<String> {
        Some(self.places[self.first_to_fail.load(SeqCst).checked_sub(1)?].failure.text())
    }

    pub fn is_killed(&self, life: u64) -> &AtomicBool {
        &self.is_killed[life as usize % self.is_killed.len()]
    }
}

extern "C" fn at_fail_point(name: *const u8, length: usize, is_sabotage: bool) -> bool {
    // SAFETY: the caller passes the parts of a `str`.
    let (board, name) = (board(), unsafe { std::slice::from_raw_parts(name, length) });
    if is_sabotage {
        return board.sabotage.get() == name;
    }
    let Some(place) = PLACE.get().map(|&place| &board.places[place]) else { return false };
    let key = name.iter().fold(1u64, |key, &byte| key.wrapping_mul(131).wrapping_add(byte.into()));
    let is_its = |point: &&FailPoint| {
        point.key.compare_exchange(0, key, SeqCst, SeqCst).map_or_else(|its| its == key, |_| true)
    };
    let point = board.fail_points.iter().find(is_its).unwrap();
    point.name.set(name);
    if place.trap.compare_exchange(key, 0, SeqCst, SeqCst).is_ok() {
        point.sprung.fetch_add(1, SeqCst);
        let kills = place.trap_kills.load(SeqCst);
        board.is_killed(place.life.load(SeqCst)).fetch_or(kills, SeqCst);
        // SAFETY: it takes only a number.
        unsafe { libc::raise(if kills { libc::SIGKILL } else { libc::SIGSTOP }) };
    }
    false
}
