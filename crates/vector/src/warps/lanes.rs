//! Does one lane at a time what has no vector form.

use std::mem::offset_of;

use foldhash::HashMap;
use hipshare_grid::image::State;

use super::Widener;
use super::values::Wide;
use crate::llvm::{Kind, Op, Type, Value};
use crate::{c_library, state};

/// Where a loop over lanes finds its inputs, and how much room it has taken.
#[derive(Default)]
pub struct Spills {
    /// For each leaf, its vector's address, or else its bits.
    leaves: HashMap<Value, Vec<Value>>,
    taken: HashMap<u64, usize>,
}

/// The type in which a leaf is kept in an array.
fn stored(leaf: Type) -> Type {
    leaf.bits().map_or(leaf, |bits| Type::int(bits.next_power_of_two().max(8)))
}

impl Widener<'_> {
    /// Copies an instruction for each lane at work.
    pub(super) fn by_lanes(&mut self, instruction: Value) -> Wide {
        let needs_thread = instruction.op() == Op::Call
            && !instruction
                .called_name()
                .is_some_and(|name| name.starts_with("llvm.") || c_library::has(&name));
        Wide::varying(self.each_lane(&instruction.operands(), instruction.ty(), |this, lane, operands| {
            let mut operands = operands.to_vec();
            if let Some(address) = instruction.address() {
                let index = usize::from(instruction.op() == Op::Store);
                operands[index] = this.in_lanes_copy(address, operands[index], lane);
            }
            if needs_thread {
                this.become_thread(lane);
            }
            let copy = this.b.copy(instruction, &operands);
            if matches!(copy.op(), Op::Load | Op::Store) && !copy.is_atomic() {
                copy.aligned(1)
            } else {
                copy
            }
        }))
    }

    /// Sets `threadIdx` for a function that is not widened.
    pub(super) fn become_thread(&self, lane: Value) {
        for axis in 0..3 {
            let index =
                self.b.load(Type::int(32), self.b.element(Type::int(32), self.thread_indices(axis), lane));
            self.b.store(index, state::field(&self.b, offset_of!(State, thread_index) + 4 * axis as usize));
        }
    }

    /// Makes a loop over the lanes at work. `body` is given a lane's number and its `inputs`, and gives a `result`.
    pub(super) fn each_lane(
        &mut self,
        inputs: &[Value],
        result: Type,
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Value,
    ) -> Vec<Value> {
        let mut spills = Spills::default();
        inputs.iter().for_each(|&input| self.spill(input, &mut spills));
        let leaves = if result.kind() == Kind::Void { Vec::new() } else { result.leaves() };
        let outputs: Vec<_> = leaves.iter().map(|&leaf| self.room(stored(leaf), &mut spills)).collect();

        let (before, top, after) = (self.b.block(), self.b.new_block(), self.b.new_block());
        self.b.jump(top);
        self.b.enter(top);
        let rest = self.b.phi(&[(self.mask, before)]);
        let lane = self.b.resize(self.b.lowest_bit(rest), 64, false);
        let mut known = HashMap::default();
        let inputs: Vec<_> =
            inputs.iter().map(|&input| self.in_lane(input, lane, &spills, &mut known)).collect();
        let own = body(self, lane, &inputs);
        for (&output, leaf) in
            outputs.iter().zip(if leaves.is_empty() { Vec::new() } else { self.b.leaves(own) })
        {
            let ty = stored(leaf.ty());
            self.b.store(self.b.cast(Op::ZExt, leaf, ty), self.b.element(ty, output, lane));
        }
        let next = self.b.and(rest, self.b.plus(rest, -1));
        rest.add_incoming(next, self.b.block());
        self.b.branch(self.b.is_nonzero(next), top, after);
        self.b.enter(after);

        let gather = |(leaf, output): (Type, Value)| {
            let vector = self.b.freeze(self.b.load(stored(leaf).vector(self.width), output).aligned(64));
            if leaf.is_bool() {
                self.bits_of(self.b.is_nonzero(vector))
            } else {
                self.b.cast(Op::Trunc, vector, leaf.vector(self.width))
            }
        };
        leaves.into_iter().zip(outputs).map(gather).collect()
    }

    /// Room for a vector of `element`, which the next loop will use again.
    pub(super) fn room(&mut self, element: Type, spills: &mut Spills) -> Value {
        let size = element.size().max(8) * u64::from(self.width);
        let (rooms, taken) = (self.rooms.entry(size).or_default(), spills.taken.entry(size).or_default());
        if rooms.len() == *taken {
            rooms.push(self.b.variable(Type::int(8).array(size)).aligned(64));
        }
        *taken += 1;
        rooms[*taken - 1]
    }

    /// Stores a line's bases, where a loop can take them by number.
    pub(super) fn array_of(&mut self, bases: &[Value], spills: &mut Spills) -> Value {
        let room = self.room(bases[0].ty(), spills);
        for (index, &base) in (0..).zip(bases) {
            self.b.store(base, self.b.element(base.ty(), room, Value::i64(index)));
        }
        room
    }

    /// Stores the vectors from which [`Self::in_lane`] will take a value.
    pub(super) fn spill(&mut self, value: Value, spills: &mut Spills) {
        let wide = self.wide(value);
        if spills.leaves.contains_key(&value) || (wide.bases.len() == 1 && wide.guard.is_none()) {
            return;
        }
        let mut leaves = Vec::new();
        if wide.is_deferred() {
            value.operands().into_iter().for_each(|operand| self.spill(operand, spills));
        } else if wide.vectors.is_empty() {
            leaves.push(self.array_of(&wide.bases, spills));
        } else {
            for (leaf, vector) in value.ty().leaves().into_iter().zip(wide.vectors) {
                if leaf.is_bool() {
                    leaves.push(vector);
                    continue;
                }
                let room = self.room(stored(leaf), spills);
                self.b
                    .store(self.b.cast(Op::ZExt, vector, stored(leaf).vector(self.width)), room)
                    .aligned(64);
                leaves.push(room);
            }
        }
        spills.leaves.insert(value, leaves);
    }

    /// One lane's value, once that has been spilled.
    pub(super) fn in_lane(
        &self,
        value: Value,
        lane: Value,
        spills: &Spills,
        known: &mut HashMap<Value, Value>,
    ) -> Value {
        let (b, wide, ty) = (&self.b, self.wide(value), value.ty());
        if let Some(known) = known.get(&value).copied().or_else(|| self.uniform(value)) {
            return known;
        }
        let own = if wide.is_deferred() {
            let operands: Vec<_> =
                value.operands().into_iter().map(|it| self.in_lane(it, lane, spills, known)).collect();
            self.without_promises(value, &operands)
        } else if let Some(line) = self.line_of(value).filter(|_| wide.vectors.is_empty()) {
            let group = b.lshr(lane, Value::i64(line.group.ilog2().into()));
            let of_group = |rooms: &Vec<Value>| {
                b.load(wide.bases[0].ty(), b.element(wide.bases[0].ty(), rooms[0], group))
            };
            let base = spills.leaves.get(&value).map_or(wide.bases[0], of_group);
            let distance = b.times(b.and(lane, Value::i64(i64::from(line.group) - 1)), line.stride);
            match ty.kind() {
                _ if line.stride == 0 => base,
                Kind::Pointer => b.element(Type::int(8), base, distance),
                _ => b.cast(Op::Trunc, b.add(base, distance), ty),
            }
        } else {
            let read = |(leaf, &place): (Type, &Value)| match leaf.is_bool() {
                true => b.cast(Op::Trunc, b.lshr(place, b.resize(lane, self.width, false)), leaf),
                false => b.cast(Op::Trunc, b.load(stored(leaf), b.element(stored(leaf), place, lane)), leaf),
            };
            b.assemble(ty, &mut ty.leaves().into_iter().zip(&spills.leaves[&value]).map(read))
        };
        known.insert(value, own);
        own
    }
}
