//! Two sets: one that the anchor always holds, and one that is for ever being dropped and created again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use hipshare::ErrorKind::{NotFound, Timeout};
use hipshare::{TensorSet, attach, publish, publish_in_place};

use super::board::{Tally, WORKERS, board};
use super::worker::{Worker, check, expect, one_in};
use crate::rig::name;

#[repr(C)]
pub struct Versions {
    /// Of the lasting set: the highest that a `publish` has returned, and the one that the anchor holds.
    highest: AtomicU64,
    anchored: AtomicU64,
    /// The lasting set's recent versions, each with its byte.
    published: [AtomicU64; 4096],
    /// For each worker that holds a version of the other set which it published: its life, and that version.
    fleeting: [AtomicU64; WORKERS],
}

impl Versions {
    fn entry(&self, version: u64) -> &AtomicU64 {
        &self.published[version as usize % self.published.len()]
    }
}

#[derive(Default)]
pub struct Holder {
    lasting: Option<TensorSet>,
}

fn publish_as(worker: &Worker, name: &str, in_place: bool) -> (TensorSet, u8) {
    let (tensor, byte) = worker.tensor();
    let publish = if in_place { publish_in_place } else { publish };
    let set = publish(name, &[("one", tensor.clone()), ("tied", tensor)], board().patience());
    Tally::Published.add();
    (expect(set, "failed publish"), byte)
}

/// One look for a name, which is repeated only for holders that are stopped.
fn look_for(name: &str) -> hipshare::Result<TensorSet> {
    let began = Instant::now();
    loop {
        match attach(name, Duration::ZERO) {
            Err(error) if error.kind() == Timeout && began.elapsed() < board().patience() => {}
            attached => return attached,
        }
    }
}

impl Holder {
    pub fn step(&mut self, worker: &Worker) {
        match fastrand::u32(..6) {
            0 => self.publish(worker, one_in(2)),
            1 | 2 => self.attach(worker),
            3 if worker.place != 0 => self.lasting = None,
            _ => contest(worker),
        }
    }

    /// Holds a new snapshot, and returns its bytes.
    pub fn renew(&mut self, worker: &Worker) -> usize {
        self.publish(worker, false);
        self.lasting.as_ref().unwrap().get("one").unwrap().buffer().size()
    }

    fn publish(&mut self, worker: &Worker, in_place: bool) {
        let versions = &board().versions;
        let highest = versions.highest.load(SeqCst);
        let (set, byte) = publish_as(worker, &name(), in_place);
        let version = set.version();
        let before = versions.entry(version).swap(version << 8 | u64::from(byte), SeqCst);
        assert!(version > highest && before >> 8 != version, "wrong version: {version} after {highest}");
        versions.highest.fetch_max(version, SeqCst);
        self.hold(worker, set);
    }

    fn attach(&mut self, worker: &Worker) {
        let versions = &board().versions;
        let anchored = versions.anchored.load(SeqCst);
        let set = expect(look_for(&name()), "lost name");
        let version = set.version();
        assert!(version >= anchored, "wrong version: {version} while {anchored} was held");
        let entry = Some(versions.entry(version).load(SeqCst)).filter(|entry| entry >> 8 == version);
        let byte = check(&set.get("one").unwrap(), entry.map(|entry| entry as u8));
        worker.keep(set.get("tied").unwrap(), byte);
        Tally::Attached.add();
        self.hold(worker, set);
    }

    fn hold(&mut self, worker: &Worker, set: TensorSet) {
        if worker.place == 0 {
            board().versions.anchored.store(set.version(), SeqCst);
        }
        self.lasting = Some(set);
    }
}

/// No two living publishers of the fleeting set have one version.
fn contest(worker: &Worker) {
    let (board, name) = (board(), name() + " fleeting");
    if one_in(3) {
        match look_for(&name) {
            Err(error) if error.kind() == NotFound => {}
            found => _ = check(&expect(found, "failed attach").get("one").unwrap(), None),
        }
        return;
    }
    let (set, _) = publish_as(worker, &name, true);
    let own = &board.versions.fleeting[worker.place];
    own.store(worker.life << 32 | set.version(), SeqCst);
    std::thread::sleep(Duration::from_micros(fastrand::u64(..3000)));
    for other in board.versions.fleeting.iter().map(|other| other.load(SeqCst)) {
        let (life, version) = (other >> 32, u64::from(other as u32));
        let is_rival = life != worker.life && version == set.version() && !board.is_killed(life).load(SeqCst);
        assert!(!is_rival, "wrong version: two processes published {version}");
    }
    own.store(0, SeqCst);
}
