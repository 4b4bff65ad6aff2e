//! AMD GPUs, through AMD's HIP runtime, which is loaded at run time.

mod rocm;

pub use self::rocm::Rocm;
use crate::{Backend, Error, ErrorKind, Result};

pub(crate) fn open() -> Result<Box<dyn Backend>> {
    Err(Error::new(ErrorKind::NoDevice, "the amd back end is not written yet"))
}
