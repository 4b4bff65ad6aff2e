//! What AMD's runtime would do wrong by itself, and the machines and failures that only the stand-in offers.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, OnceLock};
use std::time::Duration;
use std::{env, fs, process, thread};

use hipshare_backend::{
    Access, Address, Backend, Command, ErrorKind, GRANULARITY, HostKind, Kind, Location, Queue, Result, Side,
    Space, Transfer, Urgency,
};
use hipshare_testing::skip;

use crate::rig::*;
use crate::rocm::hip;
use crate::sample::Add;

const FAIL: &str = "AMD_STAND_IN_FAIL";
const NON_BLOCKING: usize = 1;
/// Modes of capture.
const GLOBAL: usize = 0;
const RELAXED: usize = 2;

fn on_amd(body: impl FnOnce()) {
    if kind() == Kind::Amd { isolated(&[], body) } else { skip("needs the amd back end") }
}

fn on_stand_in(variables: &[(&str, &str)], body: impl FnOnce()) {
    if kind() == Kind::Amd && env::var_os("AMD_STAND_IN").is_some() {
        // A machine of its own, so that no other test takes its memory.
        isolated(&[variables, &[("AMD_STAND_IN", &process::id().to_string())]].concat(), body);
    } else {
        skip("needs the stand-in for AMD's driver");
    }
}

/// Runs `body` as in a HIP program, and then as in a process where other libraries use the runtime.
fn both_ways(body: impl Fn(&Rig)) {
    on_amd(|| {
        body(&Rig::new());
        body(&Rig::shared());
    });
}

fn copy(queue: &dyn Queue, transfer: Transfer) {
    // SAFETY: the tests pass addresses of live memory.
    unsafe { queue.submit(Command::Copy(&transfer, Urgency::Finished)) }.unwrap();
}

#[test]
fn memory_comes_and_goes_while_a_queue_is_blocked() {
    let check = |rig: &Rig, blocked: &dyn Queue| {
        let gate = rig.gate();
        gate.hold(blocked);
        for round in 0..3 {
            let block = rig.block(2 * MIB, true);
            let imported = rig.backend.import_block(block.export().unwrap().as_fd(), false).unwrap();
            let [first, second] = [block, imported].map(|block| rig.map(&*block, 2 * MIB));
            rig.write(first.address, &[round; 4]);
            assert_eq!(rig.read(second.address, 4), [round; 4]);
        }
        gate.assert_shut("mapping");
        gate.open();
    };
    on_amd(|| {
        let rig = Rig::new();
        check(&rig, &*rig.backend.default_queue(0).unwrap());
        drop(rig);
        let rig = Rig::shared();
        let public = rig.another_queue();
        assert_ne!(public.native(), 0);
        check(&rig, &*public);
    });
}

/// A second mapping would wait.
#[test]
fn a_block_is_mapped_and_unmapped_while_the_null_stream_is_blocked() {
    on_amd(|| {
        let rig = Rig::shared();
        let (default, gate) = (rig.backend.default_queue(0).unwrap(), rig.gate());
        gate.hold(&*default);
        let words = rig.memory(2 * MIB);
        rig.write(words.address, &7u32.to_ne_bytes());
        assert_eq!(rig.word(words.address), 7);
        drop(words);
        gate.assert_shut("mapping");
        gate.open();
    });
}

#[test]
fn more_blocked_queues_than_the_hardware_has_hold_up_no_other() {
    both_ways(|rig| {
        let (add, words, gate) = (Add::new(rig), rig.memory(2 * MIB), rig.gate());
        rig.write(words.address, &[0; 4]);
        let blocked: Vec<_> = (0..12).map(|_| rig.another_queue()).collect();
        blocked.iter().for_each(|queue| gate.hold(&**queue));
        add.launch(&*rig.queue, 5, words.address);
        assert_eq!(rig.word(words.address), 5);
        gate.assert_shut("a launch");
        gate.open();
    });
}

#[test]
fn host_functions_of_two_queues_run_at_once() {
    both_ways(|rig| {
        let (both, queues) = (Arc::new(Barrier::new(2)), [rig.another_queue(), rig.another_queue()]);
        let meet: Arc<dyn Fn() + Send + Sync> = Arc::new(move || _ = both.wait());
        // SAFETY: the function uses no device.
        queues.iter().for_each(|queue| unsafe { queue.submit(Command::Call(&meet)) }.unwrap());
        eventually("both functions end", || queues.iter().all(|queue| queue.is_idle().unwrap()));
    });
}

#[test]
fn another_librarys_work_waits_in_a_blocked_queue_and_the_device_waits_for_it() {
    on_amd(|| {
        let rig = Rig::shared();
        let (words, blocked, gate) = (rig.memory(2 * MIB), rig.another_queue(), rig.gate());
        rig.write(words.address, &[0; 4]);
        let native = blocked.native();
        gate.hold(&*blocked);
        hip("hipMemsetD32Async", [words.address, 7, 1, native]);
        let (fence, was_told) =
            (rig.backend.create_fence(0, false).unwrap(), Arc::new(AtomicBool::new(false)));
        let tell = was_told.clone();
        assert!(fence.signal_device().unwrap());
        rig.backend.foreign_work(0).unwrap().unwrap().after(Box::new(move || tell.store(true, SeqCst)));
        thread::sleep(Duration::from_millis(100));
        assert_eq!(
            (rig.word(words.address), fence.is_done().unwrap(), was_told.load(SeqCst)),
            (0, false, false)
        );
        gate.open();
        fence.synchronize().unwrap();
        assert_eq!(rig.word(words.address), 7);
        eventually("the waiter is told", || was_told.load(SeqCst));
    });
}

#[test]
fn another_librarys_capture_survives_our_work() {
    on_amd(|| {
        let rig = Rig::shared();
        let (words, mut stream, mut graph, mut nodes) = (rig.memory(2 * MIB), 0, 0, 0);
        hip("hipStreamCreateWithFlags", [&raw mut stream as usize, NON_BLOCKING]);
        hip("hipStreamBeginCapture", [stream, GLOBAL]);
        hip("hipMemsetD32Async", [words.address, 7, 1, stream]);
        let rule = rig.backend.exchange_capture_rule(hipshare_backend::CaptureRule::RELAXED);
        let (more, fence) = (rig.memory(2 * MIB), rig.backend.create_fence(0, false).unwrap());
        drop(more);
        assert!(fence.signal_device().unwrap());
        fence.synchronize().unwrap();
        rig.backend.exchange_capture_rule(rule);
        hip("hipStreamEndCapture", [stream, &raw mut graph as usize]);
        hip("hipGraphGetNodes", [graph, 0, &raw mut nodes as usize]);
        assert_eq!(nodes, 1usize);
    });
}

#[test]
fn a_held_queue_follows_another_librarys_stream_that_is_then_captured() {
    on_amd(|| {
        let rig = Rig::shared();
        let (add, words, gate) = (Add::new(&rig), rig.memory(2 * MIB), rig.gate());
        let (fence, mut stream, mut graph) = (rig.backend.create_fence(0, false).unwrap(), 0, 0);
        hip("hipStreamCreateWithFlags", [&raw mut stream as usize, NON_BLOCKING]);
        hip("hipMemsetD32Async", [words.address, 7, MIB / 4, stream]);
        gate.hold(&*rig.queue);
        // SAFETY: the stream is never destroyed.
        unsafe { fence.signal_native(stream).and_then(|()| rig.queue.submit(Command::Wait(&*fence))) }
            .unwrap();
        add.launch(&*rig.queue, 1, words.address);
        hip("hipStreamBeginCapture", [stream, RELAXED]);
        gate.open();
        rig.queue.synchronize().unwrap();
        hip("hipStreamEndCapture", [stream, &raw mut graph as usize]);
        assert_eq!(rig.word(words.address), 8);
    });
}

#[test]
fn other_libraries_streams_wait_for_held_work_whose_hardware_they_share() {
    on_amd(|| {
        const HIGH: usize = usize::MAX;
        for (priority, from) in [(0, Space::Pinned), (HIGH, Space::Device)] {
            let rig = Rig::shared();
            let (words, pinned, gate) =
                (rig.memory(12 * MIB), rig.host(8 * MIB, HostKind::Pinned), rig.gate());
            let source = if from == Space::Pinned { pinned.side() } else { (words.address + 8 * MIB, from) };
            let fence = rig.backend.create_fence(0, false).unwrap();
            gate.hold(&*rig.queue);
            // SAFETY: the memory outlives the work, and the streams are never destroyed.
            unsafe {
                rig.queue.submit(Command::Copy(&linear(words.side(), source, 4 * MIB), Urgency::Queued))
            }
            .unwrap();
            rig.queue.signal(&*fence).unwrap();
            thread::scope(|scope| {
                let open = gate.opener();
                scope.spawn(move || (thread::sleep(Duration::from_millis(200)), open()));
                for _ in 0..4 {
                    let mut stream = 0;
                    hip("hipStreamCreateWithPriority", [&raw mut stream as usize, NON_BLOCKING, priority]);
                    // SAFETY: as above.
                    unsafe { fence.hold_back_native(stream) }.unwrap();
                    hip("hipMemcpyAsync", [words.address + 4 * MIB, pinned.address, 4 * MIB, 4, stream]);
                }
            });
            eventually("the held work ends", || fence.is_done().unwrap());
        }
    });
}

#[test]
fn an_exit_does_not_count_work_that_never_ran_as_done() {
    static QUEUE: OnceLock<(Box<dyn Queue>, Address)> = OnceLock::new();
    extern "C" fn late_destructor() {
        let (queue, counters) = QUEUE.get().unwrap();
        // SAFETY: the counters are never freed.
        let [awaited, written] = [0, 8].map(|at| unsafe { AtomicU64::from_ptr((counters + at) as _) });
        raise(awaited, 1);
        assert!(queue.synchronize().is_err() && written.load(SeqCst) == 0);
    }
    on_amd(|| {
        // SAFETY: it is a plain function.
        unsafe { libc::atexit(late_destructor) };
        let rig = Rig::shared();
        let (mut counters, queue) = (rig.host(16, HostKind::Pinned), rig.another_queue());
        counters.bytes().fill(0);
        // SAFETY: as above.
        unsafe {
            queue.submit(Command::WaitCounter(counters.address, 1)).unwrap();
            queue.submit(Command::WriteCounter(counters.address + 8, 1)).unwrap();
        }
        QUEUE.get_or_init(|| (queue, counters.address));
        process::exit(0);
    });
}

#[test]
fn a_wait_still_ends_while_another_librarys_destructor_waits_for_all_streams() {
    static COUNTER: OnceLock<Address> = OnceLock::new();
    extern "C" fn late_destructor() {
        // SAFETY: the counter is never freed.
        raise(unsafe { AtomicU64::from_ptr(*COUNTER.wait() as _) }, 1);
        hip("hipDeviceSynchronize", []);
    }
    on_amd(|| {
        hip("hipInit", [0]);
        // SAFETY: it is a plain function, and the signal ends a hang.
        unsafe { (libc::atexit(late_destructor), libc::alarm(60)) };
        let rig = Rig::shared();
        let (mut counter, queue) = (rig.host(8, HostKind::Pinned), rig.backend.default_queue(0).unwrap());
        let nothing: Arc<dyn Fn() + Send + Sync> = Arc::new(|| ());
        counter.bytes().fill(0);
        for command in
            [Command::WaitCounter(*COUNTER.get_or_init(|| counter.address), 1), Command::Call(&nothing)]
        {
            // SAFETY: as above.
            unsafe { queue.submit(command) }.unwrap();
        }
        process::exit(0);
    });
}

#[test]
fn blocks_are_mapped_and_protected_on_several_threads_at_once() {
    on_amd(|| {
        let rig = Rig::new();
        let backend = &*rig.backend;
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..40).for_each(|_| share_a_block(backend).unwrap()));
            }
        });
    });
}

#[test]
fn another_librarys_memory_is_located() {
    on_amd(|| {
        let (rig, mut base) = (Rig::shared(), 0);
        hip("hipMalloc", [&raw mut base as usize, 4 * MIB]);
        let found = rig.backend.locate(base + 5).unwrap();
        assert_eq!((found.base, found.size, found.device, found.host), (base, 4 * MIB, 0, None));
    });
}

#[test]
fn a_process_exits_while_its_null_stream_is_blocked() {
    on_amd(|| {
        let rig = Rig::shared();
        let (default, gate) = (rig.backend.default_queue(0).unwrap(), rig.gate());
        gate.hold(&*default);
        // SAFETY: it takes no pointer. The signal comes before the gate's watchdog would open it.
        unsafe { libc::alarm(15) };
        process::exit(0);
    });
}

#[test]
fn rows_are_copied_across_mappings() {
    on_amd(|| {
        let (rig, [width, rows, pitch]) = (Rig::new(), [700, 9, 1000]);
        let address = rig.backend.reserve(4 * MIB, GRANULARITY, 0).unwrap();
        // SAFETY: the two mappings fill the reservation, and stay until the process ends.
        unsafe {
            for half in [address, address + 2 * MIB] {
                rig.block(2 * MIB, false).map(half, 2 * MIB).unwrap();
            }
            rig.backend
                .set_access(address, 4 * MIB, &[(0, Access::ReadWrite)], None, Access::ReadWrite)
                .unwrap();
        }
        // The fifth row has the border in it.
        let (first, packed, bytes) = (address + 2 * MIB - 4300, rig.memory(2 * MIB), pattern(width * rows));
        rig.write(packed.address, &bytes);
        let side = |address, row_pitch| Side { address, space: Space::Device, row_pitch, slice_pitch: 0 };
        copy(
            &*rig.queue,
            Transfer { to: side(first, pitch), from: side(packed.address, width), extent: [width, rows, 1] },
        );
        let copied = rig.read(first, pitch * rows);
        assert!(copied.chunks(pitch).map(|row| &row[..width]).eq(bytes.chunks(width)));
    });
}

#[test]
fn access_that_was_taken_away_can_be_given_back() {
    on_amd(|| {
        let rig = Rig::new();
        let (add, words) = (Add::new(&rig), rig.memory(2 * MIB));
        rig.write(words.address, &[0; 4]);
        for (less, sum) in [(Access::Read, 1), (Access::None, 2)] {
            words.allow(less);
            words.allow(Access::ReadWrite);
            add.launch(&*rig.queue, 1, words.address);
            rig.queue.synchronize().unwrap();
            words.allow(Access::Read);
            assert_eq!(rig.word(words.address), sum);
        }
    });
}

#[test]
fn an_import_gives_its_memory_back_whether_or_not_it_was_mapped() {
    // With one GPU, ROCr puts an import in a pool that it does not list.
    on_stand_in(&[("AMD_STAND_IN_GPUS", "1")], || {
        let rig = Rig::new();
        drop(rig.memory(2 * MIB));
        let before = rig.free_memory();
        for is_mapped in [true, false] {
            let file = rig.block(64 * MIB, true).export().unwrap();
            let imported = rig.backend.import_block(file.as_fd(), false).unwrap();
            let mapping = is_mapped.then(|| rig.map(&*imported, 64 * MIB));
            drop(file);
            assert!(rig.free_memory() <= before - 64 * MIB);
            drop((imported, mapping));
            eventually("the memory is back", || rig.free_memory() > before - 32 * MIB);
        }
    });
}

/// Copies between two GPUs, and from one's memory to what is pinned for the other, on the queues of both.
fn copies_cross() {
    let rig = Rig::new();
    let file = rig.backend.create_block(Location::Device(1), 2 * MIB, true).unwrap().export().unwrap();
    let imported = rig.backend.import_block(file.as_fd(), false).unwrap();
    assert_eq!(imported.location(), Location::Device(1));
    let (near, far, mut pinned) =
        (rig.memory(2 * MIB), rig.map(&*imported, 2 * MIB), rig.host(MIB, HostKind::Pinned));
    for device in [0, 1] {
        let (queue, bytes) =
            (rig.backend.create_queue(device, 0).unwrap(), &pattern(MIB + 1)[device..][..MIB]);
        copy(&*queue, linear(near.side(), pageable(bytes), MIB));
        copy(&*queue, linear(far.side(), near.side(), MIB));
        copy(&*queue, linear(pinned.side(), far.side(), MIB));
        assert!(pinned.bytes() == bytes && rig.read(far.address, MIB) == bytes);
    }
}

#[test]
fn copies_cross_between_peers() {
    on_stand_in(&[], copies_cross);
}

#[test]
fn copies_cross_between_gpus_that_are_no_peers() {
    on_stand_in(&[("AMD_STAND_IN_PEERS", "0")], copies_cross);
}

#[test]
fn copies_cross_with_a_large_bar_and_no_shared_virtual_memory() {
    on_stand_in(&[("AMD_STAND_IN_LARGE_BAR", "1"), ("HSA_USE_SVM", "0")], copies_cross);
}

/// Creates, exports, imports and maps a block.
fn share_a_block(backend: &dyn Backend) -> Result<()> {
    let file = backend.create_block(Location::Device(0), 64 * MIB, true)?.export()?;
    let block = backend.import_block(file.as_fd(), false)?;
    let address = backend.reserve(64 * MIB, GRANULARITY, 0)?;
    // SAFETY: the calls follow the life of one mapping, which no work uses.
    unsafe {
        let used = block.map(address, 64 * MIB).and_then(|()| {
            let opened = backend.set_access(address, 64 * MIB, &[(0, Access::Read)], None, Access::Read);
            backend.unmap(address, 64 * MIB).and(opened)
        });
        backend.unreserve(address, 64 * MIB).and(used)
    }
}

#[test]
fn a_call_that_the_driver_fails_is_an_error_and_loses_no_memory() {
    on_stand_in(&[], || {
        let rig = Rig::new();
        share_a_block(&*rig.backend).unwrap();
        let before = rig.free_memory();
        for rule in ["vram:1", "export:1", "export:2", "import:1", "import:2", "map:1", "map:2", "userptr:1"]
        {
            // SAFETY: no thread is reading the environment, since the device is idle.
            let fail = |rules: &str| unsafe { env::set_var(FAIL, rules) };
            fail(&format!("{rule}+:ENOMEM"));
            let error = share_a_block(&*rig.backend).expect_err(rule);
            fail("");
            assert!(
                error.message.contains("memory") || error.message.contains("AMD's runtime says"),
                "{rule}: {error}"
            );
            eventually(&format!("the memory is back after {rule}"), || rig.free_memory() > before - 32 * MIB);
            share_a_block(&*rig.backend).expect(rule);
            eventually("the memory is back", || rig.free_memory() > before - 32 * MIB);
        }
    });
}

fn assert_refused(words: &[&str]) {
    let error = hipshare_backend::open_default().err().unwrap();
    assert!(
        error.kind == ErrorKind::Unavailable && words.iter().all(|word| error.message.contains(word)),
        "{error}"
    );
}

#[test]
fn a_driver_that_may_not_be_opened_is_named_and_not_replaced_by_the_cpu() {
    let variables = [(FAIL, "open:1+:EACCES"), ("HIPSHARE_BACKEND", ""), ("CUDA_VISIBLE_DEVICES", "0")];
    if is_helper() {
        return assert_refused(&["/dev/kfd", "group", "HIPSHARE_BACKEND=cpu"]);
    }
    on_stand_in(&variables, || ());
}

#[test]
fn other_versions_of_rocm_are_refused_by_name() {
    if is_helper() {
        return assert_refused(&[&env::var("WANTED").unwrap(), "6.3 to 7.2"]);
    }
    for (number, wanted) in [(0, "has no lib/"), (60241134, "ROCm 6.2"), (70300000, "ROCm 7.3")] {
        let root = tempfile::tempdir().unwrap();
        let (source, folder) = (root.path().join("runtime.c"), root.path().join("lib"));
        fs::create_dir(&folder).unwrap();
        fs::write(&source, format!("int hipRuntimeGetVersion(int* out) {{ *out = {number}; return 0; }}"))
            .unwrap();
        for name in ["libamdhip64.so", "libhsa-runtime64.so"].into_iter().filter(|_| number != 0) {
            let mut compiler = process::Command::new("cc");
            assert!(
                compiler
                    .args(["-shared", "-o"])
                    .arg(folder.join(name))
                    .arg(&source)
                    .status()
                    .unwrap()
                    .success()
            );
        }
        on_stand_in(&[("HIPSHARE_ROCM", root.path().to_str().unwrap()), ("WANTED", wanted)], || ());
    }
}
