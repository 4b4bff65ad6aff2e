//! What is asked of the compiler at run time, and what it answers.

use std::ffi::{OsStr, OsString};

use hipshare_os::SystemError;
use serde::{Deserialize, Serialize};

use crate::Object;

/// One source, with all that hiprtc takes beside it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// Its name is what the log calls it.
    pub source: Text,
    /// What `#include` finds by these names, before any file.
    pub headers: Vec<Text>,
    pub options: Vec<OsString>,
    /// Such as `scale<float>` or `&counter`: kernels and variables to instantiate, whose symbols are wanted.
    pub name_expressions: Vec<String>,
}

/// A source or a header that is in memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Text {
    pub name: OsString,
    #[serde(with = "serde_bytes")]
    pub text: Vec<u8>,
}

/// What the code is to run on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    /// `cpu`, `cuda` or `amd`.
    pub backend: String,
    /// The current device's, such as `sm_90`, if there is one. An option that names another overrides it.
    pub architecture: Option<String>,
}

/// Parts a program's options into the architectures that they name, such as `sm_90`, and the rest. NVRTC's ways to
/// name one count too, and a flag and its value may be one option or two.
pub fn take_architectures(options: &[OsString]) -> (Vec<String>, Vec<&OsStr>) {
    let (mut names, mut others, mut options) = (Vec::new(), Vec::new(), options.iter());
    while let Some(option) = options.next() {
        let text = option.to_string_lossy();
        let (flag, joined) = text.trim().split_once(['=', ' ']).unwrap_or((text.trim(), ""));
        if !["--offload-arch", "--gpu-architecture", "-arch"].contains(&flag) {
            others.push(option.as_os_str());
            continue;
        }
        let next = (flag == text.trim()).then(|| options.next()).flatten().map(|next| next.to_string_lossy());
        let list = next.as_deref().unwrap_or(joined).split(',');
        names.extend(list.map(|name| name.trim().replace("compute_", "sm_")));
    }
    (names, others)
}

/// What came of a compilation or a link.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Compiled {
    /// `None` after errors, which the log has.
    pub object: Option<Object>,
    pub log: String,
    /// The symbol of each name expression, in their order. Empty after errors.
    pub lowered_names: Vec<String>,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Why no compiler gave its verdict. A fault in a source is none of these.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An option that cannot be given at run time.
    #[error("{0}")]
    Option(String),
    /// Too much of something, or a bad setting.
    #[error("{0}")]
    Input(String),
    /// The `hipshare` command is missing, is of another release, or ended without an answer.
    #[error("{0}")]
    Command(String),
    #[error(transparent)]
    System(#[from] SystemError),
}
