//! Pools, tensors, streams, events and ranges.

use std::os::fd::AsFd;

use hipshare::ErrorKind::{Invalid, OutOfMemory, Timeout, Unavailable};
use hipshare::{Buffer, DType, Device, Layout, Pool, PoolOptions, Stream, VirtualRange};

use crate::rig::*;

#[test]
fn views_read_the_elements_that_they_name() {
    let tensor = pool().empty(DType::U8, &[2, 3, 4]).unwrap();
    tensor.write(&Vec::from_iter(0..24), LONG).unwrap();
    let read = |layout: hipshare::Result<Layout>| tensor.view(layout.unwrap()).unwrap().to_vec(LONG).unwrap();
    let row = tensor.layout().select(0, 1).unwrap();
    assert_eq!(read(row.slice(1, 1..4, 2)), [13, 15, 17, 19, 21, 23]);
    assert_eq!(read(row.permute(&[1, 0]))[..4], [12, 16, 20, 13]);
    assert_eq!(read(row.reshape(&[6, 2]).unwrap().select(0, 5)), [22, 23]);
    assert_eq!(read(Layout::strided(DType::BF16, &[2, 2], &[0, 3])), [0, 1, 6, 7, 0, 1, 6, 7]);
    assert_eq!(read(Layout::contiguous(DType::U16, &[]).map(|scalar| scalar.at(22))), [22, 23]);
    assert_eq!(read(row.slice(0, 3..3, 1)), []);
}

#[test]
fn bad_arguments_are_refused_with_the_cause() {
    let (pool, stream) = (pool(), device().default_stream().unwrap());
    let tensor = pool.zeros(DType::F32, &[4, 4]).unwrap();
    let layout = tensor.layout();
    assert_fails(Device::new(99), Invalid, "no device 99");
    assert_fails("float7".parse::<DType>(), Invalid, "bfloat16");
    assert_fails(pool.empty(DType::F64, &[1 << 40, 1 << 40]), Invalid, "larger than any memory");
    assert_fails(pool.empty(DType::U8, &[1; 17]), Invalid, "16 dimensions");
    assert_fails(pool.allocate(usize::MAX), OutOfMemory, "in all");
    assert_fails(tensor.view(layout.clone().at(4)), Invalid, "past the end");
    assert_fails(tensor.view(layout.clone().at(usize::MAX)), Invalid, "past the end");
    assert_fails(tensor.view(layout.select(0, 0).unwrap().at(2)), Invalid, "multiple of 4");
    assert_fails(layout.slice(1, 2..5, 1), Invalid, "not within");
    assert_fails(layout.permute(&[0, 0]), Invalid, "once");
    assert_fails(tensor.write(&[0; 63], LONG), Invalid, "64 bytes, not 63");
    assert_fails(tensor.read_only().fill(1, &stream), Invalid, "read-only");
    assert_fails(tensor.read_only().buffer().bytes().write(&[0; 64], LONG), Invalid, "read-only");
    assert_fails(tensor.copy_from(&tensor, &stream), Invalid, "overlap");
    assert_all(&tensor, 0);
}

#[test]
fn a_pool_keeps_to_its_limit_and_gives_memory_back() {
    alone(&[], || {
        let pool = Pool::with_options(device(), PoolOptions::default().limit(8 << 20).keep(0)).unwrap();
        let first = filled(&pool, 6 << 20, 1);
        assert_fails(pool.allocate(4 << 20), OutOfMemory, "in use");
        assert_all(&first, 1);
        drop(first);
        assert_all(&filled(&pool, 4 << 20, 2), 2);
        eventually("nothing is reserved", || pool.usage().unwrap().reserved == 0);
    });
}

#[test]
fn work_on_a_buffer_is_ordered_across_streams_and_outlasts_its_drop() {
    alone(&[], || {
        let pool = pool();
        let (source, copy) = (filled(&pool, 1 << 20, 1), filled(&pool, 1 << 20, 0));
        let gate = fill_later(&source, 2);
        copy.copy_from(&source, &Stream::new(device()).unwrap()).unwrap();
        assert_fails(copy.to_vec(SHORT), Timeout, "work on the device");
        assert_fails(device().synchronize(SHORT), Timeout, "work on the device");
        let address = source.as_ptr();
        drop(source);
        let next = filled(&pool, 1 << 20, 3);
        assert_ne!(next.as_ptr(), address);
        drop(gate);
        device().synchronize(LONG).unwrap();
        assert_all(&copy, 2);
        assert_all(&next, 3);
        drop((copy, next));
        eventually_empty(&pool);
    });
}

#[test]
fn a_range_grows_in_place_and_shares_its_segments() {
    let mut range = VirtualRange::reserve(device(), 7 << 20).unwrap();
    range.grow(1).unwrap();
    range.buffer().bytes().write(&vec![5; 2 << 20], LONG).unwrap();
    range.grow(5 << 20).unwrap();
    assert_fails(range.grow(9 << 20), OutOfMemory, "capacity");
    assert_fails(range.buffer().bytes().to_bytes(), Invalid, "VirtualRange");
    let mut twin = VirtualRange::reserve(device(), range.capacity()).unwrap();
    assert!(twin.import(std::fs::File::open("/dev/null").unwrap().as_fd(), 2 << 20).is_err());
    for segment in 0..range.segments() {
        let (descriptor, size) = range.export(segment).unwrap();
        twin.import(descriptor.as_fd(), size).unwrap();
    }
    let part =
        |buffer: Buffer, bytes| buffer.view(buffer.bytes().layout().slice(0, bytes, 1).unwrap()).unwrap();
    part(range.buffer(), 1 << 20..6 << 20).write(&vec![6; 5 << 20], LONG).unwrap();
    let (old, new) = (part(twin.buffer(), 0..1 << 20), part(twin.buffer(), 1 << 20..6 << 20));
    drop((range, twin));
    assert_all(&old, 5);
    assert_all(&new, 6);
}

#[test]
fn a_missing_back_end_is_an_error() {
    role("typo", |_| assert_fails(hipshare::backend(), Invalid, "cpu, cuda or amd"));
    role("hidden", |_| assert_fails(hipshare::backend(), Unavailable, "cuda"));
    Peer::start_with("typo", &[("HIPSHARE_BACKEND", "gpu")]).finish();
    Peer::start_with("hidden", &[("HIPSHARE_BACKEND", "cuda"), ("CUDA_VISIBLE_DEVICES", "")]).finish();
}
