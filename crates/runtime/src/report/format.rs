//! What a runtime says of itself. It has no token, secret or descriptor.
//!
//! A field may be added without a new version: readers skip what they do not know, and default what is
//! missing. `hipshare ps --json` prints [`Memory`] and [`ImportedBlock`] as they are.

pub use hipshare_ipc::Who;
use serde::{Deserialize, Serialize};

/// The version of [`Report`].
pub const VERSION: u32 = 1;

/// Declares structs of plain data.
macro_rules! records {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }
    )*};
}

records! {
    /// One runtime's answer.
    Report {
        version: u32,
        /// Which library the runtime is in.
        api: String,
        command: Vec<String>,
        /// Those that it has used.
        devices: Vec<Device>,
        memory: Memory,
        holders: Vec<Holder>,
        imports: Vec<Import>,
        sets: Vec<Set>,
        channels: Vec<Channel>,
        subscriptions: Vec<Subscription>,
        queues: Vec<Queue>,
        waits: Vec<Wait>,
        /// The names of those that others' waits may be for.
        sockets: Vec<String>,
    }

    Device {
        index: usize,
        name: String,
        uuid: String,
    }

    /// All but what is imported from other processes' heaps.
    Memory {
        heaps: Vec<Heap>,
        /// `None` if a long call kept its tables locked. So for `graphs`.
        virtual_memory: Option<VirtualMemory>,
        graphs: Option<GraphMemory>,
        pinned: Amount,
        registered: Amount,
        managed: Amount,
        /// Code objects that are loaded, or that queued work keeps so.
        modules: Amount,
        /// Tensors that were sent as bytes, and are kept until those are opened.
        unopened: Amount,
    }

    Amount {
        count: usize,
        bytes: usize,
    }

    Heap {
        kind: HeapKind,
        /// Tells a process's pools apart. Other heaps have none.
        number: Option<usize>,
        /// The name by which other processes know it, once it has been shared.
        id: Option<String>,
        /// `None` on the host, where it may have a NUMA node.
        device: Option<usize>,
        node: Option<u32>,
        live_bytes: usize,
        reserved_bytes: usize,
        /// Freed here, and held by a living importer.
        kept_bytes: usize,
        /// Freed here, and waiting for a stream, a graph or a dead importer's device.
        pending_bytes: usize,
        blocks: Vec<Block>,
    }

    Block {
        index: u32,
        bytes: usize,
        /// Live, kept and pending.
        allocations: usize,
        kept_bytes: usize,
        shared: bool,
    }

    VirtualMemory {
        reservations: Amount,
        created: Amount,
        /// The part of that which is the host's memory.
        created_on_host: Amount,
        imported: Amount,
        mappings: Amount,
        /// The first [`MOST_LISTED`].
        handles: Vec<Physical>,
    }

    Physical {
        /// As for a heap.
        device: Option<usize>,
        node: Option<u32>,
        /// On cuda, unknown for an import that is not mapped.
        bytes: Option<usize>,
        exported: bool,
        imported: bool,
        /// Whether only its mappings keep it.
        released: bool,
        /// The addresses of the first [`MOST_LISTED`] mappings.
        mapped_at: Vec<String>,
        /// If it is shared: names of which every handle for the same memory, in any process, has one too.
        ids: Vec<String>,
    }

    GraphMemory {
        live_bytes: usize,
        reserved_bytes: usize,
    }

    /// A living importer of one of our heaps, as the ledger has it.
    Holder {
        heap: String,
        seat: usize,
        who: Who,
        held: Amount,
        /// The part that we have freed.
        kept: Amount,
    }

    /// Another process's heap.
    Import {
        heap: String,
        kind: HeapKind,
        device: Option<usize>,
        seat: usize,
        owner: Who,
        /// Whether the owner has died, or has finished with the heap.
        abandoned: bool,
        held: Amount,
        blocks: Vec<ImportedBlock>,
        /// The seat of each living importer, if it is abandoned.
        importers: Vec<(usize, Who)>,
    }

    ImportedBlock {
        index: u32,
        bytes: usize,
        /// How many of its allocations are held.
        allocations: usize,
        /// If not, it is a dead owner's, and the pool's descriptor keeps it.
        mapped: bool,
    }

    /// A version of a published set that is held.
    Set {
        name: String,
        version: u64,
        /// The names of its holders' sockets.
        holders: Vec<String>,
        published: bool,
        tensors: usize,
        bytes: usize,
    }

    /// A channel's sending end.
    Channel {
        name: String,
        capacity: usize,
        drops_oldest: bool,
        closed: bool,
        sent: u64,
        /// The frames that are kept for subscribers.
        backlog: Amount,
        subscribers: Vec<Subscriber>,
    }

    Subscriber {
        seat: usize,
        who: Who,
        /// How many frames have been sent since the last that it took.
        behind: u64,
    }

    /// A channel's receiving end.
    Subscription {
        name: String,
        seat: usize,
        sender: Who,
        /// Whether the sender has died, or has finished with the channel.
        abandoned: bool,
    }

    /// A work queue that the process has a part in.
    Queue {
        name: String,
        /// Tells it from others of that name, in other networks or folders.
        id: u64,
        /// The names of its members' sockets.
        members: Vec<String>,
        capacity: usize,
        max_attempts: u32,
        put: u64,
        waiting: usize,
        in_progress: usize,
        set_aside: usize,
        /// How many of those in progress this process has.
        taken: usize,
        /// The items that this process has put, and keeps the memory of.
        kept: Amount,
    }

    Wait {
        kind: WaitKind,
        /// Of the set, the channel or the queue.
        name: Option<String>,
        /// The thread or the stream that waits.
        thread: Option<u32>,
        stream: Option<u32>,
        /// Empty for a channel's waits, since its ends say who the others are.
        on: Vec<Who>,
        /// The starts of the names of sockets, if the wait is for those who listen there.
        sockets: Vec<String>,
        seconds: f64,
    }
}

/// How many virtual-memory handles, and how many mappings, a report lists. It counts all.
pub const MOST_LISTED: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HeapKind {
    Malloc,
    Events,
    DefaultPool,
    Pool,
    DestroyedPool,
    /// To an importer, any heap that it reached that way.
    IpcHandles,
    /// From a later release.
    #[default]
    #[serde(other)]
    Other,
}

/// What is waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    /// The record of an interprocess event.
    Event,
    /// The sender's work on a tensor.
    Tensor,
    /// An answer to a request for a set, a channel, a pool or an IPC handle's block.
    Answer,
    /// A set or a channel with a name that nobody has.
    Set,
    Channel,
    /// A channel's next frame, room for one, the taking of the last, or enough subscribers.
    Frame,
    Room,
    Flush,
    Subscribers,
    /// A set's next version, its followers, or the process that is making its first.
    Version,
    Followers,
    Builder,
    /// A work queue's next item, room for one, or the end of the last.
    Item,
    QueueRoom,
    Join,
    /// From a later release.
    #[default]
    #[serde(other)]
    Other,
}

impl Amount {
    /// Counts one thing of this size.
    pub fn add(&mut self, bytes: usize) {
        *self += &Self { count: 1, bytes };
    }
}

impl std::ops::AddAssign<&Self> for Amount {
    fn add_assign(&mut self, other: &Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl FromIterator<usize> for Amount {
    fn from_iter<Sizes: IntoIterator<Item = usize>>(sizes: Sizes) -> Self {
        let mut amount = Self::default();
        sizes.into_iter().for_each(|size| amount.add(size));
        amount
    }
}

/// A heap's name as reports have it: JSON's numbers are too short.
pub(crate) fn heap_id(id: hipshare_ipc::HeapId) -> String {
    format!("{id:016x}")
}
