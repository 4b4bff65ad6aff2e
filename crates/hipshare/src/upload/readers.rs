//! Threads that read chunks into host memory.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{mem, slice};

use hipshare_os::Context;
use hipshare_os::sync::Mutex;

use crate::Error;

const STACK: usize = 1 << 20;

/// One thread's way to the bytes of a buffer.
pub trait Contents: Send + 'static {
    /// What a read can fail with.
    type Error: From<Error> + Send;

    /// Writes all of `bytes`, which will lie at `offset`.
    fn read(&mut self, offset: usize, bytes: &mut [u8]) -> Result<(), Self::Error>;
}

/// A part of the buffer, and the address that it is read to.
pub(super) struct Chunk {
    pub offset: usize,
    pub size: usize,
    pub on_host: usize,
}

/// Dropping them waits for the reads that have begun.
pub(super) struct Readers<C: Contents> {
    // A thread ends when it finds either channel closed, so these go first.
    requests: Sender<Chunk>,
    results: Receiver<Result<Chunk, C::Error>>,
    threads: Threads,
}

struct Threads(Vec<JoinHandle<()>>);

impl Drop for Threads {
    fn drop(&mut self) {
        for thread in mem::take(&mut self.0) {
            // A panic has been printed, and `next` has reported it.
            let _ = thread.join();
        }
    }
}

impl<C: Contents> Readers<C> {
    /// Starts `count` threads, or as many as the system allows.
    pub fn start(count: usize, contents: impl Fn() -> C) -> crate::Result<Self> {
        let ((requests, asked), (answers, results)) = (mpsc::channel(), mpsc::channel());
        let (asked, mut readers) =
            (Arc::new(Mutex::new(asked)), Self { requests, results, threads: Threads(Vec::new()) });
        for _ in 0..count {
            let (contents, asked, answers) = (contents(), asked.clone(), answers.clone());
            let work = move || read_chunks(contents, &asked, &answers);
            match hipshare_os::thread::spawn("hipshare-upload", STACK, work).to("start a thread") {
                Ok(thread) => readers.threads.0.push(thread),
                Err(error) if readers.threads.0.is_empty() => return Err(error.into()),
                Err(_) => break,
            }
        }
        Ok(readers)
    }

    /// # Safety
    /// The chunk's host memory is valid, and is left alone, until [`Self::next`] gives it back or these are dropped.
    pub unsafe fn ask(&self, chunk: Chunk) {
        // If every thread has panicked, `next` says so.
        let _ = self.requests.send(chunk);
    }

    /// A chunk that has been read, if there is one within `timeout`.
    pub fn next(&self, timeout: Duration) -> Result<Option<Chunk>, C::Error> {
        match self.results.recv_timeout(timeout) {
            Ok(result) => result.map(Some),
            Err(_) if self.threads.0.iter().any(JoinHandle::is_finished) => {
                Err(error!(System, "a thread that was reading has panicked").into())
            }
            Err(_) => Ok(None),
        }
    }
}

fn read_chunks<C: Contents>(
    mut contents: C,
    asked: &Mutex<Receiver<Chunk>>,
    answers: &Sender<Result<Chunk, C::Error>>,
) {
    loop {
        let Ok(chunk) = asked.lock().recv() else { return };
        // SAFETY: the promise that was made to `ask`.
        let bytes = unsafe { slice::from_raw_parts_mut(chunk.on_host as *mut u8, chunk.size) };
        if answers.send(contents.read(chunk.offset, bytes).map(|()| chunk)).is_err() {
            return;
        }
    }
}
