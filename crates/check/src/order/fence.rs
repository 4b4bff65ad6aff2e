//! Fences, and the questions and waits that make held work run.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::{Fence, Result};

use super::clock::{Ending, Point};
use super::{now, schedule};
use crate::site::CALL;

/// A query waits this long for work that was queued longer ago, and would have been done by now.
const STALE: Duration = Duration::from_millis(5);

/// The end of a queue, as it is or once was.
#[derive(Clone)]
pub(super) struct Mark {
    pub point: Point,
    /// Of the last piece of work.
    pub ending: Ending,
    pub queued: u64,
    pub is_asked_about: bool,
}

impl Mark {
    pub fn start_of(queue: usize) -> Self {
        Self { point: Point::start_of(queue), ending: Arc::new(0.into()), queued: 0, is_asked_about: false }
    }

    /// Answers `is_done`. The program's second query, or a late first one, makes the work run.
    pub fn query(mark: &Mutex<Self>, is_done: impl Fn() -> Result<bool>) -> Result<bool> {
        let done = is_done()?;
        if done || !CALL.get().contains("Query") {
            return Ok(done);
        }
        let Self { point, ending, queued, is_asked_about } = {
            let mut mark = mark.lock();
            Self { is_asked_about: std::mem::replace(&mut mark.is_asked_about, true), ..mark.clone() }
        };
        let is_stale = now() - queued > STALE.as_nanos() as u64;
        if is_asked_about || is_stale {
            schedule::want(&point, false);
        }
        if is_stale && !is_asked_about {
            schedule::wait_briefly(STALE, || ending.get().is_some());
            std::thread::sleep(STALE / 10);
        }
        is_done()
    }
}

pub(crate) struct CheckedFence {
    pub(super) inner: Box<dyn Fence>,
    pub(super) mark: Mutex<Mark>,
}

impl CheckedFence {
    pub fn new(inner: Box<dyn Fence>) -> Self {
        Self { inner, mark: Mutex::new(Mark::start_of(0)) }
    }

    pub(super) fn of(fence: &dyn Fence) -> &Self {
        (fence as &dyn Any).downcast_ref().expect("a fence of the checked back end")
    }
}

impl Fence for CheckedFence {
    fn is_done(&self) -> Result<bool> {
        Mark::query(&self.mark, || self.inner.is_done())
    }

    fn synchronize(&self) -> Result<()> {
        if !self.inner.is_done()? {
            let point = self.mark.lock().point.clone();
            schedule::want(&point, true);
        }
        self.inner.synchronize()
    }

    fn since(&self, earlier: &dyn Fence) -> Result<(Duration, bool)> {
        self.inner.since(&*Self::of(earlier).inner)
    }

    fn instant(&self) -> Option<Instant> {
        self.inner.instant()
    }
}
