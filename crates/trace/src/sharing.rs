//! Exports and imports, each with a number that is the same in every process and gives no access.

use std::os::fd::BorrowedFd;

use hipshare_ipc::{Token, TokenKind};
use hipshare_os::sync::Mutex;

use crate::Kind;
use crate::file::Head;
use crate::recorder::{now, record};

const TOKENS: [(TokenKind, &str); 3] =
    [(TokenKind::Pool, "pool pointer"), (TokenKind::Memory, "IPC memory"), (TokenKind::Event, "IPC event")];

/// Which end of an arrow a call is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Export,
    Import,
}

/// Something that one process passes to others.
#[derive(Clone, Copy, Debug)]
pub enum Shared<'a> {
    /// What it is, and numbers that tell it from the others of its sort. They must hold no secret.
    Numbered(&'a str, &'a [u64]),
    /// The same, with a name before the numbers.
    Named(&'a str, &'a str, &'a [u64]),
    /// A pool's pointer, or the IPC handle of memory or an event. Its secret is not used.
    Token(&'a [u8; 64]),
    /// A pool, or physical memory.
    Descriptor(BorrowedFd<'a>),
}

impl Shared<'_> {
    /// Records, if there is a trace, that this thread's call has exported or imported it.
    #[inline(always)]
    pub fn passed(self, way: Way) {
        if crate::is_on() {
            self.record(way);
        }
    }

    #[cold]
    fn record(self, way: Way) {
        let identity;
        let (what, name, numbers) = match self {
            Self::Numbered(what, numbers) => (what, "", numbers),
            Self::Named(what, name, numbers) => (what, name, numbers),
            Self::Token(bytes) => {
                let decode = |(kind, what)| Some((Token::decode(bytes, kind).ok()?, what));
                let Some((token, what)) = TOKENS.into_iter().find_map(decode) else { return };
                identity = [token.heap, token.generation];
                (what, "", &identity[..])
            }
            Self::Descriptor(descriptor) => {
                // Two threads that export one descriptor must not each mark it.
                static MARKING: Mutex<()> = Mutex::new(());
                let _marking = MARKING.lock();
                let Some(&found) = hipshare_os::identify(descriptor, way == Way::Export).first() else {
                    return;
                };
                identity = found;
                ("descriptor", "", &identity[..])
            }
        };
        let start = [what, name].iter().fold(BASIS, |sum, text| mix(sum, text.as_bytes()));
        let subject = numbers.iter().fold(start, |sum, number| mix(sum, &number.to_le_bytes()));
        let kind = if way == Way::Export { Kind::Export } else { Kind::Import };
        record(Head { kind, time: now(), subject, name: what }, &|_| {});
    }
}

const BASIS: u64 = 0xcbf2_9ce4_8422_2325;

/// FNV-1a. It is part of the format, since processes of different releases must agree.
fn mix(sum: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(sum, |sum, &byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

pub(crate) fn digest(bytes: &[u8]) -> u64 {
    mix(BASIS, bytes)
}
