//! Exports and imports, each with a number that is the same in every process and gives no access.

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
    let start = [what, name].iter().fold(BASIS, |sum, text| mix(sum, text.as_bytes()));
    let subject = numbers.iter().fold(start, |sum, number| mix(sum, &number.to_le_bytes()));
    let kind = if way == Way::Export { Kind::Export } else { Kind::Import };
    record(Head { kind, time: now(), subject, name: what }, &|_| {});
}

const BASIS: u64 = 0xcbf2_9ce4_8422_2325;

/// FNV-1a. It is part of the format, since processes of different releases must agree.
fn mix(sum: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(sum, |sum, &byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

pub(crate) fn digest(bytes: &[u8]) -> u64 {
    mix(BASIS, bytes)
}
