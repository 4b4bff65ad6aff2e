//! What crosses a process boundary. Internal to hipshare.
//!
//! A heap's owner keeps a [`Ledger`] of its exported allocations, and names each with a [`Token`].
//! Peers get the ledger and the heap's blocks from a [`Mailbox`] or a [`BlockService`], take a [`Seat`], and
//! hold allocations in its name. An [`EventState`] is the shared state of an interprocess event.
//!
//! Every socket is answered by one thread, through a [`Service`], and asked through a [`Question`]. A user's
//! [`Name`] leads to one socket, and its [`NameRecord`] numbers its versions. A [`Bell`] wakes those who wait.
//!
//! This crate knows nothing of devices or HIP. Everything that a peer can write is checked before
//! use. The formats are described in `docs/sharing.md`.

mod ask;
mod bell;
mod block_service;
mod byte_lock;
mod census;
mod deadline;
mod dirty;
mod error;
mod event_state;
mod flag;
mod folder;
pub mod inquiry;
mod ledger;
pub mod link;
mod mailbox;
mod message;
mod name;
mod record;
mod seat;
mod server;
mod slot;
mod socket;
mod successor;
mod token;
mod user;
mod who;

/// `tests/models` compiles the lock-free modules with a model checker's atomics in place of these.
use std::sync::atomic;

pub use ask::{Answer, Question, Whom};
pub use bell::{Bell, Watch};
pub use block_service::{BlockService, SentBlock, request_block};
pub use census::Seats;
pub use deadline::{Deadline, Host, interruptible, with_patience};
pub use error::{Cause, Error, Result};
pub use event_state::{EventRecord, EventState, Outcome};
pub use folder::socket_folder;
pub use ledger::Ledger;
pub use mailbox::{Mailbox, ParkedPool, peek, peek_message};
pub use message::{BlockEntry, DeviceAccess, Kind, Snapshot};
pub use name::{Claim, Name};
pub use record::{Attachments, Latest, NameRecord, PassedRecord, Role, VersionSeat};
pub use seat::{DeathWatch, PortableSeat, Seat, Tenant};
pub use server::{Reply, Request, Service};
pub use socket::MAX_DESCRIPTORS;
pub use successor::Successor;
pub use token::{BlockKey, HeapId, Token, TokenKind};
pub use who::Who;

/// The version of every format here: tokens, ledgers, messages, records and events.
pub const FORMAT_VERSION: u8 = 2;
/// How many importers one heap can have at once.
pub const MAX_PEERS: usize = 256;
/// How many exported allocations one heap can have at once.
pub const MAX_SLOTS: usize = 1 << 21;
/// How many blocks one heap can have.
pub const MAX_BLOCKS: usize = 4096;
/// How many blocks of an exported pool can have had exports: one message carries 253 descriptors.
pub const MAX_PARKED_BLOCKS: usize = 252;
/// How many devices a snapshot can list.
pub const MAX_DEVICES: usize = 64;
