//! Calls to AMD's runtime, and their result codes as errors.

use std::ffi::{CStr, c_int};

use hipshare_os::exit::unless_exiting;
use hipshare_os::{SystemError, fork};

use super::sys::Driver;
use super::{exit, loader};
use crate::gpu::lack_of_descriptors;
use crate::{Error, ErrorKind, Result};

/// A `hipError_t`, or from [`FIRST_OF_ROCR`] on an `hsa_status_t`.
#[repr(transparent)]
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Status(pub c_int);

const FIRST_OF_ROCR: c_int = 0x1000;

/// Every call goes through here, since the runtime crashes if it is called after its destructors have run.
#[inline]
pub(super) fn call(body: impl FnOnce(&Driver) -> Status) -> Status {
    let (driver, mut status) = (&loader::loaded().driver, Status::SHUT_DOWN);
    unless_exiting(|| {
        status = body(driver);
        if !matches!(status, Status::SUCCESS | Status::NOT_READY) {
            // SAFETY: it takes no argument. PyTorch would take our failure for that of its next launch.
            let _ = unsafe { (driver.hipGetLastError)() };
        }
    });
    status
}

/// Makes a call that gives one value through a pointer.
pub(super) fn fetch<T: Default>(action: &str, body: impl FnOnce(&Driver, *mut T) -> Status) -> Result<T> {
    Status::fetch(action, |out| call(|driver| body(driver, out)))
}

/// Releases an object from a destructor, unless it is the parent's in a forked child.
pub(super) fn dispose(body: impl FnOnce(&Driver) -> Status) {
    if !fork::in_child() {
        let _ = call(body);
    }
}

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const INVALID_VALUE: Self = Self(1);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const SHUT_DOWN: Self = Self(4);
    pub const NO_DEVICE: Self = Self(100);
    pub const NOT_READY: Self = Self(600);
    pub const CAPTURE_IMPLICIT: Self = Self(906);

    /// The outcome of `action`, such as "map a block".
    #[inline]
    pub fn check(self, action: &str) -> Result<()> {
        if self == Self::SUCCESS { Ok(()) } else { Err(self.error(action)) }
    }

    /// The value that `body` writes through its pointer, if it succeeds.
    pub fn fetch<T: Default>(action: &str, body: impl FnOnce(*mut T) -> Self) -> Result<T> {
        let mut value = T::default();
        body(&raw mut value).check(action).map(|()| value)
    }

    /// The outcome of a wait or a release. Static destructors make those after calls have stopped.
    #[inline]
    pub fn settle(self, action: &str) -> Result<()> {
        if self == Self::SHUT_DOWN && exit::leaves_nothing_to_wait_for() {
            Ok(())
        } else {
            self.check(action)
        }
    }

    /// The answer to a query.
    #[inline]
    pub fn is_ready(self, action: &str) -> Result<bool> {
        if self == Self::NOT_READY { Ok(false) } else { self.settle(action).map(|()| true) }
    }

    #[cold]
    pub fn error(self, action: &str) -> Error {
        // The runtime has no code of its own for a lack of descriptors.
        if matches!(self.0, 1..=3 | 304 | 999 | FIRST_OF_ROCR..)
            && let Some(error) = lack_of_descriptors()
        {
            return SystemError::new(action, error).into();
        }
        let (kind, remedy) = self.classify();
        Error::new(kind, format!("could not {action}: AMD's runtime says {}{remedy}", self.describe()))
    }

    fn classify(self) -> (ErrorKind, &'static str) {
        const LOST: &str = "; the device stays unusable until this process ends";
        match self.0 {
            1 | 9 | 400 | 712 | 713 => (ErrorKind::Invalid, ""),
            2 | 0x1008 => {
                (ErrorKind::OutOfMemory, "; free some memory, in this process or another on the same GPU")
            }
            4 => (ErrorKind::Unavailable, "; the process is exiting, so make this call before main returns"),
            100 | 101 => (ErrorKind::Unavailable, "; check HIP_VISIBLE_DEVICES and rocminfo"),
            200 | 209 | 218 | 302 | 303 => (ErrorKind::NoCode, "; recompile with this GPU's --offload-arch"),
            500 => (ErrorKind::NotFound, ""),
            701 | 720 => (ErrorKind::LaunchResources, "; launch fewer threads or blocks"),
            700 => (ErrorKind::IllegalAddress, LOST),
            710 => (ErrorKind::Assertion, LOST),
            702 | 719 => (ErrorKind::WorkFailed, ""),
            215 | 801 => (ErrorKind::Unsupported, ""),
            _ => (ErrorKind::System, ""),
        }
    }

    pub fn describe(self) -> String {
        let driver = &loader::loaded().driver;
        let ask = if self.0 < FIRST_OF_ROCR { driver.hipDrvGetErrorString } else { driver.hsa_status_string };
        let mut text = c"unknown error".as_ptr();
        // SAFETY: the runtime gives a static string, or leaves ours. It only looks in a table.
        let text = unsafe {
            let _ = ask(self, &mut text);
            CStr::from_ptr(text)
        };
        format!("{text:?} (error {})", self.0)
    }
}
