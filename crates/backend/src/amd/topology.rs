//! The processors that amdkfd lists. Reading its files is far quicker than starting AMD's runtime.

use std::{fs, io};

const NODES: &str = "/sys/devices/virtual/kfd/kfd/topology/nodes";

/// A GPU, or one of the host's processors.
pub struct AmdNode {
    /// amdkfd's for a GPU, and else 0.
    pub(super) id: u32,
    properties: String,
}

impl AmdNode {
    /// Those that this process may use. A container is denied the GPUs that it was not given.
    pub fn all() -> impl Iterator<Item = Self> {
        let read = |node: usize| -> io::Result<Self> {
            let file = |name| fs::read_to_string(format!("{NODES}/{node}/{name}"));
            Ok(Self { id: file("gpu_id")?.trim().parse().unwrap_or(0), properties: file("properties")? })
        };
        let nodes = (0..1024).map(read);
        nodes
            .take_while(|node| !matches!(node, Err(error) if error.kind() == io::ErrorKind::NotFound))
            .flatten()
    }

    /// Such as `gfx_target_version`.
    pub fn property(&self, name: &str) -> Option<u32> {
        self.properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }
}
