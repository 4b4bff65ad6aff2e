//! The list of a set's buffers and tensors, in a sealed file that every holder passes on.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use hipshare_ipc::HeapId;
use hipshare_os::{Fd, fork, memfd};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::error::Context;
use crate::wire::{Kind, Reader, Writer};
use crate::{Buffer, Layout, Pool, Result, Tensor, pool};

/// One answer carries 253 descriptors.
const MOST_POOLS: usize = 250;
const LARGEST: usize = 1 << 30;

/// One tensor of a set.
pub(super) struct Entry {
    pub(super) name: Box<str>,
    /// Its place among the set's buffers.
    pub(super) buffer: usize,
    pub(super) layout: Layout,
}

/// All that a holder of a set keeps.
pub(super) struct Contents {
    pub(super) file: Fd,
    pub(super) pools: Vec<Pool>,
    pub(super) buffers: Vec<Buffer>,
    pub(super) entries: Vec<Entry>,
}

impl Contents {
    /// Exports the tensors, each buffer once.
    pub(super) fn gather<N: AsRef<str>>(name: &str, tensors: &[(N, Tensor)]) -> Result<Self> {
        let (mut places, mut pools) = (HashMap::new(), Vec::<(HeapId, Pool)>::new());
        let (mut buffers, mut tokens, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for (name, Tensor { buffer, layout }) in tensors {
            let place = *places.entry(buffer.as_ptr()).or_insert(buffers.len());
            if place == buffers.len() {
                let pool = buffer.pool()?;
                let (heap, token) = pool.export(buffer)?;
                if pools.iter().all(|(known, _)| *known != heap) {
                    ensure!(
                        pools.len() < MOST_POOLS,
                        OutOfMemory,
                        "a set can span {MOST_POOLS} pools; use fewer"
                    );
                    pools.push((heap, pool.clone()));
                }
                let mut buffer = buffer.clone();
                // A version made from an earlier one's tensors must not keep all of that one.
                (buffer.read_only, buffer.set) = (true, None);
                buffers.push(buffer);
                tokens.push(token);
            }
            entries.push(Entry { name: name.as_ref().into(), buffer: place, layout: layout.clone() });
        }
        let mut out = Writer::new(Kind::Manifest);
        out.text(name).size(pools.len());
        pools.iter().for_each(|(heap, _)| _ = out.number(*heap));
        out.size(buffers.len());
        buffers.iter().zip(&tokens).for_each(|(buffer, token)| _ = out.bytes(token).size(buffer.size));
        out.size(entries.len());
        entries.iter().for_each(|entry| _ = out.text(&entry.name).size(entry.buffer).layout(&entry.layout));
        let file = seal(&out.finish())?;
        Ok(Self { file, pools: pools.into_iter().map(|(_, pool)| pool).collect(), buffers, entries })
    }

    /// Holds all that a holder's descriptors list: each pool's, and then the manifest's. `None` if the
    /// memory has been freed meanwhile.
    pub(super) fn open(name: &str, mut descriptors: Vec<Fd>) -> Result<Option<Self>> {
        let damaged = || Kind::Manifest.damaged();
        let file = descriptors.pop().ok_or_else(damaged)?;
        let mut bytes =
            vec![0; memfd::sealed_size(&file).filter(|&size| size <= LARGEST).ok_or_else(damaged)?];
        with_file(&file, |file| file.read_exact_at(&mut bytes, 0)).to("read a set's list of tensors")?;
        let mut body = Reader::new(Kind::Manifest, &bytes)?;
        if body.text()? != name || body.size()? != descriptors.len() {
            return Err(damaged());
        }
        let mut pools = HashMap::new();
        let mut in_order = Vec::new();
        for descriptor in &descriptors {
            let heap = body.number()?;
            let pool = Pool::import(heap, descriptor)?;
            pools.insert(heap, pool.clone());
            in_order.push(pool);
        }
        let (mut buffers, mut entries) = (Vec::new(), Vec::new());
        for _ in 0..body.size()? {
            let (token, size) = (body.array()?, body.size()?);
            let pool = pools.get(&pool::decode(&token)?.heap).ok_or_else(damaged)?;
            let Some(buffer) = pool.hold(&token, size, false)? else { return Ok(None) };
            buffers.push(buffer);
        }
        for _ in 0..body.size()? {
            let entry = Entry {
                name: body.text()?.into(),
                buffer: body.below(buffers.len())?,
                layout: body.layout()?,
            };
            buffers[entry.buffer].check_holds(&entry.layout)?;
            entries.push(entry);
        }
        Ok(Some(Self { file, pools: in_order, buffers, entries }))
    }
}

/// A file with these bytes, which nobody can change.
fn seal(bytes: &[u8]) -> Result<Fd> {
    const ACTION: &str = "write a set's list of tensors";
    ensure!(bytes.len() <= LARGEST, OutOfMemory, "a set's names and shapes can take 1 GiB; publish fewer");
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = Fd::open(|| memfd_create("hipshare-set", flags)).to(ACTION)?;
    with_file(&file, |mut file| file.write_all(bytes)).to(ACTION)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE | SealFlags::SEAL)
        .to(ACTION)?;
    Ok(file)
}

/// Lends a descriptor as a file, which no forked child gets.
fn with_file(descriptor: &Fd, action: impl FnOnce(&File) -> std::io::Result<()>) -> std::io::Result<()> {
    let _exclusion = fork::exclude();
    action(&descriptor.as_fd().try_clone_to_owned()?.into())
}
