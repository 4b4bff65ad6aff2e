//! The calls that export and import pools, pointers and IPC handles.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hipshare_backend::{Access, Address};
use hipshare_ipc::Error::{Malformed, Stale};
use hipshare_ipc::{BlockEntry, Grant, Ledger, Seat, Token, TokenKind};
use hipshare_os::Fd;

use super::{Membership, Pace, Peer, Remote};
use crate::error::Context;
use crate::memory::{
    Allocation, Claim, Heap, Located, Locked, Lookup, MemoryKind, Place, Region, Role, Slab,
};
use crate::report::{Wait, WaitKind};
use crate::{Code, PoolHandle, Result, Runtime, bail, ensure, error};

/// About as long as mapping a block takes.
const HEAD_START: Duration = Duration::from_micros(500);
const NOT_SHAREABLE: &str = "create the pool with handleTypes = hipMemHandleTypePosixFileDescriptor";

impl Runtime {
    /// A descriptor through which any process can import the pool's exported pointers, now and later.
    /// An imported pool can be passed on.
    pub fn export_pool(&'static self, pool: PoolHandle) -> Result<OwnedFd> {
        let mut memory = self.pools()?;
        let pool = *memory.pools.get(pool)?;
        let descriptor = match pool.remote {
            Some(remote) => &*memory.remotes[remote].socket,
            None if memory.heaps[pool.heap].shareable => memory.mailbox(pool.heap)?,
            None => bail!(InvalidValue, "this pool cannot be exported; {NOT_SHAREABLE}"),
        };
        descriptor.give_away().to("duplicate a pool's descriptor")
    }

    /// A new pool that imports pointers through `descriptor`, which stays the caller's.
    pub fn import_pool(&'static self, descriptor: BorrowedFd<'_>) -> Result<PoolHandle> {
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
        let socket = Fd::duplicate(descriptor).to("duplicate a pool's descriptor")?;
        let remote = Remote::new(
            (parcel.snapshot.heap, TokenKind::Pool),
            device,
            Vec::new(),
            self.join(parcel.ledger)?,
            socket,
        );
        let mut memory = self.memory();
        let remote = memory.add_remote(remote)?;
        let pool = memory.add_pool(heap, Some(remote));
        memory.remotes[remote].pool = Some(pool);
        drop(memory);
        // The keeper would do this too, but only once it has woken.
        self.map_ahead(pool);
        Ok(pool)
    }

    /// Takes a seat in a ledger that a peer sent.
    fn join(&self, ledger: Fd) -> Result<Membership> {
        let afterlife = self.backend.afterlife();
        Ok(Membership::new(Seat::take(Arc::new(Ledger::open(ledger)?), afterlife)?, afterlife))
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
        memory.export(address, allocation, TokenKind::Pool)
    }

    /// Holds what a pool's token names, until it is freed.
    #[inline]
    pub fn import_pointer(&'static self, pool: PoolHandle, token: &[u8; 64]) -> Result<Address> {
        self.try_import_pointer(pool, token)
            .map_err(|error| error.recode(Code::InvalidHandle, Code::InvalidValue))
    }

    /// [`Self::import_pointer`], but a token whose memory has been freed gives `InvalidHandle`.
    #[inline]
    pub fn try_import_pointer(&'static self, pool: PoolHandle, token: &[u8; 64]) -> Result<Address> {
        let token = Token::decode(token, TokenKind::Pool)?;
        let mut memory = self.pools()?;
        let found = *memory.pools.get(pool)?;
        match found.remote {
            Some(key) if memory.remotes[key].id == token.heap => {
                if memory.remotes[key].has_block_of(&token) {
                    return memory.import_mapped(key, &token, Claim::Owned);
                }
                drop(memory);
                self.fetch_from_pool(pool, &token)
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
    fn fetch_from_pool(&'static self, pool: PoolHandle, token: &Token) -> Result<Address> {
        // The keeper may be mapping this very block, and will be done before we could sleep and wake.
        let began = Instant::now();
        while self.growth.is_locked() && began.elapsed() < HEAD_START {
            std::thread::yield_now();
        }
        let _growth = self.growth.lock();
        let mut memory = self.memory();
        if !memory.remotes[memory.remote_of(pool)?].has_block_of(token) {
            drop(memory);
            let is_it = |entry: &BlockEntry| (entry.index, entry.key) == (token.block, token.key);
            self.map_parked(pool, |blocks| blocks.iter().position(is_it))?;
            memory = self.memory();
        }
        let key = memory.remote_of(pool)?;
        memory.import_mapped(key, token, Claim::Owned)
    }

    /// Maps a pool's newest block before anything is imported from it, unless the program is busy
    /// with its heaps.
    pub(super) fn map_ahead(&'static self, pool: PoolHandle) {
        if let Some(_growth) = self.growth.try_lock() {
            // An import that needs the block will try again, and report why it fails.
            let _ = self.map_parked(pool, |blocks| blocks.len().checked_sub(1));
        }
    }

    /// Maps the block that `choose` picks from a pool's mailbox. The caller holds the growth lock.
    fn map_parked(
        &'static self,
        pool: PoolHandle,
        choose: impl Fn(&[BlockEntry]) -> Option<usize>,
    ) -> Result<()> {
        let memory = self.memory();
        let (remote, heap) = (&memory.remotes[memory.remote_of(pool)?], memory.pools.get(pool)?.heap);
        let (mailbox, access, mapped) =
            (remote.socket.clone(), memory.heaps[heap].access.clone(), remote.entries());
        drop(memory);
        let parcel = hipshare_ipc::peek(&*mailbox, hipshare_ipc::MAX_PARKED_BLOCKS)?;
        let chosen = choose(&parcel.snapshot.blocks)
            .map(|position| (parcel.snapshot.blocks[position], &parcel.blocks[position]));
        let Some((entry, file)) = chosen.filter(|(entry, _)| !mapped.contains(entry)) else { return Ok(()) };
        let slab = Slab::import(self, file, entry.size as usize, &access)?;
        let mut memory = self.memory();
        let key = memory.remote_of(pool)?;
        memory.add_remote_block(key, entry, slab);
        Ok(())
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
        memory.export(base, allocation, TokenKind::Memory)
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
        let post = |exporter, since| {
            self.post_wait(Wait { kind: WaitKind::Answer, on: vec![exporter], ..Wait::default() }, since)
        };
        self.attach(device, token, kind, hipshare_ipc::knock(token, post)?)
    }

    /// Maps a granted block, joins its heap if this is the first, and imports the token.
    fn attach(&'static self, device: usize, token: &Token, kind: TokenKind, grant: Grant) -> Result<Address> {
        let _growth = self.growth.lock();
        let known = |memory: &Locked| match memory.peers.get(&token.heap) {
            Some(&Peer::Remote(key)) => Some(key),
            _ => None,
        };
        let size = grant.entry.size as usize;
        let home = if kind == TokenKind::Event { device } else { self.device_with_uuid(grant.device)? };
        let access =
            Some(self.memory()).and_then(|memory| Some(memory.remotes[known(&memory)?].access.clone()));
        let access = access.unwrap_or_else(|| Heap::own_access(home, self.device_count()));
        let slab = match kind {
            TokenKind::Event => Slab::import_on_host(self, home, &grant.block, size)?,
            _ => Slab::import(self, &grant.block, size, &access)?,
        };
        // The growth lock keeps other threads from joining this heap, but the keeper may leave it.
        let mut memory = self.memory();
        let key = match known(&memory) {
            Some(key) => key,
            None => {
                drop(memory);
                let remote =
                    Remote::new((token.heap, kind), home, access, self.join(grant.ledger)?, grant.bell);
                memory = self.memory();
                memory.add_remote(remote)?
            }
        };
        memory.add_remote_block(key, grant.entry, slab);
        memory.rouse_keeper(Pace::Slow);
        memory.import_mapped(key, token, Claim::Opened)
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
    #[inline]
    pub(crate) fn export(
        &mut self,
        address: Address,
        allocation: Allocation,
        kind: TokenKind,
    ) -> Result<[u8; 64]> {
        let token = match allocation.place {
            Place::Own { .. } => self.export_own(address, allocation, kind)?,
            Place::Imported { remote, .. } => {
                let remote = &self.remotes[remote];
                let call =
                    if kind == TokenKind::Pool { "hipIpcGetMemHandle" } else { "hipMemPoolExportPointer" };
                ensure!(
                    remote.kind == kind,
                    InvalidValue,
                    "{address:#x} was imported the other way; pass it on with {call}"
                );
                remote.token(address, allocation).ok_or(Stale)?
            }
        };
        Ok(token.encode(kind))
    }

    /// The seat in whose name we use a live allocation, and the address at which devices reach it.
    pub(crate) fn membership(&mut self, address: Address) -> Result<(Arc<Membership>, Address)> {
        match self.region(address).ok_or(Stale)?.1 {
            Region::Own { heap, block } => {
                Ok((self.own_membership(heap)?, self.heaps[heap].block(block).slab.device_address(address)))
            }
            Region::Imported { remote, block } => {
                let remote = &self.remotes[remote];
                Ok((remote.membership.clone(), remote.slab(block).ok_or(Stale)?.device_address(address)))
            }
            _ => Err(Stale.into()),
        }
    }
}
