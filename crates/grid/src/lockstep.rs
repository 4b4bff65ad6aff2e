//! Keeps the lanes of a warp in step, for kernels of the vector compiler that run one thread at a time.
//!
//! Their threads stop wherever order matters, and say how far into the kernel they are. The lanes that are
//! furthest behind go on together, as they would on a GPU. The exception is lanes that spin, which may be
//! waiting for others of their warp.

use crate::abi::{Request, kind};
use crate::block::Thread;
use crate::warp::{Warp, lanes};

/// How often lanes go round a waiting loop before any others get a turn.
const POLLS_PER_TURN: u32 = 4;

/// The lanes that go on.
pub struct Released {
    pub lanes: u64,
    /// They are spinning, so other warps should run first.
    pub are_waiting: bool,
}

/// # Safety
/// The thread's request must be the body of a live [`crate::image::Placed`].
unsafe fn request_of(thread: &Thread) -> (u64, &Request) {
    // SAFETY: the caller's promise.
    unsafe { (thread.request.cast::<u64>().sub(1).read(), &*thread.request) }
}

/// Those among `candidates` that are furthest behind.
///
/// # Safety
/// As for [`request_of`], for each candidate.
unsafe fn hindmost(candidates: u64, threads: &[Thread]) -> u64 {
    let (mut lowest, mut group) = (u64::MAX, 0);
    for lane in lanes(candidates) {
        // SAFETY: the caller's promise.
        let (place, _) = unsafe { request_of(&threads[lane]) };
        if place < lowest {
            (lowest, group) = (place, 0);
        }
        group |= u64::from(place == lowest) << lane;
    }
    group
}

impl Warp {
    /// Does for a stalled warp what [`Warp::settle`] does. If `is_stuck`, any lane may overtake those that spin.
    ///
    /// # Safety
    /// The request of each meeting lane must have the type that its kind says, within a `Placed`.
    pub unsafe fn step(&mut self, threads: &[Thread], is_stuck: bool) -> Released {
        // SAFETY: the caller's promise.
        unsafe {
            let masked = self.with_masks(self.meeting & !self.stepping, threads);
            let mut group = Warp { meeting: masked, ..*self }.settle(threads);
            let mut are_waiting = false;
            if group == 0 {
                group = hindmost(self.meeting & !masked, threads);
                if group & self.polling != 0 {
                    (group, are_waiting) = self.serve_polling(group, threads, is_stuck);
                } else if group & self.stepping == 0 && group != 0 {
                    crate::warp::complete_for(group, threads);
                }
            }
            // Lanes that have come together again are past any lock that some of them held.
            if group == self.meeting {
                self.past_poll = 0;
            }
            (self.meeting, self.stepping, self.polling) =
                (self.meeting & !group, self.stepping & !group, self.polling & !group);
            Released { lanes: group, are_waiting }
        }
    }

    /// Chooses between lanes that spin and those ahead of them. One that has left a waiting loop may hold the lock.
    ///
    /// # Safety
    /// As for [`Self::step`].
    unsafe fn serve_polling(&mut self, polling: u64, threads: &[Thread], is_stuck: bool) -> (u64, bool) {
        self.polls += 1;
        if self.polls < POLLS_PER_TURN {
            return (polling, false);
        }
        let may_overtake = self.stepping & !self.polling & if is_stuck { !0 } else { self.past_poll };
        if may_overtake != 0 {
            // SAFETY: the caller's promise.
            return (unsafe { hindmost(may_overtake, threads) }, false);
        }
        self.polls = 0;
        (self.polling, true)
    }

    /// Notes that `lanes` have made a request of one of the kinds that only keep them in step.
    pub fn record_step(&mut self, lanes: u64, step: u32) {
        self.meeting |= lanes;
        self.stepping |= lanes;
        match step {
            kind::POLL => self.polling |= lanes,
            kind::POLLED => self.past_poll |= lanes,
            _ => {}
        }
    }
}
