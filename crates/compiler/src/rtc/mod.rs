//! The command's side of compiling at run time. `hipshare_code` is the caller's side.

mod cuda;

use std::path::{Path, PathBuf};

use hipshare_code::{Compiled, Target};

use crate::{Installation, Request};

/// One compilation or link.
pub struct Job<'a> {
    pub target: &'a Target,
    /// The program's options, checked and sorted as those of `hipshare cc` are. It has no inputs.
    pub request: &'a Request,
    pub installation: &'a Installation,
    /// A folder from [`crate::files::scratch`].
    pub scratch: &'a Path,
}

/// What a back end made. An `Err` in its place, and whatever is written to standard error, go in the log too.
#[derive(Default)]
pub struct Outcome {
    pub compiled: Compiled,
    /// The headers that were read from disk. The cached result holds while these stay as they are.
    pub headers: Vec<PathBuf>,
    /// The folders in which headers were sought, where a new one could hide one of those.
    pub folders: Vec<PathBuf>,
    /// The compiler's own files, and the places that were tried before them, where there is nothing.
    pub tools: Vec<PathBuf>,
}
