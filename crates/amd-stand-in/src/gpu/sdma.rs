//! A copy engine's queue, with the packets that ROCr writes for gfx90a.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Outcome, Ring, counter};
use crate::driver::{events::Events, page_table::Memory};
use crate::skip;

/// About how much one turn moves.
const TURN_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Queue {
    /// How many bytes or rows of the current packet are done.
    done: u64,
}

impl Queue {
    /// Returns whether it got on.
    pub fn turn(&mut self, ring: &Ring, memory: &Memory, events: &Events) -> Outcome<bool> {
        let read = memory.u64(ring.read_pointer)?;
        if read >= memory.u64(ring.write_pointer)? {
            return Ok(false);
        }
        let mut words = [0; 13];
        for (place, word) in words.iter_mut().enumerate() {
            *word = u64::from(memory.u32(ring.base + (read + 4 * place as u64) % ring.size)?);
        }
        let pair = |place: usize| words[place] | words[place + 1] << 32;
        // The packet's words, and its bytes or rows.
        let (length, work) = match words[0] & 0xffff {
            0 => (1 + (words[0] >> 16 & 0x3fff), 0),
            1 => {
                let size = (words[1] & 0x3fff_ffff) + 1;
                let part = TURN_BYTES.min(size - self.done);
                memory.copy(pair(5) + self.done, pair(3) + self.done, part)?;
                self.done += part;
                (7, size)
            }
            0x401 => (13, self.copy_rows(memory, &words)?),
            5 => {
                memory.atomic_u32(pair(1))?.store(words[3] as u32, SeqCst);
                (4, 0)
            }
            6 => {
                let _ = events.set(words[1] as u32 & 0xfff_ffff);
                (2, 0)
            }
            // Waits for a word to be equal. The form that polls a register only flushes a cache.
            8 if words[0] >> 31 == 1 && u64::from(memory.u32(pair(1))?) & words[4] != words[3] => {
                return Ok(false);
            }
            8 => (6, 0),
            10 if words[0] >> 25 == 47 => {
                memory.atomic_u64(pair(1))?.fetch_add(pair(3), SeqCst);
                (8, 0)
            }
            11 => {
                for offset in (0..=words[4] & 0x3fff_ffff).step_by(4) {
                    memory.atomic_u32(pair(1) + offset)?.store(words[3] as u32, Relaxed);
                }
                (5, 0)
            }
            0x20d => {
                memory.atomic_u64(pair(1))?.store(counter(), SeqCst);
                (3, 0)
            }
            _ => skip(&format!("the SDMA packet {:#x}", words[0])),
        };
        if self.done == work {
            self.done = 0;
            memory.atomic_u64(ring.read_pointer)?.store(read + 4 * length, SeqCst);
        }
        Ok(true)
    }

    /// Copies some rows of a box, and returns how many it has.
    fn copy_rows(&mut self, memory: &Memory, words: &[u64; 13]) -> Outcome<u64> {
        let element = 1 << (words[0] >> 29);
        let [width, height, depth] =
            [words[11] & 0x3fff, words[11] >> 16 & 0x3fff, words[12] & 0x7ff].map(|it| it + 1);
        let start_of = |side: &[u64], row: u64| {
            let (x, y, z) =
                (side[2] & 0x3fff, (side[2] >> 16 & 0x3fff) + row % height, (side[3] & 0x7ff) + row / height);
            let (pitch, slice) = ((side[3] >> 13) + 1, (side[4] & 0xfff_ffff) + 1);
            (side[0] | side[1] << 32) + (x + y * pitch + z * slice) * element
        };
        let end = (height * depth).min(self.done + TURN_BYTES.div_ceil(width * element).min(4096));
        for row in self.done..end {
            memory.copy(start_of(&words[6..], row), start_of(&words[1..], row), width * element)?;
        }
        self.done = end;
        Ok(height * depth)
    }
}
