//! The list of a set's buffers and tensors, in a sealed file that every holder passes on.

use std::sync::{Arc, OnceLock};

use hipshare_ipc::{HeapId, Kind};
use hipshare_os::fork::PerProcess;
use hipshare_os::{Context, Fd, memfd};
use serde::{Deserialize, Serialize};

use crate::imports::{self, Rights};
use crate::wire::{BufferList, Exported, SentLayout, damaged};
use crate::{Buffer, Layout, Pool, Result, Tensor, fork};

/// One answer carries 253 descriptors.
const MOST_POOLS: usize = 250;
const LARGEST: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Manifest<'a> {
    name: &'a str,
    pools: Vec<HeapId>,
    /// Each with its pool's place.
    buffers: Vec<(usize, Exported)>,
    /// Each with its buffer's place.
    tensors: Vec<(&'a str, usize, SentLayout)>,
    #[serde(with = "serde_bytes")]
    metadata: &'a [u8],
}

impl Manifest<'_> {
    fn samples(&self) -> Result<Vec<usize>> {
        let sample = |pool| self.buffers.iter().position(|&(its, _)| its == pool);
        (0..self.pools.len()).map(|pool| sample(pool).ok_or_else(|| damaged(Kind::Manifest))).collect()
    }
}

/// One tensor of a set.
pub(super) struct Entry {
    pub(super) name: Box<str>,
    /// Its place among the set's buffers.
    pub(super) buffer: usize,
    pub(super) layout: Layout,
}

/// All that a holder of a set keeps.
pub(super) struct Contents {
    file: Arc<Fd>,
    pools: Vec<Pool>,
    /// The place of a buffer from each pool.
    samples: Vec<usize>,
    /// What stands for the pools and the file in a forked child.
    inherited: PerProcess<OnceLock<Vec<Arc<Fd>>>>,
    pub(super) buffers: Vec<Buffer>,
    pub(super) entries: Vec<Entry>,
    /// MessagePack.
    pub(super) metadata: Box<[u8]>,
}

impl Contents {
    /// Exports the tensors, each buffer once.
    pub(super) fn gather<'a>(
        name: &str,
        tensors: impl Iterator<Item = (&'a str, &'a Tensor)>,
        metadata: &[u8],
    ) -> Result<Self> {
        let mut manifest =
            Manifest { name, pools: Vec::new(), buffers: Vec::new(), tensors: Vec::new(), metadata };
        let (mut list, mut entries) = (BufferList::default(), Vec::new());
        for (name, Tensor { buffer, layout }) in tensors {
            let place = list.add(buffer);
            manifest.tensors.push((name, place, SentLayout::of(layout)));
            entries.push(Entry { name: name.into(), buffer: place, layout: layout.clone() });
        }
        let (mut pools, mut buffers) = (Vec::<Pool>::new(), Vec::new());
        for buffer in list.buffers {
            let (pool, exported) = (buffer.pool()?, buffer.export()?);
            let pool_place = pools.iter().position(|known| known.is(&pool)).unwrap_or(pools.len());
            if pool_place == pools.len() {
                ensure!(
                    pools.len() < MOST_POOLS,
                    OutOfMemory,
                    "a set can span {MOST_POOLS} pools; use fewer"
                );
                manifest.pools.push(exported.read_token()?.heap);
                pools.push(pool);
            }
            manifest.buffers.push((pool_place, exported));
            let mut buffer = buffer.clone();
            // A version made from an earlier one's tensors must not keep all of that one.
            (buffer.read_only, buffer.set) = (true, None);
            buffers.push(buffer);
        }
        let bytes = Kind::Manifest.encode(&manifest);
        ensure!(
            bytes.len() <= LARGEST,
            OutOfMemory,
            "a set's names, shapes and metadata can take 1 GiB; publish less"
        );
        let file = memfd::constant("hipshare-set", &bytes).to("write a set's list of tensors")?.into();
        let (samples, metadata) = (manifest.samples()?, metadata.into());
        Ok(Self { file, pools, samples, inherited: PerProcess::new(), buffers, entries, metadata })
    }

    /// Each pool's descriptor, and then the manifest's. This calls no driver.
    pub(super) fn descriptors(&self) -> Result<Vec<Arc<Fd>>> {
        if let Some(inherited) = self.inherited.get() {
            return Ok(inherited.clone());
        }
        self.pools.iter().map(Pool::descriptor).chain([Ok(self.file.clone())]).collect()
    }

    pub(super) fn manifest(&self) -> Arc<Fd> {
        self.inherited.get().and_then(|all| all.last()).unwrap_or(&self.file).clone()
    }

    pub(super) fn continue_in_child(&self, manifest: Fd) -> Result<()> {
        let pools =
            self.samples.iter().map(|&place| fork::pool_descriptor(self.buffers[place].as_ptr().addr()));
        let descriptors = pools.chain([Some(manifest.into())]).collect::<Option<_>>();
        let descriptors = descriptors.ok_or_else(|| error!(Forked, "it has only copies of its tensors"))?;
        self.inherited.get_or_init(|| descriptors);
        Ok(())
    }

    /// Holds all that a holder's [`Self::descriptors`] list. `None` if the memory has been freed meanwhile.
    pub(super) fn open(name: &str, mut descriptors: Vec<Arc<Fd>>) -> Result<Option<Self>> {
        let damaged = || damaged(Kind::Manifest);
        let file = descriptors.pop().ok_or_else(damaged)?;
        let size = memfd::sealed_size(&file).filter(|&size| size <= LARGEST).ok_or_else(damaged)?;
        let bytes = memfd::read(&file, size).to("read a set's list of tensors")?;
        let manifest: Manifest<'_> = Kind::Manifest.decode(&bytes)?;
        if manifest.name != name || manifest.pools.len() != descriptors.len() {
            return Err(damaged());
        }
        let open = |(&heap, descriptor): (_, &Arc<Fd>)| imports::open(heap, descriptor, Rights::Protected);
        let pools = manifest.pools.iter().zip(&descriptors).map(open).collect::<Result<Vec<_>>>()?;
        let mut buffers = Vec::with_capacity(manifest.buffers.len());
        for (place, exported) in &manifest.buffers {
            let (pool, descriptor) = pools.get(*place).zip(descriptors.get(*place)).ok_or_else(damaged)?;
            let Some(buffer) = pool.hold(exported, Rights::Protected, Some(descriptor))? else {
                return Ok(None);
            };
            buffers.push(buffer);
        }
        let (mut entries, samples) = (Vec::with_capacity(manifest.tensors.len()), manifest.samples()?);
        for (name, buffer, layout) in manifest.tensors {
            let layout = layout.check_in(&buffers, buffer, Kind::Manifest)?;
            entries.push(Entry { name: name.into(), buffer, layout });
        }
        let metadata = manifest.metadata.into();
        Ok(Some(Self { file, pools, samples, inherited: PerProcess::new(), buffers, entries, metadata }))
    }
}
