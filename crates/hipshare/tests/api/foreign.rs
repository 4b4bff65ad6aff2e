//! Work that the crate does not see, and memory that other libraries have.

use std::os::fd::AsFd;

use hipshare::ErrorKind::{Invalid, Timeout};
use hipshare::{Backend, Buffer, DType, Layout, Stream, Tensor, VirtualRange};

use crate::rig::*;

#[test]
fn a_buffer_that_is_used_anywhere_waits_for_every_stream() {
    alone(&[], || {
        let (pool, unseen) = (pool(), Stream::new(device()).unwrap());
        let (sent, dropped) = (filled(&pool, 1 << 20, 1), filled(&pool, 1 << 20, 1));
        [&sent, &dropped].into_iter().for_each(Tensor::use_anywhere);
        sent.synchronize(LONG).unwrap();
        let gate = block(&unseen);
        let (bytes, address) = (sent.to_bytes().unwrap(), dropped.as_ptr());
        drop(dropped);
        assert_fails(Tensor::from_bytes(&bytes, SHORT), Timeout, "the sender's work");
        assert_ne!(pool.allocate(1 << 20).unwrap().as_ptr(), address);
        drop(gate);
        assert_all(&Tensor::from_bytes(&bytes, LONG).unwrap(), 1);
        drop(sent);
        eventually_empty(&pool);
    });
}

#[test]
fn sending_frees_no_dropped_buffer_that_is_still_in_use() {
    alone(&[], || {
        let (pool, unseen) = (pool(), Stream::new(device()).unwrap());
        let new = || {
            let tensor = pool.empty(DType::U8, &[1 << 20]).unwrap();
            tensor.use_anywhere();
            tensor
        };
        let sent = new();
        let send = || drop(sent.to_bytes().unwrap());
        for _ in 0..20 {
            drop(new());
            send();
        }
        let in_use = [new(), new(), new()];
        let addresses = in_use.each_ref().map(Tensor::as_ptr);
        let gate = block(&unseen);
        for tensor in in_use {
            drop(tensor);
            send();
            send();
        }
        let later = [(); 30].map(|()| new());
        assert!(later.iter().all(|tensor| !addresses.contains(&tensor.as_ptr())));
        drop(gate);
    });
}

#[test]
fn native_streams_are_ordered_both_ways() {
    if device().backend() == Backend::Cpu {
        assert_eq!(Stream::new(device()).unwrap().native(), 0);
        return hipshare_testing::skip("the cpu back end has no native streams");
    }
    alone(&[], || {
        let [ours, theirs] = [(); 2].map(|()| Stream::new(device()).unwrap());
        let tensor = filled(&pool(), 100, 0);
        type Order<'a> = &'a dyn Fn() -> hipshare::Result<()>;
        // SAFETY: the streams are live.
        let orders: [(&Stream, &Stream, Order); 4] = unsafe {
            [
                (&theirs, &ours, &|| ours.wait_native(theirs.native())),
                (&ours, &theirs, &|| ours.hold_back_native(theirs.native())),
                (&ours, &theirs, &|| tensor.fill(1, &ours).and(tensor.use_on_native(theirs.native()))),
                (&theirs, &ours, &|| tensor.fill(2, &ours)),
            ]
        };
        for (first, second, order) in orders {
            let gate = block(first);
            order().unwrap();
            assert_fails(second.synchronize(SHORT), Timeout, "work on the device");
            drop(gate);
            device().synchronize(LONG).unwrap();
        }
        assert_all(&tensor, 2);
    });
}

#[test]
fn a_range_stays_mapped_while_a_stream_has_work_on_it() {
    alone(&[], || {
        let [mut range, mut twin] = [(); 2].map(|()| VirtualRange::reserve(device(), 1).unwrap());
        range.grow(1).unwrap();
        let (descriptor, size) = range.export(0).unwrap();
        twin.import(descriptor.as_fd(), size).unwrap();
        let gate = fill_later(&range.buffer().bytes(), 9);
        drop(range);
        std::thread::sleep(SHORT);
        drop(gate);
        device().synchronize(LONG).unwrap();
        assert_all(&twin.buffer().bytes(), 9);
    });
}

#[test]
fn foreign_memory_is_copied_with_its_strides() {
    let (pool, stream) = (pool(), Stream::new(device()).unwrap());
    let transposed = Layout::strided(DType::U8, &[3, 2], &[1, 3]).unwrap();
    // SAFETY: each source has the layout's six bytes, and outlives the wait for its copy.
    unsafe {
        let from_host = pool.copy_from_raw([1, 2, 3, 4, 5, 6].as_ptr(), &transposed, &stream).unwrap();
        let from_device = pool.copy_from_raw(from_host.as_ptr(), &transposed, &stream).unwrap();
        assert_eq!(from_device.to_vec(LONG).unwrap(), [1, 4, 2, 5, 3, 6]);
    }
}

#[test]
fn raw_memory_is_found_by_any_pointer_and_outlives_its_free() {
    let pool = pool();
    // SAFETY: 0 is the default stream, and nothing uses the pointer.
    let (pointer, free) = unsafe { (pool.allocate_raw(1000, 0).unwrap(), |raw| hipshare::free_raw(raw)) };
    assert!(Buffer::containing(pointer.wrapping_add(1000)).is_none());
    let buffer = Buffer::containing(pointer.wrapping_add(999)).unwrap();
    assert_eq!((buffer.as_ptr(), buffer.size(), buffer.is_unique().unwrap()), (pointer, 1000, false));
    free(pointer).unwrap();
    assert_fails(free(pointer), Invalid, "has been freed");
    assert!(buffer.is_unique().unwrap());
    buffer.bytes().write(&[4; 1000], LONG).unwrap();
    drop(buffer);
    assert!(Buffer::containing(pointer).is_none());
    eventually_empty(&pool);
}
