//! What the environment says.

use std::env;

use crate::{Result, bail, error};

/// The runtime's adjustable behaviour.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How many bytes of wholly free blocks each device's `hipMalloc` heap keeps.
    pub malloc_cache: usize,
    /// Whether the IPC handle of an interior pointer names its allocation's base, as in HIP 7.
    pub interior_means_base: bool,
    /// How many of a device's free bytes it does not report.
    pub hidden_free: usize,
    /// Whether no two allocations share a page, so that each can be guarded.
    pub separate_pages: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { malloc_cache: 256 << 20, interior_means_base: false, hidden_free: 0, separate_pages: false }
    }
}

impl Settings {
    /// Reads `HIPSHARE_MALLOC_CACHE`, `HIPSHARE_IPC_INTERIOR` and `HIP_HIDDEN_FREE_MEM`.
    pub fn from_environment() -> Result<Self> {
        let mut settings = Self::default();
        if let Some(text) = variable("HIPSHARE_MALLOC_CACHE") {
            settings.malloc_cache = hipshare_os::parse_size(&text).ok_or_else(|| {
                error!(
                    InvalidValue,
                    "HIPSHARE_MALLOC_CACHE={text:?} is not a size; write it like 0, 512M or 4GiB"
                )
            })?;
        }
        match variable("HIPSHARE_IPC_INTERIOR").as_deref() {
            None | Some("error") => {}
            Some("base") => settings.interior_means_base = true,
            Some(text) => bail!(InvalidValue, "HIPSHARE_IPC_INTERIOR={text:?} is neither `base` nor `error`"),
        }
        if let Some(text) = variable("HIP_HIDDEN_FREE_MEM") {
            let bad = |_| error!(InvalidValue, "HIP_HIDDEN_FREE_MEM={text:?} is not a number of MiB");
            settings.hidden_free = text.trim().parse::<usize>().map_err(bad)?.saturating_mul(1 << 20);
        }
        Ok(settings)
    }
}

/// The value of an environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}
