//! Stream capture: work that is queued on a capturing stream becomes nodes of a graph instead.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, ThreadId};

use hipshare_backend::{Node, Work};
use parking_lot::{Mutex, MutexGuard};

use super::{Graph, GraphHandle};
use crate::{Error, Result, Runtime, Stream, StreamKind, bail, ensure, error};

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

thread_local! {
    /// Which captures this thread lets forbid its calls.
    static THREAD_MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) };
}

impl CaptureMode {
    /// Makes this the calling thread's mode, and returns the one that it had.
    pub fn exchange(self) -> Self {
        THREAD_MODE.replace(self)
    }
}

/// The capture that a stream is in.
#[derive(Clone, Copy, Debug)]
pub struct CaptureInfo {
    /// Never used twice in one runtime.
    pub id: u64,
    /// False once something has spoilt it.
    pub valid: bool,
}

/// What an event that was recorded in a capture stands for.
#[derive(Clone)]
pub(crate) struct CapturePoint {
    capture: u64,
    after: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Captures {
    /// How many there are, to be read without the lock.
    count: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    active: Vec<Capture>,
    last_id: u64,
}

struct Capture {
    id: u64,
    mode: CaptureMode,
    thread: ThreadId,
    valid: bool,
    graph: Graph,
    /// The stream that began it comes first.
    members: Vec<Member>,
}

struct Member {
    stream: &'static Stream,
    /// The nodes that the stream's next work follows.
    tails: Vec<usize>,
}

#[cold]
fn invalidated() -> Error {
    error!(StreamCaptureInvalidated, "an earlier call spoilt this capture; end it and begin again")
}

impl Capture {
    fn position(&self, stream: &Stream) -> Option<usize> {
        self.members.iter().position(|member| member.stream.index == stream.index)
    }

    fn forbids_this_thread(&self) -> bool {
        match (self.mode, THREAD_MODE.get()) {
            (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
            (CaptureMode::Global, CaptureMode::Global) => true,
            _ => self.thread == thread::current().id(),
        }
    }

    /// Whether the stream that began it has waited for the work of all the others.
    fn is_joined(&self) -> bool {
        let mut reached = vec![false; self.graph.nodes.len()];
        self.members[0].tails.iter().for_each(|&node| reached[node] = true);
        for (index, node) in self.graph.nodes.iter().enumerate().rev() {
            if reached[index] {
                node.after.iter().for_each(|&earlier| reached[earlier] = true);
            }
        }
        reached.into_iter().all(|reached| reached)
    }
}

impl State {
    /// The capture that a stream is in, and its place among the members.
    fn find(&mut self, stream: &Stream) -> Option<(&mut Capture, usize)> {
        self.active.iter_mut().find_map(|capture| capture.position(stream).map(|member| (capture, member)))
    }

    fn find_valid(&mut self, stream: &Stream) -> Result<(&mut Capture, usize)> {
        self.find(stream).filter(|(capture, _)| capture.valid).ok_or_else(invalidated)
    }
}

impl Runtime {
    fn captures(&self) -> MutexGuard<'_, State> {
        self.graphs.captures.state.lock()
    }

    /// Begins to capture a stream.
    pub fn begin_capture(&'static self, stream: &'static Stream, mode: CaptureMode) -> Result<()> {
        ensure!(
            stream.kind() != StreamKind::Null,
            StreamCaptureUnsupported,
            "the null stream cannot be captured; create a stream"
        );
        let mut state = self.captures();
        ensure!(
            state.find(stream).is_none(),
            IllegalState,
            "the stream is being captured already; end that capture first"
        );
        state.last_id += 1;
        let graph =
            Graph { device: stream.device(), nodes: Vec::new(), allocations: Vec::new(), frees: Vec::new() };
        let members = vec![Member { stream, tails: Vec::new() }];
        let capture =
            Capture { id: state.last_id, mode, thread: thread::current().id(), valid: true, graph, members };
        state.active.push(capture);
        self.graphs.captures.count.store(state.active.len(), Release);
        stream.capturing.store(true, Release);
        Ok(())
    }

    /// Ends the capture that began on `stream`, and returns its graph.
    pub fn end_capture(&'static self, stream: &'static Stream) -> Result<GraphHandle> {
        let mut state = self.captures();
        let Some((capture, member)) = state.find(stream) else {
            bail!(IllegalState, "the stream is not being captured; call hipStreamBeginCapture first");
        };
        if member != 0 {
            capture.valid = false;
            bail!(StreamCaptureUnmatched, "this capture began on another stream; end it on that one");
        }
        ensure!(
            capture.mode == CaptureMode::Relaxed || capture.thread == thread::current().id(),
            StreamCaptureWrongThread,
            "this capture began on another thread; end it there, or begin it in relaxed mode"
        );
        let id = capture.id;
        let capture = self.dissolve(state, id).filter(|capture| capture.valid).ok_or_else(invalidated)?;
        ensure!(
            capture.is_joined(),
            StreamCaptureUnjoined,
            "a stream that joined the capture has work that the first stream never waited for; wait for an event after it"
        );
        Ok(self.graphs.graphs.lock().insert(capture.graph))
    }

    /// Returns a capture's streams to normal.
    fn dissolve(&'static self, mut state: MutexGuard<'_, State>, id: u64) -> Option<Capture> {
        let capture = state.active.extract_if(.., |capture| capture.id == id).next()?;
        self.graphs.captures.count.store(state.active.len(), Release);
        capture.members.iter().for_each(|member| member.stream.capturing.store(false, Release));
        self.suspend(&capture.graph.allocations);
        Some(capture)
    }

    /// Takes a stream that is being destroyed out of its capture.
    pub(crate) fn leave_capture(&'static self, stream: &'static Stream) {
        let mut state = self.captures();
        match state.find(stream) {
            Some((&mut Capture { id, .. }, 0)) => drop(self.dissolve(state, id)),
            Some((capture, member)) => capture.members.remove(member).stream.capturing.store(false, Release),
            None => {}
        }
    }

    /// The capture that a stream is in, if any.
    pub fn capture_info(&self, stream: &Stream) -> Result<Option<CaptureInfo>> {
        let mut state = self.captures();
        let blocked = stream.kind() == StreamKind::Null
            && state.active.iter().any(|capture| blocks_null(capture, stream.device()));
        ensure!(
            !blocked,
            StreamCaptureImplicit,
            "the null stream cannot be used while a blocking stream is being captured"
        );
        Ok(state.find(stream).map(|(capture, _)| CaptureInfo { id: capture.id, valid: capture.valid }))
    }

    /// Adds a node after the stream's earlier ones.
    pub(crate) fn capture_work(&self, stream: &Stream, work: Work) -> Result<()> {
        self.capture(stream, work, |_| Ok(()))
    }

    /// [`Self::capture_work`], if `prepare` succeeds.
    pub(super) fn capture(
        &self,
        stream: &Stream,
        work: Work,
        prepare: impl FnOnce(&mut Graph) -> Result<()>,
    ) -> Result<()> {
        let mut state = self.captures();
        let (capture, member) = state.find_valid(stream)?;
        prepare(&mut capture.graph)?;
        let after = std::mem::replace(&mut capture.members[member].tails, vec![capture.graph.nodes.len()]);
        capture.graph.nodes.push(Node { work, after });
        Ok(())
    }

    /// What an event that is recorded on a capturing stream stands for.
    pub(crate) fn capture_point(&self, stream: &Stream, interprocess: bool) -> Result<CapturePoint> {
        let mut state = self.captures();
        let (capture, member) = state.find_valid(stream)?;
        capture.valid = !interprocess;
        ensure!(
            !interprocess,
            StreamCaptureUnsupported,
            "an interprocess event cannot be captured; record it after the launch"
        );
        Ok(CapturePoint { capture: capture.id, after: capture.members[member].tails.clone() })
    }

    /// Makes a stream follow a point in a capture, which it joins if it has not yet.
    pub(crate) fn capture_wait(&self, stream: &'static Stream, point: &CapturePoint) -> Result<()> {
        let mut state = self.captures();
        if let Some((other, _)) = state.find(stream).filter(|(capture, _)| capture.id != point.capture) {
            other.valid = false;
            bail!(
                StreamCaptureMerge,
                "the stream and the event are in different captures, which cannot be merged"
            );
        }
        // A capture that has ended leaves its events standing for no work.
        let Some(capture) = state.active.iter_mut().find(|capture| capture.id == point.capture) else {
            return Ok(());
        };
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
        let tails = &mut capture.members[member].tails;
        tails.extend(&point.after);
        tails.sort_unstable();
        tails.dedup();
        Ok(())
    }

    /// Spoils the chosen captures. True if there was one.
    #[inline]
    fn invalidate(&self, chosen: impl Fn(&Capture) -> bool) -> bool {
        let spoil = || {
            self.captures()
                .active
                .iter_mut()
                .filter(|capture| chosen(capture))
                .map(|capture| capture.valid = false)
                .count()
        };
        self.graphs.captures.count.load(Acquire) > 0 && spoil() > 0
    }

    pub(crate) fn invalidate_capture(&self, stream: &Stream) {
        self.invalidate(|capture| capture.position(stream).is_some());
    }

    /// Spoils the capture that a point is in. False if that has ended.
    pub(crate) fn invalidate_capture_at(&self, point: &CapturePoint) -> bool {
        self.invalidate(|capture| capture.id == point.capture)
    }

    /// Fails, and spoils the captures concerned, if any forbids this thread what cannot be captured.
    #[inline]
    pub fn forbid_during_capture(&self, action: &str) -> Result<()> {
        ensure!(
            !self.invalidate(Capture::forbids_this_thread),
            StreamCaptureUnsupported,
            "{action} is not allowed during a stream capture, which is now spoilt; do it outside the capture, or \
             capture with hipStreamCaptureModeRelaxed"
        );
        Ok(())
    }

    /// Fails, and spoils the captures concerned, if work on the null stream would have to follow one.
    #[inline]
    pub(crate) fn forbid_implicit_capture(&self, device: usize) -> Result<()> {
        ensure!(
            !self.invalidate(|capture| blocks_null(capture, device)),
            StreamCaptureImplicit,
            "work on the null stream would follow a blocking stream that is being captured, whose capture is now \
             spoilt; queue it on a stream of your own, or capture a stream made with hipStreamNonBlocking"
        );
        Ok(())
    }
}

fn blocks_null(capture: &Capture, device: usize) -> bool {
    capture
        .members
        .iter()
        .any(|member| (member.stream.device(), member.stream.kind()) == (device, StreamKind::Blocking))
}
