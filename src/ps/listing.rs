//! What `hipshare ps` has found. `--json` prints it as it is, and docs/ps.md describes it.

use hipshare_runtime::report::{Amount, Device, HeapKind, ImportedBlock, Memory, WaitKind};
use serde::Serialize;

/// Raised when a field goes or changes its meaning, and not when one is added.
pub const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Listing {
    pub version: u32,
    /// Seconds since 1970.
    pub time: f64,
    pub processes: Vec<Process>,
    pub holds: Vec<Hold>,
    pub orphans: Vec<Orphan>,
    pub virtual_memory: Vec<SharedMemory>,
    pub sets: Vec<Set>,
    pub channels: Vec<Channel>,
    pub queues: Vec<WorkQueue>,
    pub waits: Vec<Wait>,
}

/// A process, as far as it can be told who it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Party {
    /// In the namespace of this command.
    pub pid: Option<u32>,
    pub name: Option<String>,
    pub state: State,
    /// Its pid in another namespace, if that is all there is or what it calls itself.
    pub foreign: Option<ForeignPid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ForeignPid {
    pub namespace: u64,
    pub pid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It answered.
    Running,
    /// By a signal or a debugger.
    Stopped,
    /// It listens, and gave no answer that could be used.
    Silent,
    /// It lives and does not listen here.
    Unlisted,
    OtherUser,
    /// It lives where it cannot be seen.
    Unidentified,
    Dead,
}

/// One runtime. Only the first three fields are known without an answer.
#[derive(Serialize)]
pub struct Process {
    #[serde(flatten)]
    pub party: Party,
    pub command: Vec<String>,
    pub backend: String,
    /// Why its answer could not be used.
    pub error: Option<String>,
    pub api: Option<String>,
    pub devices: Option<Vec<Device>>,
    pub totals: Option<Totals>,
    pub memory: Option<Memory>,
}

#[derive(Default, Serialize)]
pub struct Totals {
    pub live_bytes: usize,
    pub reserved_bytes: usize,
    pub kept_bytes: usize,
    pub imported_bytes: usize,
    pub host_bytes: usize,
}

/// A heap, as others than its owner refer to it.
#[derive(Clone, Serialize)]
pub struct HeapName {
    pub id: String,
    pub kind: HeapKind,
    pub number: Option<usize>,
}

/// What one importer has of one heap.
#[derive(Serialize)]
pub struct Hold {
    pub holder: Party,
    pub owner: Party,
    pub heap: HeapName,
    /// `None` if neither answered.
    pub held: Option<Amount>,
    /// The part that the owner has freed or has died with. `None` if there is nobody to say.
    pub kept: Option<Amount>,
    /// `None` if the holder did not answer.
    pub blocks: Option<Vec<ImportedBlock>>,
}

/// A dead owner's heap.
#[derive(Serialize)]
pub struct Orphan {
    pub owner: Party,
    pub heap: HeapName,
    /// The blocks that importers keep, each counted once.
    pub reserved: Amount,
    pub holders: Vec<Party>,
}

/// A piece of virtual memory that has been imported.
#[derive(Default, Serialize)]
pub struct SharedMemory {
    pub bytes: Option<usize>,
    /// While it has a handle or a mapping, and answers.
    pub creator: Option<Party>,
    pub importers: Vec<Party>,
}

#[derive(Serialize)]
pub struct Set {
    pub name: String,
    pub version: u64,
    pub tensors: usize,
    pub bytes: usize,
    /// While it holds the set and answers.
    pub publisher: Option<Party>,
    /// The other holders.
    pub attached: Vec<Party>,
}

#[derive(Serialize)]
pub struct Channel {
    pub name: String,
    pub sender: Party,
    /// Whether no more frames will be sent.
    pub closed: bool,
    /// `None` unless the sender answered, and still has the channel.
    pub queue: Option<Queue>,
    pub subscribers: Vec<Subscriber>,
}

#[derive(Serialize)]
pub struct Queue {
    pub capacity: usize,
    pub drops_oldest: bool,
    pub sent: u64,
    pub backlog: Amount,
}

#[derive(Serialize)]
pub struct Subscriber {
    #[serde(flatten)]
    pub party: Party,
    pub behind: Option<u64>,
}

#[derive(Serialize)]
pub struct WorkQueue {
    pub name: String,
    pub capacity: usize,
    pub max_attempts: u32,
    pub put: u64,
    pub waiting: usize,
    pub in_progress: usize,
    pub set_aside: usize,
    pub members: Vec<Member>,
}

#[derive(Serialize)]
pub struct Member {
    #[serde(flatten)]
    pub party: Party,
    /// `None` unless it answered. So for `kept`.
    pub taken: Option<usize>,
    pub kept: Option<Amount>,
}

#[derive(Serialize)]
pub struct Wait {
    pub waiter: Party,
    pub thread: Option<u32>,
    pub stream: Option<u32>,
    pub kind: WaitKind,
    pub name: Option<String>,
    pub on: Vec<Party>,
    pub seconds: f64,
}

impl Listing {
    /// Leaves these processes, and whatever one of them has a part in.
    pub fn narrow(&mut self, pids: &[u32]) {
        let chosen = |party: &Party| party.pid.is_some_and(|pid| pids.contains(&pid));
        self.processes.retain(|process| chosen(&process.party));
        self.holds.retain(|hold| chosen(&hold.holder) || chosen(&hold.owner));
        self.orphans.retain(|orphan| orphan.holders.iter().chain([&orphan.owner]).any(chosen));
        self.virtual_memory.retain(|piece| piece.importers.iter().chain(&piece.creator).any(chosen));
        self.sets.retain(|set| set.attached.iter().chain(&set.publisher).any(chosen));
        self.channels.retain(|channel| {
            channel
                .subscribers
                .iter()
                .map(|subscriber| &subscriber.party)
                .chain([&channel.sender])
                .any(chosen)
        });
        self.queues.retain(|queue| queue.members.iter().any(|member| chosen(&member.party)));
        self.waits.retain(|wait| wait.on.iter().chain([&wait.waiter]).any(chosen));
    }

    pub fn is_empty(&self) -> bool {
        self.processes.len() + self.holds.len() + self.channels.len() + self.queues.len() + self.waits.len()
            == 0
    }
}
