//! One interprocess event, its recorders, and those who mourn a dead one.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use crate::atomic::{AtomicU64, spawn, zeroed};
use crate::beacon::{Beacon, Outcome, Record};
use crate::{Tenant, check};

const DEAD: Tenant = Tenant(7);

fn new_beacon() -> Rc<Beacon> {
    // SAFETY: it is all atomics.
    unsafe { zeroed() }
}

fn record(beacon: &Beacon, recorder: Tenant, previous: Option<Record>) -> Record {
    let record = beacon.claim(recorder, previous).unwrap();
    beacon.publish(record);
    record
}

/// What the recorder's stream does when it gets there.
fn land(beacon: &Beacon, record: Record) {
    // SAFETY: the offset is that of one of the beacon's atomics.
    let counter = unsafe { &*std::ptr::from_ref(beacon).byte_add(beacon.counter_offset(record)).cast() };
    AtomicU64::store(counter, record.value, SeqCst);
}

fn two_recorders_race() {
    let beacon = new_beacon();
    let quick = spawn(&beacon, |beacon| land(beacon, record(beacon, Tenant(1), None)));
    let slow = record(&beacon, Tenant(2), None);
    quick.join().unwrap();
    assert_eq!(beacon.outcome(slow), Outcome::Pending(Tenant(2)), "done too soon");
}
check!(two_recorders_race, needs_an_exclusive_claim: BlindExchange => "done too soon");

/// One mourner may be far behind the other, and behind a new recorder in the same lane.
fn two_mourners_race_the_next_recorder() {
    let beacon = new_beacon();
    let landed = record(&beacon, DEAD, None);
    let lost = record(&beacon, DEAD, Some(landed));
    land(&beacon, landed);
    let mourner = spawn(&beacon, move |beacon| {
        beacon.fail(lost, DEAD);
        assert_eq!(beacon.outcome(lost), Outcome::Failed, "wrong outcome");
    });
    beacon.fail(lost, DEAD);
    let next = record(&beacon, Tenant(1), None);
    assert_eq!(beacon.outcome(next), Outcome::Pending(Tenant(1)), "wrong outcome");
    land(&beacon, next);
    mourner.join().unwrap();
    let outcomes = [landed, lost, next].map(|record| beacon.outcome(record));
    assert_eq!(outcomes, [Outcome::Done, Outcome::Failed, Outcome::Done], "wrong outcome");
}
check!(two_mourners_race_the_next_recorder, needs_words_that_only_rise: BlindExchange => "wrong outcome");
