//! Compiling and linking at run time for the cuda back end.

use hipshare_code::{Object, Program};

use super::{Job, Outcome};
use crate::{Error, Result};

impl Job<'_> {
    pub fn compile_for_cuda(&self, _program: &Program) -> Result<Outcome> {
        Err(Error::Refused("compiling for the cuda back end at run time is not implemented".into()))
    }

    /// The inputs are all for this back end.
    pub fn link_for_cuda(&self, _inputs: &[Object]) -> Result<Outcome> {
        Err(Error::Refused("linking for the cuda back end at run time is not implemented".into()))
    }
}
