//! The driver's result codes, as errors.

use std::ffi::{CStr, c_int};

use hipshare_os::SystemError;

use super::loader;
use crate::gpu::lack_of_descriptors;
use crate::{Error, ErrorKind, Result};

/// A `CUresult`. Any value may come, since newer drivers add more.
#[repr(transparent)]
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Status(pub c_int);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const INVALID_VALUE: Self = Self(1);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const NOT_INITIALIZED: Self = Self(3);
    pub const SHUT_DOWN: Self = Self(4);
    pub const STUB_LIBRARY: Self = Self(34);
    pub const NO_DEVICE: Self = Self(100);
    pub const INVALID_DEVICE: Self = Self(101);
    pub const INVALID_CONTEXT: Self = Self(201);
    pub const NOT_READY: Self = Self(600);
    pub const CAPTURE_IMPLICIT: Self = Self(906);
    pub const NOT_SUPPORTED: Self = Self(801);

    /// The outcome of `action`, such as "map a block".
    #[inline]
    pub fn check(self, action: &str) -> Result<()> {
        if self == Self::SUCCESS { Ok(()) } else { Err(self.error(action)) }
    }

    /// The outcome of a wait or a release. Static destructors make those after the driver has shut
    /// down, when nothing is left to wait for or to release.
    #[inline]
    pub fn settle(self, action: &str) -> Result<()> {
        if self == Self::SHUT_DOWN { Ok(()) } else { self.check(action) }
    }

    /// The answer to a query.
    #[inline]
    pub fn is_ready(self, action: &str) -> Result<bool> {
        if self == Self::NOT_READY { Ok(false) } else { self.settle(action).map(|()| true) }
    }

    /// Makes a driver call that gives one value through a pointer.
    pub fn fetch<T: Default>(action: &str, call: impl FnOnce(*mut T) -> Self) -> Result<T> {
        let mut value = T::default();
        call(&raw mut value).check(action).map(|()| value)
    }

    #[cold]
    pub fn error(self, action: &str) -> Error {
        // The driver has no code of its own for a lack of descriptors.
        if matches!(self.0, 1..=3 | 46 | 304 | 999)
            && let Some(error) = lack_of_descriptors()
        {
            return SystemError::new(action, error).into();
        }
        let (kind, remedy) = self.classify();
        Error::new(kind, format!("could not {action}: NVIDIA's driver says {}{remedy}", self.describe()))
    }

    fn classify(self) -> (ErrorKind, &'static str) {
        const LOST: &str = "; the device stays unusable until this process ends, and compute-sanitizer \
                            can find the fault";
        match self.0 {
            1 | 400 | 712 | 713 => (ErrorKind::Invalid, ""),
            2 => (ErrorKind::OutOfMemory, "; free some memory, in this process or another on the same GPU"),
            4 => (ErrorKind::Unavailable, "; the process is exiting, so make this call before main returns"),
            46 => (ErrorKind::Unavailable, "; check the GPU's compute mode and its users with nvidia-smi"),
            100 | 101 => (ErrorKind::Unavailable, "; check CUDA_VISIBLE_DEVICES and nvidia-smi"),
            802..=804 => {
                (ErrorKind::Unavailable, "; check that nvidia-smi works, and reboot after an upgrade")
            }
            200 | 209 | 218 | 221..=223 | 300 => {
                (ErrorKind::NoCode, "; recompile for this GPU, with an nvcc that is no newer than the driver")
            }
            500 => (ErrorKind::NotFound, ""),
            701 => (ErrorKind::LaunchResources, "; launch fewer threads in a block"),
            700 | 716 | 717 => (ErrorKind::IllegalAddress, LOST),
            710 => (ErrorKind::Assertion, LOST),
            702 | 714 | 715 | 718 | 719 => (ErrorKind::WorkFailed, LOST),
            800 | 801 => (ErrorKind::Unsupported, ""),
            _ => (ErrorKind::System, ""),
        }
    }

    pub fn describe(self) -> String {
        let mut text = std::ptr::null();
        // SAFETY: the driver gives a static string, or fails.
        let known = loader::loaded().and_then(|driver| unsafe {
            ((driver.cuGetErrorString)(self, &mut text) == Self::SUCCESS).then(|| CStr::from_ptr(text))
        });
        format!("{:?} (error {})", known.unwrap_or(c"unknown error"), self.0)
    }
}
