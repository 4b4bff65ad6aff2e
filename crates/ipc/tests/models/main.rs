//! Model checks of the real lock-free code, which is compiled here once more with loom's atomics.

mod atomic;
mod events;
mod holds;

#[path = "../../src/dirty.rs"]
mod dirty;
#[allow(dead_code, reason = "a model has no use for sleeping")]
#[path = "../../src/event_state.rs"]
mod event_state;
#[path = "../../src/slot.rs"]
mod slot;

use hipshare_ipc::{Error, MAX_SLOTS, Result};

/// Two words of holders.
const MAX_PEERS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenant(u32);

impl Tenant {
    const BITS: u32 = 24;
}

/// Declares a test that a model holds, and one for each weakening that it then fails as given.
macro_rules! check {
    ($model:ident, $($test:ident: $weakening:ident => $failure:literal),+) => {
        mod $model {
            use crate::atomic::{Weakening, explore};

            #[test]
            fn holds() {
                explore(Weakening::None, super::$model);
            }

            $(
                #[test]
                #[should_panic = $failure]
                fn $test() {
                    explore(Weakening::$weakening, super::$model);
                }
            )+
        }
    };
}
use check;
