//! A kernel node's attributes. They are checked and kept, and only `cooperative` has an effect.

use hipshare_backend::{Address, Work};

use super::{Graphs, NodeKind, Task};
use crate::capture::Action;
use crate::handle::NodeHandle;
use crate::{Result, ensure};

/// How long accessed memory should stay in the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Residence {
    #[default]
    Normal = 0,
    Streaming = 1,
    Persisting = 2,
}

/// A range of memory, and how the cache should treat the hits and the misses in it.
#[derive(Clone, Copy, Debug, Default)]
pub struct AccessWindow {
    pub address: Address,
    pub size: usize,
    pub hit_ratio: f32,
    pub hit: Residence,
    pub miss: Residence,
}

/// All of a kernel node's attributes.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelAttributes {
    pub window: AccessWindow,
    pub cooperative: i32,
    pub priority: i32,
}

impl KernelAttributes {
    /// Those of a new node, which may have been captured from a cooperative launch.
    pub(super) fn of(task: &Task) -> Self {
        let is_cooperative =
            matches!(task.action, Action::Work(Work::Kernel { shape, .. }) if shape.cooperative);
        Self { cooperative: is_cooperative.into(), ..Self::default() }
    }
}

impl Graphs {
    /// A kernel node's attributes.
    pub fn kernel_attributes(&self, node: NodeHandle) -> Result<KernelAttributes> {
        Ok(self.store().node_of_kind(node, NodeKind::Kernel)?.attributes)
    }

    /// Changes a kernel node's attributes.
    pub fn set_kernel_attributes(&self, node: NodeHandle, attributes: KernelAttributes) -> Result<()> {
        let mut store = self.store();
        let node = store.node_of_kind(node, NodeKind::Kernel)?;
        let KernelAttributes { window: AccessWindow { size, hit_ratio, miss, .. }, priority, .. } =
            attributes;
        ensure!(
            size == 0,
            InvalidValue,
            "the largest access policy window is 0 bytes, so {size} is too many"
        );
        ensure!(
            (0.0..=1.0).contains(&hit_ratio),
            InvalidValue,
            "a hit ratio is from 0 to 1, not {hit_ratio}"
        );
        ensure!(
            miss != Residence::Persisting,
            InvalidValue,
            "misses cannot persist; make them normal or streaming"
        );
        let range = &self.devices.info(node.task.homes[0].unwrap_or(0)).priorities;
        ensure!(range.contains(&priority), InvalidValue, "a priority is in {range:?}, and {priority} is not");
        node.attributes = attributes;
        Ok(())
    }
}
