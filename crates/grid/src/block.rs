//! Which of a promoted block's threads runs next. It knows nothing of stacks.
//!
//! Threads that have ended count as having arrived everywhere, as on a GPU.

use std::ptr;

use crate::abi::{BarrierRequest, Request, WarpRequest};
use crate::warp::{Warp, lanes};
use crate::{Launch, MAX_THREADS};

const THREADS: usize = MAX_THREADS as usize;
/// Warps that never reach a barrier let the others run after this many meetings.
const MEETINGS_PER_TURN: u32 = 1024;

/// A queue that holds each thread at most once.
struct Queue {
    threads: [u16; THREADS],
    head: usize,
    tail: usize,
}

impl Queue {
    const EMPTY: Self = Self { threads: [0; THREADS], head: 0, tail: 0 };

    #[inline]
    fn push(&mut self, thread: usize) {
        self.threads[self.tail % THREADS] = thread as u16;
        self.tail += 1;
    }

    #[inline]
    fn pop(&mut self) -> Option<usize> {
        (self.head != self.tail).then(|| {
            self.head += 1;
            self.threads[(self.head - 1) % THREADS].into()
        })
    }
}

/// What to do with the thread that [`Block::next`] made current.
pub enum Turn {
    Start,
    Resume,
    /// No thread can run: the block has ended, or it has a [`Block::divergence`].
    None,
}

pub struct Block {
    shape: [u32; 3],
    indices: [[u32; 3]; THREADS],
    size: usize,
    /// The logarithm of the warp size.
    warp_shift: u32,
    warps: [Warp; THREADS / 32],
    /// What each waiting thread asked for, on its own stack.
    requests: [*mut Request; THREADS],
    current: usize,
    /// Lanes back from a warp function go first, so that a warp runs on while its stacks are warm.
    /// Then come the threads from `unstarted` on, and then `ready`.
    woken: Queue,
    unstarted: usize,
    ready: Queue,
    live: u32,
    /// The threads at the barrier, and how many of them had a true predicate.
    arrived: u32,
    agreed: u32,
    meetings: u32,
    spins: u32,
    strict: bool,
}

impl Block {
    pub fn new() -> Self {
        Self {
            shape: [0; 3],
            indices: [[0; 3]; THREADS],
            size: 0,
            warp_shift: 5,
            warps: [Warp::default(); THREADS / 32],
            requests: [ptr::null_mut(); THREADS],
            current: 0,
            woken: Queue::EMPTY,
            unstarted: 0,
            ready: Queue::EMPTY,
            live: 0,
            arrived: 0,
            agreed: 0,
            meetings: 0,
            spins: 0,
            strict: false,
        }
    }

    /// Takes over a block in which `thread` is running, and all threads before it have ended.
    pub fn begin(&mut self, launch: &Launch, thread: [u32; 3], strict: bool) {
        let [width, height, depth] = launch.block;
        if self.shape != launch.block {
            (self.shape, self.size) = (launch.block, (width * height * depth) as usize);
            for (number, index) in (0..).zip(&mut self.indices[..self.size]) {
                *index = [number % width, number / width % height, number / (width * height)];
            }
        }
        self.current = (thread[0] + width * (thread[1] + height * thread[2])) as usize;
        self.unstarted = self.current + 1;
        self.live = (self.size - self.current) as u32;
        self.warp_shift = launch.warp_size.ilog2();
        self.strict = strict;
        let warp_size = launch.warp_size as usize;
        for (first, warp) in (0..self.size).step_by(warp_size).zip(&mut self.warps) {
            let before = |thread: usize| ((1u128 << thread.saturating_sub(first).min(warp_size)) - 1) as u64;
            *warp = Warp::new(before(self.size) & !before(self.current));
        }
    }

    #[inline]
    pub fn current(&self) -> usize {
        self.current % THREADS
    }

    #[inline]
    pub fn current_index(&self) -> [u32; 3] {
        self.indices[self.current()]
    }

    #[inline]
    pub fn next(&mut self) -> Turn {
        let (thread, turn) = if let Some(thread) = self.woken.pop() {
            (thread, Turn::Resume)
        } else if self.unstarted < self.size {
            self.unstarted += 1;
            (self.unstarted - 1, Turn::Start)
        } else if let Some(thread) = self.ready.pop().or_else(|| self.open_barrier()) {
            (thread, Turn::Resume)
        } else {
            return Turn::None;
        };
        self.current = thread;
        turn
    }

    /// The current thread's warp, and its bit there.
    #[inline]
    fn lane(&mut self) -> (&mut Warp, u64) {
        let bit = 1 << (self.current & ((1 << self.warp_shift) - 1) & 63);
        (&mut self.warps[self.current() >> self.warp_shift & (THREADS / 32 - 1)], bit)
    }

    /// The current thread waits at the block's barrier.
    ///
    /// # Safety
    /// The request must stay valid until the thread is resumed.
    #[inline]
    pub unsafe fn arrive(&mut self, request: *mut BarrierRequest) {
        self.requests[self.current()] = request.cast();
        self.arrived += 1;
        // SAFETY: the caller's promise.
        self.agreed += unsafe { (*request).predicate };
        let (warp, bit) = self.lane();
        warp.at_barrier |= bit;
        if warp.is_stalled() {
            self.settle();
        }
    }

    /// The current thread waits for other lanes of its warp.
    ///
    /// # Safety
    /// The request must stay valid until the thread is resumed.
    pub unsafe fn meet(&mut self, request: *mut WarpRequest) {
        self.requests[self.current()] = request.cast();
        let (warp, bit) = self.lane();
        // SAFETY: the caller's promise.
        let mask = unsafe { &mut (*request).mask };
        if *mask & bit == 0 {
            *mask = 0;
        }
        warp.meeting |= bit;
        if warp.is_stalled() {
            self.settle();
        }
    }

    /// The current thread lets the others run.
    #[inline]
    pub fn step_aside(&mut self) {
        self.ready.push(self.current);
    }

    /// The current thread waits in a loop of its own, for this block or for another host thread.
    pub fn spin(&mut self) {
        self.step_aside();
        if self.lane().0.meeting != 0 {
            self.settle();
        }
        self.spins += 1;
        if self.spins >= 4 * self.live.max(64) {
            self.spins = 0;
            std::thread::yield_now();
        }
    }

    /// The current thread has ended.
    pub fn exit(&mut self) {
        self.live -= 1;
        let (warp, bit) = self.lane();
        warp.live &= !bit;
        if warp.is_stalled() {
            self.settle();
        }
    }

    /// Completes the warp functions that can complete in the current thread's warp.
    #[inline(never)]
    fn settle(&mut self) {
        let number = self.current >> self.warp_shift;
        let first = number << self.warp_shift;
        // SAFETY: the requests of the meeting lanes came through `meet`, and those lanes still wait.
        let released = unsafe { self.warps[number].settle(&self.requests[first..]) };
        self.meetings = (self.meetings + 1) % MEETINGS_PER_TURN;
        let queue = if self.meetings == 0 { &mut self.ready } else { &mut self.woken };
        lanes(released).for_each(|lane| queue.push(first + lane));
    }

    /// The threads whose bits `pick` takes from each warp.
    fn threads(&self, pick: impl Fn(&Warp) -> u64) -> impl Iterator<Item = usize> {
        let firsts = (0..self.size).step_by(1 << self.warp_shift);
        firsts.zip(&self.warps).flat_map(move |(first, warp)| lanes(pick(warp)).map(move |lane| first + lane))
    }

    /// If every live thread is at the barrier, lets them go and returns the first.
    #[inline(never)]
    fn open_barrier(&mut self) -> Option<usize> {
        if self.live == 0 || self.arrived != self.live || (self.strict && self.misuse().is_some()) {
            return None;
        }
        let (arrived, agreed) = (std::mem::take(&mut self.arrived), std::mem::take(&mut self.agreed));
        for (first, warp) in (0..self.size).step_by(1 << self.warp_shift).zip(&mut self.warps) {
            for lane in lanes(std::mem::take(&mut warp.at_barrier)) {
                self.ready.push(first + lane);
                // SAFETY: the request came through `arrive`, and its thread still waits.
                let request = unsafe { &mut *self.requests[first + lane].cast::<BarrierRequest>() };
                (request.arrived, request.agreed) = (arrived, agreed);
            }
        }
        self.ready.pop()
    }

    fn request(&self, waiting: usize) -> &Request {
        // SAFETY: callers name only threads that wait.
        unsafe { &*self.requests[waiting] }
    }

    fn describe(&self, waiting: usize) -> String {
        format!("thread {:?} waits at {}", self.indices[waiting], self.request(waiting).place())
    }

    /// What is wrong with the barrier that all live threads are at, though hardware would open it.
    fn misuse(&self) -> Option<String> {
        let mut threads = self.threads(|warp| warp.at_barrier);
        let first = threads.next()?;
        if let Some(other) = threads.find(|&other| !self.request(other).same_place(self.request(first))) {
            return Some(format!("{}, but {}", self.describe(first), self.describe(other)));
        }
        let (size, ended) = (self.size, self.size - self.live as usize);
        (ended > 0).then(|| format!("{}, which {ended} of {size} threads never reach", self.describe(first)))
    }

    /// After [`Turn::None`]: why some threads are left waiting, if any are.
    pub fn divergence(&self) -> Option<String> {
        if self.live == 0 {
            return None;
        }
        let Some(thread) = self.threads(|warp| warp.meeting).next() else {
            return self.misuse().map(|why| format!("{why}; every thread must reach the same barrier"));
        };
        let first = thread >> self.warp_shift << self.warp_shift;
        let warp = &self.warps[thread >> self.warp_shift];
        // SAFETY: as in `settle`.
        let absent = unsafe { warp.awaited_by(thread - first, &self.requests[first..]) };
        let other = lanes(absent).next().map_or(thread, |lane| first + lane);
        Some(format!(
            "{} for lanes {absent:#x}, but {}; every lane in a mask must make the call with that mask",
            self.describe(thread),
            self.describe(other)
        ))
    }
}
