//! The library and headers that this program carries.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use hipshare_compiler::{LIBRARY, RTC_LIBRARIES, Result, files};

include!(concat!(env!("OUT_DIR"), "/embedded.rs"));
static LIBRARY_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libamdhip64.so"));

/// What a file is, and holds.
pub enum Content {
    Data(Cow<'static, [u8]>),
    Program(Cow<'static, [u8]>),
    Link(&'static str),
}

/// A file to write under some folder.
pub struct Entry {
    pub path: PathBuf,
    pub content: Content,
}

impl Entry {
    pub fn new(path: impl Into<PathBuf>, content: Content) -> Self {
        Self { path: path.into(), content }
    }

    /// Writes the file under `root`, unless it is there and intact.
    pub fn install(&self, root: &Path) -> Result<()> {
        let path = root.join(&self.path);
        match &self.content {
            Content::Data(bytes) => files::install(&path, bytes, false),
            Content::Program(bytes) => files::install(&path, bytes, true),
            Content::Link(target) => files::install_link(&path, Path::new(target)),
        }
    }
}

pub fn headers() -> impl Iterator<Item = Entry> {
    HEADERS.iter().map(|&(path, bytes)| Entry::new(path, Content::Data(bytes.into())))
}

/// The headers, the library, and its other names.
pub fn entries() -> Vec<Entry> {
    // A program from ROCm 6's hipcc asks for the second.
    let names = ["libamdhip64.so", "libamdhip64.so.6"].into_iter().chain(RTC_LIBRARIES);
    let links = names.map(|name| Entry::new(Path::new("lib").join(name), Content::Link(LIBRARY)));
    let library = Entry::new(Path::new("lib").join(LIBRARY), Content::Program(LIBRARY_BYTES.into()));
    headers().chain([library]).chain(links).collect()
}

/// Whether `root` has a library of the right size.
pub fn has_library(root: &Path) -> bool {
    root.join("lib").join(LIBRARY).metadata().is_ok_and(|found| found.len() == LIBRARY_BYTES.len() as u64)
}

/// A name that changes with any of the files.
pub fn name() -> String {
    format!("{}-{HASH}", env!("CARGO_PKG_VERSION"))
}

/// The release of HIP that the headers follow, as major.minor.patch.
pub fn hip_version() -> String {
    let header = include_str!("../include/hip/hip_version.h");
    let parts = ["MAJOR", "MINOR", "PATCH"].map(|part| {
        let definition = format!("#define HIP_VERSION_{part} ");
        header.lines().find_map(|line| line.strip_prefix(&definition)).expect("the header defines each part")
    });
    parts.join(".")
}
