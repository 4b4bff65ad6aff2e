//! One launch of a kernel: starts its work-groups, and gives their waves turns.

use std::collections::VecDeque;

use super::aql::field;
use super::{Fault, Outcome};
use crate::driver::topology::{COMPUTE_UNITS, WAVES_PER_UNIT};
use crate::driver::{events::Events, page_table::Memory};
use crate::isa::{Context, Core, GridBarrier, State, Wave};

/// About how many instructions one turn runs.
const TURN: u64 = 4096;

pub struct Dispatch {
    grid: [u32; 3],
    group_size: [u32; 3],
    lds_bytes: usize,
    entry: u64,
    /// The kernel descriptor's three words of resources.
    resources: [u32; 3],
    user_registers: Vec<u32>,
    scratch_per_wave: u32,
    /// The next work-group to start.
    next: Option<[u32; 3]>,
    running: VecDeque<Group>,
    /// Finished work-groups, whose memory the next ones take.
    spare: Vec<Group>,
    /// How many work-groups the GPU holds at once.
    room: usize,
    /// How many turns of work-groups in a row have done nothing but wait.
    idle_turns: usize,
    barrier: GridBarrier,
}

struct Group {
    /// Its place among those that run at once, which decides its scratch memory.
    slot: u32,
    waves: Vec<Wave>,
    lds: Vec<u64>,
}

impl Dispatch {
    /// Nothing if the queue has too little scratch memory.
    pub fn new(memory: &Memory, queue: u64, packet: u64, index: u64) -> Outcome<Option<Self>> {
        let word = |offset| memory.u32(packet + offset);
        let group_size = [word(4)? & 0xffff, word(4)? >> 16, word(8)? & 0xffff];
        let grid = [word(12)?, word(16)?, word(20)?];
        let (private_bytes, lds_bytes, kernel) = (word(24)?, word(28)? as usize, memory.u64(packet + 32)?);
        let threads: u64 = group_size.iter().map(|&size| u64::from(size)).product();
        if word(0)? >> 16 & 3 == 0 {
            return Err(Fault::BAD_DIMENSIONS);
        } else if !(1..=1024).contains(&threads) {
            return Err(Fault::BAD_GROUP_SIZE);
        } else if lds_bytes > 64 << 10 {
            return Err(Fault::TOO_MUCH_LDS);
        }

        let (waves, mut room) = (threads.div_ceil(64), COMPUTE_UNITS * WAVES_PER_UNIT);
        let mut scratch_per_wave = 0;
        if private_bytes > 0 {
            let sizes = memory.u32(queue + field::SCRATCH_SIZES)?;
            (room, scratch_per_wave) = (room.min(u64::from(sizes & 0xfff)), (sizes >> 12 & 0x1fff) * 1024);
            if scratch_per_wave / 64 < private_bytes || room < waves {
                return Ok(None);
            }
        }

        let pair = |value: u64| vec![value as u32, (value >> 32) as u32];
        let descriptor = queue + field::SCRATCH_DESCRIPTOR;
        let offered = [
            [pair(memory.u64(descriptor)?), pair(memory.u64(descriptor + 8)?)].concat(),
            pair(packet),
            pair(queue),
            pair(memory.u64(packet + 40)?),
            pair(index),
            pair(memory.u64(queue + field::SCRATCH_BASE)?),
            vec![private_bytes.next_multiple_of(4)],
        ];
        let wanted = memory.u32(kernel + 56)?;
        let chosen = offered.into_iter().enumerate().filter(|(bit, _)| wanted >> bit & 1 == 1);
        let mut user_registers: Vec<_> = chosen.flat_map(|(_, words)| words).collect();
        let resources = [memory.u32(kernel + 48)?, memory.u32(kernel + 52)?, memory.u32(kernel + 44)?];
        user_registers.resize((resources[1] >> 1 & 31) as usize, 0);
        Ok(Some(Self {
            grid,
            group_size,
            lds_bytes,
            entry: kernel.wrapping_add(memory.u64(kernel + 16)?),
            resources,
            user_registers,
            scratch_per_wave,
            next: (!grid.contains(&0)).then_some([0; 3]),
            running: VecDeque::new(),
            spare: Vec::new(),
            room: (room / waves) as usize,
            idle_turns: 0,
            barrier: GridBarrier::default(),
        }))
    }

    pub fn is_done(&self) -> bool {
        self.next.is_none() && self.running.is_empty()
    }

    pub fn uses_scratch(&self) -> bool {
        self.scratch_per_wave > 0
    }

    /// Returns false once every work-group has been seen to wait.
    pub fn turn(&mut self, memory: &Memory, events: &Events, core: &mut Core) -> Outcome<bool> {
        let end = core.executed + TURN;
        while core.executed < end {
            // A work-group that ends in its first turn makes way for the next, which keeps the host's caches warm.
            if let Some(id) = self.next.filter(|_| self.running.len() < self.room) {
                let group = self.start(id);
                self.running.push_back(group);
            }
            let Some(mut group) = self.running.pop_front() else { break };
            let mut context = Context { memory, events, lds: &mut group.lds, barrier: &mut self.barrier };
            let mut progress = false;
            for wave in &mut group.waves {
                progress |= core.run(wave, &mut context)?;
            }
            if group.waves.iter().all(|wave| wave.state == State::Done) {
                self.spare.push(group);
            } else {
                progress |= group.pass_barrier();
                self.running.push_back(group);
            }
            self.idle_turns = if progress { 0 } else { self.idle_turns + 1 };
            if !progress && self.idle_turns >= self.running.len() {
                self.idle_turns = 0;
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn start(&mut self, id: [u32; 3]) -> Group {
        self.next =
            (0..3).find(|&axis| id[axis] + 1 < self.grid[axis].div_ceil(self.group_size[axis])).map(|axis| {
                let mut next = id;
                next[..axis].fill(0);
                next[axis] += 1;
                next
            });
        let most_waves = self.group_size.iter().product::<u32>().div_ceil(64);
        let mut group = self.spare.pop().unwrap_or_else(|| {
            let [registers, accumulators] =
                [self.resources[0], self.resources[2]].map(|it| (it & 63) as usize + 1);
            Group {
                slot: self.running.len() as u32,
                waves: (0..most_waves).map(|_| Wave::new(registers * 8, accumulators * 4)).collect(),
                lds: vec![0; self.lds_bytes.next_multiple_of(512) / 8],
            }
        });
        let size = [0, 1, 2]
            .map(|axis| self.group_size[axis].min(self.grid[axis] - id[axis] * self.group_size[axis]));
        let threads: u32 = size.iter().product();
        let (wanted, mut thread) = (self.resources[1], [0; 3]);
        let mode = self.resources[0] >> 12 & 0xff | 0x300;
        for (number, wave) in (0..).zip(&mut group.waves) {
            let lanes = threads.saturating_sub(number * 64).min(64);
            let offered = [
                (7, id[0]),
                (8, id[1]),
                (9, id[2]),
                (10, u32::from(number == 0) << 31 | number << 6 | threads.div_ceil(64)),
                (0, (group.slot * most_waves + number) * self.scratch_per_wave),
            ];
            let chosen =
                offered.into_iter().filter(|(bit, _)| wanted >> bit & 1 == 1).map(|(_, value)| value);
            wave.start(self.entry, mode, lanes, self.user_registers.iter().copied().chain(chosen));
            // A kernel says in how many dimensions it wants a thread's place.
            let dimensions = (1 << (10 * ((wanted >> 11 & 3).min(2) + 1))) - 1;
            for place in &mut wave.vectors[0][..lanes as usize] {
                *place = (thread[0] | thread[1] << 10 | thread[2] << 20) & dimensions;
                for axis in 0..3 {
                    thread[axis] += 1;
                    if thread[axis] < size[axis] {
                        break;
                    }
                    thread[axis] = 0;
                }
            }
        }
        group
    }
}

impl Group {
    /// Lets the waves go on if all that have not ended are at the barrier.
    fn pass_barrier(&mut self) -> bool {
        let all_there = self.waves.iter().all(|wave| matches!(wave.state, State::AtBarrier | State::Done));
        for wave in self.waves.iter_mut().filter(|wave| all_there && wave.state == State::AtBarrier) {
            wave.state = State::Running;
        }
        all_there
    }
}
