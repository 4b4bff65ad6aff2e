//! The cpu back end, with guarded memory and fences for queues that hold their work back.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use delegate::delegate;
use hipshare_os::Fd;
use hipshare_runtime::backend::{
    Access, Address, Advice, Backend, Block, DeviceInfo, Fence, Foreign, HostKind, Kind, Limit, Link,
    Location, MemoryInfo, Module, Node, Program, Queue, Result,
};

use crate::holdings::{self, Holding};
use crate::memory::buffer::{Buffer, Sort};
use crate::memory::guard::Guarded;
use crate::memory::pageable::RESERVED;
use crate::memory::{keys, misuse, table};
use crate::order::code::NamingModule;
use crate::order::fence::CheckedFence;
use crate::order::{Graph, schedule};
use crate::site::{self, Site};

pub(crate) struct Checked {
    inner: Box<dyn Backend>,
    devices: Vec<DeviceInfo>,
}

impl Checked {
    pub fn new(inner: Box<dyn Backend>) -> Self {
        let strict = |info| DeviceInfo { open_to_host: false, reaches_pageable: false, ..info };
        let devices = inner.devices().iter().cloned().map(strict).collect();
        Self { inner, devices }
    }
}

impl Backend for Checked {
    delegate! {
        to self.inner {
            fn kind(&self) -> Kind;
            fn memory_info(&self, device: usize) -> Result<MemoryInfo>;
            fn can_access(&self, device: usize, peer: usize) -> Result<bool>;
            fn link(&self, device: usize, peer: usize) -> Result<Link>;
            fn limit(&self, device: usize, limit: Limit) -> Result<usize>;
            fn set_limit(&self, device: usize, limit: Limit, value: usize) -> Result<()>;
            fn afterlife(&self) -> Duration;
            fn import_block(&self, descriptor: BorrowedFd<'_>, exportable: bool) -> Result<Box<dyn Block>>;
            fn import_hidden_block(&self, descriptor: BorrowedFd<'_>, device: usize) -> Result<Box<dyn Block>>;
            fn export_range(&self, address: Address, size: usize, over_pcie: bool) -> Result<Fd>;
            fn advise(&self, device: usize, address: Address, size: usize, advice: Advice) -> Result<()>;
            fn locate(&self, address: Address) -> Option<Foreign>;
            fn default_queue(&self, device: usize) -> Result<Box<dyn Queue>>;
            fn create_queue(&self, device: usize, priority: i32) -> Result<Box<dyn Queue>>;
        }
    }

    fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    fn synchronize(&self, device: usize) -> Result<()> {
        schedule::drain(None, || {
            schedule::want_all();
            self.inner.synchronize(device)
        })
    }

    fn create_block(&self, location: Location, size: usize, exportable: bool) -> Result<Box<dyn Block>> {
        // The runtime goes on to wait for frees that are under way.
        self.inner.create_block(location, size, exportable).inspect_err(|_| schedule::want_all())
    }

    fn reserve(&self, size: usize, alignment: usize, hint: Address) -> Result<Address> {
        let address = self.inner.reserve(size, alignment, hint)?;
        RESERVED.lock().insert(address, size);
        Ok(address)
    }

    unsafe fn unreserve(&self, address: Address, size: usize) -> Result<()> {
        table::forget_mappings(address..address + size);
        holdings::lose(Holding::Reservation(address));
        RESERVED.lock().remove(&address);
        // SAFETY: the caller's promise.
        unsafe { self.inner.unreserve(address, size) }
    }

    unsafe fn unmap(&self, address: Address, size: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.unmap(address, size)? };
        for mapping in table::mappings(address..address + size) {
            mapping.close();
            mapping.state.lock().freed = Some(Site::here());
            holdings::lose(Holding::Mapping(mapping.base));
        }
        Ok(())
    }

    unsafe fn set_access(
        &self,
        address: Address,
        size: usize,
        changes: &[(usize, Access)],
        host: Option<Access>,
        widest: Access,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.set_access(address, size, changes, host, widest)? };
        keys::mark(address, size, widest, host.is_some_and(|host| host != Access::None));
        for mapping in table::mappings(address..address + size) {
            mapping.grant_host(host.unwrap_or_default());
            let (site, mut state) = (Site::here(), mapping.state.lock());
            (state.access, state.granted) = (widest, Some(site));
        }
        Ok(())
    }

    fn allocate_host(&self, device: usize, size: usize, kind: HostKind) -> Result<Address> {
        let site = Site::here();
        let buffer =
            table::add_guarded(|| Some(Buffer::guarded(Guarded::host(size, 0)?, size, Sort::Host, site)));
        let address = match buffer {
            Some(buffer) => {
                buffer.lay_canaries();
                buffer.base
            }
            None => self.inner.allocate_host(device, size, kind)?,
        };
        holdings::gain(Holding::Host(address), site, size);
        Ok(address)
    }

    unsafe fn free_host(&self, device: usize, address: Address, size: usize, kind: HostKind) -> Result<()> {
        holdings::lose(Holding::Host(address));
        let Some(buffer) = table::find(address) else {
            // SAFETY: the caller's promise.
            return unsafe { self.inner.free_host(device, address, size, kind) };
        };
        buffer.state.lock().freed = Some(Site::here());
        misuse::check_canaries(&buffer, None);
        table::retire(&buffer);
        Ok(())
    }

    unsafe fn register_host(&self, device: usize, address: Address, size: usize) -> Result<Address> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.register_host(device, address, size) }
    }

    unsafe fn unregister_host(&self, device: usize, address: Address) -> Result<()> {
        holdings::lose(Holding::Registration(address));
        // SAFETY: the caller's promise.
        unsafe { self.inner.unregister_host(device, address) }
    }

    fn create_fence(&self, device: usize, timed: bool) -> Result<Box<dyn Fence>> {
        Ok(Box::new(CheckedFence::new(self.inner.create_fence(device, timed)?)))
    }

    unsafe fn compile(&self, _device: usize, nodes: &[Node]) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(Graph::new(nodes)))
    }

    unsafe fn load(&self, image: *const c_void) -> Result<Arc<dyn Module>> {
        // SAFETY: the caller's promise.
        let inner = unsafe { self.inner.load(image)? };
        Ok(Arc::new(NamingModule { inner, library: None, variables: Default::default() }))
    }

    unsafe fn load_object(&self, code: Vec<u8>) -> Result<Arc<dyn Module>> {
        let library = Some(site::store_library(&code));
        // SAFETY: the caller's promise.
        let inner = unsafe { self.inner.load_object(code)? };
        Ok(Arc::new(NamingModule { inner, library, variables: Default::default() }))
    }
}
