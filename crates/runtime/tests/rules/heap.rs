//! A heap against a list of ranges, and the calls that must not reach the back end.

use std::ops::Range;
use std::os::fd::AsFd;

use hipshare_runtime::backend::{Address, GRANULARITY};
use hipshare_runtime::{Code, PoolAttribute};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::rig::{self, GIB, Gate, MIB, for_all, new_spy, overlap, shareable_pool};

#[derive(Clone, Debug)]
enum Step {
    Allocate(usize),
    Free(Index),
    Trim(usize),
}

/// Every magnitude up to 16 GiB, with powers of two and their neighbours as likely as the rest.
fn size() -> impl Strategy<Value = usize> {
    let near =
        (1..34u32, 0..3usize).prop_map(|(power, above): (u32, usize)| 2usize.pow(power) + above - 1usize);
    prop_oneof![near, (0..30).prop_flat_map(|power| 1usize << power..2usize << power)]
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => size().prop_map(Step::Allocate),
        5 => any::<Index>().prop_map(Step::Free),
        1 => size().prop_map(Step::Trim),
    ]
}

/// The largest block that a heap of `reserved` bytes may add for an allocation of `size`.
fn largest_block(reserved: usize, size: usize) -> usize {
    let step = match reserved {
        0 => 32 * MIB,
        1..=GIB => reserved,
        _ => (reserved / 4).min(4 * GIB),
    };
    step.max(size.next_multiple_of(GRANULARITY))
}

#[test]
fn a_pool_follows_its_model() {
    let spy = new_spy(true);
    let runtime = rig::start(spy);
    let stream = runtime.streams.create(0, false, 0).unwrap();
    for_all((vec(step(), 0..120), proptest::option::of(size())), |(steps, limit)| {
        let (pool, blocks_before) = (shareable_pool(runtime, limit), spy.lock().live.blocks);
        let counter = |attribute| runtime.memory.pool_attribute(pool, attribute).unwrap() as usize;
        let reserved = || counter(PoolAttribute::ReservedMemCurrent);
        let mut live: Vec<Range<Address>> = Vec::new();
        for step in steps {
            let (before, used) = (reserved(), live.iter().map(Range::len).sum::<usize>());
            assert_eq!(counter(PoolAttribute::UsedMemCurrent), used);
            match step {
                Step::Allocate(size) if limit.is_some_and(|limit| used + size > limit) => {
                    let refusal = runtime.memory.malloc_async(Some(pool), size, stream).unwrap_err();
                    assert!(refusal.code() == Code::OutOfMemory && reserved() <= before);
                }
                Step::Allocate(size) => {
                    let start = runtime.memory.malloc_async(Some(pool), size, stream).unwrap();
                    assert!(
                        start.is_multiple_of(256)
                            && live.iter().all(|other| !overlap(other, &(start..start + size)))
                    );
                    live.push(start..start + size);
                    let added = std::mem::take(&mut spy.lock().block_sizes);
                    // A pool at its limit gives idle blocks back before it grows.
                    let is_modest = |&block| block <= largest_block(reserved() - block, size);
                    assert!(added.len() <= 1 && added.iter().all(is_modest), "{added:?} for {size}");
                    let last = runtime.memory.locate(start + size - 1).unwrap().unwrap();
                    assert_eq!((last.base, last.size, last.pool), (start, size, Some(pool)));
                }
                Step::Free(index) if !live.is_empty() => {
                    let start = live.swap_remove(index.index(live.len())).start;
                    runtime.memory.free_async(start, stream).unwrap();
                    assert!(
                        runtime.memory.free_async(start, stream).is_err()
                            && runtime.memory.locate(start).is_err()
                    );
                }
                Step::Free(_) => {}
                Step::Trim(floor) => {
                    runtime.memory.trim_pool(pool, floor).unwrap();
                    assert!((floor.min(before).max(used)..=before).contains(&reserved()));
                }
            }
        }
        // A block goes back only as one free range, so this shows that all its pieces have merged.
        live.into_iter().for_each(|range| runtime.memory.free_async(range.start, stream).unwrap());
        runtime.memory.trim_pool(pool, 0).unwrap();
        assert_eq!((reserved(), spy.lock().live.blocks), (0, blocks_before));
        runtime.memory.destroy_pool(pool).unwrap();
    });
}

#[test]
fn a_small_allocation_never_pins_a_large_block() {
    let runtime = rig::start(new_spy(true));
    let (pool, stream) = (shareable_pool(runtime, None), runtime.streams.null(0).unwrap());
    let [large, _small] =
        [GIB + 1, 1].map(|size| runtime.memory.malloc_async(Some(pool), size, stream).unwrap());
    runtime.memory.free(large).unwrap();
    assert!(
        runtime.memory.pool_attribute(pool, PoolAttribute::ReservedMemCurrent).unwrap() <= 32 * MIB as u64
    );
}

#[test]
fn warm_calls_do_not_reach_the_back_end() {
    let spy = new_spy(true);
    let [owner, importer] = [(); 2].map(|()| rig::start(spy));
    let [stream, busy, theirs] =
        [owner, owner, importer].map(|side| side.streams.create(0, false, 0).unwrap());
    let pool = shareable_pool(owner, None);
    let imported = importer.memory.import_pool(owner.memory.export_pool(pool).unwrap().as_fd()).unwrap();
    let gate = Gate::default();
    owner.streams.call_on_host(busy, gate.work()).unwrap();
    let round = || {
        let shared = owner.memory.malloc_async(Some(pool), 4096, stream).unwrap();
        let held = importer
            .memory
            .import_pointer(imported, &owner.memory.export_pointer(shared).unwrap(), None)
            .unwrap();
        importer.memory.free_async(held, theirs).unwrap();
        owner.memory.free_async(shared, stream).unwrap();
        owner.memory.free_async(owner.memory.malloc_async(Some(pool), 4096, busy).unwrap(), busy).unwrap();
    };
    round();
    spy.lock().calls.clear();
    (0..1000).for_each(|_| round());
    assert_eq!(spy.lock().calls, [""; 0]);
    gate.open();
}
