//! Puts the answers together. Either end of a hold or a channel is enough to list it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use hipshare_ipc::Who;
use hipshare_runtime::report::{self, HeapKind, Report, WaitKind};

use super::listing::*;
use super::procfs;
use super::survey::{Found, Survey};

pub fn join(survey: &Survey) -> Listing {
    let (holds, channels, queues) = (holds(survey), channels(survey), queues(survey));
    Listing {
        version: VERSION,
        time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
        processes: survey.runtimes.iter().map(|found| process(survey, found)).collect(),
        orphans: orphans(&holds),
        holds,
        virtual_memory: super::virtual_memory::link(survey),
        sets: sets(survey),
        waits: waits(survey, &channels, &queues),
        channels,
        queues,
    }
}

fn process(survey: &Survey, found: &Found) -> Process {
    let (mut party, report) = (survey.party(found.who), found.report.as_ref());
    // Its process has another runtime, which did answer.
    if report.is_none() && party.state == State::Running {
        party.state = State::Silent;
    }
    let command = found.pid.and_then(procfs::command).or_else(|| Some(report?.command.clone()));
    Process {
        party,
        command: command.unwrap_or_default(),
        backend: found.backend.clone(),
        error: found.error.clone(),
        api: report.map(|report| report.api.clone()),
        devices: report.map(|report| report.devices.clone()),
        totals: report.map(totals),
        memory: report.map(|report| report.memory.clone()),
    }
}

/// Events are left out: their memory is the host's, and is not the program's to use.
fn totals(Report { memory, imports, .. }: &Report) -> Totals {
    let all_heaps = || memory.heaps.iter().filter(|heap| heap.kind != HeapKind::Events);
    let heaps = || all_heaps().filter(|heap| heap.device.is_some());
    let host_pools = sum(all_heaps().filter(|heap| heap.device.is_none()).map(|heap| heap.reserved_bytes));
    let imports = imports.iter().filter(|import| import.kind != HeapKind::Events);
    let graphs = memory.graphs.clone().unwrap_or_default();
    let tables = memory.virtual_memory.as_ref();
    let [created, on_host, imported] =
        tables.map_or([0; 3], |it| [it.created.bytes, it.created_on_host.bytes, it.imported.bytes]);
    let created = created.saturating_sub(on_host);
    Totals {
        live_bytes: sum(heaps().map(|heap| heap.live_bytes).chain([created, graphs.live_bytes])),
        reserved_bytes: sum(heaps().map(|heap| heap.reserved_bytes).chain([created, graphs.reserved_bytes])),
        kept_bytes: sum(all_heaps().map(|heap| heap.kept_bytes)),
        imported_bytes: sum(imports.map(|import| import.held.bytes).chain([imported])),
        host_bytes: sum([
            memory.pinned.bytes,
            memory.registered.bytes,
            memory.managed.bytes,
            host_pools,
            on_host,
        ]),
    }
}

fn sum(sizes: impl IntoIterator<Item = usize>) -> usize {
    sizes.into_iter().fold(0, usize::saturating_add)
}

fn holds(survey: &Survey) -> Vec<Hold> {
    let (mut heaps, mut holds) = (BTreeMap::new(), BTreeMap::new());
    for (who, report) in survey.reports() {
        for heap in &report.memory.heaps {
            let Some(id) = &heap.id else { continue };
            heaps.insert(
                id,
                (survey.party(who), HeapName { id: id.clone(), kind: heap.kind, number: heap.number }),
            );
        }
        for holder in &report.holders {
            let Some((owner, heap)) = heaps.get(&holder.heap).cloned() else { continue };
            let (held, kept) = (Some(holder.held.clone()), Some(holder.kept.clone()));
            let hold = Hold { holder: survey.party(holder.who), owner, heap, held, kept, blocks: None };
            holds.insert((&holder.heap, holder.seat), hold);
        }
    }
    for (who, import) in
        survey.reports().flat_map(|(who, report)| report.imports.iter().map(move |it| (who, it)))
    {
        let (owner, heap) = heaps.get(&import.heap).cloned().unwrap_or_else(|| {
            // A living owner does not finish with a heap while it has a block.
            let owner = match import.abandoned {
                true => survey.departed(import.owner, !import.blocks.is_empty()),
                false => survey.party(import.owner),
            };
            (owner, HeapName { id: import.heap.clone(), kind: import.kind, number: None })
        });
        let unknown = |who| Hold {
            holder: survey.party(who),
            owner: owner.clone(),
            heap: heap.clone(),
            held: None,
            kept: None,
            blocks: None,
        };
        for &(seat, fellow) in &import.importers {
            holds.entry((&import.heap, seat)).or_insert_with(|| unknown(fellow));
        }
        let hold = holds.entry((&import.heap, import.seat)).or_insert_with(|| unknown(who));
        hold.blocks = Some(import.blocks.clone());
        hold.held.get_or_insert_with(|| import.held.clone());
        if import.abandoned {
            hold.kept = hold.held.clone();
        }
    }
    let mut holds: Vec<_> = holds.into_values().collect();
    holds.sort_by_cached_key(|hold| {
        (hold.owner.clone(), hold.heap.number, hold.heap.id.clone(), hold.holder.clone())
    });
    holds
}

fn orphans(holds: &[Hold]) -> Vec<Orphan> {
    let orphan = |holds: &[Hold]| {
        let Hold { owner, heap, .. } = holds.iter().find(|hold| hold.owner.state == State::Dead)?;
        let blocks = holds.iter().flat_map(|hold| hold.blocks.iter().flatten());
        let blocks: BTreeMap<_, _> = blocks.map(|block| (block.index, block.bytes)).collect();
        let mut holders: Vec<_> = holds.iter().map(|hold| hold.holder.clone()).collect();
        holders.dedup();
        let reserved = blocks.into_values().collect();
        Some(Orphan { owner: owner.clone(), heap: heap.clone(), reserved, holders })
    };
    let heaps = holds.chunk_by(|one, other| one.heap.id == other.heap.id);
    heaps.filter_map(orphan).filter(|orphan| orphan.reserved.count > 0).collect()
}

/// Those that listen at these sockets, and did not answer.
fn silent_at(survey: &Survey, sockets: &[String]) -> impl Iterator<Item = Party> {
    let listens = |found: &&Found| sockets.iter().any(|socket| found.sockets.contains(socket));
    survey.runtimes.iter().filter(listens).map(|found| survey.party(found.who))
}

fn sets(survey: &Survey) -> Vec<Set> {
    let mut sets = BTreeMap::new();
    for (who, report) in survey.reports() {
        for &report::Set { ref name, version, ref holders, published, tensors, bytes } in &report.sets {
            let set = sets.entry((name, version)).or_insert_with(|| Set {
                name: name.clone(),
                version,
                tensors,
                bytes,
                publisher: None,
                attached: silent_at(survey, holders).collect(),
            });
            if published {
                set.publisher = Some(survey.party(who))
            } else {
                set.attached.push(survey.party(who))
            }
        }
    }
    for set in sets.values_mut() {
        set.attached.sort();
        set.attached.dedup();
    }
    sets.into_values().collect()
}

fn channels(survey: &Survey) -> Vec<Channel> {
    let subscriptions =
        || survey.reports().flat_map(|(who, it)| it.subscriptions.iter().map(move |it| (who, it)));
    let mut channels = Vec::new();
    for (who, report) in survey.reports() {
        for channel in &report.channels {
            let subscriber = |subscriber: &report::Subscriber| {
                // A socket does not show the pid of a process in another container.
                let in_seat = |(_, it): &(Who, &report::Subscription)| {
                    subscriber.who.pid == 0
                        && !it.abandoned
                        && (&it.name, it.seat) == (&channel.name, subscriber.seat)
                };
                let who = subscriptions().find(in_seat).map_or(subscriber.who, |(who, _)| who);
                Subscriber { party: survey.party(who), behind: Some(subscriber.behind) }
            };
            let report::Channel { capacity, drops_oldest, closed, sent, .. } = *channel;
            channels.push(Channel {
                name: channel.name.clone(),
                sender: survey.party(who),
                closed,
                queue: Some(Queue { capacity, drops_oldest, sent, backlog: channel.backlog.clone() }),
                subscribers: channel.subscribers.iter().map(subscriber).collect(),
            });
        }
    }
    for (who, &report::Subscription { ref name, sender, abandoned, .. }) in subscriptions() {
        let subscriber = Subscriber { party: survey.party(who), behind: None };
        let is_answered = |channel: &Channel| channel.queue.is_some() && channel.has(name, &subscriber.party);
        if !abandoned && channels.iter().any(is_answered) {
            continue;
        }
        let sender = if abandoned { survey.departed(sender, false) } else { survey.party(sender) };
        match channels.iter_mut().find(|it| it.queue.is_none() && (&it.name, &it.sender) == (name, &sender)) {
            Some(channel) => channel.subscribers.push(subscriber),
            None => channels.push(Channel {
                name: name.clone(),
                sender,
                closed: abandoned,
                queue: None,
                subscribers: vec![subscriber],
            }),
        }
    }
    channels.sort_by(|one, other| one.name.cmp(&other.name));
    channels
}

impl Channel {
    fn has(&self, name: &str, subscriber: &Party) -> bool {
        self.name == name && self.subscribers.iter().any(|listed| listed.party == *subscriber)
    }

    /// Whom `waiter` is waiting for, if its wait is at this channel.
    fn awaited(&self, waiter: &Party, wait: &report::Wait) -> Vec<Party> {
        let Some(name) = &wait.name else { return Vec::new() };
        let own =
            self.queue.as_ref().filter(|_| self.name == *name && self.sender == *waiter && !self.closed);
        let least = match (wait.kind, own) {
            (WaitKind::Frame, _) if self.has(name, waiter) => return vec![self.sender.clone()],
            (WaitKind::Room, Some(queue)) => queue.capacity as u64,
            (WaitKind::Flush, Some(_)) => 1,
            _ => return Vec::new(),
        };
        let slow = self.subscribers.iter().filter(|subscriber| subscriber.behind >= Some(least));
        slow.map(|subscriber| subscriber.party.clone()).collect()
    }
}

fn queues(survey: &Survey) -> Vec<WorkQueue> {
    let mut queues = BTreeMap::new();
    for (who, report) in survey.reports() {
        for queue in &report.queues {
            let report::Queue { capacity, max_attempts, put, waiting, in_progress, set_aside, .. } = *queue;
            let listed = queues.entry((&queue.name, queue.id)).or_insert_with(|| {
                let silent =
                    silent_at(survey, &queue.members).map(|party| Member { party, taken: None, kept: None });
                let (name, members) = (queue.name.clone(), silent.collect());
                WorkQueue { name, capacity, max_attempts, put, waiting, in_progress, set_aside, members }
            });
            let (taken, kept) = (Some(queue.taken), Some(queue.kept.clone()));
            listed.members.push(Member { party: survey.party(who), taken, kept });
            listed.members.sort_by(|one, other| one.party.cmp(&other.party));
        }
    }
    queues.into_values().collect()
}

impl WorkQueue {
    /// Whom `waiter` is waiting for, if it waits for this queue's items to be done.
    fn awaited(&self, waiter: &Party, wait: &report::Wait) -> impl Iterator<Item = Party> {
        let is_here = matches!(wait.kind, WaitKind::QueueRoom | WaitKind::Join)
            && wait.name.as_ref() == Some(&self.name)
            && self.members.iter().any(|member| member.party == *waiter);
        let workers = self.members.iter().filter(move |member| is_here && member.taken != Some(0));
        workers.map(|member| member.party.clone())
    }
}

fn waits(survey: &Survey, channels: &[Channel], queues: &[WorkQueue]) -> Vec<Wait> {
    let mut waits = Vec::new();
    for (who, report) in survey.reports() {
        for wait in &report.waits {
            let waiter = survey.party(who);
            let at_channels = channels.iter().flat_map(|channel| channel.awaited(&waiter, wait));
            let at_queues = queues.iter().flat_map(|queue| queue.awaited(&waiter, wait));
            let is_asked = |socket: &String| wait.sockets.iter().any(|start| socket.starts_with(start));
            let at_socket = survey.runtimes.iter().filter(|found| {
                let reported = found.report.iter().flat_map(|report| &report.sockets);
                found.sockets.iter().chain(reported).any(is_asked)
            });
            let asked = wait.on.iter().copied().chain(at_socket.map(|found| found.who));
            let on = asked.map(|who| survey.party(who)).chain(at_channels).chain(at_queues).collect();
            let report::Wait { thread, stream, kind, seconds, .. } = *wait;
            waits.push(Wait { waiter, thread, stream, kind, name: wait.name.clone(), on, seconds });
        }
    }
    waits.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
    waits
}
