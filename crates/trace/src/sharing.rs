//! Exports and imports, each with a number that is the same in every process and gives no access.

use std::hash::Hasher;

use fnv::FnvHasher;
use hipshare_ipc::{Token, TokenKind};
use hipshare_os::sync::Mutex;
use hipshare_runtime::observer::{Shared, Way};

use crate::Kind;
use crate::file::Head;
use crate::recorder::{now, record};

const TOKENS: [(TokenKind, &str); 3] =
    [(TokenKind::Pool, "pool pointer"), (TokenKind::Memory, "IPC memory"), (TokenKind::Event, "IPC event")];

/// Records that this thread's call has exported or imported something. A token's secret is not used.
pub(crate) fn record_passing(shared: Shared<'_>, way: Way) {
    let identity;
    let (what, name, numbers) = match shared {
        Shared::Numbered(what, numbers) => (what, "", numbers),
        Shared::Named(what, name, numbers) => (what, name, numbers),
        Shared::Token(bytes) => {
            let decode = |(kind, what)| Some((Token::decode(bytes, kind).ok()?, what));
            let Some((token, what)) = TOKENS.into_iter().find_map(decode) else { return };
            identity = [token.heap, token.generation];
            (what, "", &identity[..])
        }
        Shared::Descriptor(descriptor) => {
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
    let mut bytes = [what, name].concat().into_bytes();
    bytes.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
    let kind = if way == Way::Export { Kind::Export } else { Kind::Import };
    record(Head { kind, time: now(), subject: digest(&bytes), name: what }, &|_| {});
}

/// FNV-1a. It is part of the format, since processes of different releases must agree.
pub(crate) fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
