//! Stream capture: work that is queued on a capturing stream becomes nodes of a graph instead.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, ThreadId};

use hipshare_backend::Work;

use super::snapshot::Snapshot;
use super::store::{Garbage, Store};
use super::{GraphHandle, NodeHandle, Task};
use crate::{Error, EventHandle, Map, Result, Runtime, Stream, StreamKind, bail, ensure, error};

/// Whose calls that cannot be captured a capture forbids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureMode {
    /// Every thread's.
    Global,
    /// Those of the thread that began it.
    ThreadLocal,
    /// Nobody's.
    Relaxed,
}

/// The capture that a stream is in.
#[derive(Clone, Debug)]
pub struct CaptureInfo {
    /// Never used twice in one runtime.
    pub id: u64,
    /// False once something has spoilt it.
    pub valid: bool,
    pub graph: GraphHandle,
    /// The bits of the nodes that the stream's next work follows. The runtime keeps the list until it
    /// gives a different one for this stream.
    pub tails: Arc<[u64]>,
}

/// What an event that was recorded in a capture stands for.
#[derive(Clone)]
pub(crate) struct CapturePoint {
    pub(super) capture: u64,
    after: Vec<NodeHandle>,
}

#[derive(Default)]
pub(super) struct Captures {
    pub(super) active: Vec<Capture>,
    last_id: u64,
    /// The last [`CaptureInfo::tails`] of each stream.
    shown: Map<u32, Arc<[u64]>>,
}

pub(super) struct Capture {
    pub(super) id: u64,
    pub(super) mode: CaptureMode,
    pub(super) thread: ThreadId,
    pub(super) valid: bool,
    graph: GraphHandle,
    /// Whether the program gave it the graph, which then outlives a failure.
    borrowed: bool,
    /// The stream that began it comes first.
    members: Vec<Member>,
    /// Tails that the program replaced, and so need not be waited for.
    excused: Vec<NodeHandle>,
    /// The tails of streams that were destroyed.
    orphans: Vec<NodeHandle>,
}

struct Member {
    stream: &'static Stream,
    /// The nodes that the stream's next work follows.
    tails: Vec<NodeHandle>,
}

#[cold]
fn invalidated() -> Error {
    error!(StreamCaptureInvalidated, "an earlier call spoilt this capture; end it and begin again")
}

#[cold]
fn not_capturing() -> Error {
    error!(IllegalState, "the stream is not being captured; call hipStreamBeginCapture first")
}

impl Member {
    fn follow(&mut self, nodes: impl IntoIterator<Item = NodeHandle>) {
        let mut known: HashSet<_> = self.tails.iter().copied().collect();
        self.tails.extend(nodes.into_iter().filter(|&node| known.insert(node)));
    }
}

impl Capture {
    pub(super) fn streams(&self) -> impl Iterator<Item = &'static Stream> {
        self.members.iter().map(|member| member.stream)
    }

    pub(super) fn position(&self, stream: &Stream) -> Option<usize> {
        self.streams().position(|member| member.index == stream.index)
    }

    pub(super) fn blocks_null(&self, device: usize) -> bool {
        self.streams().any(|stream| (stream.device(), stream.kind()) == (device, StreamKind::Blocking))
    }

    /// Whether the stream that began it has waited for the work of all the others.
    fn is_joined(&self, store: &Store) -> bool {
        let others = self.members[1..].iter().flat_map(|member| &member.tails);
        let mut loose: HashSet<_> = others.chain(&self.orphans).collect();
        let ends = [&self.members[0].tails[..], &self.excused].concat();
        loose.is_empty() || store.ancestry(&ends).any(|node| loose.remove(&node) && loose.is_empty())
    }
}

impl Captures {
    /// The capture that a stream is in, and its place among the members.
    fn find(&mut self, stream: &Stream) -> Option<(&mut Capture, usize)> {
        self.active.iter_mut().find_map(|capture| capture.position(stream).map(|member| (capture, member)))
    }

    fn find_valid(&mut self, stream: &Stream) -> Result<(&mut Capture, usize)> {
        self.find(stream).filter(|(capture, _)| capture.valid).ok_or_else(invalidated)
    }

    pub(super) fn is_filling(&self, graph: GraphHandle) -> bool {
        self.active.iter().any(|capture| capture.graph == graph)
    }

    /// Has no stream follow a node that is being destroyed.
    pub(super) fn forget(&mut self, node: NodeHandle) {
        for Capture { members, orphans, .. } in &mut self.active {
            let lists = members.iter_mut().map(|member| &mut member.tails).chain([orphans]);
            lists.for_each(|list| list.retain(|&tail| tail != node));
        }
    }
}

impl Stream {
    /// Whether its work becomes nodes.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.capturing.load(Acquire)
    }
}

impl Runtime {
    /// Begins to capture a stream into a new graph.
    pub fn begin_capture(&self, stream: &'static Stream, mode: CaptureMode) -> Result<()> {
        self.begin(&mut self.store(), stream, mode, None, Vec::new())
    }

    /// Begins to capture a stream into a graph of the program's, after some of its nodes.
    pub fn begin_capture_into(
        &self,
        stream: &'static Stream,
        mode: CaptureMode,
        graph: GraphHandle,
        after: impl Iterator<Item = NodeHandle>,
    ) -> Result<()> {
        let mut store = self.store();
        let tails = store.members(graph, after)?;
        self.begin(&mut store, stream, mode, Some(graph), tails)
    }

    fn begin(
        &self,
        store: &mut Store,
        stream: &'static Stream,
        mode: CaptureMode,
        graph: Option<GraphHandle>,
        tails: Vec<NodeHandle>,
    ) -> Result<()> {
        ensure!(
            stream.kind() != StreamKind::Null,
            StreamCaptureUnsupported,
            "the null stream cannot be captured; create a stream"
        );
        ensure!(
            store.captures.find(stream).is_none(),
            IllegalState,
            "the stream is being captured already; end that capture first"
        );
        store.captures.last_id += 1;
        let capture = Capture {
            id: store.captures.last_id,
            mode,
            thread: thread::current().id(),
            valid: true,
            graph: graph.unwrap_or_else(|| store.create_graph(stream.device(), 0)),
            borrowed: graph.is_some(),
            members: vec![Member { stream, tails }],
            excused: Vec::new(),
            orphans: Vec::new(),
        };
        store.captures.active.push(capture);
        self.graphs.capture_count.store(store.captures.active.len(), Release);
        stream.capturing.store(true, Release);
        Ok(())
    }

    /// Ends the capture that began on `stream`, and returns its graph. Unless the caller `takes` that,
    /// it must be the program's own.
    pub fn end_capture(&'static self, stream: &'static Stream, takes: bool) -> Result<GraphHandle> {
        self.removing(|store, garbage| {
            let found = store.captures.find(stream);
            ensure!(
                takes || found.as_ref().is_some_and(|(capture, _)| capture.borrowed),
                InvalidValue,
                "the pointer for the graph is null; pass the address of a variable"
            );
            let (capture, member) = found.ok_or_else(not_capturing)?;
            ensure!(
                member == 0,
                StreamCaptureUnmatched,
                "this capture began on another stream; end it on that one"
            );
            ensure!(
                capture.mode == CaptureMode::Relaxed || capture.thread == thread::current().id(),
                StreamCaptureWrongThread,
                "this capture began on another thread; end it there, or begin it in relaxed mode"
            );
            let id = capture.id;
            self.dissolve(store, id, garbage)
        })
    }

    /// Returns a capture's streams to normal, and its graph unless that is spoilt.
    fn dissolve(&self, store: &mut Store, id: u64, garbage: &mut Garbage) -> Result<GraphHandle> {
        let capture = store.captures.active.extract_if(.., |capture| capture.id == id).next();
        let capture = capture.ok_or_else(not_capturing)?;
        self.graphs.capture_count.store(store.captures.active.len(), Release);
        capture.streams().for_each(|stream| stream.capturing.store(false, Release));
        let failure = match capture.valid {
            true if capture.is_joined(store) => return Ok(capture.graph),
            true => error!(
                StreamCaptureUnjoined,
                "a stream that joined the capture has work that the first stream never waited for; wait for \
                 an event after it"
            ),
            false => invalidated(),
        };
        if !capture.borrowed {
            store.remove_graph(capture.graph, garbage)?;
        }
        Err(failure)
    }

    /// Takes a stream that is being destroyed out of its capture.
    pub(crate) fn leave_capture(&'static self, stream: &'static Stream) {
        if !stream.is_capturing() {
            return;
        }
        let _ = self.removing(|store, garbage| {
            let (capture, member) = store.captures.find(stream).ok_or_else(not_capturing)?;
            if member == 0 {
                capture.valid = false;
                let id = capture.id;
                return self.dissolve(store, id, garbage).map(drop);
            }
            capture.orphans.append(&mut capture.members.remove(member).tails);
            stream.capturing.store(false, Release);
            Ok(())
        });
    }

    /// The capture that a stream is in, if any.
    pub fn capture_info(&self, stream: &Stream) -> Result<Option<CaptureInfo>> {
        if self.graphs.capture_count.load(Acquire) == 0 {
            return Ok(None);
        }
        let captures = &mut self.store().captures;
        let blocks = |capture: &Capture| capture.blocks_null(stream.device());
        ensure!(
            stream.kind() != StreamKind::Null || !captures.active.iter().any(blocks),
            StreamCaptureImplicit,
            "the null stream cannot be used while a blocking stream is being captured"
        );
        let Some((capture, member)) = captures.find(stream) else { return Ok(None) };
        let Capture { id, valid, graph, .. } = *capture;
        let tails: Vec<_> = capture.members[member].tails.iter().map(|node| node.0).collect();
        let shown = captures.shown.entry(stream.index).or_default();
        if **shown != *tails {
            *shown = tails.into();
        }
        Ok(Some(CaptureInfo { id, valid, graph, tails: shown.clone() }))
    }

    /// Has a capturing stream's next work follow these nodes: `only` them, or its present ones too.
    pub fn set_capture_tails(
        &self,
        stream: &Stream,
        nodes: impl Iterator<Item = NodeHandle>,
        only: bool,
    ) -> Result<()> {
        let mut store = self.store();
        let graph = store.captures.find(stream).ok_or_else(not_capturing)?.0.graph;
        let nodes: Vec<_> =
            nodes.map(|node| store.check_member(graph, node).map(|()| node)).collect::<Result<_>>()?;
        let (capture, member) = store.captures.find_valid(stream)?;
        if only {
            capture.excused.append(&mut capture.members[member].tails);
        }
        capture.members[member].follow(nodes);
        Ok(())
    }

    /// Has `add` put a node in a stream's capture, after the stream's earlier ones.
    pub(super) fn capture<T>(
        &self,
        stream: &Stream,
        add: impl FnOnce(&mut Store, GraphHandle, &[NodeHandle]) -> Result<(NodeHandle, T)>,
    ) -> Result<T> {
        let mut store = self.store();
        let (capture, member) = store.captures.find_valid(stream)?;
        let (graph, after) = (capture.graph, capture.members[member].tails.clone());
        let (node, result) = add(&mut store, graph, &after)?;
        store.captures.find_valid(stream)?.0.members[member].tails = vec![node];
        Ok(result)
    }

    /// Adds a node after a capturing stream's earlier ones.
    pub fn capture_task(&'static self, stream: &Stream, task: Task) -> Result<()> {
        self.capture(stream, |store, graph, after| Ok((self.place(store, graph, after, task)?, ())))
    }

    /// [`Self::capture_task`] for work that has been checked.
    pub(crate) fn capture_work(&'static self, stream: &Stream, work: Work) -> Result<()> {
        self.capture_task(stream, self.task_of(stream.device(), work))
    }

    /// Adds a node that really records an event, for the world outside the graph.
    pub fn capture_event_record(&'static self, stream: &Stream, event: EventHandle) -> Result<()> {
        self.capture_task(stream, self.record_task(event)?)
    }

    /// Adds a node that waits for an event from outside the graph.
    pub fn capture_event_wait(&'static self, stream: &Stream, event: EventHandle) -> Result<()> {
        self.capture_task(stream, self.wait_task(event)?)
    }

    /// Adds a child node for the launch of an executable graph.
    pub(super) fn capture_graph(&self, stream: &Stream, snapshot: &Snapshot) -> Result<()> {
        if snapshot.has_memory_nodes() {
            self.invalidate_capture(stream);
            bail!(
                StreamCaptureUnsupported,
                "a graph that allocates or frees cannot be launched into a capture; launch it afterwards"
            );
        }
        self.capture(stream, |store, graph, after| {
            let child = store.restore(snapshot, store.graphs.get(graph)?.depth + 1)?;
            Ok((store.insert(graph, Task::child(child), after)?, ()))
        })
    }

    /// What an event that is recorded on a capturing stream stands for.
    pub(crate) fn capture_point(&self, stream: &Stream) -> Result<CapturePoint> {
        let mut store = self.store();
        let (capture, member) = store.captures.find_valid(stream)?;
        Ok(CapturePoint { capture: capture.id, after: capture.members[member].tails.clone() })
    }

    /// Whether the capture that a point is in goes on.
    pub(crate) fn is_capturing_at(&self, point: &CapturePoint) -> bool {
        self.store().captures.active.iter().any(|capture| capture.id == point.capture)
    }

    /// Makes a stream follow a point in a capture, which it joins if it has not yet.
    pub(crate) fn capture_wait(&self, stream: &'static Stream, point: &CapturePoint) -> Result<()> {
        let Store { captures, nodes, .. } = &mut *self.store();
        // A capture that has ended leaves its events standing for no work.
        let Some(home) = captures.active.iter().position(|capture| capture.id == point.capture) else {
            return Ok(());
        };
        if let Some((other, _)) = captures.find(stream).filter(|(capture, _)| capture.id != point.capture) {
            other.valid = false;
            bail!(
                StreamCaptureMerge,
                "the stream and the event are in different captures, which cannot be merged"
            );
        }
        let capture = &mut captures.active[home];
        if stream.kind() == StreamKind::Null {
            capture.valid = false;
            bail!(
                StreamCaptureImplicit,
                "the null stream cannot join a capture; use a stream that you created"
            );
        }
        if !capture.valid {
            return Err(invalidated());
        }
        let member = capture.position(stream).unwrap_or_else(|| {
            stream.capturing.store(true, Release);
            capture.members.push(Member { stream, tails: Vec::new() });
            capture.members.len() - 1
        });
        capture.members[member].follow(point.after.iter().copied().filter(|&node| nodes.get(node).is_ok()));
        Ok(())
    }
}
