//! Stores to, and waits for, words in memory.
//!
//! The driver's stream operations do most of it. They know no mask and no managed memory, and their
//! "at least" is cyclic, so a small kernel does the rest.

use std::ffi::{CStr, c_uint, c_void};
use std::time::{Duration, Instant};

use super::context::Context;
use super::stalls;
use super::status::Status;
use super::sys::{Driver, Handle};
use crate::{Comparison, Condition, Error, ErrorKind, Result, Word};

const SOURCE: &str = concat!(include_str!("word.ptx"), "\0");
/// How long the first use of a kernel waits for stalled streams, which would hold its loading up.
const PATIENCE: Duration = Duration::from_secs(1);

/// The values of `CUstreamWaitValue_flags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Native {
    CyclicAtLeast = 0,
    Equal = 1,
    And = 2,
    Nor = 3,
}

/// The kernels in `word.ptx`, which stay loaded.
#[derive(Clone, Copy)]
pub(super) struct Kernels {
    wait: Handle,
    store: Handle,
}

/// One call to the driver.
pub(super) struct Step {
    word: Word,
    how: How,
}

enum How {
    Store(u64),
    Wait(Native, u64),
    /// A kernel, and its arguments after the word's address and width.
    Kernel(Handle, [u64; 4]),
}

impl Step {
    pub fn store(context: &Context, word: Word, value: u64) -> Result<Self> {
        let how = match word.managed {
            false => How::Store(value),
            true => How::Kernel(kernels(context, PATIENCE)?.store, [value, 0, 0, 0]),
        };
        Ok(Self { word, how })
    }

    pub fn wait(context: &Context, word: Word, condition: Condition) -> Result<Self> {
        let how = match native(word, condition) {
            Some((comparison, value)) => {
                // This wait may be what stalls when another needs a kernel.
                let _ = kernels(context, Duration::ZERO);
                How::Wait(comparison, value)
            }
            None => How::Kernel(kernels(context, PATIENCE)?.wait, as_range(condition)),
        };
        Ok(Self { word, how })
    }

    /// # Safety
    /// The stream is live, and the word stays valid until the stream is past this step.
    pub unsafe fn submit(&self, driver: &Driver, stream: Handle) -> Status {
        let Word { address, wide, .. } = self.word;
        // SAFETY: as the caller promises. The driver copies as many arguments as the kernel has.
        unsafe {
            match self.how {
                // With no flag, a memory barrier precedes the store.
                How::Store(value) if wide => (driver.cuStreamWriteValue64_v2)(stream, address, value, 0),
                How::Store(value) => (driver.cuStreamWriteValue32_v2)(stream, address, value as u32, 0),
                How::Wait(how, value) if wide => {
                    (driver.cuStreamWaitValue64_v2)(stream, address, value, how as c_uint)
                }
                How::Wait(how, value) => {
                    (driver.cuStreamWaitValue32_v2)(stream, address, value as u32, how as c_uint)
                }
                How::Kernel(function, [a, b, c, d]) => {
                    let values = [address as u64, wide.into(), a, b, c, d];
                    let arguments = values.each_ref().map(|value| std::ptr::from_ref(value).cast::<c_void>());
                    (driver.cuLaunchKernel)(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments.as_ptr(), 0)
                }
            }
        }
    }
}

/// The driver's own wait for `condition`, if it has one. Its cyclic comparison is the unsigned one unless
/// the word jumps past the value by half its range.
fn native(word: Word, Condition { comparison, value, mask }: Condition) -> Option<(Native, u64)> {
    let all = word.all_bits();
    match comparison {
        _ if word.managed => None,
        Comparison::And => Some((Native::And, value & mask)),
        Comparison::Nor => Some((Native::Nor, value | (all & !mask))),
        Comparison::AtLeast if value.is_power_of_two() => Some((Native::And, mask & !(value - 1))),
        Comparison::AtLeast if mask == all && (1..=all / 2).contains(&value) => {
            Some((Native::CyclicAtLeast, value))
        }
        Comparison::Equal if mask == all => Some((Native::Equal, value)),
        Comparison::AtLeast | Comparison::Equal => None,
    }
}

/// The last four arguments of the waiting kernel.
fn as_range(Condition { comparison, value, mask }: Condition) -> [u64; 4] {
    match comparison {
        Comparison::AtLeast => [mask, value, u64::MAX, 0],
        Comparison::Equal => [mask, value, value, 0],
        Comparison::And => [mask & value, 0, 0, 1],
        Comparison::Nor => [mask & !value, mask & !value, u64::MAX, 1],
    }
}

fn kernels(context: &Context, patience: Duration) -> Result<Kernels> {
    if context.word_kernels.get().is_none() {
        await_no_stall(patience)?;
    }
    context.word_kernels.get_or_init(|| load(context)).clone()
}

fn await_no_stall(patience: Duration) -> Result<()> {
    let began = Instant::now();
    while stalls::any() {
        if began.elapsed() >= patience {
            let message = "this wait or write needs a kernel, which NVIDIA's driver cannot load while a stream \
                           is blocked; queue one such wait or write before any stream blocks";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn load(context: &Context) -> Result<Kernels> {
    const ACTION: &str = "load the kernel that waits for a value";
    // SAFETY: the source ends with a terminator, and the driver writes one handle.
    let module =
        context.fetch(ACTION, |driver, out| unsafe { (driver.cuModuleLoadData)(out, SOURCE.as_ptr()) })?;
    let find = |name: &CStr| {
        // SAFETY: the module is live, and the driver writes one handle. It loads the function at this call.
        context
            .fetch(ACTION, |driver, out| unsafe { (driver.cuModuleGetFunction)(out, module, name.as_ptr()) })
    };
    Ok(Kernels { wait: find(c"wait")?, store: find(c"store")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES: [u32; 10] = [0, 1, 2, 3, 6, 0xf0, 0x7fff_ffff, 0x8000_0000, 0xaaaa_aaaa, u32::MAX];

    /// What NVIDIA documents.
    fn driver_passes((how, value): (Native, u64), bits: u32) -> bool {
        let value = value as u32;
        match how {
            Native::CyclicAtLeast => bits.wrapping_sub(value) as i32 >= 0,
            Native::Equal => bits == value,
            Native::And => bits & value != 0,
            Native::Nor => !(bits | value) != 0,
        }
    }

    #[test]
    fn each_route_passes_when_the_condition_holds() {
        let word = Word { address: 0, wide: false, managed: false };
        for comparison in [Comparison::AtLeast, Comparison::Equal, Comparison::And, Comparison::Nor] {
            for case in 0..SAMPLES.len().pow(3) {
                let [value, mask, bits] = [1, 10, 100].map(|place| SAMPLES[case / place % 10]);
                let condition = Condition { comparison, value: value.into(), mask: mask.into() };
                let holds = condition.holds(bits.into());
                let [mask, low, high, outside] = as_range(condition);
                let in_range = (low..=high).contains(&(u64::from(bits) & mask));
                assert_eq!(in_range != (outside == 1), holds, "{condition:x?} on {bits:#x}");
                let jumped =
                    |&(how, _): &_| how == Native::CyclicAtLeast && bits.saturating_sub(value) >> 31 == 1;
                if let Some(wait) = native(word, condition).filter(|wait| !jumped(wait)) {
                    assert_eq!(driver_passes(wait, bits), holds, "{condition:x?} on {bits:#x}");
                }
            }
        }
    }
}
