//! What a capture hands to the part that builds its graph.

use hipshare_backend::{Access, Address, Work};

use super::Capturable;
use crate::Result;
use crate::handle::{EventHandle, GraphHandle};

/// Memory that each launch of a graph allocates.
#[derive(Clone, Debug)]
pub struct GraphAllocation {
    pub device: usize,
    pub size: usize,
    /// The devices that can use it, in order, its own among them.
    pub access: Vec<(usize, Access)>,
    /// The same at every launch. It is 0 until the node is in a graph.
    pub address: Address,
}

/// What a node does.
#[derive(Clone)]
pub enum Action {
    /// What a back end takes. A copy of no bytes is [`Work::Nothing`].
    Work(Work),
    /// A graph. A node has a clone of its own.
    Child(GraphHandle),
    Record(EventHandle),
    Wait(EventHandle),
    Allocate(GraphAllocation),
    Free(Address),
}

/// Keeps the graphs that captures fill.
pub(crate) trait GraphBuilder: Sync {
    /// Adds a node after a capturing stream's earlier ones. Work has been checked. An allocation gets its address.
    fn add(&'static self, stream: &Capturable, action: Action) -> Result<Address>;
    /// Destroys the graph of a capture that will never end.
    fn discard(&'static self, graph: GraphHandle);
}
