//! Lays a checkpoint's tensors out in one buffer, and reads any part of that from the files.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::sync::Arc;
use std::time::Duration;

use hipshare::binding::{ALIGNMENT, Contents, upload};
use hipshare::{Device, PublishOptions, Tensor, TensorSet};
use hipshare_os::Context;

use crate::header::{Shard, open_regular};
use crate::{Checkpoint, Error, Result};

/// A model on a device, which only this process knows yet.
pub struct Loaded {
    tensors: Vec<(String, Tensor)>,
    metadata: BTreeMap<String, String>,
}

impl Loaded {
    /// Makes it the next version of the set `name`.
    pub fn publish(self, name: &str, timeout: Duration) -> hipshare::Result<TensorSet> {
        let Self { tensors, metadata } = self;
        let options = PublishOptions::default().in_place().metadata(&metadata)?;
        drop(metadata);
        hipshare::publish_with(name, &tensors, options, timeout)
    }
}

impl Checkpoint {
    /// Reads the tensors. Now and then it tells `progress` what fraction is done.
    pub fn load(self, device: Device, mut progress: impl FnMut(f64)) -> Result<Loaded> {
        let Self { shards, ties } = self;
        let (spans, room) = lay_out(&shards);
        let plan = Arc::new(Plan { shards, spans });
        let reader = || Reader { plan: plan.clone(), open: None };
        let buffer = upload(device, room, reader, |done| progress(done as f64 / room as f64));
        // A change is also the cause of a read that came to a file's end.
        plan.shards.iter().try_for_each(Shard::check_unchanged)?;
        let buffer = buffer?;
        let Plan { shards, spans } = Arc::into_inner(plan).expect("the readers have ended");
        let (mut tensors, mut metadata) = (Vec::with_capacity(spans.len()), BTreeMap::new());
        for shard in shards {
            for (entry, span) in shard.entries.into_iter().zip(&spans[tensors.len()..]) {
                tensors.push((entry.name, buffer.view(entry.layout.at(span.offset))?));
            }
            for (key, value) in shard.metadata {
                metadata.entry(key).or_insert(value);
            }
        }
        add_ties(&mut tensors, ties);
        Ok(Loaded { tensors, metadata })
    }
}

fn add_ties(tensors: &mut Vec<(String, Tensor)>, ties: BTreeMap<String, String>) {
    if ties.is_empty() {
        return;
    }
    let by_name: HashMap<_, _> = tensors.iter().map(|(name, tensor)| (name, tensor)).collect();
    let missing = ties.into_iter().filter(|(left_out, _)| !by_name.contains_key(left_out));
    let tied: Vec<_> =
        missing.filter_map(|(left_out, kept)| Some((left_out, (*by_name.get(&kept)?).clone()))).collect();
    tensors.extend(tied);
}

/// Where one tensor's bytes are, in the buffer and in a shard.
struct Span {
    offset: usize,
    size: usize,
    shard: usize,
    position: u64,
}

/// A span for each of the shards' entries, and the size of the buffer.
fn lay_out(shards: &[Shard]) -> (Vec<Span>, usize) {
    let (mut spans, mut offset) = (Vec::new(), 0usize);
    for (shard, Shard { entries, .. }) in shards.iter().enumerate() {
        for entry in entries {
            let size = entry.layout.size();
            spans.push(Span { offset, size, shard, position: entry.position });
            offset = offset.saturating_add(size.next_multiple_of(ALIGNMENT));
        }
    }
    (spans, offset)
}

struct Plan {
    shards: Vec<Shard>,
    spans: Vec<Span>,
}

/// One thread's. It keeps one shard open, so that any number of them take few descriptors.
struct Reader {
    plan: Arc<Plan>,
    open: Option<(usize, File)>,
}

/// Bytes that follow each other in a shard, and the places that they go to. One call reads many small tensors.
#[derive(Default)]
struct Run<'a> {
    shard: usize,
    start: u64,
    end: u64,
    parts: Vec<IoSliceMut<'a>>,
}

impl Contents for Reader {
    type Error = Error;

    fn read(&mut self, mut offset: usize, mut bytes: &mut [u8]) -> Result<()> {
        let (plan, end) = (self.plan.clone(), offset + bytes.len());
        let first = plan.spans.partition_point(|span| span.offset + span.size <= offset);
        let mut run = Run::default();
        for span in
            plan.spans[first..].iter().take_while(|span| span.offset < end).filter(|span| span.size > 0)
        {
            let (from, to) = (span.offset.max(offset), (span.offset + span.size).min(end));
            let (padding, rest) = bytes.split_at_mut(from - offset);
            let (part, rest) = rest.split_at_mut(to - from);
            padding.fill(0);
            let position = span.position + (from - span.offset) as u64;
            if (span.shard, position) != (run.shard, run.end) {
                self.read_run(run)?;
                run = Run { shard: span.shard, start: position, end: position, parts: Vec::new() };
            }
            run.end += part.len() as u64;
            run.parts.push(IoSliceMut::new(part));
            (offset, bytes) = (to, rest);
        }
        bytes.fill(0);
        self.read_run(run)
    }
}

impl Reader {
    fn read_run(&mut self, Run { shard, start, mut parts, .. }: Run<'_>) -> Result<()> {
        if parts.is_empty() {
            return Ok(());
        }
        let path = &self.plan.shards[shard].path;
        let file = match self.open.take().filter(|(open, _)| *open == shard) {
            Some((_, file)) => file,
            None => open_regular(path)?.0,
        };
        read_exactly(&file, &mut parts, start).to_file("read", path)?;
        self.open = Some((shard, file));
        Ok(())
    }
}

fn read_exactly(file: &File, mut parts: &mut [IoSliceMut<'_>], mut position: u64) -> io::Result<()> {
    while !parts.is_empty() {
        let count = rustix::io::retry_on_intr(|| rustix::io::preadv(file, parts, position))?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        IoSliceMut::advance_slices(&mut parts, count);
        position += count as u64;
    }
    Ok(())
}
