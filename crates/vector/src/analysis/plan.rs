//! Which way a warp goes through a kernel, and the shape of each value on that way. Each depends on the other.
//!
//! At a branch on which all lanes agree, the warp jumps. Otherwise it leaves some of them *waiting* at a later
//! block, and always goes on at the earliest block at which any may wait. This is Moll and Hack's partial
//! linearisation, with a stop at each loop's end.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt};

use super::flow::Flow;
use super::locals::Locals;
use super::shape::{Rules, Shape};
use crate::llvm::{Op, Value};
use crate::primitives::{self, Primitive};

/// A place on the warp's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stop {
    pub block: usize,
    /// It is not the block, but the way back to its loop's header that follows it.
    pub goes_back: bool,
}

impl Stop {
    pub fn at(block: usize) -> Self {
        Self { block, goes_back: false }
    }

    /// Where the lanes wait that go from the block `from` to the block `to`.
    pub fn between(from: usize, to: usize) -> Self {
        if to <= from { Self { block: from, goes_back: true } } else { Self::at(to) }
    }
}

/// What is known on coming to a stop.
#[derive(Clone, Default, PartialEq)]
pub struct Arrival {
    /// The later stops at which lanes may be waiting.
    pub waiting: BTreeSet<Stop>,
    /// Whether this one may have no lane.
    pub may_be_idle: bool,
}

impl Arrival {
    /// Where the warp goes on when it has sent lanes to `targets`. With none, it has ended.
    pub fn next(&self, targets: &[Stop]) -> Option<Stop> {
        self.waiting.first().into_iter().chain(targets).min().copied()
    }
}

pub struct Plan {
    pub width: u32,
    /// The lanes that are taken to lie in one row of the block.
    pub row: u32,
    shapes: HashMap<Value, Shape>,
    arrivals: HashMap<Stop, Arrival>,
    has_changed: bool,
}

impl Plan {
    pub fn new(flow: &Flow, locals: &Locals, width: u32, row: u32) -> Self {
        let mut plan =
            Self { width, row, shapes: HashMap::new(), arrivals: HashMap::new(), has_changed: true };
        while std::mem::take(&mut plan.has_changed) {
            for (number, block) in flow.blocks.iter().enumerate() {
                for instruction in block.instructions() {
                    plan.find_shape(flow, locals, instruction);
                }
                plan.leave(flow, number);
            }
        }
        plan
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.shapes.get(&value).copied().unwrap_or(Shape::uniform(self.width))
    }

    pub fn is_uniform(&self, value: Value) -> bool {
        self.shape(value) == Shape::uniform(self.width)
    }

    pub fn arrival(&self, stop: Stop) -> Arrival {
        self.arrivals.get(&stop).cloned().unwrap_or_default()
    }

    /// Whether lanes may be waiting at `to` already when those of `from` come.
    pub fn is_joined(&self, from: usize, to: usize) -> bool {
        self.arrivals
            .get(&Stop::at(from))
            .is_some_and(|arrival| arrival.waiting.contains(&Stop::between(from, to)))
    }

    fn find_shape(&mut self, flow: &Flow, locals: &Locals, instruction: Value) {
        let shape = if instruction.op() == Op::Phi {
            let own = flow.number(instruction.block());
            let shape_from = |(value, block): (Value, _)| match self.is_joined(flow.number(block), own) {
                true => Some(Shape::Varying),
                // What comes round a loop has no shape yet in the first round.
                false if value.is_instruction() => self.shapes.get(&value).copied(),
                false => (!value.is_undefined()).then(|| self.shape(value)),
            };
            let shapes = instruction
                .incoming()
                .into_iter()
                .filter_map(shape_from)
                .chain(self.shapes.get(&instruction).copied());
            shapes.reduce(Shape::join).map_or(Shape::uniform(self.width), |shape| shape.join(shape))
        } else {
            Rules { width: self.width, row: self.row, locals, shape: &|value| self.shape(value) }
                .shape_of(instruction)
        };
        self.has_changed |= self.shapes.insert(instruction, shape) != Some(shape);
    }

    fn leave(&mut self, flow: &Flow, number: usize) {
        let (arrival, successors) = (self.arrival(Stop::at(number)), flow.successors(number));
        let targets: Vec<_> = successors.iter().map(|&to| Stop::between(number, to)).collect();
        if flow.blocks[number].condition().is_some_and(|condition| !self.is_uniform(condition)) {
            self.go_on(&arrival, &targets);
        } else {
            targets.iter().for_each(|&target| self.go_on(&arrival, &[target]));
        }
        if arrival.may_be_idle || targets.is_empty() {
            self.go_on(&arrival, &[]);
        }
        if let Some(&header) = successors.iter().find(|&&to| to <= number) {
            let end = self.arrival(Stop::between(number, header));
            self.arrive(Stop::at(header), end.waiting.iter().copied(), false);
            if end.may_be_idle {
                self.go_on(&end, &[]);
            }
        }
    }

    fn go_on(&mut self, from: &Arrival, targets: &[Stop]) {
        if let Some(next) = from.next(targets) {
            let others = from.waiting.iter().chain(targets).copied().filter(|&other| other != next);
            self.arrive(next, others, targets != [next]);
        }
    }

    fn arrive(&mut self, stop: Stop, waiting: impl Iterator<Item = Stop>, may_be_idle: bool) {
        let arrival = self.arrivals.entry(stop).or_default();
        let before = (arrival.waiting.len(), arrival.may_be_idle);
        arrival.waiting.extend(waiting);
        arrival.may_be_idle |= may_be_idle;
        self.has_changed |= before != (arrival.waiting.len(), arrival.may_be_idle);
    }

    /// A barrier, or a warp function with a mask, at which lanes may wait for others that are bound for its twin
    /// in another arm of a branch. One vector cannot be at both.
    pub fn wait_in_two_arms(&self, flow: &Flow) -> Option<Value> {
        let is_barrier: fn(Value) -> bool = |it| Primitive::of(it).is_some_and(Primitive::is_barrier);
        [is_barrier, primitives::names_lanes].into_iter().find_map(|waits| {
            let waits: Vec<_> = flow
                .all_instructions()
                .filter(|&it| waits(it))
                .map(|it| (flow.number(it.block()), it))
                .collect();
            waits.iter().find_map(|&(own, wait)| {
                let others = self.arrival(Stop::at(own)).waiting;
                let theirs =
                    (!others.is_empty()).then(|| ahead(flow, others.iter().map(|stop| stop.block)))?;
                let ours = ahead(flow, [own].into_iter());
                waits.iter().any(|&(other, _)| theirs[other] && !ours[other]).then_some(wait)
            })
        })
    }
}

/// For each block, whether lanes can get there from `starts` other than by going round a loop.
fn ahead(flow: &Flow, starts: impl Iterator<Item = usize>) -> Vec<bool> {
    let mut reached = vec![false; flow.blocks.len()];
    starts.for_each(|start| reached[start] = true);
    for number in 0..reached.len() {
        for next in flow.successors(number).into_iter().filter(|_| reached[number]).collect::<Vec<_>>() {
            let onward = if next <= number { flow.exits(&(next..=number)) } else { vec![next] };
            onward.into_iter().for_each(|block| reached[block] = true);
        }
    }
    reached
}
