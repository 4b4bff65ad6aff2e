//! Compiles and links at run time: from the cache, or else by running the `hipshare` command.

use crate::{Compiled, Error, Object, Program, Result, Target};

/// Compiles a program. With `-fgpu-rdc` the object is one for [`link`].
pub fn compile(_program: &Program, _target: &Target) -> Result<Compiled> {
    Err(Error::Command("compiling at run time is not implemented".into()))
}

/// Links objects that were compiled with `-fgpu-rdc` into one that can be loaded.
pub fn link(_inputs: &[Object], _target: &Target) -> Result<Compiled> {
    Err(Error::Command("linking at run time is not implemented".into()))
}
