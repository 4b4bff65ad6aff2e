//! A listing as people read it.

mod details;

use hipshare_runtime::report::{Amount, HeapKind, Memory, WaitKind};

use super::listing::*;
use super::table::Table;
use super::words::*;
use crate::counted;

/// Without `--verbose`: how many characters of a command or a name, and how many processes of a list.
const LONGEST: usize = 48;
const MOST_PARTIES: usize = 6;

pub fn render(listing: &Listing, verbose: bool) -> String {
    let view = View { listing, verbose };
    let mut tables = vec![view.processes(), view.memory(), view.holds(), view.orphans()];
    tables.extend([view.shared_virtual_memory(), view.sets(), view.channels(), view.queues(), view.waits()]);
    if verbose {
        tables.extend([view.blocks(), view.handles(), view.devices()]);
    }
    let errors = listing.processes.iter().filter_map(|process| {
        Some(format!("{}: {}\n", party(&process.party), process.error.as_ref()?.escape_debug()))
    });
    tables.into_iter().filter_map(Table::text).chain(errors).collect::<Vec<_>>().join("\n")
}

struct View<'a> {
    listing: &'a Listing,
    verbose: bool,
}

impl View<'_> {
    /// The pid and the memory of each runtime that answered.
    fn answers(&self) -> impl Iterator<Item = (String, &Memory)> {
        self.listing
            .processes
            .iter()
            .filter_map(|process| Some((pid(&process.party), process.memory.as_ref()?)))
    }

    fn processes(&self) -> Table {
        let headings = &[
            ">PID",
            "STATE",
            "BACKEND",
            "DEVICES",
            ">LIVE",
            ">RESERVED",
            ">KEPT",
            ">IMPORTED",
            ">HOST",
            "COMMAND",
        ];
        let mut table = Table::new("Processes", headings);
        for process in &self.listing.processes {
            let devices =
                process.devices.as_ref().map(|used| list(used.iter().map(|it| it.index.to_string()), ","));
            let total = |pick: fn(&Totals) -> usize| or_unknown(process.totals.as_ref().map(pick).map(bytes));
            table.add([
                pid(&process.party),
                state(process.party.state).into(),
                process.backend.clone(),
                or_unknown(devices),
                total(|totals| totals.live_bytes),
                total(|totals| totals.reserved_bytes),
                total(|totals| totals.kept_bytes),
                total(|totals| totals.imported_bytes),
                total(|totals| totals.host_bytes),
                self.clip(list(process.command.iter().map(|argument| word(argument)), " ")),
            ]);
        }
        table
    }

    fn memory(&self) -> Table {
        let headings = &[">PID", "WHAT", ">DEVICE", ">LIVE", ">RESERVED", ">KEPT", ">BLOCKS", "NOTE"];
        let mut table = Table::new("Memory", headings);
        for (pid, memory) in self.answers() {
            for heap in memory.heaps.iter().filter(|heap| self.shows(heap.kind)) {
                let pending = Some(heap.pending_bytes).filter(|&size| size > 0);
                table.add([
                    pid.clone(),
                    heap_name(heap.kind, heap.number),
                    location(heap.device, heap.node),
                    bytes(heap.live_bytes),
                    bytes(heap.reserved_bytes),
                    bytes(heap.kept_bytes),
                    heap.blocks.len().to_string(),
                    pending.map(|size| format!("{} freed and pending", bytes(size))).unwrap_or_default(),
                ]);
            }
            let mut add = |what: &str, live: String, reserved: String, note: String| {
                table.add([
                    pid.clone(),
                    what.into(),
                    NONE.into(),
                    live,
                    reserved,
                    NONE.into(),
                    NONE.into(),
                    note,
                ])
            };
            let mut add_locked =
                |what| add(what, UNKNOWN.into(), UNKNOWN.into(), "busy in a long call".into());
            memory.virtual_memory.is_none().then(|| add_locked("virtual memory"));
            memory.graphs.is_none().then(|| add_locked("graphs"));
            if let Some(it) =
                memory.virtual_memory.as_ref().filter(|it| it.reservations.count + it.handles.len() > 0)
            {
                let (handles, mappings) = (it.created.count + it.imported.count, it.mappings.count);
                let (handles, mappings) = (counted(handles, "handle"), counted(mappings, "mapping"));
                let note = format!("{handles}, {mappings}, {} imported", bytes(it.imported.bytes));
                add("virtual memory", bytes(it.created.bytes), bytes(it.created.bytes), note);
            }
            if let Some(graphs) = memory.graphs.as_ref().filter(|graphs| graphs.reserved_bytes > 0) {
                add("graphs", bytes(graphs.live_bytes), bytes(graphs.reserved_bytes), String::new());
            }
            for (what, amount, noun, remark) in [
                ("pinned", &memory.pinned, "allocation", ""),
                ("registered", &memory.registered, "range", ""),
                ("managed", &memory.managed, "allocation", ""),
                ("code", &memory.modules, "module", ""),
                ("unopened", &memory.unopened, "tensor", " sent and not yet opened"),
            ] {
                if amount.count > 0 {
                    add(what, bytes(amount.bytes), NONE.into(), counted(amount.count, noun) + remark);
                }
            }
        }
        table
    }

    fn holds(&self) -> Table {
        let mut table = Table::new("Holds", &["HOLDER", "OWNER", "HEAP", ">ALLOCATIONS", ">HELD", ">KEPT"]);
        let size = |amount: &Option<Amount>| or_unknown(amount.as_ref().map(|amount| bytes(amount.bytes)));
        for hold in self.listing.holds.iter().filter(|hold| self.shows(hold.heap.kind)) {
            let count = or_unknown(hold.held.as_ref().map(|held| held.count.to_string()));
            let heap = heap_name(hold.heap.kind, hold.heap.number);
            table.add([
                party(&hold.holder),
                party(&hold.owner),
                heap,
                count,
                size(&hold.held),
                size(&hold.kept),
            ]);
        }
        table
    }

    fn orphans(&self) -> Table {
        let mut table =
            Table::new("Memory of dead owners", &["OWNER", "HEAP", ">RESERVED", ">BLOCKS", "KEPT BY"]);
        for Orphan { owner, heap, reserved, holders } in &self.listing.orphans {
            if self.shows(heap.kind) {
                let (heap, blocks) = (heap_name(heap.kind, heap.number), reserved.count.to_string());
                table.add([
                    party(owner),
                    heap,
                    bytes(reserved.bytes),
                    blocks,
                    self.some(holders.iter().map(party)),
                ]);
            }
        }
        table
    }

    fn shared_virtual_memory(&self) -> Table {
        let mut table = Table::new("Shared virtual memory", &["CREATOR", ">PIECES", ">SIZE", "IMPORTED BY"]);
        let have_same_holders = |one: &SharedMemory, other: &SharedMemory| {
            one.creator == other.creator && one.importers == other.importers
        };
        for pieces in self.listing.virtual_memory.chunk_by(have_same_holders) {
            let size = pieces.iter().try_fold(0usize, |sum, piece| Some(sum.saturating_add(piece.bytes?)));
            table.add([
                pieces[0].creator.as_ref().map_or("(dead, stopped or done with it)".into(), party),
                pieces.len().to_string(),
                or_unknown(size.map(bytes)),
                self.some(pieces[0].importers.iter().map(party)),
            ]);
        }
        table
    }

    fn sets(&self) -> Table {
        let mut table =
            Table::new("Sets", &["NAME", ">VERSION", ">TENSORS", ">SIZE", "PUBLISHER", "ATTACHED"]);
        for set in &self.listing.sets {
            table.add([
                self.clip(word(&set.name)),
                set.version.to_string(),
                set.tensors.to_string(),
                bytes(set.bytes),
                set.publisher.as_ref().map_or(NONE.into(), party),
                self.some(set.attached.iter().map(party)),
            ]);
        }
        table
    }

    fn channels(&self) -> Table {
        let mut table =
            Table::new("Channels", &["NAME", "SENDER", ">SENT", ">BACKLOG", ">SIZE", "SUBSCRIBERS"]);
        for Channel { name, sender, closed, queue, subscribers } in &self.listing.channels {
            let subscribers = subscribers.iter().map(|subscriber| match subscriber.behind {
                Some(behind @ 1..) => format!("{} {behind} behind", party(&subscriber.party)),
                _ => party(&subscriber.party),
            });
            let closed = if *closed { " (closed)" } else { "" };
            let cell = |write: fn(&Queue) -> String| or_unknown(queue.as_ref().map(write));
            table.add([
                self.clip(word(name)) + closed,
                party(sender),
                cell(|queue| queue.sent.to_string()),
                cell(|queue| format!("{} of {}", queue.backlog.count, queue.capacity)),
                cell(|queue| bytes(queue.backlog.bytes)),
                self.some(subscribers),
            ]);
        }
        table
    }

    fn queues(&self) -> Table {
        let mut table =
            Table::new("Queues", &["NAME", ">PUT", ">DEPTH", ">IN PROGRESS", ">SET ASIDE", "MEMBERS"]);
        for queue in &self.listing.queues {
            let members = queue.members.iter().map(|member| match member.taken {
                Some(taken @ 1..) => format!("{} has {taken}", party(&member.party)),
                _ => party(&member.party),
            });
            table.add([
                self.clip(word(&queue.name)),
                queue.put.to_string(),
                format!("{} of {}", queue.waiting + queue.in_progress, queue.capacity),
                queue.in_progress.to_string(),
                queue.set_aside.to_string(),
                self.some(members),
            ]);
        }
        table
    }

    fn waits(&self) -> Table {
        let mut table = Table::new("Waits", &["WAITER", "IN", ">TIME", "FOR", "ON"]);
        for wait in &self.listing.waits {
            let name = self.clip(word(wait.name.as_deref().unwrap_or_default()));
            let awaited = match wait.kind {
                WaitKind::Event => "an interprocess event".into(),
                WaitKind::Tensor => "the work on a tensor".into(),
                WaitKind::Answer => "an answer".into(),
                WaitKind::Set => format!("the set {name} to appear"),
                WaitKind::Channel => format!("the channel {name} to appear"),
                WaitKind::Frame => format!("a frame from {name}"),
                WaitKind::Room => format!("room in {name}"),
                WaitKind::Flush => format!("the flush of {name}"),
                WaitKind::Subscribers => format!("subscribers to {name}"),
                WaitKind::Version => format!("a newer version of {name}"),
                WaitKind::Followers => format!("the followers of {name}"),
                WaitKind::Builder => format!("the building of {name}"),
                WaitKind::Item => format!("an item from {name}"),
                WaitKind::QueueRoom => format!("room in the queue {name}"),
                WaitKind::Join => format!("the last item of {name}"),
                WaitKind::Other => UNKNOWN.into(),
            };
            let thread = wait.thread.map(|thread| format!("thread {thread}"));
            let place = or_unknown(wait.stream.map(|stream| format!("stream {stream}")).or(thread));
            table.add([
                party(&wait.waiter),
                place,
                time(wait.seconds),
                awaited,
                self.some(wait.on.iter().map(party)),
            ]);
        }
        table
    }

    fn shows(&self, kind: HeapKind) -> bool {
        self.verbose || kind != HeapKind::Events
    }

    fn clip(&self, text: String) -> String {
        match text.char_indices().nth(LONGEST) {
            Some((end, _)) if !self.verbose => format!("{}...", &text[..end]),
            _ => text,
        }
    }

    /// A list of processes, in which those that did not answer, or lag, are never left out.
    fn some(&self, parties: impl Iterator<Item = String>) -> String {
        let mut shown: Vec<_> = parties.collect();
        let (all, mut plain) = (shown.len(), 0);
        shown.retain(|party| {
            let is_plain = !party.ends_with(')') && !party.ends_with(" behind");
            plain += usize::from(is_plain);
            self.verbose || !is_plain || plain <= MOST_PARTIES
        });
        let more = (shown.len() < all).then(|| format!("and {} more", all - shown.len()));
        list(shown.into_iter().chain(more), ", ")
    }
}
