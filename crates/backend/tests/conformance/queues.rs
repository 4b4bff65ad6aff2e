//! Order, asynchrony, fences and host functions.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hipshare_backend::{Command, Fill, HostFunction, Urgency};

use crate::rig::{MIB, Rig, eventually};

pub fn counting() -> (Arc<AtomicUsize>, HostFunction) {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    (count, Arc::new(move || _ = counted.fetch_add(1, Ordering::SeqCst)))
}

#[test]
fn host_functions_run_in_order_on_either_kind_of_queue() {
    let rig = Rig::new();
    for queue in [rig.another_queue(), rig.backend.default_queue(0).unwrap()] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        for index in 0..100 {
            let seen = seen.clone();
            queue.call(Arc::new(move || seen.lock().unwrap().push(index))).unwrap();
        }
        queue.synchronize().unwrap();
        assert!(seen.lock().unwrap().iter().copied().eq(0..100));
        assert_eq!(Arc::strong_count(&seen), 1);
    }
}

#[test]
fn a_blocked_queue_holds_up_only_its_own_work() {
    let rig = Rig::new();
    let ((count, function), other, gate) = (counting(), rig.another_queue(), rig.gate());
    gate.hold(&*rig.queue);
    rig.queue.call(function.clone()).unwrap();
    other.call(function).unwrap();
    other.synchronize().unwrap();
    assert_eq!((count.load(Ordering::SeqCst), rig.queue.is_idle().unwrap()), (1, false));
    gate.open();
    eventually("the queue is idle", || rig.queue.is_idle().unwrap());
    assert_eq!(count.load(Ordering::SeqCst), 2);
}

#[test]
fn queues_of_every_priority_can_be_made_and_used_while_one_is_blocked() {
    let rig = Rig::new();
    let (fence, gate) = (rig.backend.create_fence(0, false).unwrap(), rig.gate());
    gate.hold(&*rig.queue);
    let priorities = rig.backend.devices()[0].priorities.clone().chain([0; 40]);
    let queues: Vec<_> = priorities.map(|priority| rig.backend.create_queue(0, priority).unwrap()).collect();
    queues[0].signal(&*fence).unwrap();
    fence.synchronize().unwrap();
    drop(queues);
    assert!(!rig.queue.is_idle().unwrap());
}

#[test]
fn the_device_waits_for_the_work_of_a_dropped_queue() {
    let rig = Rig::new();
    let ((count, function), queue, gate) = (counting(), rig.another_queue(), rig.gate());
    gate.hold(&*queue);
    queue.call(Arc::new(|| std::thread::sleep(Duration::from_millis(20)))).unwrap();
    queue.call(function).unwrap();
    drop(queue);
    gate.open();
    rig.backend.synchronize(0).unwrap();
    assert_eq!(count.load(Ordering::SeqCst), 1);
}

#[test]
fn a_wait_is_for_what_the_fence_stood_for_then() {
    let rig = Rig::new();
    let ((count, function), waiter, idle) = (counting(), rig.another_queue(), rig.another_queue());
    let (fence, gate) = (rig.backend.create_fence(0, false).unwrap(), rig.gate());
    assert!(fence.is_done().unwrap());
    gate.hold(&*rig.queue);
    rig.queue.signal(&*fence).unwrap();
    assert!(!fence.is_done().unwrap());
    waiter.wait(&*fence).unwrap();
    waiter.call(function).unwrap();
    idle.signal(&*fence).unwrap();
    fence.synchronize().unwrap();
    drop(fence);
    std::thread::sleep(Duration::from_millis(20));
    assert_eq!(count.load(Ordering::SeqCst), 0);
    gate.open();
    waiter.synchronize().unwrap();
    assert_eq!(count.load(Ordering::SeqCst), 1);
}

#[test]
fn timed_fences_span_the_work_between_them() {
    let rig = Rig::new();
    let [start, end] = [(); 2].map(|()| rig.backend.create_fence(0, true).unwrap());
    rig.queue.signal(&*start).unwrap();
    start.synchronize().unwrap();
    rig.queue.call(Arc::new(|| std::thread::sleep(Duration::from_millis(20)))).unwrap();
    rig.queue.signal(&*end).unwrap();
    end.synchronize().unwrap();
    let (time, in_order) = end.since(&*start).unwrap();
    assert!(in_order && time >= Duration::from_millis(19), "{time:?}");
    assert_eq!(start.since(&*end).unwrap(), (time, false));
}

#[test]
fn threads_that_share_a_queue_each_keep_their_order() {
    let rig = Rig::new();
    let memory = rig.memory(2 * MIB);
    let (rig, start) = (&rig, memory.address);
    std::thread::scope(|scope| {
        for address in (start..).step_by(64).take(4) {
            scope.spawn(move || {
                for round in 0..300 {
                    for (value, urgency) in
                        [(0, Urgency::Queued), (1, Urgency::Eager), (round, Urgency::Eager)]
                    {
                        let fill = Fill { address, value, element: 4, count: 1, rows: 1, row_pitch: 0 };
                        // SAFETY: the memory outlives the read, which waits.
                        unsafe { rig.queue.submit(Command::Fill(&fill, urgency)) }.unwrap();
                    }
                    assert_eq!(rig.word(address), round);
                }
            });
        }
    });
}
