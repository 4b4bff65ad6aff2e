//! Channels: each worker sends on its place's, and subscribes to any.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use hipshare::ErrorKind::{Closed, NotFound, PeerExited, Timeout};
use hipshare::{Receiver, Sender, WhenFull};

use super::board::{Place, Tally, WORKERS, board};
use super::parcel::Parcel;
use super::worker::{Worker, check, expect, one_in};
use crate::rig::name;

#[repr(C)]
pub struct Channel {
    sender: AtomicU64,
    waits: AtomicBool,
    /// How many calls of `send` have returned.
    sent: AtomicU64,
    /// The recent frames' numbers plus one, each with its byte.
    frames: [AtomicU64; 64],
}

impl Channel {
    fn numbered(place: usize, number: u64) -> &'static Self {
        let channels = &board().places[place].channels;
        &channels[number as usize % channels.len()]
    }

    fn frame(&self, number: u64) -> &AtomicU64 {
        &self.frames[number as usize % self.frames.len()]
    }
}

pub fn name_at(place: usize) -> String {
    format!("{} {place}", name())
}

pub struct Sending(Sender, &'static Channel, &'static Place);

impl Drop for Sending {
    fn drop(&mut self) {
        self.2.is_sending.store(false, SeqCst);
    }
}

fn open(worker: &Worker) -> Sending {
    let (number, waits) = (worker.own().channel.load(SeqCst) + 1, !one_in(4));
    let channel = Channel::numbered(worker.place, number);
    channel.sender.store(worker.life, SeqCst);
    channel.waits.store(waits, SeqCst);
    channel.frames.iter().chain([&channel.sent]).for_each(|word| word.store(0, SeqCst));
    worker.own().channel.store(number, SeqCst);
    let when_full = if waits { WhenFull::Wait } else { WhenFull::DropOldest };
    let sender =
        expect(Sender::create(&name_at(worker.place), fastrand::usize(1..8), when_full), "lost name");
    worker.own().is_sending.store(true, SeqCst);
    Sending(sender, channel, worker.own())
}

pub fn send(worker: &Worker, sending: &mut Option<Sending>) {
    let Sending(sender, channel, _) = sending.get_or_insert_with(|| open(worker));
    let ((tensor, byte), number) = (worker.tensor(), channel.sent.load(SeqCst));
    channel.frame(number).store((number + 1) << 8 | u64::from(byte), SeqCst);
    let message = if one_in(3) { Parcel::pack(worker, number, Some((tensor, byte))) } else { tensor.into() };
    assert_eq!(expect(sender.send_message(&message, board().patience()), "failed send"), number);
    channel.sent.store(number + 1, SeqCst);
    if one_in(50) {
        *sending = None;
    }
}

pub struct Subscription {
    receiver: Receiver,
    channel: &'static Channel,
    /// The first frame that must still come, and the one after the last that has.
    owed: u64,
    next: Option<u64>,
}

fn subscribe() -> Option<Subscription> {
    let place = fastrand::usize(..WORKERS);
    let latest = || board().places[place].channel.load(SeqCst);
    let number = latest();
    let receiver = match Receiver::subscribe(&name_at(place), Duration::ZERO) {
        Err(error) if matches!(error.kind(), NotFound | Timeout) => return None,
        subscribed => expect(subscribed, "failed subscription"),
    };
    let channel = Channel::numbered(place, number);
    // One frame may be sent and not yet counted.
    let owed = channel.sent.load(SeqCst) + 1;
    (latest() == number).then_some(Subscription { receiver, channel, owed, next: None })
}

pub fn receive(worker: &Worker, subscription: &mut Option<Subscription>) {
    let Some(Subscription { receiver, channel, owed, next }) = subscription.as_mut().filter(|_| !one_in(60))
    else {
        *subscription = subscribe();
        return;
    };
    let (waits, sent) = (channel.waits.load(SeqCst), channel.sent.load(SeqCst));
    let is_after_a_kill = board().is_killed(channel.sender.load(SeqCst)).load(SeqCst);
    match receiver.receive_message(Duration::from_millis(5)) {
        Err(error) if error.kind() == Timeout => {
            assert!(!waits || sent <= *owed, "lost frame: {owed} of {sent} is late after {next:?}: {error}")
        }
        Err(error) if matches!(error.kind(), Closed | PeerExited) => {
            let sent = channel.sent.load(SeqCst);
            assert!(!waits || sent <= *owed, "lost frame: {owed} of {sent}: {error}");
            *subscription = None;
        }
        received => {
            let frame = expect(received, "lost frame");
            let (number, missed) = (frame.number, frame.missed);
            assert!(
                !waits || missed == 0 && number <= *owed,
                "lost frame: {number} came after {missed} were missed"
            );
            assert!(next.is_none_or(|next| next + missed == number), "wrong frame: {number} for {next:?}");
            (*owed, *next) = ((*owed).max(number + 1), Some(number + 1));
            let entry = Some(channel.frame(number).load(SeqCst)).filter(|entry| entry >> 8 == number + 1);
            let first = &frame.message.tensors()[0];
            worker.keep(first.clone(), check(first, entry.map(|entry| entry as u8)));
            if frame.message.as_tensor().is_none() {
                assert_eq!(Parcel::unpack(worker, &frame.message), number, "torn message");
            }
            if is_after_a_kill { Tally::FramesAfterAKill } else { Tally::Frames }.add();
        }
    }
}
