//! Many frames, with subscribers killed along the way. `SOAK_FRAMES=1000000` gives the full length.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, thread};

use hipshare::{Receiver, Sender, WhenFull};

use crate::resources::Resources;
use crate::rig::*;

const SIZE: usize = 4096;

fn assert_flat(who: &str, early: Resources, late: Resources) {
    eprintln!("{who}: {early}, and then {late}");
    assert!(late.is_flat_since(early), "{who}'s resources grew");
}

/// Checks each frame when it comes, and again after the next one, until the channel closes.
fn subscribe(line: &mut Line, is_victim: bool, frames: u64) {
    let (pool, receiver) = (pool(), Receiver::subscribe(&name(), LONG).unwrap());
    let (mut last, mut early, mut received) = (None, None, 0);
    line.say("");
    while let Ok(frame) = receiver.receive(LONG) {
        for frame in [Some(frame.clone()), last.replace(frame.clone())].into_iter().flatten() {
            assert_all(&frame.tensor, frame.number as u8);
        }
        received += 1;
        match received {
            50 if is_victim => line.say(""),
            _ if !is_victim && early.is_none() && frame.number >= frames / 4 => {
                early = Some(Resources::of(&pool))
            }
            _ => {}
        }
    }
    if !is_victim {
        assert_flat("subscriber", early.unwrap(), Resources::of(&pool));
        line.say(&received.to_string());
    }
}

fn soak(when_full: WhenFull) {
    let frames: u64 = env::var("SOAK_FRAMES").map_or(5_000, |count| count.parse().unwrap());
    role("steady", |line| subscribe(line, false, frames));
    role("victim", |line| subscribe(line, true, frames));
    alone(&[], || {
        let (pool, sender) = (pool(), Sender::create(&name(), 16, when_full).unwrap());
        let (mut steady, kills, began) = (Peer::ready("steady"), AtomicU64::new(0), Instant::now());
        let (mut early, mut sent, mut failed) = (None, 0, false);
        thread::scope(|scope| {
            let producer = scope.spawn(|| {
                while sent < frames || kills.load(Relaxed) < 3 {
                    sent = 1 + sender.send(&filled(&pool, SIZE, sent as u8), LONG).unwrap();
                    if sent % 64 == 0 {
                        device().synchronize(LONG).unwrap();
                    }
                    if early.is_none() && sent >= frames / 4 && kills.load(Relaxed) > 0 {
                        early = Some(Resources::of(&pool));
                    }
                }
            });
            while !producer.is_finished() {
                let mut victim = Peer::start("victim");
                while !(producer.is_finished() || victim.line.has_said(2) || victim.has_ended()) {
                    thread::sleep(Duration::from_millis(5));
                }
                thread::sleep(Duration::from_millis(kills.load(Relaxed) * 7 % 50));
                failed |= victim.has_ended();
                kills.fetch_add(1, Relaxed);
            }
        });
        assert!(!failed, "a subscriber failed before it was killed");
        sender.flush(LONG).unwrap();
        assert_flat("sender", early.unwrap(), Resources::of(&pool));
        drop(sender);
        let received: u64 = steady.line.hear().parse().unwrap();
        eprintln!("{when_full:?}: {sent} sent, {received} received, {kills:?} kills, {:?}", began.elapsed());
        assert!(received == sent || when_full == WhenFull::DropOldest && received > 0);
        steady.finish();
        eventually_empty(&pool);
    });
}

#[test]
fn no_frame_is_torn_or_lost_when_the_sender_waits() {
    soak(WhenFull::Wait);
}

#[test]
fn no_frame_is_torn_when_the_oldest_is_dropped() {
    soak(WhenFull::DropOldest);
}
