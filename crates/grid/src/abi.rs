//! The layouts shared with compiled kernels, mirrored in `include/hip/detail/cpu/abi.h`.
//!
//! Programs keep the layouts that they were compiled with, so a change needs a new [`VERSION`],
//! and the old one must go on working.

use std::ffi::{CStr, c_char, c_void};

pub const VERSION: u32 = 1;

/// The size and alignment of one of a kernel's parameters.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub size: usize,
    pub alignment: usize,
}

pub type Arguments = *const *const c_void;

#[repr(C)]
#[derive(Debug)]
pub struct Descriptor {
    pub version: u32,
    pub max_threads: u16,
    /// Zero if the kernel may signal to other work while it runs, or wait for its signals: through `volatile`
    /// memory, a fence, an exchange, or an atomic by whose result a loop may wait.
    pub is_silent: u8,
    /// See [`NEVER_DIVIDES`] and [`PLACES_SHARED`].
    pub traits: u8,
    pub stub: *const c_void,
    pub name: *const c_char,
    pub parameters: *const Parameter,
    pub parameter_count: usize,
    /// Finds the calling thread's built-in variables.
    pub locate: unsafe extern "C" fn(*mut Variables),
    /// Runs the one thread that the built-in variables name.
    pub thread: unsafe extern "C" fn(Arguments),
    /// Runs this many whole blocks along x from the current one, vectorised. It returns early when
    /// the thread that promoted a block ends. Needs AVX2, and x indices below [`ROW_LIMIT`].
    pub row: Option<unsafe extern "C" fn(Arguments, u32)>,
}

/// Neither the kernel's source, nor that of a function which it may call, has a `/` or a `%`.
pub const NEVER_DIVIDES: u8 = 1;
/// The library places all the `__shared__` variables of its file, and none is in thread-local storage.
pub const PLACES_SHARED: u8 = 2;

/// The most blocks along x for which a global index fits in an `int` whatever the block's size.
pub const ROW_LIMIT: u32 = 1 << 20;

/// Where one host thread's built-in variables are.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Variables {
    pub thread_index: *mut [u32; 3],
    pub block_index: *mut [u32; 3],
    pub block_size: *mut [u32; 3],
    pub grid_size: *mut [u32; 3],
    pub warp_size: *mut u32,
    pub link: *mut Link,
}

/// How kernel code reaches its scheduler. All zero outside a kernel.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Link {
    pub suspend: Option<unsafe extern "C" fn(*mut c_void, *mut Request)>,
    pub scheduler: *mut c_void,
    /// Non-zero once the block runs as fibers.
    pub promoted: u32,
}

/// The values of [`Request::kind`].
pub mod kind {
    pub const BARRIER: u32 = 0;
    pub const YIELD: u32 = 1;
    pub const SPIN: u32 = 2;
    pub const VOTE: u32 = 3;
    pub const SHUFFLE: u32 = 4;
    pub const MATCH: u32 = 5;
    pub const REDUCE: u32 = 6;
    pub const ASSERTION: u32 = 7;
    pub const TRAP: u32 = 8;
    pub const COUNT: u32 = 9;
    /// The end of a branch, as a [`super::WarpRequest`] whose line is its place in the order of ends.
    pub const REJOIN: u32 = 10;
    /// The next five are made only by the vector compiler's kernels. A place at which lanes keep in
    /// step; one that ends a turn of a waiting loop; and one that follows such a loop.
    pub const STEP: u32 = 11;
    pub const POLL: u32 = 12;
    pub const POLLED: u32 = 13;
    /// See [`crate::image::RoundRequest`] and [`crate::image::UnmetRequest`].
    pub const ROUND: u32 = 14;
    pub const UNMET: u32 = 15;
    /// Code that the portable route cannot run as a GPU would, as an [`super::AssertionRequest`] that says why.
    pub const REFUSAL: u32 = 16;
    /// Asks, in a [`super::WarpRequest`]'s ballot, for the lanes that have run ahead of the callers to a warp
    /// function, or to the end of a branch whose order is below the operand.
    pub const STRAYS: u32 = 17;
    /// A [`super::GridRequest`].
    pub const GRID: u32 = 18;
    /// Not made by kernels: the host thread enters its fibers, and a fiber has done its work.
    pub const ENTER: u32 = u32::MAX;
    pub const EXIT: u32 = u32::MAX - 1;
}

/// The values of [`GridRequest::operation`]. The first four give the number of grids in the launch.
pub mod operation {
    pub const GRIDS: u32 = 0;
    /// The halves of the grid's barrier. Each follows a barrier of the block.
    pub const ARRIVE: u32 = 1;
    pub const WAIT: u32 = 2;
    /// Waits for the other grids. The first block does so, between two of the grid's barriers.
    pub const MEET: u32 = 3;
    /// This grid's place among them, the threads of those before it, and the threads of all.
    pub const RANK: u32 = 4;
    pub const THREADS_BEFORE: u32 = 5;
    pub const THREADS: u32 = 6;
}

/// The head of what a thread asks its scheduler for. The kind says what follows it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Request {
    pub kind: u32,
    pub line: u32,
    pub file: *const c_char,
}

impl Request {
    pub fn place(&self) -> String {
        // SAFETY: the compiler supplies the name, as a string literal.
        format!("{}:{}", unsafe { text(self.file) }, self.line)
    }

    pub fn same_place(&self, other: &Self) -> bool {
        // SAFETY: the compiler supplies the names, as string literals.
        let same_name = || unsafe { CStr::from_ptr(self.file) == CStr::from_ptr(other.file) };
        self.line == other.line && (self.file == other.file || same_name())
    }
}

/// A barrier that counts.
#[repr(C)]
pub struct CountRequest {
    pub head: Request,
    /// In: zero or one. Out: the sum over the block.
    pub count: u32,
}

/// A vote, shuffle, match or reduction.
#[repr(C)]
pub struct WarpRequest {
    pub head: Request,
    /// The lanes to wait for. Zero stands for those that reach the same place.
    pub mask: u64,
    /// A vote's predicate, or a shuffle's source lane.
    pub operand: u32,
    pub size: u32,
    pub value: *const u8,
    pub result: *mut u8,
    /// Folds a value into a reduction's result.
    pub combine: Option<unsafe extern "C" fn(*mut u8, *const u8)>,
    /// Out: the lanes that took part, and those that voted yes or matched.
    pub members: u64,
    pub ballot: u64,
}

/// About the whole of a cooperative launch.
#[repr(C)]
pub struct GridRequest {
    pub head: Request,
    pub operation: u32,
    /// Out. It is zero in any other launch.
    pub answer: u64,
}

#[repr(C)]
pub struct AssertionRequest {
    pub head: Request,
    pub expression: *const c_char,
}

/// # Safety
/// `string` must be a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
