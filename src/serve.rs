//! `hipshare serve`: loads safetensors files, publishes them, and holds them.

use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use hipshare::binding::{Host, Keeper, interruptible};
use hipshare::{Device, TensorSet};
use hipshare_compiler::{Error, Result};
use hipshare_os::Context;
use hipshare_weights::Checkpoint;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::refused;

const ENDINGS: [i32; 2] = [SIGINT, SIGTERM];
/// How long a signal or a release may go unnoticed.
const NAP: Duration = Duration::from_millis(50);

/// Which of those has come, or 0.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static UNTIL_SIGNAL: Host = Host { unlocked: |slow| slow(), is_interrupted: || SIGNAL.load(SeqCst) != 0 };

#[derive(clap::Args)]
pub struct Options {
    /// A model's folder, .safetensors files, or the .index.json of sharded ones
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
    let checkpoint = Checkpoint::read(&files).map_err(|error| refused(format!("{error}{}", hint(&files))))?;
    let (device, size) = (Device::new(device).map_err(refused)?, checkpoint.size());
    let (keeper, set) = until_signal(|| load(checkpoint, &name, device))?;
    crate::show(&format!(
        "serving {name:?}, version {}: {}, {} on {} device {}, loaded in {:.1} s; Ctrl-C stops\n",
        set.version(),
        crate::counted(set.len(), "tensor"),
        crate::readable_size(size),
        device.backend(),
        device.index(),
        began.elapsed().as_secs_f64()
    ))?;
    while SIGNAL.load(SeqCst) == 0 && !keeper.is_released() {
        std::thread::sleep(NAP);
    }
    // Whoever has released it waits for the keeper.
    drop((set, keeper));
    Ok(())
}

/// For a path that may be meant as a model on the Hub.
fn hint(files: &[PathBuf]) -> &'static str {
    match files {
        [path]
            if path.is_relative() && path.components().count() == 2 && !path.with_file_name(".").exists() =>
        {
            "; for a model on the Hugging Face Hub, give its downloaded folder, or use hipshare.serve in Python"
        }
        _ => "",
    }
}

/// Makes calls that end early if a signal comes. The signals stay caught, so that this process ends in order, and
/// leaves nothing behind.
fn until_signal<T>(calls: impl FnOnce() -> hipshare_weights::Result<T>) -> Result<T> {
    for signal in ENDINGS {
        signal_hook::flag::register_usize(signal, SIGNAL.clone(), signal as usize).to("catch signals")?;
    }
    UNTIL_SIGNAL.run(calls).map_err(|error| match SIGNAL.load(SeqCst) {
        0 => refused(error),
        signal => Error::Interrupted(signal as i32),
    })
}

fn load(checkpoint: Checkpoint, name: &str, device: Device) -> hipshare_weights::Result<(Keeper, TensorSet)> {
    let size = checkpoint.size();
    let bar = progress_bar(size);
    let progress = |fraction| bar.set_position((fraction * size as f64) as u64);
    let loaded = interruptible(|| Ok(checkpoint.load(device, progress)))??;
    let keeper = interruptible(|| Keeper::new(&[name], Duration::MAX))?;
    Ok((keeper, loaded.publish(name, Duration::MAX)?))
}

/// A bar on standard error, if that is a terminal. It erases itself when it is dropped.
fn progress_bar(total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:30}] {bytes} of {total_bytes}, {bytes_per_sec}");
    ProgressBar::new(total as u64).with_style(style.expect("the template is valid").progress_chars("# "))
}
