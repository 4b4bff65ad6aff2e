//! The layouts shared with code from the vector compiler, which writes them in `crates/vector`.
//!
//! Programs keep the layouts that they were compiled with, so a change needs a new [`VERSION`], and the old
//! one must go on working. Requests are those of [`crate::abi`].

use std::ffi::{CStr, c_char};

use crate::abi::{Arguments, Descriptor, Link, Request};
use crate::{Error, Kernel, Launch, MAX_THREADS};

pub const VERSION: u32 = 2;

/// The most bytes of `__shared__` variables in one kernel. Dynamic shared memory starts this far into a block's.
pub const MAX_STATIC_SHARED: usize = 64 << 10;
/// The most lanes in a vector.
pub const MAX_WIDTH: u32 = 64;

/// The bytes around shared memory and the frames that can be touched without harm. A GPU lets a kernel read a little
/// outside its shared memory, and vectors do so for their idle lanes.
pub const MARGIN: usize = 256 << 10;

/// The device code of one source file.
#[repr(C)]
pub struct Image {
    pub version: u32,
    /// The only warp size at which its code is right, or zero.
    pub warp_size: u32,
    pub kernels: *const Compiled,
    pub kernel_count: usize,
    pub variables: *const Variable,
    pub variable_count: usize,
}

// SAFETY: an image and the tables that it points at are constant.
unsafe impl Sync for Image {}

/// A kernel. Its descriptor's `thread` keeps a warp's lanes in step by [`Placed`] requests.
#[repr(C)]
#[derive(Debug)]
pub struct Compiled {
    pub descriptor: Descriptor,
    pub symbol: *const c_char,
    /// The bytes of its `__shared__` variables.
    pub shared: usize,
    /// Whether it has a loop that may wait for another thread.
    pub polls: usize,
    /// The fastest first.
    pub variants: *const Variant,
    pub variant_count: usize,
}

#[repr(C)]
pub struct Variable {
    pub symbol: *const c_char,
    pub address: *mut u8,
    pub size: usize,
}

/// The vector instructions that code needs: a level of x86-64.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Baseline = 1,
    Avx2 = 3,
    Avx512 = 4,
}

impl Level {
    /// The highest that this processor has.
    pub fn here() -> Self {
        macro_rules! has {
            ($($feature:tt)*) => { $(std::is_x86_feature_detected!($feature))&&* };
        }
        if !has!("avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe" "popcnt") {
            Self::Baseline
        } else if has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl") {
            Self::Avx512
        } else {
            Self::Avx2
        }
    }
}

/// A form of a kernel in which a warp is a vector.
#[repr(C)]
pub struct Variant {
    /// Runs whole blocks along x from the current one, and leaves the last one current.
    pub run: unsafe extern "C" fn(Arguments, *const Run),
    /// The bytes of [`Run::frames`] for each warp.
    pub frame: usize,
    pub level: Level,
    /// The lanes in a vector. Those beyond the warp's size stay idle.
    pub width: u32,
    /// It takes each run of so many lanes to lie in one row of the block.
    pub group: u32,
}

impl Variant {
    fn suits(&self, launch: &Launch) -> bool {
        let [x, y, z] = launch.block;
        let groups_lie_in_rows = y * z == 1 || x % self.group.min(launch.warp_size) == 0;
        // It takes a thread's index in the grid to fit an `int`.
        let is_short = |(&blocks, threads)| u64::from(blocks) * u64::from(threads) <= 1 << 31;
        groups_lie_in_rows
            && launch.warp_size <= self.width
            && self.level <= Level::here()
            && launch.grid.iter().zip(launch.block).all(is_short)
    }
}

/// For x, y and z, that index of each thread of a block, and a vector's worth beyond the last.
pub type Indices = [[u32; (MAX_THREADS + MAX_WIDTH) as usize]; 3];

/// What a [`Variant`] is to do.
#[repr(C)]
pub struct Run {
    pub blocks: u32,
    /// Those of each block.
    pub threads: u32,
    /// Whether to make a [`RoundRequest`] at each barrier.
    pub strict: u32,
    pub indices: *const Indices,
    /// Aligned for a vector.
    pub frames: *mut u8,
}

/// A host thread's built-in variables, at which `locate` points.
#[repr(C)]
pub struct State {
    pub thread_index: [u32; 3],
    pub block_index: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    pub warp_size: u32,
    /// How many calls deep the function is that a thread is entering.
    pub depth: u32,
    /// Whether the launch has stood still for so long that any lane may overtake those of its warp that spin.
    pub is_stuck: u32,
    pub link: Link,
    /// The block's shared memory.
    pub shared: *mut u8,
}

/// A request at which a warp's lanes meet. The scheduler is given the address of the request itself.
#[repr(C)]
pub struct Placed<Body> {
    /// Lanes in lockstep reach lower places first.
    pub place: u64,
    pub request: Body,
}

/// Says that each warp of a block has reached a barrier or has ended.
#[repr(C)]
pub struct RoundRequest {
    pub head: Request,
    /// The threads that wait.
    pub arrived: u32,
    /// For each warp, the number of its barrier from 1, or zero.
    pub states: *const u32,
    /// The barriers' places, by those numbers.
    pub barriers: *const Request,
}

/// Says that lanes wait at a barrier which a warp function's mask had named.
#[repr(C)]
pub struct UnmetRequest {
    /// The warp function's place.
    pub head: Request,
    pub barrier: *const Request,
    pub lanes: u64,
}

impl Image {
    /// The image at `address`, unless that holds a kernel of the portable route.
    ///
    /// # Safety
    /// As for [`Kernel::from_raw`].
    pub unsafe fn from_raw(address: *const std::ffi::c_void) -> Result<Option<&'static Self>, Error> {
        // SAFETY: the caller's promise. Every format starts with its version, which vouches for the layout.
        unsafe {
            match Kernel::from_raw(address) {
                Err(Error::Version(VERSION)) => Ok(Some(&*address.cast())),
                other => other.map(|_| None),
            }
        }
    }

    /// Each with its linker name.
    pub fn kernels(&'static self) -> impl Iterator<Item = (&'static CStr, Kernel)> {
        // SAFETY: a constant array, which is there even if it is empty, with string literals for symbols.
        unsafe {
            std::slice::from_raw_parts(self.kernels, self.kernel_count).iter().map(|it| {
                (CStr::from_ptr(it.symbol), Kernel { descriptor: &it.descriptor, compiled: Some(it) })
            })
        }
    }

    pub fn kernel(&'static self, symbol: &CStr) -> Option<Kernel> {
        self.kernels().find_map(|(name, kernel)| (name == symbol).then_some(kernel))
    }

    /// A variable's address and size.
    pub fn variable(&self, symbol: &CStr) -> Option<(usize, usize)> {
        // SAFETY: as in `kernels`.
        let found = unsafe {
            let variables = std::slice::from_raw_parts(self.variables, self.variable_count);
            variables.iter().find(|variable| CStr::from_ptr(variable.symbol) == symbol)
        };
        found.map(|variable| (variable.address as usize, variable.size))
    }
}

impl Compiled {
    /// The fastest form that can run this launch on this processor.
    pub(crate) fn variant(&'static self, launch: &Launch) -> Option<&'static Variant> {
        // SAFETY: a constant array, which is there even if it is empty.
        let variants = unsafe { std::slice::from_raw_parts(self.variants, self.variant_count) };
        variants.iter().find(|variant| variant.suits(launch))
    }
}
