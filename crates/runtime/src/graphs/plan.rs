//! How a snapshot is launched.
//!
//! Child graphs are flattened, and all the work goes to the back end as one program. Only events,
//! which belong to the runtime, cut it into steps. The steps run in order on the launching stream, so
//! records come as early and waits as late as the edges allow: what another stream or process waits
//! for is not held up behind a wait that it does not depend on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use hipshare_backend::{Node, Program, Work};

use super::memory::Needs;
use super::objects::Finalizer;
use super::snapshot::{Snapshot, reverse};
use super::uses::Uses;
use super::{Graphs, NodeKind};
use crate::capture::Action;
use crate::collections::Map;
use crate::handle::EventHandle;
use crate::lock::{GRAPH_EXEC, LEAF, Mutex};
use crate::streams::Stream;
use crate::{Result, ensure};

#[derive(Clone)]
pub(super) enum Plan {
    /// Plain work, and nothing else to see to.
    Whole(Arc<dyn Program>),
    Staged(Arc<Staged>),
}

pub(super) struct Staged {
    device: usize,
    steps: Vec<Step>,
    needs: Option<Needs>,
    objects: Vec<Arc<Finalizer>>,
    /// The launches that keep those objects alive.
    launches: Mutex<GRAPH_EXEC, Uses>,
}

enum Step {
    Run(Piece),
    Record(EventHandle),
    Wait(EventHandle),
}

/// Work for one program.
#[derive(Default)]
struct Piece {
    nodes: Vec<Node>,
    /// The program, and the stamp of the graph memory that it was compiled for.
    compiled: Mutex<GRAPH_EXEC, Option<(u64, Arc<dyn Program>)>>,
}

/// The nodes of a graph and of its children.
#[derive(Default)]
struct Flat<'a> {
    /// `None` for a node that only joins its dependencies.
    actions: Vec<Option<&'a Action>>,
    after: Vec<Vec<usize>>,
    objects: Vec<Arc<Finalizer>>,
    /// The device of the first kernel.
    device: Option<usize>,
    /// The device of each node that has the cooperative attribute, by its index.
    cooperative: Map<usize, usize>,
}

impl<'a> Flat<'a> {
    fn push(&mut self, action: Option<&'a Action>, after: Vec<usize>) -> usize {
        self.actions.push(action);
        self.after.push(after);
        self.after.len() - 1
    }

    /// Adds a graph whose roots follow `entry`, and returns its leaves.
    fn add(&mut self, snapshot: &'a Snapshot, entry: Option<usize>) -> Vec<usize> {
        self.objects.extend(snapshot.objects.iter().cloned());
        // Where each node starts and ends, which differ for a child.
        let mut spans = Vec::with_capacity(snapshot.nodes.len());
        for node in &snapshot.nodes {
            let start =
                self.push((node.enabled && node.child.is_none()).then_some(&node.task.action), Vec::new());
            if let (Some(device), true) = (node.task.homes[0], node.attributes.cooperative != 0) {
                self.cooperative.insert(start, device);
            }
            let end = node.child.as_deref().map(|child| self.add(child, Some(start)));
            spans.push((start, end.map_or(start, |leaves| self.push(None, leaves))));
            self.device = self.device.or(node.task.homes[0].filter(|_| node.task.kind == NodeKind::Kernel));
        }
        let mut is_leaf = vec![true; spans.len()];
        for (node, &(start, _)) in snapshot.nodes.iter().zip(&spans) {
            node.after.iter().for_each(|&earlier| is_leaf[earlier] = false);
            self.after[start].extend(node.after.iter().map(|&earlier| spans[earlier].1));
            self.after[start].extend(entry.filter(|_| node.after.is_empty()));
        }
        let leaves = spans.iter().zip(is_leaf).filter(|(_, is_leaf)| *is_leaf).map(|(&(_, end), _)| end);
        leaves.chain(entry.filter(|_| spans.is_empty())).collect()
    }

    /// The indices in the order in which to queue them.
    fn schedule(&self) -> Result<Vec<usize>> {
        let urgency = |index: usize| {
            let rank = match self.actions[index] {
                Some(Action::Record(_)) => 0,
                Some(Action::Wait(_)) => 2,
                _ => 1,
            };
            Reverse((rank, index))
        };
        let dependents = reverse(self.after.iter().map(Vec::as_slice));
        let mut unmet: Vec<_> = self.after.iter().map(Vec::len).collect();
        let mut ready: BinaryHeap<_> =
            (0..unmet.len()).filter(|&index| unmet[index] == 0).map(urgency).collect();
        let mut order = Vec::with_capacity(unmet.len());
        while let Some(Reverse((_, index))) = ready.pop() {
            order.push(index);
            for &later in &dependents[index] {
                unmet[later] -= 1;
                ready.extend((unmet[later] == 0).then(|| urgency(later)));
            }
        }
        ensure!(
            order.len() == unmet.len(),
            InvalidValue,
            "the graph has a cycle; remove one of its dependencies"
        );
        Ok(order)
    }

    fn steps(&self, graphs: &Graphs) -> Result<Vec<Step>> {
        let (mut steps, mut nodes) = (Vec::new(), Vec::new());
        // For each node, the step and the place in it of what its dependents must follow.
        let mut places: Vec<Option<(usize, usize)>> = vec![None; self.after.len()];
        let close = |steps: &mut Vec<Step>, nodes: Vec<Node>| {
            steps.extend((!nodes.is_empty()).then(|| Step::Run(Piece { nodes, ..Piece::default() })));
        };
        for index in self.schedule()? {
            let mut work = match self.actions[index] {
                Some(Action::Work(work)) => work.clone(),
                Some(action @ &(Action::Record(event) | Action::Wait(event))) => {
                    close(&mut steps, std::mem::take(&mut nodes));
                    let is_record = matches!(action, Action::Record(_));
                    steps.push(if is_record { Step::Record(event) } else { Step::Wait(event) });
                    continue;
                }
                _ => Work::Nothing,
            };
            if let Work::Kernel { kernel, shape, .. } = &mut work {
                shape.cooperative = self.cooperative.contains_key(&index);
                if shape.cooperative {
                    graphs.kernels.check_resident(self.cooperative[&index], &**kernel, *shape)?;
                }
            }
            let earlier = self.after[index].iter().filter_map(|&earlier| places[earlier]);
            let mut after: Vec<_> =
                earlier.filter(|place| place.0 == steps.len()).map(|place| place.1).collect();
            after.sort_unstable();
            after.dedup();
            let place = if matches!(work, Work::Nothing) && after.len() < 2 {
                after.pop()
            } else {
                nodes.push(Node { work, after });
                Some(nodes.len() - 1)
            };
            places[index] = place.map(|place| (steps.len(), place));
        }
        close(&mut steps, nodes);
        Ok(steps)
    }
}

impl Piece {
    fn program(&self, graphs: &Graphs, device: usize, stamp: u64) -> Result<Arc<dyn Program>> {
        let mut compiled = self.compiled.lock();
        if let Some((_, program)) = compiled.as_ref().filter(|(made_for, _)| *made_for == stamp) {
            return Ok(program.clone());
        }
        // SAFETY: each node was checked, or vouched for, when its task was made.
        let program = unsafe { graphs.devices.backend.compile(device, &self.nodes)? };
        Ok(compiled.insert((stamp, program)).1.clone())
    }
}

impl Plan {
    pub(super) fn new(graphs: &'static Graphs, snapshot: &Snapshot, frees_on_launch: bool) -> Result<Self> {
        let mut flat = Flat::default();
        flat.add(snapshot, None);
        let (steps, device) = (flat.steps(graphs)?, flat.device.unwrap_or(snapshot.device));
        let needs = Needs::of(
            &graphs.graph_memory,
            flat.actions.iter().flatten().copied(),
            &snapshot.leases,
            frees_on_launch,
        );
        if let ([Step::Run(piece)], None, []) = (&*steps, &needs, &*flat.objects) {
            return piece.program(graphs, device, 0).map(Self::Whole);
        }
        let staged = Staged { device, steps, needs, objects: flat.objects, launches: Mutex::default() };
        // A driver looks at the memory of a copy or fill as it compiles, so that has to be there by then.
        if !staged.needs.as_ref().is_some_and(Needs::has_transfers) {
            staged.prepare(graphs, 0)?;
        }
        Ok(Self::Staged(Arc::new(staged)))
    }
}

impl Staged {
    /// Compiles what has not been, and checks the events, so that a launch does not fail half way.
    fn prepare(&self, graphs: &Graphs, stamp: u64) -> Result<()> {
        self.steps.iter().try_for_each(|step| match step {
            Step::Run(piece) => piece.program(graphs, self.device, stamp).map(drop),
            &(Step::Record(event) | Step::Wait(event)) => graphs.events.device(event).map(drop),
        })
    }

    /// Does ahead of time what a launch on `stream` would have to.
    pub(super) fn upload(&self, graphs: &'static Graphs, stream: &Stream) -> Result<()> {
        let Some(needs) = &self.needs else { return Ok(()) };
        graphs.graph_memory.upload(needs, stream, |stamp| self.prepare(graphs, stamp))
    }

    pub(super) fn launch(&self, graphs: &'static Graphs, stream: &'static Stream) -> Result<()> {
        graphs.streams.order(stream)?;
        let run = |stamp| {
            self.prepare(graphs, stamp)?;
            self.steps.iter().try_for_each(|step| match step {
                Step::Run(piece) => {
                    let program = piece.program(graphs, self.device, stamp)?;
                    graphs.replay(stream, &program)
                }
                &Step::Record(event) => record(graphs, event, stream),
                &Step::Wait(event) => graphs.events.wait(stream, event),
            })
        };
        let outcome = match &self.needs {
            Some(needs) => graphs.graph_memory.launch(needs, stream, run),
            None => run(0),
        };
        if !self.objects.is_empty() {
            self.launches.lock().note(stream);
        }
        outcome
    }
}

/// Records an event after a stream's work, even if it belongs to another device.
fn record(graphs: &'static Graphs, event: EventHandle, stream: &'static Stream) -> Result<()> {
    let device = graphs.events.device(event)?;
    if device == stream.device() {
        return graphs.events.record(event, stream);
    }
    let relay = graphs.streams.create(device, false, 0)?;
    let recorded = relay.follow(stream).and_then(|()| graphs.events.record(event, relay));
    graphs.streams.destroy(relay.handle()).and(recorded)
}

impl Drop for Staged {
    /// Hands the user objects to the launches that are still running.
    fn drop(&mut self) {
        let launches = self.launches.get_mut();
        launches.poll();
        for (stream, _) in launches.unfinished() {
            let objects = Mutex::<LEAF, _>::new(self.objects.clone());
            stream.call_when_done(Arc::new(move || {
                let objects = std::mem::take(&mut *objects.lock());
                drop(objects);
            }));
        }
    }
}
