//! The calls that export and import pools, pointers and IPC handles.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hipshare_backend::{Access, Address};
use hipshare_ipc::Error::{Malformed, Stale};
use hipshare_ipc::{BlockEntry, Grant, Ledger, Seat, Token, TokenKind};
use hipshare_os::Fd;

use super::{Membership, Pace, Peer, Remote, Source, abandoned};
use crate::error::Context;
use crate::memory::{
    Allocation, Claim, Heap, Located, Locked, Lookup, MemoryKind, Place, Region, Role, Slab,
};
use crate::report::{Wait, WaitKind};
use crate::{Code, PoolHandle, Result, Runtime, bail, ensure, error};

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
}

impl Runtime {
    /// A descriptor through which any process can import the pool's exported pointers, now and later.
    /// An imported pool can be passed on.
    pub fn export_pool(&'static self, pool: PoolHandle) -> Result<OwnedFd> {
        self.pool_descriptor(pool)?.give_away().to("duplicate a pool's descriptor")
    }

    /// [`Self::export_pool`] without a copy. After the first time it calls no driver.
    pub fn pool_descriptor(&'static self, pool: PoolHandle) -> Result<Arc<Fd>> {
        let memory = self.pools()?;
        let pool = *memory.pools.get(pool)?;
        let Some(remote) = pool.remote.map(|remote| &memory.remotes[remote]) else {
            ensure!(
                memory.heaps[pool.heap].shareable,
                InvalidValue,
                "this pool cannot be exported; {NOT_SHAREABLE}"
            );
            let made = memory.heaps[pool.heap].outlet.as_ref().and_then(|outlet| outlet.descriptor.clone());
            drop(memory);
            return made.map_or_else(|| self.mailbox(pool.heap), Ok);
        };
        match &remote.source {
            Source::Owner(mailbox) => Ok(mailbox.clone()),
            Source::Abandoned(pool) => {
                let (pool, ledger) = (pool.clone(), remote.membership.seat.ledger().clone());
                let blocks = remote.kept_files();
                drop(memory);
                abandoned::freeze(&pool, &ledger, &blocks)
            }
        }
    }

    /// The ledger of a pool that has been exported or imported.
    pub fn pool_ledger(&'static self, pool: PoolHandle) -> Result<Arc<Ledger>> {
        let memory = self.memory();
        let pool = memory.pools.get(pool)?;
        match pool.remote {
            Some(remote) => Ok(memory.remotes[remote].membership.seat.ledger().clone()),
            None => Ok(memory.heaps[pool.heap].outlet.as_ref().ok_or(Stale)?.ledger.clone()),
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
        self.forbid_during_capture("managing a memory pool")?;
        let parcel = hipshare_ipc::peek(descriptor, 0)?;
        let device = self.device_with_uuid(parcel.snapshot.device)?;
        let mut heap = Heap::new(Role::Pool, device, self.device_count(), 0);
        for listed in &parcel.snapshot.access {
            if let Ok(other) = self.device_with_uuid(listed.device)
                && self.can_access_peer(other, device)?
            {
                heap.access[other] = if listed.flags & 2 == 0 { Access::Read } else { Access::ReadWrite };
            }
        }
        if options.read_only {
            heap.access.iter_mut().for_each(|access| *access = Access::Read.min(*access));
        }
        let socket = Arc::new(Fd::duplicate(descriptor).to("duplicate a pool's descriptor")?);
        let (name, membership) =
            ((parcel.snapshot.heap, TokenKind::Pool), self.join(parcel.ledger, options.is_cache)?);
        let mut remote = Remote::new(name, device, Vec::new(), membership, socket.clone());
        remote.is_cache = options.is_cache;
        let mut memory = self.memory();
        let remote = memory.add_remote(remote);
        let pool = memory.add_pool(heap, Some(remote));
        memory.remotes[remote].pool = Some(pool);
        drop(memory);
        self.watch_remote(remote, &socket).inspect_err(|_| drop(self.destroy_pool(pool)))?;
        // The reclaimer would do this too, but only once it has woken.
        self.map_ahead(pool);
        Ok(pool)
    }

    /// Takes a seat in a ledger that a peer sent.
    fn join(&'static self, ledger: Fd, gives_way: bool) -> Result<Membership> {
        // Started now, since the calls that leave work to it could not report a failure.
        self.reclaimer()?;
        let afterlife = self.backend.afterlife();
        let seat = Seat::take(Arc::new(Ledger::open(ledger)?), afterlife)?;
        if gives_way {
            seat.give_way_when_idle();
        }
        Ok(Membership::new(seat, afterlife))
    }

    /// The token of an allocation from a shareable pool, or of one that was imported from a pool.
    #[inline]
    pub fn export_pointer(&'static self, address: Address) -> Result<[u8; 64]> {
        let mut memory = self.pools()?;
        let allocation = memory.exportable(address)?;
        if let Place::Own { heap, .. } = allocation.place {
            ensure!(
                memory.heaps[heap].shareable,
                InvalidValue,
                "{address:#x} is not from a shareable pool; {NOT_SHAREABLE}, or use hipIpcGetMemHandle"
            );
        }
        if let Some(token) = memory.export(address, allocation, TokenKind::Pool)? {
            return Ok(token.encode(TokenKind::Pool));
        }
        drop(memory);
        self.export(address, TokenKind::Pool)
    }

    /// The token of a live allocation, whose block this shares if need be.
    #[inline(never)]
    pub(crate) fn export(&'static self, address: Address, kind: TokenKind) -> Result<[u8; 64]> {
        loop {
            let mut memory = self.memory();
            let allocation = memory.exportable(address)?;
            if let Some(token) = memory.export(address, allocation, kind)? {
                return Ok(token.encode(kind));
            }
            drop(memory);
            self.share_block(address, kind)?;
        }
    }

    /// Holds what a pool's token names, until it is freed.
    #[inline]
    pub fn import_pointer(&'static self, pool: PoolHandle, token: &[u8; 64]) -> Result<Address> {
        self.try_import_pointer(pool, token, None)
            .map_err(|error| error.recode(Code::InvalidHandle, Code::InvalidValue))
    }

    /// [`Self::import_pointer`], but a token whose memory has been freed gives `InvalidHandle`.
    /// `other` is another process's descriptor of the pool, which may have blocks that an abandoned one lacks.
    #[inline]
    pub fn try_import_pointer(
        &'static self,
        pool: PoolHandle,
        token: &[u8; 64],
        other: Option<&Fd>,
    ) -> Result<Address> {
        let token = Token::decode(token, TokenKind::Pool)?;
        let mut memory = self.pools()?;
        let found = *memory.pools.get(pool)?;
        match found.remote {
            Some(key) if memory.remotes[key].id == token.heap => {
                if memory.remotes[key].has_block_of(&token) {
                    return memory.import_mapped(key, &token, Claim::Owned);
                }
                drop(memory);
                self.fetch_from_pool(pool, &token, other)
            }
            None if memory.heaps[found.heap]
                .outlet
                .as_ref()
                .is_some_and(|outlet| outlet.id == token.heap) =>
            {
                memory.import_own(found.heap, &token, Claim::Owned)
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
        let key = self.memory().remote_of(pool)?;
        if other.is_some() {
            self.leave_mailbox(key)?;
        }
        let mut memory = self.memory();
        let remote = &memory.remotes[memory.remote_of(pool)?];
        if remote.has_block_of(token) {
            return memory.import_mapped(key, token, Claim::Owned);
        }
        let mailbox = remote.source.socket().cloned();
        drop(memory);
        let is_it = |entry: &BlockEntry| (entry.index, entry.key) == (token.block, token.key);
        let source = mailbox.as_deref().or(other).ok_or(Stale)?;
        let (entry, slab, file) =
            self.map_parked(pool, source, |blocks| blocks.iter().position(is_it))?.ok_or(Stale)?;
        let file = Arc::new(file);
        let mut memory = self.memory();
        memory.remote_of(pool)?;
        memory.add_remote_block(key, entry, slab);
        let imported = memory.import_mapped(key, token, Claim::Owned);
        if mailbox.is_none() {
            memory.remotes[key].keep_file(&entry, &file);
            memory.prune(key);
        }
        imported
    }

    /// Maps a pool's newest block before anything is imported from it, unless the program is busy
    /// with its heaps. An import that needs the block will try again, and report why that fails.
    pub(super) fn map_ahead(&'static self, pool: PoolHandle) -> Option<()> {
        let _growth = self.growth.try_lock()?;
        let memory = self.memory();
        let key = memory.remote_of(pool).ok()?;
        let mailbox = memory.remotes[key].source.socket()?.clone();
        drop(memory);
        let (entry, slab, _file) =
            self.map_parked(pool, &mailbox, |blocks| blocks.len().checked_sub(1)).ok()??;
        let mut memory = self.memory();
        memory.remote_of(pool).ok()?;
        memory.add_remote_block(key, entry, slab);
        Some(())
    }

    /// Maps the block that `choose` picks from a mailbox, unless the pool has it. The caller holds the growth
    /// lock.
    fn map_parked(
        &'static self,
        pool: PoolHandle,
        mailbox: &Fd,
        choose: impl Fn(&[BlockEntry]) -> Option<usize>,
    ) -> Result<Option<(BlockEntry, Slab, Fd)>> {
        let memory = self.memory();
        let (remote, heap) = (&memory.remotes[memory.remote_of(pool)?], memory.pools.get(pool)?.heap);
        let (id, access, mapped) = (remote.id, memory.heaps[heap].access.clone(), remote.entries());
        drop(memory);
        let mut parcel = hipshare_ipc::peek(mailbox.as_fd(), hipshare_ipc::MAX_PARKED_BLOCKS)?;
        let blocks = &parcel.snapshot.blocks;
        let is_new = |&position: &usize| parcel.snapshot.heap == id && !mapped.contains(&blocks[position]);
        let Some(position) = choose(blocks).filter(is_new) else { return Ok(None) };
        let (entry, file) = (blocks[position], parcel.blocks.swap_remove(position));
        Ok(Some((entry, Slab::import(self, &file, entry.size as usize, &access)?, file)))
    }

    /// The IPC handle of an allocation from `hipMalloc` or a pool, or of one that was opened.
    pub fn ipc_handle(&'static self, address: Address) -> Result<[u8; 64]> {
        let mut memory = self.memory();
        let base = match memory.look_up(address) {
            Lookup::Live(Located { kind: MemoryKind::Device, base, .. }) => base,
            _ => address,
        };
        ensure!(
            base == address || self.settings.interior_means_base,
            InvalidDevicePointer,
            "{address:#x} is {} bytes into an allocation; pass its start, {base:#x}, and send the offset too. With \
             HIPSHARE_IPC_INTERIOR=base this call succeeds as in HIP 7, and the handle opens at the start",
            address - base
        );
        let allocation = memory.exportable(base)?;
        if let Some(token) = memory.export(base, allocation, TokenKind::Memory)? {
            return Ok(token.encode(TokenKind::Memory));
        }
        drop(memory);
        self.export(base, TokenKind::Memory)
    }

    /// Holds what an IPC handle names for `device`, until [`Self::close_ipc_handle`]. Unless
    /// `own_too`, this process's own handles are refused.
    pub fn open_ipc_handle(
        &'static self,
        device: usize,
        handle: &[u8; 64],
        own_too: bool,
    ) -> Result<Address> {
        let address =
            self.open(device, &Token::decode(handle, TokenKind::Memory)?, TokenKind::Memory, own_too)?;
        if self.device_count() > 1 {
            self.extend_access(address, device)
                .inspect_err(|_| drop(self.memory().release(address, Claim::Opened, None)))?;
        }
        Ok(address)
    }

    /// Waits for the devices, and undoes one [`Self::open_ipc_handle`].
    pub fn close_ipc_handle(&'static self, address: Address) -> Result<()> {
        self.release_when_idle(address, Claim::Opened)
    }

    /// Holds what a token names, fetching its block from the exporter's door if need be.
    pub(crate) fn open(
        &'static self,
        device: usize,
        token: &Token,
        kind: TokenKind,
        own_too: bool,
    ) -> Result<Address> {
        let mut memory = self.memory();
        match memory.peers.get(&token.heap).copied() {
            Some(Peer::Own(heap)) if own_too && memory.heaps[heap].role != Role::Events => {
                return memory.import_own(heap, token, Claim::Opened);
            }
            Some(Peer::Own(_)) => {
                bail!(InvalidContext, "this handle was made by this same process; use the original instead")
            }
            Some(Peer::Remote(key)) if memory.remotes[key].kind != kind => {
                return Err(Malformed("a handle of this kind").into());
            }
            Some(Peer::Remote(key)) if memory.remotes[key].has_block_of(token) => {
                return memory.import_mapped(key, token, Claim::Opened);
            }
            _ => drop(memory),
        }
        let post = |on, since| self.post_wait(Wait { kind: WaitKind::Answer, on, ..Wait::default() }, since);
        self.attach(device, token, kind, hipshare_ipc::knock(token, post)?)
    }

    /// Maps a granted block, joins its heap if this is the first, and imports the token.
    fn attach(&'static self, device: usize, token: &Token, kind: TokenKind, grant: Grant) -> Result<Address> {
        let known = |memory: &Locked| match memory.peers.get(&token.heap) {
            Some(&Peer::Remote(key)) => Some(key),
            _ => None,
        };
        // This may wait for a seat, so it comes before the growth lock.
        let join = || self.join(Fd::duplicate(&grant.ledger).to("open a ledger")?, true);
        let is_new = known(&self.memory()).is_none();
        let joined = is_new.then(join).transpose()?;
        let _growth = self.growth.lock();
        let size = grant.entry.size as usize;
        let home = if kind == TokenKind::Event { device } else { self.device_with_uuid(grant.device)? };
        let access =
            Some(self.memory()).and_then(|memory| Some(memory.remotes[known(&memory)?].access.clone()));
        let access = access.unwrap_or_else(|| Heap::own_access(home, self.device_count()));
        let slab = match kind {
            TokenKind::Event => Slab::import_on_host(self, home, &grant.block, size)?,
            _ => Slab::import(self, &grant.block, size, &access)?,
        };
        // The growth lock keeps other threads from joining this heap, but the reclaimer may leave it.
        let mut memory = self.memory();
        let key = match known(&memory) {
            Some(key) => key,
            None => {
                drop(memory);
                let (membership, bell) = (joined.map_or_else(join, Ok)?, Arc::new(grant.bell));
                let remote = Remote::new((token.heap, kind), home, access, membership, bell.clone());
                memory = self.memory();
                let key = memory.add_remote(remote);
                // Unwatched, it only lingers for its full time after the exporter has gone.
                memory.after_unlock(move |runtime| drop(runtime.watch_remote(key, &bell)));
                key
            }
        };
        memory.add_remote_block(key, grant.entry, slab);
        memory.rouse_reclaimer(Pace::Slow);
        memory.import_mapped(key, token, Claim::Opened)
    }

    /// The seat in whose name we use a live event, and the address at which devices reach it.
    pub(crate) fn membership(&'static self, address: Address) -> Result<(Arc<Membership>, Address)> {
        let region = self.memory().region(address).ok_or(Stale)?.1;
        if let Region::Own { heap, .. } = region {
            self.open_outlet(heap)?;
        }
        let mut memory = self.memory();
        match region {
            Region::Own { heap, block } => {
                let heap = &mut memory.heaps[heap];
                let membership = heap.outlet.as_ref().and_then(|outlet| outlet.membership.clone());
                Ok((membership.ok_or(Stale)?, heap.block(block).slab.device_address(address)))
            }
            Region::Imported { remote, block } => {
                let remote = &memory.remotes[remote];
                Ok((remote.membership.clone(), remote.slab(block).ok_or(Stale)?.device_address(address)))
            }
            _ => Err(Stale.into()),
        }
    }

    /// Lets `device` reach an opened allocation that is on another device, where it can.
    fn extend_access(&'static self, address: Address, device: usize) -> Result<()> {
        let _growth = self.growth.lock();
        let memory = self.memory();
        let Some((_, Region::Imported { remote: key, .. })) = memory.region(address) else { return Ok(()) };
        let remote = &memory.remotes[key];
        if remote.access[device] != Access::None {
            return Ok(());
        }
        let (home, slabs): (_, Vec<_>) = (remote.device, remote.slabs().collect());
        drop(memory);
        if self.can_access_peer(device, home)? {
            slabs.iter().try_for_each(|slab| slab.set_access(&[(device, Access::ReadWrite)]))?;
            self.memory()
                .remotes
                .get_mut(key)
                .into_iter()
                .for_each(|remote| remote.access[device] = Access::ReadWrite);
        }
        Ok(())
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
    fn export(&mut self, address: Address, allocation: Allocation, kind: TokenKind) -> Result<Option<Token>> {
        match allocation.place {
            Place::Own { .. } => self.export_own(address, allocation, kind),
            Place::Imported { remote, .. } => {
                let remote = &self.remotes[remote];
                let call =
                    if kind == TokenKind::Pool { "hipIpcGetMemHandle" } else { "hipMemPoolExportPointer" };
                ensure!(
                    remote.kind == kind,
                    InvalidValue,
                    "{address:#x} was imported the other way; pass it on with {call}"
                );
                Ok(Some(remote.token(address, allocation).ok_or(Stale)?))
            }
        }
    }
}
