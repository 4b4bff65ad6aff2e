//! Many frames, with subscribers killed along the way. `SOAK_FRAMES=1000000` gives the full length.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use hipshare::{Pool, Receiver, Sender, WhenFull};

use crate::rig::*;

const SIZE: usize = 4096;

/// Descriptors, mappings, threads, resident KiB and the pool's reserved bytes.
fn resources(pool: &Pool) -> [usize; 5] {
    let count = |folder| fs::read_dir(folder).unwrap().count();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    let pages = fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse::<usize>();
    [
        count("/proc/self/fd"),
        mappings,
        count("/proc/self/task"),
        4 * pages.unwrap(),
        pool.usage().unwrap().reserved,
    ]
}

fn assert_flat(who: &str, early: [usize; 5], late: [usize; 5]) {
    eprintln!("{who}: descriptors, mappings, threads, resident KiB, reserved: {early:?} then {late:?}");
    // A pool grows by doubling, and one burst of frames in flight is enough. A leak would double it twice.
    let allowed = [8, 24, 3, 4096, early[4].max(2 << 20)];
    assert!((0..5).all(|kind| late[kind] <= early[kind] + allowed[kind]), "{who}'s resources grew");
}

/// Checks each frame when it comes, and again after the next one, until the channel closes.
fn subscribe(line: &mut Line, is_victim: bool, frames: u64) {
    let (pool, mut receiver) = (pool(), Receiver::subscribe(&name(), LONG).unwrap());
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
                early = Some(resources(&pool))
            }
            _ => {}
        }
    }
    if !is_victim {
        assert_flat("subscriber", early.unwrap(), resources(&pool));
        line.say(&received.to_string());
    }
}

fn soak(when_full: WhenFull) {
    let frames: u64 = env::var("SOAK_FRAMES").map_or(5_000, |count| count.parse().unwrap());
    role("steady", |line| subscribe(line, false, frames));
    role("victim", |line| subscribe(line, true, frames));
    alone(&[], || {
        let (pool, mut sender) = (pool(), Sender::create(&name(), 16, when_full).unwrap());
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
                        early = Some(resources(&pool));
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
        assert_flat("sender", early.unwrap(), resources(&pool));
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
