//! One interprocess event, its recorders, and those who mourn a dead one.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use crate::atomic::{AtomicU64, spawn, zeroed};
use crate::event_state::{EventRecord, EventState, Outcome};
use crate::{Tenant, check};

const DEAD: Tenant = Tenant(7);

fn new_event() -> Rc<EventState> {
    // SAFETY: it is all atomics.
    unsafe { zeroed() }
}

fn record(event: &EventState, recorder: Tenant, previous: Option<EventRecord>) -> EventRecord {
    let record = event.claim(recorder, previous).unwrap();
    event.publish(record);
    record
}

/// What the recorder's stream does when it gets there.
fn land(event: &EventState, record: EventRecord) {
    // SAFETY: the offset is that of one of the event's atomics.
    let counter = unsafe { &*std::ptr::from_ref(event).byte_add(event.counter_offset(record)).cast() };
    AtomicU64::store(counter, record.value, SeqCst);
}

fn two_recorders_race() {
    let event = new_event();
    let quick = spawn(&event, |event| land(event, record(event, Tenant(1), None)));
    let slow = record(&event, Tenant(2), None);
    quick.join().unwrap();
    assert_eq!(event.outcome(slow), Outcome::Pending(Tenant(2)), "done too soon");
}
check!(two_recorders_race, needs_an_exclusive_claim: BlindExchange => "done too soon");

/// One survivor may be far behind the other, and behind a new recorder on the same counter.
fn two_survivors_race_the_next_recorder() {
    let event = new_event();
    let landed = record(&event, DEAD, None);
    let lost = record(&event, DEAD, Some(landed));
    land(&event, landed);
    let survivor = spawn(&event, move |event| {
        event.fail(lost, DEAD);
        assert_eq!(event.outcome(lost), Outcome::Failed, "wrong outcome");
    });
    event.fail(lost, DEAD);
    let next = record(&event, Tenant(1), None);
    assert_eq!(event.outcome(next), Outcome::Pending(Tenant(1)), "wrong outcome");
    land(&event, next);
    survivor.join().unwrap();
    let outcomes = [landed, lost, next].map(|record| event.outcome(record));
    assert_eq!(outcomes, [Outcome::Done, Outcome::Failed, Outcome::Done], "wrong outcome");
}
check!(two_survivors_race_the_next_recorder, needs_words_that_only_rise: BlindExchange => "wrong outcome");
