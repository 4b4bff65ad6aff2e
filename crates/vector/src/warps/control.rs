//! Takes a warp through the kernel's blocks as the plan says, with a mask of the lanes at work in each.

use super::Widener;
use super::values::Wide;
use crate::analysis::plan::{Arrival, Stop};
use crate::analysis::records;
use crate::analysis::shape::Shape;
use crate::llvm::{Block, Op, Type, Value};
use crate::primitives::{self, Primitive};

/// The most instructions of a block that is written twice.
const LARGEST_COPIED: usize = 300;

impl Widener<'_> {
    pub(super) fn kernel(&mut self) {
        let flow = self.source.flow;
        let ends = flow.loops.iter().map(|body| Stop::between(*body.end(), *body.start()));
        for stop in (0..flow.blocks.len()).map(Stop::at).chain(ends) {
            let lanes = self.cleared_variable(self.mask_type());
            self.waiting.insert(stop, lanes);
            self.starts.insert(stop, self.b.new_block());
        }
        let has = |test: fn(Value) -> bool| flow.all_instructions().any(test);
        if has(primitives::names_lanes) && has(|it| Primitive::of(it).is_some_and(Primitive::is_barrier)) {
            self.unmet =
                Some([self.mask_type(), Type::pointer(), Type::int(32)].map(|ty| self.cleared_variable(ty)));
        }
        self.b.store(self.mask, self.waiting[&Stop::at(0)]);
        self.b.jump(self.starts[&Stop::at(0)]);

        for number in 0..flow.blocks.len() {
            self.block(number);
            if let Some(body) = flow.loops.iter().find(|body| *body.end() == number) {
                let header = Stop::at(*body.start());
                self.arrive(Stop::between(number, header.block));
                self.b.store(self.mask, self.waiting[&header]);
                self.b.jump(self.starts[&header]);
            }
        }
    }

    fn cleared_variable(&self, ty: Type) -> Value {
        let variable = self.b.variable(ty);
        self.b.store(ty.zero(), variable);
        variable
    }

    /// Starts a stop's code: takes up the lanes that wait there, and goes past if there are none.
    fn arrive(&mut self, stop: Stop) -> Arrival {
        let arrival = self.source.plan.arrival(stop);
        self.b.enter(self.starts[&stop]);
        self.mask = self.b.read(self.waiting[&stop]);
        self.b.store(self.mask_type().zero(), self.waiting[&stop]);
        self.flags.clear();
        if arrival.may_be_idle {
            let (busy, idle) = (self.b.new_block(), self.b.new_block());
            self.b.branch(self.b.is_nonzero(self.mask), busy, idle);
            self.b.enter(idle);
            self.go_on(&arrival, &[]);
            self.b.enter(busy);
        }
        arrival
    }

    fn go_on(&self, arrival: &Arrival, targets: &[Stop]) {
        match arrival.next(targets) {
            Some(next) => drop(self.b.jump(self.starts[&next])),
            None => self.b.finish(Some(Value::i32(0))),
        }
    }

    fn block(&mut self, number: usize) {
        let block = self.source.flow.blocks[number];
        let arrival = self.arrive(Stop::at(number));
        for phi in block.phis() {
            let parts = self.phi_variables(phi).into_iter().map(|variable| self.b.read(variable)).collect();
            self.values.insert(
                phi,
                if self.line_of(phi).is_some() { Wide::line(parts) } else { Wide::varying(parts) },
            );
        }
        let body: Vec<_> =
            block.instructions().filter(|&it| it.op() != Op::Phi && it != block.terminator()).collect();
        let suspends =
            |it: &Value| Primitive::of(*it).is_some_and(|it| it.is_barrier() || it == Primitive::Poll);
        for stretch in body.chunk_by(|one, next| !suspends(one) && !suspends(next)) {
            if stretch.len() <= LARGEST_COPIED && stretch.iter().any(|&it| self.gains_when_full(it)) {
                self.twice(stretch);
            } else {
                stretch.iter().for_each(|&instruction| self.instruction(instruction));
            }
        }
        self.locate(block.terminator());
        self.leave(number, block, &arrival);
    }

    /// Writes instructions once for when all lanes are at work, and once for any mask.
    fn twice(&mut self, instructions: &[Value]) {
        let write = |is_full: bool| {
            move |this: &mut Self| {
                let mask = this.mask;
                if is_full {
                    (this.mask, this.is_full) = (mask.ty().constant(-1), true);
                    this.records = records::find(instructions, this.source.plan);
                }
                instructions.iter().for_each(|&instruction| this.instruction(instruction));
                (this.mask, this.is_full) = (mask, false);
                this.records.clear();
                let used = instructions
                    .iter()
                    .filter(|it| it.is_used())
                    .filter_map(|it| this.values.get(it).cloned());
                used.flat_map(|mut wide| wide.parts_mut().map(|part| *part).collect::<Vec<_>>()).collect()
            }
        };
        let mut merged = self.either(Some(self.fullness()), write(true), write(false)).into_iter();
        for instruction in instructions.iter().filter(|it| it.is_used()) {
            for part in self.values.get_mut(instruction).into_iter().flat_map(Wide::parts_mut) {
                *part = merged.next().expect("both copies have the same parts");
            }
        }
    }

    fn leave(&mut self, number: usize, block: Block, arrival: &Arrival) {
        let successors = self.source.flow.successors(number);
        let targets: Vec<_> = successors.iter().map(|&to| Stop::between(number, to)).collect();
        match block.condition().map(|condition| (condition, self.uniform(condition))) {
            None => {
                successors.iter().for_each(|&to| self.send(number, to, self.mask, false));
                self.go_on(arrival, &targets);
            }
            Some((_, Some(condition))) => {
                let (arms, flags) = ([(); 2].map(|()| self.b.new_block()), self.flags.clone());
                self.b.branch(condition, arms[0], arms[1]);
                for (index, arm) in arms.into_iter().enumerate() {
                    self.b.enter(arm);
                    self.flags.clone_from(&flags);
                    self.send(number, successors[index], self.mask, false);
                    self.go_on(arrival, &targets[index..=index]);
                }
            }
            Some((condition, None)) => {
                let yes = self.vector(condition);
                for (to, lanes) in successors.into_iter().zip([yes, self.b.not(yes)]) {
                    self.send(number, to, self.b.and(self.mask, lanes), true);
                }
                self.go_on(arrival, &targets);
            }
        }
    }

    /// Leaves `lanes` waiting for the block `to`, with their values of its phis.
    fn send(&mut self, from: usize, to: usize, lanes: Value, may_be_none: bool) {
        let (is_joined, waiting) =
            (self.source.plan.is_joined(from, to), self.waiting[&Stop::between(from, to)]);
        self.b.store(if is_joined { self.b.or(self.b.read(waiting), lanes) } else { lanes }, waiting);
        let blocks = &self.source.flow.blocks;
        let phis: Vec<_> = blocks[to].phis().collect();
        let assign = |this: &mut Self| {
            for &phi in &phis {
                let incoming = phi.incoming().into_iter().find(|&(_, block)| block == blocks[from]);
                this.assign(
                    phi,
                    incoming.expect("a phi has a value for each way in").0,
                    is_joined.then_some(lanes),
                );
            }
            Vec::new()
        };
        // In most turns of a loop no lane leaves it.
        let leaves_loop =
            self.source.flow.loops.iter().any(|body| body.contains(&from) && !body.contains(&to));
        if is_joined && may_be_none && leaves_loop && !phis.is_empty() {
            self.either(Some(self.b.equal(lanes, lanes.ty().zero())), |_| Vec::new(), assign);
        } else {
            assign(self);
        }
    }

    /// Gives a phi a value, in the lanes of `only` if there is that.
    fn assign(&mut self, phi: Value, value: Value, only: Option<Value>) {
        if value.is_undefined() {
            return;
        }
        let parts = match self.source.plan.shape(phi) {
            Shape::Line(line) => self.groups(line.group).map(|first| self.base_at(value, first)).collect(),
            Shape::Varying => self.vectors(value),
        };
        for (variable, part) in self.phi_variables(phi).into_iter().zip(parts) {
            let part =
                only.map_or(part, |lanes| self.blend(lanes, part, self.b.freeze(self.b.read(variable))));
            self.b.store(part, variable);
        }
    }

    fn phi_variables(&mut self, phi: Value) -> Vec<Value> {
        if !self.phis.contains_key(&phi) {
            let types: Vec<_> = match self.source.plan.shape(phi) {
                Shape::Line(line) => {
                    self.groups(line.group).map(|_| Self::base_type(phi.ty(), line)).collect()
                }
                Shape::Varying => phi.ty().leaves().into_iter().map(|leaf| self.vector_type(leaf)).collect(),
            };
            self.phis.insert(phi, types.into_iter().map(|ty| self.b.variable(ty)).collect());
        }
        self.phis[&phi].clone()
    }
}
