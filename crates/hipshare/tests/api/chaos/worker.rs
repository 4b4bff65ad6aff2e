//! A worker: a thread for each of five jobs, and the tensors that they keep and pass on.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{env, thread};

use hipshare::{ErrorKind, Pool, Queue, Stream, Tensor};

use super::board::{self, PLACE, Place, Tally, board};
use super::{frames, items, letters, versions};
use crate::resources::Resources;
use crate::rig::{device, filled, pool};

/// A tensor has under two to this power of bytes.
const LARGEST_BITS: u32 = 15;
const MOST_KEPT: usize = 6;

pub struct Worker {
    pub place: usize,
    pub life: u64,
    pub queue: Queue,
    pool: Pool,
    stream: Stream,
    /// Each with the byte that fills it.
    kept: Mutex<Vec<(Tensor, u8)>>,
}

/// The result of a call that must succeed. `verdict` is for any failure but a timeout.
#[track_caller]
pub fn expect<T>(result: hipshare::Result<T>, verdict: &str) -> T {
    result.unwrap_or_else(|error| match error.kind() {
        ErrorKind::Timeout => panic!("hang: {error}"),
        _ => panic!("{verdict}: {error}"),
    })
}

/// The byte that fills a tensor, which must be the `expected` one if that is known.
#[track_caller]
pub fn check(tensor: &Tensor, expected: Option<u8>) -> u8 {
    let bytes = expect(tensor.to_vec(board().patience()), "failed read");
    let byte = expected.unwrap_or(bytes[0]);
    assert!(
        bytes == vec![byte; bytes.len()],
        "wrong byte: {:?} for {byte}",
        bytes.iter().find(|&&it| it != byte)
    );
    byte
}

/// True one time in `count`.
pub fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}

impl Worker {
    pub fn own(&self) -> &'static Place {
        &board().places[self.place]
    }

    /// A tensor to send: one that is kept, or a new one whose work may not be done.
    pub fn tensor(&self) -> (Tensor, u8) {
        if let Some(kept) = fastrand::choice(&*self.kept.lock().unwrap()).filter(|_| one_in(2)) {
            Tally::PassedOn.add();
            return kept.clone();
        }
        let (byte, size) = (fastrand::u8(1..), fastrand::usize(1..1 << fastrand::u32(1..=LARGEST_BITS)));
        let tensor = filled(&if one_in(30) { pool() } else { self.pool.clone() }, size, 0);
        if one_in(3) {
            self.stream.call(|| thread::sleep(Duration::from_micros(fastrand::u64(..3000)))).unwrap();
        }
        tensor.fill(byte, &self.stream).unwrap();
        (tensor, byte)
    }

    /// Keeps a tensor for a while, and checks it when it goes.
    pub fn keep(&self, tensor: Tensor, byte: u8) {
        let mut kept = self.kept.lock().unwrap();
        kept.push((tensor, byte));
        if kept.len() > MOST_KEPT {
            let (old, byte) = kept.swap_remove(fastrand::usize(..MOST_KEPT));
            drop(kept);
            check(&old, Some(byte));
        }
    }

    fn work(&self, versions: &mut versions::Holder) {
        let (mut sender, mut subscriber) = (None, None);
        // Each end of a channel goes with its thread, since another thread may be waiting for it.
        let jobs: [Box<dyn FnMut() + Send>; board::THREADS] = [
            Box::new(|| letters::step(self)),
            Box::new(|| versions.step(self)),
            Box::new(|| items::step(self)),
            Box::new(move || frames::send(self, &mut sender)),
            Box::new(move || frames::receive(self, &mut subscriber)),
        ];
        thread::scope(|scope| {
            for (mut job, steps) in jobs.into_iter().zip(&self.own().steps) {
                let seed = fastrand::u64(..);
                scope.spawn(move || {
                    fastrand::seed(seed);
                    while !self.own().must_finish.load(SeqCst) {
                        let began = Instant::now();
                        job();
                        board().longest_step.fetch_max(began.elapsed().as_millis() as u64, SeqCst);
                        steps.fetch_add(1, SeqCst);
                        thread::sleep(Duration::from_micros(fastrand::u64(..4000)));
                    }
                });
            }
        });
    }

    /// The anchor's resources once it is alone, has only a version of its own, and is no worse than `before`.
    fn settle(&self, versions: &mut versions::Holder, before: Option<Resources>) -> Resources {
        while letters::open_one(self) {}
        items::finish_all(self);
        self.kept.lock().unwrap().clear();
        let own_bytes = versions.renew(self);
        let common = Pool::common(device()).unwrap();
        let (mut last, mut since, began) = (Resources::of(&self.pool), Instant::now(), Instant::now());
        loop {
            let now = Resources::of(&self.pool);
            if now.descriptors() != last.descriptors() {
                (last, since) = (now, Instant::now());
            }
            let occupied = [&self.pool, &common].map(|pool| pool.usage().unwrap().occupied);
            let is_flat = occupied == [0, own_bytes] && before.is_none_or(|before| now.is_flat_since(before));
            if is_flat && since.elapsed() > Duration::from_millis(600) {
                eprintln!("the anchor after {} kills: {now}", Tally::Kills.count());
                return now;
            }
            assert!(began.elapsed() < board().patience(), "leak: {occupied:?} bytes are occupied, and {now}");
            thread::sleep(Duration::from_millis(50));
        }
    }
}

pub fn run() {
    board::open(env::var("CHAOS_BOARD").unwrap().as_ref());
    let place = *PLACE.get_or_init(|| super::number("CHAOS_PLACE").unwrap() as usize);
    std::panic::set_hook(Box::new(move |panic| {
        static FAILING: Mutex<()> = Mutex::new(());
        let (_failing, whole) = (FAILING.lock(), panic.to_string());
        let (location, message) = whole.split_once('\n').unwrap_or_default();
        board().fail(place, &format!("{message}; {location}"));
        // SAFETY: it ends the process, whose other threads may be in any state.
        unsafe { libc::_exit(1) };
    }));
    fastrand::seed(super::number("CHAOS_SEED").unwrap());
    let (life, stream) = (board().places[place].life.load(SeqCst), Stream::new(device()).unwrap());
    let worker = Worker { place, life, queue: items::open(), pool: pool(), stream, kept: Mutex::default() };
    let (mut versions, mut first) = (versions::Holder::default(), None);
    if place != 0 {
        worker.work(&mut versions);
        std::process::exit(0);
    }
    // ROCm 7.2 takes 33 MB at its first copy of over 16 KiB, and touches its staging buffer bit by bit. Both must
    // come before the first count.
    for bits in (0..200).flat_map(|_| [LARGEST_BITS - 1, LARGEST_BITS]) {
        check(&filled(&worker.pool, 1 << bits, 1), Some(1));
    }
    versions.renew(&worker);
    loop {
        worker.work(&mut versions);
        let resources = worker.settle(&mut versions, first);
        first.get_or_insert(resources);
        worker.own().must_finish.store(false, SeqCst);
    }
}
