//! amdgpu's handles to buffers. A GPU has one for each buffer, however often that is imported, and libdrm counts
//! the imports. A handle can be mapped at any addresses, and its mappings go when it does.

use std::collections::{HashMap, HashSet};
use std::os::fd::RawFd;
use std::sync::Arc;

use rustix::io::{Errno, Result};

use super::Driver;
use super::buffer::Buffer;
use super::page_table::{Access, Mapping};
use crate::lock;

#[derive(Default)]
pub struct Handles {
    objects: HashMap<u64, Object>,
    by_gpu_and_inode: HashMap<(usize, u64), u64>,
}

struct Object {
    buffer: Arc<Buffer>,
    gpu: usize,
    imports: u64,
    addresses: HashSet<u64>,
}

impl Handles {
    fn get(&mut self, handle: u64) -> Result<&mut Object> {
        self.objects.get_mut(&handle).ok_or(Errno::NOENT)
    }
}

impl Driver {
    pub fn gem_import(&'static self, gpu: usize, fd: RawFd) -> Result<u64> {
        let buffer = self.buffers.import(fd)?;
        let mut gem = lock(&self.gem);
        let handle = *gem.by_gpu_and_inode.entry((gpu, buffer.inode)).or_insert_with(|| self.new_handle());
        gem.objects
            .entry(handle)
            .or_insert(Object { buffer, gpu, imports: 0, addresses: HashSet::new() })
            .imports += 1;
        Ok(handle)
    }

    pub fn gem_buffer(&self, handle: u64) -> Result<Arc<Buffer>> {
        Ok(lock(&self.gem).get(handle)?.buffer.clone())
    }

    pub fn gem_free(&self, handle: u64) -> Result<()> {
        let mut gem = lock(&self.gem);
        let object = gem.get(handle)?;
        object.imports -= 1;
        if object.imports == 0 {
            for &address in &object.addresses {
                self.page_tables[object.gpu].unmap(address);
            }
            let key = (object.gpu, object.buffer.inode);
            gem.by_gpu_and_inode.remove(&key);
            gem.objects.remove(&handle);
        }
        Ok(())
    }

    pub fn gem_map(&self, handle: u64, offset: u64, size: u64, start: u64, access: Access) -> Result<()> {
        let mut gem = lock(&self.gem);
        let Object { buffer, gpu, addresses, .. } = gem.get(handle)?;
        if !offset.is_multiple_of(4096) || offset.saturating_add(size) > buffer.size {
            return Err(Errno::INVAL);
        }
        self.page_tables[*gpu].map(Mapping { start, size, host: buffer.host + offset, access })?;
        addresses.insert(start);
        Ok(())
    }

    pub fn gem_unmap(&self, handle: u64, start: u64) -> Result<()> {
        let mut gem = lock(&self.gem);
        let object = gem.get(handle)?;
        if !object.addresses.remove(&start) {
            return Err(Errno::NOENT);
        }
        self.page_tables[object.gpu].unmap(start);
        Ok(())
    }
}
