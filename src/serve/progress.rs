//! A progress bar on standard error, if that is a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::readable_size;

const WIDTH: usize = 30;
const INTERVAL: Duration = Duration::from_millis(100);

/// It erases itself when it is dropped.
pub struct Progress {
    done: usize,
    total: usize,
    began: Instant,
    /// When it is to be drawn next, if ever.
    due: Option<Instant>,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        let began = Instant::now();
        Self { done: 0, total, began, due: io::stderr().is_terminal().then_some(began) }
    }

    pub fn advance(&mut self, bytes: usize) {
        self.done += bytes;
        let now = Instant::now();
        if self.due.is_some_and(|due| due <= now) {
            self.due = Some(now + INTERVAL);
            let bar = "#".repeat(WIDTH * self.done / self.total.max(1));
            let rate = (self.done as f64 / (now - self.began).as_secs_f64()) as usize;
            let [done, total, rate] = [self.done, self.total, rate].map(readable_size);
            let _ = write!(io::stderr(), "\r[{bar:WIDTH$}] {done} of {total}, {rate}/s\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.due.is_some() {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
