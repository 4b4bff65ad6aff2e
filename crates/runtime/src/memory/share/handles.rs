//! The calls that make and open IPC handles.

use std::sync::Arc;

use hipshare_backend::{Access, Address};
use hipshare_ipc::Error::{Malformed, Stale};
use hipshare_ipc::{SentBlock, Token, TokenKind};
use hipshare_os::{Context, Fd};

use super::{Membership, Peer, Remote};
use crate::memory::{
    Claim, Heap, Interval, Located, Locked, Lookup, MappedBlock, Memory, MemoryKind, Region, Role, observed,
};
use crate::report::{Wait, WaitKind};
use crate::{Result, bail, ensure};

impl Memory {
    /// The IPC handle of an allocation from `hipMalloc` or a pool, or of one that was opened.
    pub fn ipc_handle(&'static self, address: Address) -> Result<[u8; 64]> {
        observed::export(address, |address| self.memory_token(address))
    }

    fn memory_token(&'static self, address: Address) -> Result<[u8; 64]> {
        let mut tables = self.lock();
        let base = match tables.look_up(address) {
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
        let allocation = tables.exportable(base)?;
        if let Some(token) = tables.export(base, allocation, TokenKind::Memory)? {
            return Ok(token.encode(TokenKind::Memory));
        }
        drop(tables);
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
        if self.devices.count() > 1 {
            self.extend_access(address, device)
                .inspect_err(|_| drop(self.lock().release(address, Claim::Opened, None)))?;
        }
        Ok(observed::imported(address, handle))
    }

    /// Waits for the devices, and undoes one [`Self::open_ipc_handle`].
    pub fn close_ipc_handle(&'static self, address: Address) -> Result<()> {
        observed::free(address, None, |address| self.release_when_idle(address, Claim::Opened))
    }

    /// Holds what a token names, fetching its block from the exporter if need be.
    pub(crate) fn open(
        &'static self,
        device: usize,
        token: &Token,
        kind: TokenKind,
        own_too: bool,
    ) -> Result<Address> {
        let mut tables = self.lock();
        match tables.peers.get(&token.heap).copied() {
            Some(Peer::Own(heap)) if own_too && tables.heaps[heap].role != Role::Events => {
                return tables.import_own(heap, token, Claim::Opened);
            }
            Some(Peer::Own(_)) => {
                bail!(InvalidContext, "this handle was made by this same process; use the original instead")
            }
            Some(Peer::Remote(key)) if tables.remotes[key].kind != kind => {
                return Err(Malformed("a handle of this kind").into());
            }
            Some(Peer::Remote(key)) if tables.remotes[key].has_block_of(token) => {
                return tables.import_mapped(key, token, Claim::Opened);
            }
            _ => drop(tables),
        }
        let post = |on, since| {
            self.reporter.post_wait(Wait { kind: WaitKind::Answer, on, ..Wait::default() }, since)
        };
        self.attach(device, token, kind, hipshare_ipc::request_block(token, post)?)
    }

    /// Maps a block that its exporter has sent, joins its heap if this is the first, and imports the token.
    fn attach(
        &'static self,
        device: usize,
        token: &Token,
        kind: TokenKind,
        sent: SentBlock,
    ) -> Result<Address> {
        let known = |tables: &Locked| match tables.peers.get(&token.heap) {
            Some(&Peer::Remote(key)) => Some(key),
            _ => None,
        };
        // This may wait for a seat, so it comes before the growth lock.
        let join = || self.join(Fd::duplicate(&sent.ledger).to("open a ledger")?, true);
        let is_new = known(&self.lock()).is_none();
        let joined = is_new.then(join).transpose()?;
        let _growth = self.growth.lock();
        let size = sent.entry.size as usize;
        let home = if kind == TokenKind::Event { device } else { self.devices.with_uuid(sent.device)? };
        let tables = self.lock();
        let access = known(&tables).map(|key| tables.remotes[key].access.clone());
        drop(tables);
        let access = access.unwrap_or_else(|| Heap::own_access(home, self.devices.count()));
        let mapping = match kind {
            TokenKind::Event => MappedBlock::import_on_host(self, home, &sent.block, size)?,
            _ => MappedBlock::import(self, &sent.block, size, &access)?,
        };
        // The growth lock keeps other threads from joining this heap, but the reclaimer may leave it.
        let mut tables = self.lock();
        let key = match known(&tables) {
            Some(key) => key,
            None => {
                drop(tables);
                let (membership, updates) = (joined.map_or_else(join, Ok)?, Arc::new(sent.updates));
                let remote = Remote::new((token.heap, kind), home, access, membership, updates.clone());
                tables = self.lock();
                let key = tables.add_remote(remote);
                // Unwatched, it only lingers for its full time after the exporter has gone.
                tables.after_unlock(move |memory| drop(memory.watch_remote(key, &updates)));
                key
            }
        };
        tables.add_remote_block(key, sent.entry, mapping);
        tables.rouse_reclaimer(Interval::Slow);
        tables.import_mapped(key, token, Claim::Opened)
    }

    /// The seat in whose name we use a live event, and the address at which devices reach it.
    pub(crate) fn membership(&'static self, address: Address) -> Result<(Arc<Membership>, Address)> {
        let region = self.lock().region(address).ok_or(Stale)?.1;
        if let Region::Own { heap, .. } = region {
            self.open_exporter(heap)?;
        }
        let mut tables = self.lock();
        match region {
            Region::Own { heap, block } => {
                let heap = &mut tables.heaps[heap];
                let membership = heap.exporter.as_ref().and_then(|exporter| exporter.membership.clone());
                Ok((membership.ok_or(Stale)?, heap.block(block).mapping.device_address(address)))
            }
            Region::Imported { remote, block } => {
                let remote = &tables.remotes[remote];
                Ok((remote.membership.clone(), remote.mapping(block).ok_or(Stale)?.device_address(address)))
            }
            _ => Err(Stale.into()),
        }
    }

    /// Lets `device` reach an opened allocation that is on another device, where it can.
    fn extend_access(&'static self, address: Address, device: usize) -> Result<()> {
        let _growth = self.growth.lock();
        let tables = self.lock();
        let Some((_, Region::Imported { remote: key, .. })) = tables.region(address) else { return Ok(()) };
        let remote = &tables.remotes[key];
        if remote.access[device] != Access::None {
            return Ok(());
        }
        let (home, mappings): (_, Vec<_>) = (remote.device, remote.mappings().collect());
        drop(tables);
        if self.devices.can_access_peer(device, home)? {
            mappings.iter().try_for_each(|mapping| mapping.set_access(&[(device, Access::ReadWrite)]))?;
            self.lock()
                .remotes
                .get_mut(key)
                .into_iter()
                .for_each(|remote| remote.access[device] = Access::ReadWrite);
        }
        Ok(())
    }
}
