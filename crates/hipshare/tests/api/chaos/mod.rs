//! Workers pass tensors as bytes, in sets, through channels and through a queue, while they are stopped and killed at random.
//!
//! `CHAOS_KILLS` and `CHAOS_SEED` give other runs. The seed fixes the choices but not the scheduling.

mod board;
mod frames;
mod items;
mod letters;
mod parcel;
mod supervisor;
mod versions;
mod worker;

use std::env;
use std::sync::atomic::Ordering::SeqCst;

use board::{Tally, board};
use hipshare::Backend;
use supervisor::Run;

use crate::rig::*;

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().unwrap())
}

/// Each start of a GPU's context takes longer than a whole life on the cpu back end.
fn kills(on_cpu: u64) -> u64 {
    if device().backend() == Backend::Cpu { on_cpu } else { on_cpu / 10 }
}

#[test]
fn kills_and_stops_lose_nothing() {
    role("worker", |_| worker::run());
    with_both_kinds_of_name(|| {
        // Half go to each kind of name.
        let kills = number("CHAOS_KILLS").unwrap_or_else(|| kills(200)) / 2;
        let run = Run { seed: number("CHAOS_SEED").unwrap_or(1), kills, patience: LONG, sabotage: "" };
        let verdict = run.verdict();
        eprintln!("{:?}", Tally::ALL.map(|tally| (tally, tally.count())));
        eprintln!("the longest step took {:?} ms", board().longest_step);
        let met = board().fail_points.iter().filter(|point| point.key.load(SeqCst) != 0);
        eprintln!(
            "traps: {:?}",
            Vec::from_iter(met.map(|point| (point.name.text(), point.sprung.load(SeqCst))))
        );
        assert_eq!(verdict, None);
        assert!(Tally::ALL.iter().all(|tally| tally.count() > 0 || kills < 100));
    });
}

fn notices(sabotage: &str, kills: u64, verdicts: &[&str]) {
    role("worker", |_| worker::run());
    if device().backend() != Backend::Cpu {
        return hipshare_testing::skip("it takes too many kills for a GPU, and shows nothing of one");
    }
    alone(&[], || {
        let found = Run { seed: 1, kills, patience: LONG / 10, sabotage }.verdict();
        assert!(
            found.as_ref().is_some_and(|found| verdicts.iter().any(|it| found.starts_with(it))),
            "{found:?}"
        );
    });
}

#[test]
fn a_tensor_that_opens_before_its_work_gives_a_wrong_byte() {
    notices("open-before-the-work", 10_000, &["wrong byte"]);
}

#[test]
fn a_pin_that_ends_early_loses_a_tensor() {
    notices("end-pins-early", 10_000, &["lost tensor"]);
}

#[test]
fn an_exit_with_no_successor_loses_a_tensor() {
    notices("leave-no-successor", 10_000, &["lost tensor"]);
}

#[test]
fn a_send_that_returns_before_the_work_loses_a_frame() {
    notices("send-unfinished", 10_000, &["lost frame"]);
}

#[test]
fn a_forwarder_with_no_escrow_loses_a_message() {
    notices("forward-without-escrow", 10_000, &["lost frame", "lost item"]);
}

#[test]
fn a_sender_that_waits_for_the_dead_hangs() {
    notices("await-dead-subscribers", 10_000, &["hang"]);
}

#[test]
fn a_producer_that_is_not_listed_loses_an_item() {
    notices("put-unlisted", 10_000, &["lost item"]);
}

#[test]
fn an_item_that_stays_with_a_dead_worker_is_lost() {
    notices("forget-dead-workers", 100, &["lost item", "leak"]);
}

#[test]
fn numbers_that_follow_the_living_holders_repeat() {
    notices("number-from-the-living", 10_000, &["wrong version", "wrong byte"]);
}

#[test]
fn a_lookup_that_gives_up_loses_a_name() {
    notices("give-up-on-a-name", 10_000, &["lost name"]);
}

#[test]
fn taking_the_busy_for_dead_gives_a_name_two_owners() {
    notices("take-busy-for-dead", 10_000, &["two owners"]);
}

#[test]
fn holds_that_outlive_their_process_leak() {
    notices("keep-dead-holds", 100, &["leak"]);
}
