//! The machine that the environment describes.

use std::env;
use std::ops::RangeInclusive;

use crate::quit;

pub const MOST_GPUS: usize = 8;

pub struct Settings {
    /// Processes with the same number share the GPUs' memory.
    pub machine: u64,
    pub gpus: usize,
    /// Whether xGMI joins the GPUs.
    pub peers: bool,
    /// Whether the host can reach all of a GPU's memory.
    pub large_bar: bool,
    /// The bytes of memory in each GPU.
    pub vram: u64,
}

impl Settings {
    pub fn read() -> Self {
        Self {
            machine: number("AMD_STAND_IN", 1, 1..=u32::MAX.into()),
            gpus: number("AMD_STAND_IN_GPUS", 2, 0..=MOST_GPUS as u64) as usize,
            peers: number("AMD_STAND_IN_PEERS", 1, 0..=1) == 1,
            large_bar: number("AMD_STAND_IN_LARGE_BAR", 0, 0..=1) == 1,
            vram: number("AMD_STAND_IN_MIB", 8192, 64..=1 << 20) << 20,
        }
    }
}

fn number(name: &str, default: u64, allowed: RangeInclusive<u64>) -> u64 {
    let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else { return default };
    match text.to_str().and_then(|text| text.parse().ok()) {
        Some(number) if allowed.contains(&number) => number,
        _ => {
            quit(2, &format!("{name} is {text:?}, and must be from {} to {}", allowed.start(), allowed.end()))
        }
    }
}
