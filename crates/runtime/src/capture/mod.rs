//! The state of stream captures: which streams are in one, and which nodes their next work follows.
//!
//! It knows nodes only by their handles, some of which may have been destroyed. A [`GraphBuilder`] makes them.

mod action;
mod restrictions;
mod stream;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

pub(crate) use action::GraphBuilder;
pub use action::{Action, GraphAllocation};
use hipshare_backend::Address;
pub use stream::StreamKind;
pub(crate) use stream::{Capturable, for_later, is_for_later};

use crate::collections::{Map, OrderedSet};
use crate::handle::{GraphHandle, NodeHandle};
use crate::lock::{LEAF, Mutex};
use crate::{Error, Result, bail, ensure, error};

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
    capture: u64,
    pub(crate) graph: GraphHandle,
    pub(crate) after: Vec<NodeHandle>,
}

/// The captures that are under way.
#[derive(Default)]
pub struct Captures {
    /// How many there are, to be read without the lock.
    count: AtomicUsize,
    state: Mutex<LEAF, State>,
    builder: OnceLock<&'static dyn GraphBuilder>,
}

#[derive(Default)]
struct State {
    active: Vec<Capture>,
    last_id: u64,
    /// The last [`CaptureInfo::tails`] of each stream, by the stream's address.
    shown: Map<usize, Arc<[u64]>>,
}

pub(crate) struct Capture {
    id: u64,
    mode: CaptureMode,
    thread: ThreadId,
    valid: bool,
    pub(crate) graph: GraphHandle,
    /// Whether the program gave it the graph, which then outlives a failure.
    pub(crate) borrowed: bool,
    /// The stream that began it comes first.
    members: Vec<Member>,
    /// Tails that the program replaced, and so need not be waited for.
    excused: Vec<NodeHandle>,
    /// The tails of streams that were destroyed.
    orphans: Vec<NodeHandle>,
}

struct Member {
    stream: &'static Capturable,
    /// The nodes that the stream's next work follows.
    tails: OrderedSet<NodeHandle>,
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
        for node in nodes {
            self.tails.get_or_insert(node);
        }
    }
}

impl Capture {
    fn streams(&self) -> impl Iterator<Item = &'static Capturable> {
        self.members.iter().map(|member| member.stream)
    }

    fn position(&self, stream: &Capturable) -> Option<usize> {
        self.streams().position(|member| std::ptr::eq(member, stream))
    }

    fn blocks_null(&self, device: usize) -> bool {
        self.streams().any(|stream| (stream.device, stream.kind()) == (device, StreamKind::Blocking))
    }

    /// Checks one that has ended. `follows(ends, nodes)` says whether each of the nodes is or precedes an end.
    pub(crate) fn check(&self, follows: impl FnOnce(&[NodeHandle], Vec<NodeHandle>) -> bool) -> Result<()> {
        if !self.valid {
            return Err(invalidated());
        }
        let ends: Vec<_> = self.members[0].tails.iter().chain(&self.excused).copied().collect();
        let others = self.members[1..].iter().flat_map(|member| &member.tails);
        ensure!(
            follows(&ends, others.chain(&self.orphans).copied().collect()),
            StreamCaptureUnjoined,
            "a stream that joined the capture has work that the first stream never waited for; wait for an event \
             after it"
        );
        Ok(())
    }
}

impl State {
    /// The capture that a stream is in, and its place among the members.
    fn find(&mut self, stream: &Capturable) -> Option<(&mut Capture, usize)> {
        self.active.iter_mut().find_map(|capture| capture.position(stream).map(|member| (capture, member)))
    }

    fn find_valid(&mut self, stream: &Capturable) -> Result<(&mut Capture, usize)> {
        self.find(stream).filter(|(capture, _)| capture.valid).ok_or_else(invalidated)
    }
}

impl Captures {
    pub(crate) fn set_builder(&self, builder: &'static dyn GraphBuilder) {
        self.builder.get_or_init(|| builder);
    }

    /// Whether there is one.
    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.count.load(Acquire) > 0
    }

    pub(crate) fn is_filling(&self, graph: GraphHandle) -> bool {
        self.state.lock().active.iter().any(|capture| capture.graph == graph)
    }

    /// Begins to capture a stream into `graph`, after some of its nodes.
    pub(crate) fn begin(
        &self,
        stream: &'static Capturable,
        mode: CaptureMode,
        graph: GraphHandle,
        borrowed: bool,
        after: Vec<NodeHandle>,
    ) -> Result<()> {
        ensure!(
            stream.kind() != StreamKind::Null,
            StreamCaptureUnsupported,
            "the null stream cannot be captured; create a stream"
        );
        let mut state = self.state.lock();
        ensure!(
            state.find(stream).is_none(),
            IllegalState,
            "the stream is being captured already; end that capture first"
        );
        state.last_id += 1;
        let capture = Capture {
            id: state.last_id,
            mode,
            thread: thread::current().id(),
            valid: true,
            graph,
            borrowed,
            members: vec![Member { stream, tails: after.into_iter().collect() }],
            excused: Vec::new(),
            orphans: Vec::new(),
        };
        state.active.push(capture);
        self.count.store(state.active.len(), Release);
        stream.set_capturing(true);
        Ok(())
    }

    /// Ends the capture that began on `stream`. Unless the caller `takes` its graph, that must be the program's own.
    pub(crate) fn end(&self, stream: &Capturable, takes: bool) -> Result<Capture> {
        let mut state = self.state.lock();
        let found = state.find(stream);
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
        self.dissolve(&mut state, stream).ok_or_else(not_capturing)
    }

    /// Returns the streams to normal of the capture that `first` began, if there is one.
    fn dissolve(&self, state: &mut State, first: &Capturable) -> Option<Capture> {
        let capture = state.active.extract_if(.., |capture| capture.position(first) == Some(0)).next()?;
        self.count.store(state.active.len(), Release);
        capture.streams().for_each(|stream| stream.set_capturing(false));
        Some(capture)
    }

    /// Takes a stream that is being destroyed out of its capture. One that it began is dropped.
    pub(crate) fn leave(&self, stream: &Capturable) {
        if !stream.is_capturing() {
            return;
        }
        let mut state = self.state.lock();
        if let Some(capture) = self.dissolve(&mut state, stream) {
            drop(state);
            if !capture.borrowed {
                self.builder.wait().discard(capture.graph);
            }
        } else if let Some((capture, member)) = state.find(stream) {
            capture.orphans.extend(capture.members.remove(member).tails);
            stream.set_capturing(false);
        }
    }

    /// The capture that a stream is in, if any.
    pub(crate) fn info(
        &self,
        stream: &Capturable,
        exists: impl Fn(&NodeHandle) -> bool,
    ) -> Result<Option<CaptureInfo>> {
        let mut state = self.state.lock();
        ensure!(
            stream.kind() != StreamKind::Null
                || !state.active.iter().any(|capture| capture.blocks_null(stream.device)),
            StreamCaptureImplicit,
            "the null stream cannot be used while a blocking stream is being captured"
        );
        let Some((capture, member)) = state.find(stream) else { return Ok(None) };
        let Capture { id, valid, graph, .. } = *capture;
        let tails: Vec<_> =
            capture.members[member].tails.iter().copied().filter(exists).map(u64::from).collect();
        let shown = state.shown.entry(std::ptr::from_ref(stream).addr()).or_default();
        if **shown != *tails {
            *shown = tails.into();
        }
        Ok(Some(CaptureInfo { id, valid, graph, tails: shown.clone() }))
    }

    /// Has a capturing stream's next work follow the nodes that `list` gives for its graph: `only` them, or its
    /// present ones too.
    pub(crate) fn set_tails(
        &self,
        stream: &Capturable,
        list: impl FnOnce(GraphHandle) -> Result<Vec<NodeHandle>>,
        only: bool,
    ) -> Result<()> {
        let mut state = self.state.lock();
        let nodes = list(state.find(stream).ok_or_else(not_capturing)?.0.graph)?;
        let (capture, member) = state.find_valid(stream)?;
        if only {
            capture.excused.extend(capture.members[member].tails.drain());
        }
        capture.members[member].follow(nodes);
        Ok(())
    }

    /// See [`GraphBuilder::add`].
    #[cold]
    pub(crate) fn add(&self, stream: &Capturable, action: Action) -> Result<Address> {
        self.builder.wait().add(stream, action)
    }

    /// Where a capturing stream has got to.
    pub(crate) fn point(&self, stream: &Capturable) -> Result<CapturePoint> {
        let mut state = self.state.lock();
        let (capture, member) = state.find_valid(stream)?;
        let after = capture.members[member].tails.iter().copied().collect();
        Ok(CapturePoint { capture: capture.id, graph: capture.graph, after })
    }

    /// Moves a stream on to a node that has been added at its point.
    pub(crate) fn advance(&self, stream: &Capturable, from: &CapturePoint, node: NodeHandle) -> Result<()> {
        let mut state = self.state.lock();
        let (capture, member) = state.find_valid(stream)?;
        let member = &mut capture.members[member];
        for earlier in &from.after {
            member.tails.remove(earlier);
        }
        member.follow([node]);
        Ok(())
    }

    /// Whether the capture that a point is in goes on.
    pub(crate) fn is_active_at(&self, point: &CapturePoint) -> bool {
        self.state.lock().active.iter().any(|capture| capture.id == point.capture)
    }

    /// Makes a stream follow a point in a capture, which it joins if it has not yet.
    pub(crate) fn wait(&self, stream: &'static Capturable, point: &CapturePoint) -> Result<()> {
        let mut state = self.state.lock();
        // A capture that has ended leaves its events standing for no work.
        let Some(home) = state.active.iter().position(|capture| capture.id == point.capture) else {
            return Ok(());
        };
        if let Some((other, _)) = state.find(stream).filter(|(capture, _)| capture.id != point.capture) {
            other.valid = false;
            bail!(
                StreamCaptureMerge,
                "the stream and the event are in different captures, which cannot be merged"
            );
        }
        let capture = &mut state.active[home];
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
            stream.set_capturing(true);
            capture.members.push(Member { stream, tails: OrderedSet::default() });
            capture.members.len() - 1
        });
        capture.members[member].follow(point.after.iter().copied());
        Ok(())
    }
}
