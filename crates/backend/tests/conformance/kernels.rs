//! Kernels, graphs and faults.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hipshare_backend::{Address, Command, ErrorKind, Fill, HostKind, Kind, Node, Space, Work};

use crate::queues::counting;
use crate::rig::{MIB, Rig, eventually, helper, is_helper, isolated, kind, linear};
use crate::sample::{self, Add};

#[test]
fn every_thread_runs_with_the_arguments_of_its_own_launch() {
    let rig = Rig::new();
    let (add, words, gate) = (Add::new(&rig), rig.memory(2 * MIB), rig.gate());
    rig.write(words.address, &[0; 4096]);
    gate.hold(&*rig.queue);
    (1..=100).for_each(|value| add.launch(&*rig.queue, value, words.address));
    gate.open();
    assert!(rig.read(words.address, 4 * Add::WORDS) == 5050u32.to_ne_bytes().repeat(Add::WORDS));
    assert_eq!(rig.word(words.address + 4 * Add::WORDS), 0);
}

#[test]
fn a_kernel_is_first_used_while_another_queue_is_blocked() {
    let rig = Rig::new();
    let (module, words, blocked, gate) =
        (sample::module(&rig), rig.memory(2 * MIB), rig.another_queue(), rig.gate());
    gate.hold(&*blocked);
    rig.write(words.address, &[0; 4]);
    gate.assert_shut("the write");
    let add = Add(module.kernel(0, c"add").unwrap());
    gate.assert_shut("the look-up");
    add.launch(&*rig.queue, 3, words.address);
    rig.queue.synchronize().unwrap();
    gate.assert_shut("the kernel");
    assert_eq!(rig.word(words.address), 3);
    drop((add, module));
    gate.assert_shut("the read or the unloading");
}

#[test]
fn a_kernel_describes_itself() {
    let rig = Rig::new();
    let (Add(kernel), device) = (Add::new(&rig), &rig.backend.devices()[0]);
    assert!(kernel.parameters().iter().map(|parameter| parameter.size).eq([4, 8]));
    assert_eq!(kernel.info().max_threads_per_block, 1024);
    assert!(kernel.occupancy(64, 0).unwrap() > kernel.occupancy(64, 32 << 10).unwrap());
    kernel.allow_dynamic_shared(device.shared_memory_opt_in).unwrap();
    assert_eq!(
        kernel.allow_dynamic_shared(device.shared_memory_opt_in + 1).unwrap_err().kind,
        ErrorKind::Invalid
    );
    assert_eq!(kernel.info().max_dynamic_shared, device.shared_memory_opt_in);
}

#[test]
fn names_are_looked_up_in_the_module() {
    let rig = Rig::new();
    let module = sample::module(&rig);
    assert_eq!(module.variable(0, c"absent").unwrap_err().kind, ErrorKind::NotFound);
    if kind() != Kind::Cpu {
        assert_eq!(module.kernel(0, c"absent").err().unwrap().kind, ErrorKind::NotFound);
        let hipshare_backend::Variable { address, size, .. } = module.variable(0, c"answer").unwrap();
        assert_eq!((rig.word(address), size), (42, 4));
    }
}

#[test]
fn a_graph_dropped_in_flight_replays_every_node_and_then_lets_go() {
    let rig = Rig::new();
    let (add, words, (count, function)) = (Add::new(&rig), rig.memory(2 * MIB), counting());
    let mut result = rig.host(4, HostKind::Pinned);
    let fill =
        Fill { address: words.address, value: 5, element: 4, count: Add::WORDS, rows: 1, row_pitch: 0 };
    let nodes = [
        (Work::Fill(fill), vec![]),
        (add.work(2, words.address), vec![0]),
        (Work::Host(function), vec![0]),
        (Work::Nothing, vec![1, 2]),
        (Work::Copy(linear(result.side(), words.side(), 4)), vec![3]),
    ];
    // SAFETY: everything outlives the wait below.
    let program =
        unsafe { rig.backend.compile(0, &nodes.map(|(work, after)| Node { work, after })) }.unwrap();
    let gate = rig.gate();
    gate.hold(&*rig.queue);
    (0..3).for_each(|_| replay(&*rig.queue, &program));
    drop(program);
    gate.open();
    rig.queue.synchronize().unwrap();
    assert_eq!(
        (u32::from_ne_bytes(result.bytes().try_into().unwrap()), count.load(Ordering::SeqCst)),
        (7, 3)
    );
    eventually("the host function is dropped", || {
        rig.queue.synchronize().is_ok() && Arc::strong_count(&count) == 1
    });
}

#[test]
fn a_graph_reads_and_writes_pageable_memory_when_it_runs() {
    let rig = Rig::new();
    let (memory, mut words) = (rig.memory(2 * MIB), [1u32, 0]);
    let [from, to] = [0, 4].map(|offset| (words.as_mut_ptr() as Address + offset, Space::Pageable));
    let nodes = [(linear(memory.side(), from, 4), vec![]), (linear(to, memory.side(), 4), vec![0])];
    // SAFETY: the words outlive the wait below, and are written before the replay.
    unsafe {
        let nodes = nodes.map(|(copy, after)| Node { work: Work::Copy(copy), after });
        let program = rig.backend.compile(0, &nodes).unwrap();
        (from.0 as *mut u32).write_volatile(2);
        replay(&*rig.queue, &program);
    }
    rig.queue.synchronize().unwrap();
    assert_eq!(words, [2, 2]);
}

#[test]
fn a_trap_is_reported_by_the_next_wait() {
    if kind() == Kind::Amd && !is_helper() {
        // ROCm 6 says so and ends the process.
        let ended = helper().output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        return assert!(ended.status.success() || said.contains("HSA_STATUS_ERROR_EXCEPTION"), "{said}");
    }
    isolated(&[], || {
        let rig = Rig::new();
        let add = Add::new(&rig);
        add.launch(&*rig.queue, -1, 0);
        assert_eq!(rig.queue.synchronize().unwrap_err().kind, ErrorKind::WorkFailed);
    });
}

fn replay(queue: &dyn hipshare_backend::Queue, program: &Arc<dyn hipshare_backend::Program>) {
    // SAFETY: each test keeps its program's memory until it has waited.
    unsafe { queue.submit(Command::Replay(program)) }.unwrap();
}
