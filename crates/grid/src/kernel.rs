//! A compiled kernel.

use std::ffi::{CStr, c_void};

use crate::abi::{Descriptor, PLACES_SHARED, Parameter, VERSION};
use crate::image::{self, Compiled};

/// Why a descriptor cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the kernel's descriptor is null or misaligned")]
    Invalid,
    #[error(
        "the kernel has format {0} and this library knows formats up to {newest}: \
         run the program with the hipshare that compiled it, or a newer one",
        newest = image::VERSION
    )]
    Version(u32),
    #[error(
        "the code object's library has format {0}, which is newer than this release; use the hipshare that made it"
    )]
    Library(u32),
}

/// A kernel that `hipshare cc` compiled for the cpu back end.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub(crate) descriptor: &'static Descriptor,
    /// The rest of it, if it comes from the vector compiler.
    pub(crate) compiled: Option<&'static Compiled>,
}

// SAFETY: a descriptor and all that it points at are constant.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// A kernel of the portable route.
    ///
    /// # Safety
    /// `descriptor` must be null or come from compiled code, which must stay loaded while the kernel
    /// or anything borrowed from it is in use.
    pub unsafe fn from_raw(descriptor: *const c_void) -> Result<Self, Error> {
        let descriptor = descriptor.cast::<Descriptor>();
        if descriptor.is_null() || !descriptor.is_aligned() {
            return Err(Error::Invalid);
        }
        // SAFETY: every format starts with its version.
        match unsafe { descriptor.cast::<u32>().read() } {
            // SAFETY: the version vouches for the layout, and the caller for the lifetime.
            VERSION => Ok(Self { descriptor: unsafe { &*descriptor }, compiled: None }),
            other => Err(Error::Version(other)),
        }
    }

    /// The address of a function that has the line of its definition. On the portable route that is the host
    /// function, which is the kernel's handle in HIP.
    pub fn stub(&self) -> usize {
        self.descriptor.stub as usize
    }

    /// The name as the definition spells it, without a template's arguments.
    pub fn name(&self) -> &'static str {
        // SAFETY: the name is a string literal.
        unsafe { CStr::from_ptr(self.descriptor.name) }.to_str().unwrap_or("?")
    }

    pub fn parameters(&self) -> &'static [Parameter] {
        // SAFETY: a constant array, which is there even for a kernel with no parameter.
        unsafe { std::slice::from_raw_parts(self.descriptor.parameters, self.descriptor.parameter_count) }
    }

    /// The bytes of its `__shared__` variables, which only the vector compiler knows.
    pub fn static_shared(&self) -> usize {
        self.compiled.map_or(0, |compiled| compiled.shared)
    }

    /// Whether it may signal to other work while it runs, or wait for its signals.
    pub fn signals(&self) -> bool {
        self.descriptor.is_silent == 0
    }

    /// Whether two of its blocks cannot take turns on one host thread. The portable route does not find every loop
    /// in which one might wait for another.
    pub(crate) fn needs_own_threads(&self) -> bool {
        self.compiled.is_none() && (self.descriptor.traits & PLACES_SHARED == 0 || self.signals())
    }

    /// The largest block that `__launch_bounds__` allows, or [`crate::MAX_THREADS`].
    pub fn max_threads(&self) -> u32 {
        if self.descriptor.max_threads == 0 {
            crate::MAX_THREADS
        } else {
            u32::from(self.descriptor.max_threads).min(crate::MAX_THREADS)
        }
    }
}
