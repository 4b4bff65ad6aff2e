//! The socket at which an exporter hands out blocks to the holders of its IPC handles.
//!
//! A handle carries no descriptor, so the first open of a block asks for it here, with the block's
//! secret. The answer brings the block, the ledger and a socket that stirs when the owner releases
//! a block, and hangs up when it dies.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hipshare_os::{Fd, fail_point};

use crate::link::Listener;
use crate::message::{BlockAnswer, BlockRequest, Kind};
use crate::{
    BlockEntry, BlockKey, Deadline, Error, HeapId, Ledger, Mailbox, Question, Reply, Result, Service,
    Snapshot, Token, Who, Whom,
};

/// How long an importer waits for an exporter that is alive.
const PATIENCE: Duration = Duration::from_secs(5);

/// The exporter's side.
#[derive(Debug)]
pub struct BlockService {
    _service: Service,
    updates: Mailbox,
}

fn socket_name(heap: HeapId) -> String {
    format!("{heap:016x}")
}

impl BlockService {
    /// Listens for the importers of `heap`, which is on the device with UUID `device`. `find` gives the block
    /// with an index and a secret, if there is one.
    pub fn open(
        (heap, device): (HeapId, [u8; 16]),
        ledger: &Arc<Ledger>,
        find: impl Fn(u32, BlockKey) -> Option<(BlockEntry, Arc<Fd>)> + Send + Sync + 'static,
    ) -> Result<Self> {
        let updates = Mailbox::new()?;
        let (ledger, updates_end) = (Arc::downgrade(ledger), Arc::downgrade(updates.descriptor()));
        let _service = Service::start(Listener::bind(&socket_name(heap))?, move |request| {
            let (BlockRequest { index, key, .. }, _) = Kind::BlockRequest.unwrap(request.message)?;
            let (block, file) = find(index, key).ok_or(Error::Stale)?;
            let (ledger, updates) = ledger.upgrade().zip(updates_end.upgrade()).ok_or(Error::Stale)?;
            fail_point("block_service.answering");
            let descriptors = [file.as_fd(), ledger.file().as_fd(), updates.as_fd()];
            request.link.send(&Kind::BlockAnswer.wrap(&BlockAnswer { block, device }), &descriptors)?;
            Ok(Reply::Sent)
        })?;
        Ok(Self { _service, updates })
    }

    /// Tells importers to look at the ledger's table of blocks.
    pub fn notify(&mut self) -> Result<()> {
        self.updates.park(&Snapshot::default(), &[])
    }
}

/// What an exporter gave.
#[derive(Debug)]
pub struct SentBlock {
    pub entry: BlockEntry,
    /// The UUID of the device that the block is on.
    pub device: [u8; 16],
    pub block: Fd,
    pub ledger: Fd,
    pub updates: Fd,
}

/// Asks the exporter of `token` for its block, for at most five seconds. If the answer is slow in coming,
/// `when_slow` is told from whom and since when, and its result is kept until the wait ends.
pub fn request_block<T>(token: &Token, when_slow: impl Fn(Vec<Who>, Instant) -> T) -> Result<SentBlock> {
    let (deadline, mut told) = (Deadline::after(PATIENCE), None);
    let mut question = Question {
        request: &Kind::BlockRequest.wrap(&BlockRequest { index: token.block, reserved: 0, key: token.key }),
        whom: Whom::Exporter,
        deadline,
        described: "the exporting process",
        waiting: &mut |silent| _ = told.get_or_insert_with(|| when_slow(silent, deadline.began)),
    };
    let answer = question.ask([Ok(socket_name(token.heap))])?;
    let (BlockAnswer { block: entry, device }, _) = Kind::BlockAnswer.unwrap(&answer.message)?;
    let asked_for = entry.is_sound() && entry.index == token.block && entry.key == token.key;
    match <[Fd; 3]>::try_from(answer.descriptors) {
        Ok([block, ledger, updates]) if asked_for => Ok(SentBlock { entry, device, block, ledger, updates }),
        _ => Err(Kind::BlockAnswer.malformed()),
    }
}
