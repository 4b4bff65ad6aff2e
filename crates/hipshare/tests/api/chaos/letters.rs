//! Tensors as bytes, which wait on the board until any worker opens them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use hipshare::ErrorKind::{Expired, PeerExited};
use hipshare::Tensor;

use super::board::{Tally, Text, board};
use super::worker::{Worker, check, expect, one_in};

/// A letter's states. A worker adds its place to the last two.
const BLANK: u64 = 0;
const POSTED: u64 = 1;
const WRITING: u64 = 100;
const OPENING: u64 = 200;

#[repr(C)]
pub struct Letter {
    state: AtomicU64,
    sender: AtomicU64,
    byte: AtomicU8,
    /// By a worker that was killed before it could say so.
    may_have_been_opened: AtomicBool,
    bytes: Text<1024>,
}

fn take(from: u64, to: u64) -> Option<&'static Letter> {
    let letters = &board().letters;
    let all = letters.iter().cycle().skip(fastrand::usize(..letters.len())).take(letters.len());
    all.into_iter().find(|letter| letter.state.compare_exchange(from, to, SeqCst, SeqCst).is_ok())
}

pub fn step(worker: &Worker) {
    match (!one_in(3)).then(|| take(BLANK, WRITING + worker.place as u64)).flatten() {
        Some(letter) => write(worker, letter),
        None => _ = open_one(worker),
    }
}

fn write(worker: &Worker, letter: &Letter) {
    let (tensor, byte) = worker.tensor();
    letter.bytes.set(&expect(tensor.to_bytes(), "failed send"));
    letter.sender.store(worker.life, SeqCst);
    letter.byte.store(byte, SeqCst);
    letter.may_have_been_opened.store(false, SeqCst);
    letter.state.store(POSTED, SeqCst);
}

/// False if none is posted.
pub fn open_one(worker: &Worker) -> bool {
    let (board, Some(letter)) = (board(), take(POSTED, OPENING + worker.place as u64)) else { return false };
    let (sender, byte) = (letter.sender.load(SeqCst), letter.byte.load(SeqCst));
    let has_gone = board.places.iter().all(|place| place.life.load(SeqCst) != sender);
    let opened = Tensor::from_bytes(&letter.bytes.get(), board.patience());
    let was_killed = board.is_killed(sender).load(SeqCst);
    let may_be_lost = was_killed || letter.may_have_been_opened.load(SeqCst);
    letter.state.store(BLANK, SeqCst);
    if may_be_lost && opened.as_ref().is_err_and(|error| matches!(error.kind(), PeerExited | Expired)) {
        return true;
    }
    let tensor = expect(opened, "lost tensor");
    check(&tensor, Some(byte));
    worker.keep(tensor, byte);
    if has_gone && !was_killed { Tally::OpenedAfterAnExit } else { Tally::Opened }.add();
    true
}

/// Puts back what a dead worker had in hand.
pub fn recover(place: usize) {
    for letter in &board().letters {
        let state = letter.state.load(SeqCst);
        if state == WRITING + place as u64 {
            letter.state.store(BLANK, SeqCst);
        } else if state == OPENING + place as u64 {
            letter.may_have_been_opened.store(true, SeqCst);
            letter.state.store(POSTED, SeqCst);
        }
    }
}
