//! Runs a kernel's blocks on the host's cores. Internal to hipshare.

use std::ffi::{CStr, c_char, c_void};

pub const MAX_DYNAMIC_SHARED: usize = 64 << 10;
pub const DEFAULT_STACK: usize = 64 << 10;
pub const MAX_STACK: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the kernel has format {0}")]
pub struct Error(u32);

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub size: usize,
    pub alignment: usize,
}

#[repr(C)]
#[derive(Debug)]
struct Descriptor {
    version: u32,
    max_threads: u32,
    stub: usize,
    name: usize,
    parameters: usize,
    count: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Kernel(&'static Descriptor);

impl Kernel {
    /// # Safety
    /// `descriptor` comes from generated code that stays loaded.
    pub unsafe fn from_raw(descriptor: *const c_void) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        let descriptor = unsafe { &*descriptor.cast::<Descriptor>() };
        if descriptor.version == 1 { Ok(Self(descriptor)) } else { Err(Error(descriptor.version)) }
    }
    pub fn stub(&self) -> usize {
        self.0.stub
    }
    pub fn name(&self) -> &'static str {
        // SAFETY: a string literal.
        unsafe { CStr::from_ptr(self.0.name as *const c_char) }.to_str().unwrap_or("")
    }
    pub fn parameters(&self) -> &'static [Parameter] {
        // SAFETY: a static array.
        unsafe { std::slice::from_raw_parts(self.0.parameters as *const Parameter, self.0.count) }
    }
    pub fn max_threads(&self) -> u32 {
        self.0.max_threads
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: usize,
    pub warp_size: u32,
    pub stack: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    Assertion,
    Divergence,
    Trap,
    Resources,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

/// # Safety
/// `arguments` points at one value for each of the kernel's parameters.
pub unsafe fn run(_kernel: Kernel, _launch: &Launch, _arguments: *const *const c_void) -> Result<(), Fault> {
    Err(Fault { kind: FaultKind::Resources, message: "this build cannot run kernels".into() })
}

pub fn parallel_for(count: usize, body: &(dyn Fn(usize) + Sync)) {
    (0..count).for_each(body);
}

pub fn workers() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
