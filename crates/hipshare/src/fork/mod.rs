//! What a child that is forked on the cpu back end gets of its parent's tensors and sets.
//!
//! It gets the same memory at the same addresses, and holds of its own on it. The parent takes those just
//! before the fork, in an [`Escrow`](crate::escrow::Escrow) for each pool, so that it can drop anything just
//! after. The child's runtime does not know those addresses. So a call on an inherited buffer goes to a twin:
//! the same memory, imported.
//!
//! A buffer that stands in for a library's ordinary memory is copied instead, as that would be. One for which no
//! hold can be had is kept by the parent, through a [`lifeline`], and as a last resort copied too.

mod child;
mod lifeline;
mod parent;

use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Once;

pub(crate) use child::{is_copy, pool_descriptor, release, twin, twin_if_made};
use hipshare_os::{Context, Fd, fork};
pub(crate) use lifeline::release_for_ended_children;
use parent::Prepared;

use crate::Result;

/// The unit in which a child's memory can be made its own.
pub(crate) const PAGE: usize = 4096;

thread_local! {
    static PREPARED: Cell<Option<Prepared>> = const { Cell::new(None) };
}

/// Has later forks pass the tensors on.
pub(crate) fn watch() {
    extern "C" fn before() {
        PREPARED.set(Some(Prepared::new()));
    }
    extern "C" fn after_in_parent() {
        if let Some(prepared) = PREPARED.take() {
            prepared.finish_in_parent();
        }
    }
    extern "C" fn after_in_child() {
        if let Some(prepared) = PREPARED.take() {
            child::inherit(prepared);
        }
    }
    static ONCE: Once = Once::new();
    // The handlers that close our descriptors must run nearer to the fork than these.
    fork::watch();
    // SAFETY: the handlers are plain functions, and glibc drops them if this library is unloaded.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(after_in_parent), Some(after_in_child));
    });
}

/// Parent: a copy of a descriptor that the child does not close.
pub(crate) fn pass(descriptor: impl AsFd) -> Result<OwnedFd> {
    Ok(Fd::give_away_copy(descriptor).to("pass a descriptor to a forked child")?)
}

/// Child: undoes [`pass`].
pub(crate) fn adopt(descriptor: OwnedFd) -> Result<Fd> {
    Ok(Fd::adopt(descriptor, &fork::exclude()).to("keep an inherited descriptor")?)
}
