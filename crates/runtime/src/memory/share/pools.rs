//! The calls that export and import pools and their pointers.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hipshare_backend::{Access, Address, Location};
use hipshare_ipc::Error::Stale;
use hipshare_ipc::{BlockEntry, Ledger, Seat, Token, TokenKind};
use hipshare_os::{Context, Fd};

use super::{BlockSource, Membership, Remote, abandoned};
use crate::handle::PoolHandle;
use crate::memory::{Allocation, Claim, Locked, MappedBlock, Memory, Place, observed};
use crate::observer::{self, Observation, Resource};
use crate::{Code, Result, bail, ensure, error};

/// About as long as mapping a block takes.
const HEAD_START: Duration = Duration::from_micros(500);
const NOT_SHAREABLE: &str = "create the pool with handleTypes = hipMemHandleTypePosixFileDescriptor";

/// How a pool is imported, beyond what HIP offers.
#[derive(Clone, Copy, Debug, Default)]
pub struct ImportOptions {
    /// Whether its blocks are mapped so that a write faults.
    pub read_only: bool,
    /// Whether it only serves what is held in it. Then it keeps no other block once its owner has gone, and
    /// the caller destroys it when it is idle and [`Ledger::is_seat_wanted`].
    pub is_cache: bool,
    /// See [`crate::PoolOptions::is_for_tensors`].
    pub is_for_tensors: bool,
}

impl Memory {
    /// A descriptor through which any process can import the pool's exported pointers, now and later.
    /// An imported pool can be passed on.
    pub fn export_pool(&'static self, pool: PoolHandle) -> Result<OwnedFd> {
        Ok(self.pool_descriptor(pool)?.give_away().to("duplicate a pool's descriptor")?)
    }

    /// [`Self::export_pool`] without a copy. After the first time it calls no driver.
    pub fn pool_descriptor(&'static self, pool: PoolHandle) -> Result<Arc<Fd>> {
        let tables = self.pools()?;
        let pool = *tables.pools.get(pool)?;
        let Some(remote) = pool.remote.map(|remote| &tables.remotes[remote]) else {
            ensure!(
                tables.heaps[pool.heap].shareable,
                InvalidValue,
                "this pool cannot be exported; {NOT_SHAREABLE}"
            );
            let made =
                tables.heaps[pool.heap].exporter.as_ref().and_then(|exporter| exporter.descriptor.clone());
            drop(tables);
            return made.map_or_else(|| self.mailbox(pool.heap), Ok);
        };
        match &remote.source {
            BlockSource::Owner(mailbox) => Ok(mailbox.clone()),
            BlockSource::Abandoned(pool) => {
                let (pool, ledger) = (pool.clone(), remote.membership.seat.ledger().clone());
                let blocks = remote.kept_files();
                drop(tables);
                abandoned::freeze(&pool, &ledger, &blocks)
            }
        }
    }

    /// The ledger of a pool that has been exported or imported.
    pub fn pool_ledger(&'static self, pool: PoolHandle) -> Result<Arc<Ledger>> {
        let tables = self.lock();
        let pool = tables.pools.get(pool)?;
        match pool.remote {
            Some(remote) => Ok(tables.remotes[remote].membership.seat.ledger().clone()),
            None => Ok(tables.heaps[pool.heap].exporter.as_ref().ok_or(Stale)?.ledger.clone()),
        }
    }

    /// A new pool that imports pointers through `descriptor`, which stays the caller's.
    pub fn import_pool(&'static self, descriptor: BorrowedFd<'_>) -> Result<PoolHandle> {
        self.import_pool_with(descriptor, ImportOptions::default())
    }

    /// [`Self::import_pool`] with other options than HIP's.
    pub fn import_pool_with(
        &'static self,
        descriptor: BorrowedFd<'_>,
        options: ImportOptions,
    ) -> Result<PoolHandle> {
        self.captures.forbid("managing a memory pool")?;
        let parked = hipshare_ipc::peek(descriptor, 0)?;
        let location = self.devices.with_name(parked.snapshot.device)?;
        self.devices.backend.prepare(location.device().unwrap_or(0));
        let mut heap = self.new_pool_heap(location.into());
        heap.is_for_tensors = options.is_for_tensors;
        for listed in &parked.snapshot.access {
            if let Ok(other) = self.devices.with_uuid(listed.device)
                && let Location::Device(device) = location
                && self.devices.can_access_peer(other, device)?
            {
                heap.access[other] = if listed.flags & 2 == 0 { Access::Read } else { Access::ReadWrite };
            }
        }
        if options.read_only {
            heap.access.iter_mut().for_each(|access| *access = Access::Read.min(*access));
        }
        let socket = Arc::new(Fd::duplicate(descriptor).to("duplicate a pool's descriptor")?);
        let (name, membership) =
            ((parked.snapshot.heap, TokenKind::Pool), self.join(parked.ledger, options.is_cache)?);
        let mut remote = Remote::new(name, location, Vec::new(), membership, socket.clone());
        remote.is_cache = options.is_cache;
        let mut tables = self.lock();
        let remote = tables.add_remote(remote);
        let pool = tables.add_pool(heap, location.into(), Some(remote));
        tables.remotes[remote].pool = Some(pool);
        drop(tables);
        observer::notify(Observation::Gained(Resource::Pool(pool), 0));
        self.watch_remote(remote, &socket).inspect_err(|_| drop(self.destroy_pool(pool)))?;
        // The reclaimer would do this too, but only once it has woken.
        self.map_ahead(pool);
        Ok(pool)
    }

    /// Takes a seat in a ledger that a peer sent.
    pub(super) fn join(&'static self, ledger: Fd, gives_way: bool) -> Result<Membership> {
        // Started now, since the calls that leave work to it could not report a failure.
        self.reclaimer.start()?;
        let afterlife = self.devices.backend.afterlife();
        let seat = Seat::take(Arc::new(Ledger::open(ledger)?), afterlife)?;
        if gives_way {
            seat.give_way_when_idle();
        }
        Ok(Membership::new(seat, afterlife))
    }

    /// The token of an allocation from a shareable pool, or of one that was imported from a pool.
    #[inline]
    pub fn export_pointer(&'static self, address: Address) -> Result<[u8; 64]> {
        if observer::is_on() { self.export_observed(address) } else { self.pool_token(address) }
    }

    #[inline]
    pub(in crate::memory) fn pool_token(&'static self, address: Address) -> Result<[u8; 64]> {
        let mut tables = self.pools()?;
        let allocation = tables.exportable(address)?;
        if let Place::Own { heap, .. } = allocation.place {
            ensure!(
                tables.heaps[heap].shareable,
                InvalidValue,
                "{address:#x} is not from a shareable pool; {NOT_SHAREABLE}, or use hipIpcGetMemHandle"
            );
        }
        if let Some(token) = tables.export(address, allocation, TokenKind::Pool)? {
            return Ok(token.encode(TokenKind::Pool));
        }
        drop(tables);
        self.export(address, TokenKind::Pool)
    }

    /// The token of a live allocation, whose block this shares if need be.
    #[inline(never)]
    pub(crate) fn export(&'static self, address: Address, kind: TokenKind) -> Result<[u8; 64]> {
        loop {
            let mut tables = self.lock();
            let allocation = tables.exportable(address)?;
            if let Some(token) = tables.export(address, allocation, kind)? {
                return Ok(token.encode(kind));
            }
            drop(tables);
            self.share_block(address, kind)?;
        }
    }

    /// Holds what a pool's token names, until it is freed. `other` is another process's descriptor of the pool,
    /// which may have blocks that an abandoned one lacks.
    #[inline]
    pub fn import_pointer(
        &'static self,
        pool: PoolHandle,
        token: &[u8; 64],
        other: Option<&Fd>,
    ) -> Result<Address> {
        let held = self.hold_in_pool(pool, token, other);
        let address = held.map_err(|error| error.recode(Code::InvalidHandle, Code::InvalidValue))?;
        Ok(observed::imported(address, token))
    }

    #[inline]
    fn hold_in_pool(
        &'static self,
        pool: PoolHandle,
        token: &[u8; 64],
        other: Option<&Fd>,
    ) -> Result<Address> {
        let token = Token::decode(token, TokenKind::Pool)?;
        let mut tables = self.pools()?;
        let found = *tables.pools.get(pool)?;
        match found.remote {
            Some(key) if tables.remotes[key].id == token.heap => {
                if tables.remotes[key].has_block_of(&token) {
                    return tables.import_mapped(key, &token, Claim::Owned);
                }
                drop(tables);
                self.fetch_from_pool(pool, &token, other)
            }
            None if tables.heaps[found.heap]
                .exporter
                .as_ref()
                .is_some_and(|exporter| exporter.id == token.heap) =>
            {
                tables.import_own(found.heap, &token, Claim::Owned)
            }
            None if !tables.heaps[found.heap].is_for_tensors => {
                drop(tables);
                self.open_into(pool, &token)
            }
            _ => bail!(
                InvalidValue,
                "this pointer was exported from another pool; import it through that pool's descriptor"
            ),
        }
    }

    /// Maps a token's block from the pool's mailbox, and imports the token.
    #[cold]
    fn fetch_from_pool(
        &'static self,
        pool: PoolHandle,
        token: &Token,
        other: Option<&Fd>,
    ) -> Result<Address> {
        // The reclaimer may be mapping this very block, and will be done before we could sleep and wake.
        let began = Instant::now();
        while self.growth.is_locked() && began.elapsed() < HEAD_START {
            std::thread::yield_now();
        }
        let _growth = self.growth.lock();
        let key = self.lock().remote_of(pool)?;
        if other.is_some() {
            self.leave_mailbox(key)?;
        }
        let mut tables = self.lock();
        let remote = &tables.remotes[tables.remote_of(pool)?];
        if remote.has_block_of(token) {
            return tables.import_mapped(key, token, Claim::Owned);
        }
        let mailbox = remote.source.socket().cloned();
        drop(tables);
        let is_it = |entry: &BlockEntry| (entry.index, entry.key) == (token.block, token.key);
        let source = mailbox.as_deref().or(other).ok_or(Stale)?;
        let (entry, mapping, file) =
            self.map_parked(pool, source, |blocks| blocks.iter().position(is_it))?.ok_or(Stale)?;
        let file = Arc::new(file);
        let mut tables = self.lock();
        tables.remote_of(pool)?;
        tables.add_remote_block(key, entry, mapping);
        let imported = tables.import_mapped(key, token, Claim::Owned);
        if mailbox.is_none() {
            tables.remotes[key].keep_file(&entry, &file);
            tables.prune(key);
        }
        imported
    }

    /// Maps a pool's newest block before anything is imported from it, unless the program is busy
    /// with its heaps. An import that needs the block will try again, and report why that fails.
    pub(in crate::memory) fn map_ahead(&'static self, pool: PoolHandle) -> Option<()> {
        let _growth = self.growth.try_lock()?;
        let tables = self.lock();
        let key = tables.remote_of(pool).ok()?;
        let mailbox = tables.remotes[key].source.socket()?.clone();
        drop(tables);
        let (entry, mapping, _file) =
            self.map_parked(pool, &mailbox, |blocks| blocks.len().checked_sub(1)).ok()??;
        let mut tables = self.lock();
        tables.remote_of(pool).ok()?;
        tables.add_remote_block(key, entry, mapping);
        Some(())
    }

    /// Maps the block that `choose` picks from a mailbox, unless the pool has it. The caller holds the growth
    /// lock.
    fn map_parked(
        &'static self,
        pool: PoolHandle,
        mailbox: &Fd,
        choose: impl Fn(&[BlockEntry]) -> Option<usize>,
    ) -> Result<Option<(BlockEntry, MappedBlock, Fd)>> {
        let tables = self.lock();
        let (remote, heap) = (&tables.remotes[tables.remote_of(pool)?], tables.pools.get(pool)?.heap);
        let (id, access, mapped) = (remote.id, tables.heaps[heap].access.clone(), remote.entries());
        let opens_to_peers = tables.heaps[heap].is_for_tensors;
        drop(tables);
        let mut parked = hipshare_ipc::peek(mailbox.as_fd(), hipshare_ipc::MAX_PARKED_BLOCKS)?;
        let blocks = &parked.snapshot.blocks;
        let is_new = |&position: &usize| parked.snapshot.heap == id && !mapped.contains(&blocks[position]);
        let Some(position) = choose(blocks).filter(is_new) else { return Ok(None) };
        let (entry, file) = (blocks[position], parked.blocks.swap_remove(position));
        let block = self.devices.backend.import_block(file.as_fd(), false)?;
        let mapping = MappedBlock::import(self, block, entry.size as usize, &access, opens_to_peers)?;
        Ok(Some((entry, mapping, file)))
    }
}

impl Locked {
    #[inline]
    pub(crate) fn exportable(&self, address: Address) -> Result<Allocation> {
        let live = self.allocations.get(&address).copied().filter(Allocation::is_live);
        live.ok_or_else(|| error!(InvalidValue, "{address:#x} {}", self.describe(address)))
    }

    /// The token of a live allocation: a new one for our own, and for an import the one that it came by.
    /// `None` if its block has yet to be shared in this way.
    #[inline]
    pub(super) fn export(
        &mut self,
        address: Address,
        allocation: Allocation,
        kind: TokenKind,
    ) -> Result<Option<Token>> {
        match allocation.place {
            Place::Own { .. } => self.export_own(address, allocation, kind),
            Place::Imported { remote, .. } => {
                let remote = &self.remotes[remote];
                let call =
                    if kind == TokenKind::Pool { "hipIpcGetMemHandle" } else { "hipMemPoolExportPointer" };
                let came_as_pointer = allocation.claims[Claim::Owned as usize] > 0;
                ensure!(
                    remote.kind == kind || kind == TokenKind::Pool && came_as_pointer,
                    InvalidValue,
                    "{address:#x} was imported the other way; pass it on with {call}"
                );
                Ok(Some(remote.token(address, allocation).ok_or(Stale)?))
            }
        }
    }
}
