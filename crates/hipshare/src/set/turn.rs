//! One builder for a set that many processes want.

use std::sync::Arc;
use std::time::Duration;

use hipshare_ipc::{Role, VersionSeat};
use hipshare_runtime::report::WaitKind;

use super::{KIND, TensorSet, hold_newest, holder_of};
use crate::joined::JoinedName;
use crate::process::Local;
use crate::wait::{self, Deadline, WaitNotice};
use crate::{Result, endpoint};

/// The right to build a set, which one thread of all processes has until it drops this or dies.
pub struct Turn {
    _seat: Local<(VersionSeat, Arc<JoinedName>)>,
}

/// What a process that wants a set gets.
pub enum Claim {
    /// It exists.
    Set(TensorSet),
    /// It is for the caller to build.
    Turn(Turn),
}

/// Waits until the set `name` exists, and holds it, or else until it is the caller's turn to build it.
pub fn claim(name: &str, timeout: Duration) -> Result<Claim> {
    traced!("claim", [name], {
        let deadline = Deadline::after(timeout);
        let joined = JoinedName::create(&wait::name(KIND, name)?, (deadline, &holder_of(name)))?;
        let mut notice = WaitNotice::new(WaitKind::Builder, Some(name), deadline);
        let attach = || Result::Ok(hold_newest(name, &joined, 0, deadline)?.map(Claim::Set));
        joined.wait_for((deadline, &format!("the process that is building {name:?}")), || {
            if let Some(set) = attach()? {
                return Ok(Some(set));
            }
            let Some(seat) = joined.record.take_turn(endpoint::get()?.number)? else {
                notice.post_for_sockets(joined.sockets_of(Role::Builder, 1..2)?);
                return Ok(None);
            };
            // The last builder may have finished since the first look.
            let turn = Turn { _seat: Local::new((seat, joined.clone())) };
            Ok(Some(attach()?.unwrap_or(Claim::Turn(turn))))
        })
    })
}
