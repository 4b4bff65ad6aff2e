//! From a user's name for a set or a channel, to the names of sockets.
//!
//! A socket's name starts with a hash of the user's id and the text, so any text is safe. It ends with a
//! random part, so that nobody can take it first. Finding one means listing them.

use std::time::Duration;

use hipshare_ipc::link::{self, Link};
use hipshare_runtime::report::WaitKind;

use crate::Result;
use crate::error::{Context, Lift};
use crate::note::Note;
use crate::wait::Deadline;

/// The most bytes in a name.
const LONGEST: usize = 1 << 16;
/// The time between looks for a name that nobody has.
const PAUSE: Duration = Duration::from_millis(10);

/// A name of one kind of thing.
pub(crate) struct Name<'a> {
    kind: &'static str,
    text: &'a str,
    stem: String,
}

impl<'a> Name<'a> {
    pub(crate) fn new(kind: &'static str, text: &'a str) -> Result<Self> {
        ensure!(text.len() <= LONGEST, Invalid, "a name can have {LONGEST} bytes, not {}", text.len());
        // FNV-1a, of which 96 bits are kept. The hash must be the same in every release.
        let user = rustix::process::geteuid().as_raw().to_le_bytes();
        let step = |hash: u128, byte| (hash ^ u128::from(byte)).wrapping_mul(1 << 88 | 0x13b);
        let bytes = user.into_iter().chain(text.bytes());
        let hash = bytes.fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, step);
        Ok(Self { kind, text, stem: format!("{}{:024x}-", &kind[..1], (hash ^ hash >> 32) << 32 >> 32) })
    }

    /// A new socket's name, with a label of at most 25 characters that [`Self::sockets`] gives back.
    pub(crate) fn socket(&self, label: &str) -> Result<String> {
        let random = u64::from_ne_bytes(hipshare_os::random().to("name a socket")?);
        Ok(format!("{}{:012x}", self.stem_for(label), random >> 16))
    }

    /// How the names of the sockets with this label start.
    pub(crate) fn stem_for(&self, label: &str) -> String {
        format!("{}{label}-", self.stem)
    }

    /// The label and the whole name of each socket, living or not.
    pub(crate) fn sockets(&self) -> Result<Vec<(String, String)>> {
        let label = |name: &str| Some(name[self.stem.len()..].rsplit_once('-')?.0.to_owned());
        Ok(link::list(&self.stem)
            .lift()?
            .into_iter()
            .filter_map(|name| Some((label(&name)?, name)))
            .collect())
    }

    /// Tries until it finds something, or the time is up.
    pub(crate) fn search<T>(
        &self,
        (deadline, kind): (Deadline, WaitKind),
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut note = Note::at(kind, self.text);
        loop {
            if let Some(found) = attempt()? {
                return Ok(found);
            }
            ensure!(
                !deadline.has_passed(),
                NotFound,
                "no process of this user has a {} named {:?}; start one that does, with the same HIPSHARE_DIR \
                 as this one",
                self.kind,
                self.text
            );
            note.post(deadline.began);
            std::thread::sleep(PAUSE.min(deadline.left()));
        }
    }
}

/// Whether a process of this user, running or stopped, has a socket.
pub(crate) fn is_live(socket: &str) -> Result<bool> {
    Ok(Link::connect(socket).lift()?.is_some())
}
