//! Copies and fills, queued and in graphs.

use hipshare_backend::{Command, Fill, HostKind, Node, Side, Space, Transfer, Urgency, Work};

use crate::rig::{MIB, Rig, linear, pageable, pattern};

/// Runs a copy or fill on the spot, or as a graph.
fn perform(rig: &Rig, work: Work, in_graph: bool) {
    // SAFETY: the tests pass addresses of live memory, and this waits.
    unsafe {
        match work {
            Work::Copy(transfer) if !in_graph => rig.queue.submit(Command::Copy(&transfer, Urgency::Eager)),
            Work::Fill(fill) if !in_graph => rig.queue.submit(Command::Fill(&fill, Urgency::Eager)),
            work => rig
                .queue
                .submit(Command::Replay(&rig.backend.compile(0, &[Node { work, after: vec![] }]).unwrap())),
        }
    }
    .unwrap();
    rig.queue.synchronize().unwrap();
}

#[test]
fn a_box_moves_between_different_pitches() {
    let rig = Rig::new();
    const SIZE: usize = 8 * MIB;
    let (source, to, from) = (pattern(SIZE), rig.memory(SIZE), rig.memory(SIZE));
    rig.write(from.address, &source);
    let extents = [[1, 1, 1], [5 * MIB + 3, 1, 1], [37, 9, 1], [37, 1, 4], [37, 9, 4], [1001, 601, 5]];
    for (extent @ [width, rows, slices], in_graph) in
        extents.into_iter().flat_map(|e| [(e, false), (e, true)])
    {
        for from in [from.side(), pageable(&source)] {
            let side = |(address, space), gap| Side {
                address,
                space,
                row_pitch: width + gap,
                slice_pitch: (width + gap) * (rows + gap),
            };
            let transfer = Transfer { to: side(to.side(), 3), from: side(from, 7), extent };
            let mut expected = vec![0; SIZE];
            rig.write(to.address, &expected);
            perform(&rig, Work::Copy(transfer), in_graph);
            for row in 0..rows * slices {
                let [to, from] = [transfer.to, transfer.from]
                    .map(|side| row / rows * side.slice_pitch + row % rows * side.row_pitch);
                expected[to..][..width].copy_from_slice(&source[from..][..width]);
            }
            assert!(rig.read(to.address, SIZE) == expected, "{transfer:?}, in a graph: {in_graph}");
        }
    }
}

#[test]
fn a_fill_touches_its_rows_alone() {
    let rig = Rig::new();
    const SIZE: usize = 6 * MIB;
    let memory = rig.memory(SIZE);
    for (element, in_graph) in [1, 2, 4].into_iter().flat_map(|element| [(element, false), (element, true)]) {
        for (count, rows) in [(1, 1), (MIB + 1, 1), (33, 7), (1023, 1001)] {
            let (row_pitch, value) = ((count + 5) * element, 0x0403_0201);
            let fill = Fill { address: memory.address + 4, value, element, count, rows, row_pitch };
            let mut expected = vec![0; SIZE];
            rig.write(memory.address, &expected);
            perform(&rig, Work::Fill(fill), in_graph);
            let row = [1, 2, 3, 4][..element].repeat(count);
            for index in 0..rows {
                expected[4 + index * row_pitch..][..row.len()].copy_from_slice(&row);
            }
            assert!(rig.read(memory.address, SIZE) == expected, "{fill:?}, in a graph: {in_graph}");
        }
    }
}

#[test]
fn an_overlapping_copy_stays_inside_its_destination() {
    let rig = Rig::new();
    let (memory, bytes) = (rig.memory(8 * MIB), pattern(8 * MIB));
    rig.write(memory.address, &bytes);
    perform(&rig, Work::Copy(linear((memory.address + MIB, Space::Device), memory.side(), 6 * MIB)), false);
    let after = rig.read(memory.address, 8 * MIB);
    assert!(after[..MIB] == bytes[..MIB] && after[7 * MIB..] == bytes[7 * MIB..]);
}

#[test]
fn a_pageable_source_is_free_as_soon_as_the_call_returns() {
    let rig = Rig::new();
    let (memory, gate) = (rig.memory(2 * MIB), rig.gate());
    let mut source = pattern(4096);
    gate.hold(&*rig.queue);
    // SAFETY: the destination outlives the gate.
    unsafe {
        rig.queue.submit(Command::Copy(&linear(memory.side(), pageable(&source), 4096), Urgency::Queued))
    }
    .unwrap();
    source.fill(0);
    gate.open();
    assert_eq!(rig.read(memory.address, 4096), pattern(4096));
}

#[test]
fn a_pageable_copy_too_large_to_stage_keeps_its_order() {
    let rig = Rig::new();
    const SIZE: usize = 66 * MIB;
    let (memory, mut source) = (rig.memory(SIZE), pattern(SIZE));
    let fill = Fill { address: memory.address, value: 9, element: 1, count: SIZE, rows: 1, row_pitch: 0 };
    // SAFETY: the memory outlives the read, which waits.
    unsafe {
        rig.queue.submit(Command::Fill(&fill, Urgency::Queued)).unwrap();
        rig.queue
            .submit(Command::Copy(&linear(memory.side(), pageable(&source), SIZE), Urgency::Queued))
            .unwrap();
    }
    source.fill(0);
    assert!(rig.read(memory.address, SIZE) == pattern(SIZE));
}

#[test]
fn copies_of_pinned_memory_wait_their_turn_without_the_caller() {
    let rig = Rig::new();
    let memory = rig.memory(2 * MIB);
    let [mut first, mut second, mut third] = [(); 3].map(|()| rig.host(4096, HostKind::Pinned));
    let gate = rig.gate();
    second.bytes().fill(0);
    gate.hold(&*rig.queue);
    for (to, from) in
        [(memory.side(), first.side()), (second.side(), memory.side()), (third.side(), second.side())]
    {
        // SAFETY: all of it outlives the gate.
        unsafe { rig.queue.submit(Command::Copy(&linear(to, from, 4096), Urgency::Eager)) }.unwrap();
    }
    first.bytes().fill(7);
    gate.open();
    rig.queue.synchronize().unwrap();
    assert_eq!(third.bytes(), [7; 4096]);
}
