//! `hipshare serve`: loads safetensors files into one buffer, publishes it, and holds it.

mod files;
mod header;

use std::collections::HashMap;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use header::Shard;
use hipshare::{DType, Device, Layout, Pool, Tensor, TensorSet};
use hipshare_compiler::Result;
use hipshare_os::Context;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::refused;

/// Tensors start where a GPU allocator would put them, so that libraries choose the same kernels for them.
const ALIGNMENT: usize = 256;
const CHUNK: usize = 8 << 20;
const FOR_EVER: Duration = Duration::MAX;

#[derive(clap::Args)]
pub struct Options {
    /// .safetensors files, the .index.json of sharded ones, or a folder of them
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The name that workers attach to
    #[arg(long)]
    name: String,
    /// The device to load onto
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
}

pub fn main(Options { files, name, device }: Options) -> Result<()> {
    let began = Instant::now();
    let shards = files::read(&files)?;
    let device = Device::new(device).map_err(refused)?;
    let (set, size) = load(&shards, &name, device)?;
    drop(shards);
    // These are caught so that this process ends in order, and leaves nothing behind.
    let mut signals = Signals::new([SIGINT, SIGTERM]).to("catch signals")?;
    crate::show(&format!(
        "serving {name:?}, version {}: {}, {} on {} device {}, loaded in {:.1} s; Ctrl-C stops\n",
        set.version(),
        crate::counted(set.len(), "tensor"),
        crate::readable_size(size),
        device.backend(),
        device.index(),
        began.elapsed().as_secs_f64()
    ))?;
    signals.forever().next();
    Ok(())
}

/// Publishes the shards' tensors, and returns the set with its size in bytes.
fn load(shards: &[Shard], name: &str, device: Device) -> Result<(TensorSet, usize)> {
    let sizes = || shards.iter().flat_map(|shard| &shard.entries).map(|entry| entry.layout.size());
    let room = sizes().map(|size| size.next_multiple_of(ALIGNMENT)).fold(0, usize::saturating_add);
    let buffer = Pool::new(device).and_then(|pool| pool.allocate(room)).map_err(refused)?;
    let total = sizes().sum();
    let (progress, mut chunk) = (progress_bar(total), vec![0; CHUNK.min(room)]);
    let (mut tensors, mut place) = (Vec::<(&str, Tensor)>::new(), 0);
    for shard in shards {
        let file = shard.open()?;
        for entry in &shard.entries {
            let size = entry.layout.size();
            for done in (0..size).step_by(CHUNK) {
                let bytes = &mut chunk[..CHUNK.min(size - done)];
                file.read_exact_at(bytes, entry.position + done as u64).to_file("read", &shard.path)?;
                let part = Layout::contiguous(DType::U8, &[bytes.len()]).map(|part| part.at(place + done));
                part.and_then(|part| buffer.view(part)?.write(bytes, FOR_EVER)).map_err(refused)?;
                progress.inc(bytes.len() as u64);
            }
            tensors.push((&entry.name, buffer.view(entry.layout.clone().at(place)).map_err(refused)?));
            place += size.next_multiple_of(ALIGNMENT);
        }
        shard.check_unchanged(&file)?;
    }
    let mut places: HashMap<&str, usize> = tensors.iter().map(|(name, _)| *name).zip(0..).collect();
    for (alias, original) in shards.iter().flat_map(|shard| &shard.aliases) {
        if let (None, Some(&place)) = (places.get(&**alias), places.get(&**original)) {
            places.insert(alias, place);
            tensors.push((alias, tensors[place].1.clone()));
        }
    }
    Ok((hipshare::publish_in_place(name, &tensors, FOR_EVER).map_err(refused)?, total))
}

/// A bar on standard error, if that is a terminal. It erases itself when it is dropped.
fn progress_bar(total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:30}] {bytes} of {total_bytes}, {bytes_per_sec}");
    ProgressBar::new(total as u64).with_style(style.expect("the template is valid").progress_chars("# "))
}
