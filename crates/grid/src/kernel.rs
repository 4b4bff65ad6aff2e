//! A compiled kernel.

use std::ffi::{CStr, c_void};

use crate::abi::{Descriptor, Parameter, VERSION};

/// Why a descriptor cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the kernel's descriptor is null or misaligned")]
    Invalid,
    #[error(
        "the kernel has format {0} and this library knows format {VERSION}: \
         run the program with the hipshare that compiled it, or a newer one"
    )]
    Version(u32),
}

/// A kernel that `hipshare cc` compiled for the cpu back end.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(pub(crate) &'static Descriptor);

// SAFETY: a descriptor and all that it points at are constant.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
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
            VERSION => Ok(Self(unsafe { &*descriptor })),
            other => Err(Error::Version(other)),
        }
    }

    /// The address of the host function, which is the kernel's handle in HIP.
    pub fn stub(&self) -> usize {
        self.0.stub as usize
    }

    /// The name as the definition spells it, without a template's arguments.
    pub fn name(&self) -> &'static str {
        // SAFETY: the name is a string literal.
        unsafe { CStr::from_ptr(self.0.name) }.to_str().unwrap_or("?")
    }

    pub fn parameters(&self) -> &'static [Parameter] {
        // SAFETY: a constant array, which is there even for a kernel with no parameter.
        unsafe { std::slice::from_raw_parts(self.0.parameters, self.0.parameter_count) }
    }

    /// The largest block that `__launch_bounds__` allows, or [`crate::MAX_THREADS`].
    pub fn max_threads(&self) -> u32 {
        if self.0.max_threads == 0 { crate::MAX_THREADS } else { self.0.max_threads.min(crate::MAX_THREADS) }
    }
}
