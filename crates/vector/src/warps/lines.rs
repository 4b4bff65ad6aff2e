//! Works out values that are lines, with scalar instructions on their bases.

use super::Widener;
use super::values::Wide;
use crate::analysis::shape::{Line, Wrap};
use crate::llvm::{Compare, Op, Type, Value};

impl Widener<'_> {
    pub(super) fn line(&mut self, instruction: Value, line: Line) -> Wide {
        if instruction.op() == Op::Select && line.tests {
            return self.usual_arm(instruction, line);
        }
        let bases: Vec<_> =
            self.groups(line.group).map(|first| self.base(instruction, line, first)).collect();
        let mut guards: Vec<_> =
            instruction.operands().into_iter().map(|operand| self.wide(operand).guard).collect();
        if line.tests {
            // What only rises or only falls is a line if its ends are the right distance apart.
            for (first, &base) in self.groups(line.group).zip(&bases) {
                let last = self.scalar(instruction, first + line.group - 1);
                let expected = self.advance(base, line.stride, line.group - 1);
                guards.push(Some(self.b.equal(last, self.b.cast(Op::Trunc, expected, last.ty()))));
                // Two ends that are within a limit say nothing of a line that wraps around between them.
                if let Some(name) = instruction.intrinsic() {
                    let rises = if name.starts_with('s') { Compare::LLVMIntSLT } else { Compare::LLVMIntULT };
                    guards.push(Some(self.b.compare(rises, self.b.cast(Op::Trunc, base, last.ty()), last)));
                }
            }
        }
        if line.tests && instruction.op().is_division() {
            let divisor = self.value_at(instruction.operand(1), 0);
            guards.push(Some(self.b.compare(Compare::LLVMIntSGT, divisor, divisor.ty().zero())));
        }
        let mut wide = Wide { bases, guard: self.all_of(guards), vectors: Vec::new() };
        // A division costs too much to be done again wherever it is needed.
        if instruction.op().is_division() && wide.guard.is_some() {
            let divide = |this: &mut Self| this.varying(instruction).vectors;
            wide.vectors =
                self.either(wide.guard, |this| this.spread(instruction.ty(), line, &wide.bases), divide);
        }
        wide
    }

    /// The line of a choice between a line and something else, for as long as the line is chosen.
    fn usual_arm(&mut self, select: Value, line: Line) -> Wide {
        let is_first = self.line_of(select.operand(1)).is_some_and(|arm| arm.stride == line.stride);
        let (condition, arm) = (select.operand(0), select.operand(if is_first { 1 } else { 2 }));
        let is_chosen = |first| {
            Some(self.b.equal(self.value_at(condition, first), Type::int(1).constant(is_first.into())))
        };
        let guards =
            self.groups(line.group).map(is_chosen).chain([self.wide(arm).guard, self.wide(condition).guard]);
        let bases = self.groups(line.group).map(|first| self.base_at(arm, first)).collect();
        Wide { bases, guard: self.all_of(guards), vectors: Vec::new() }
    }

    fn base(&self, instruction: Value, line: Line, lane: u32) -> Value {
        let exact = |index| self.b.resize(self.base_at(instruction.operand(index), lane), 64, true);
        // The first lane may be idle and overflow, so a number that does not wrap is worked out in 64 bits.
        match instruction.op() {
            _ if line.stride == 0 || instruction.ty() == Type::pointer() => self.scalar(instruction, lane),
            _ if line.wrap != Wrap::NotSigned || line.tests => {
                self.b.resize(self.scalar(instruction, lane), 64, true)
            }
            Op::SExt | Op::ZExt => exact(0),
            Op::Select => self.b.select(self.value_at(instruction.operand(0), lane), exact(1), exact(2)),
            Op::Or => self.b.add(exact(0), exact(1)),
            op => self.b.binary(op, exact(0), exact(1)),
        }
    }

    /// Does what the instruction does in one lane, though that may be idle.
    fn scalar(&self, instruction: Value, lane: u32) -> Value {
        let operands: Vec<_> =
            instruction.operands().into_iter().map(|operand| self.value_at(operand, lane)).collect();
        match instruction.op() {
            _ if self.source.plan.is_uniform(instruction) && instruction.op() != Op::Gep => {
                self.b.copy(instruction, &operands)
            }
            _ => self.without_promises(instruction, &operands),
        }
    }

    /// A copy that is defined for any operands, where the original promises that they are in range.
    pub(super) fn without_promises(&self, instruction: Value, operands: &[Value]) -> Value {
        let b = &self.b;
        match instruction.op() {
            Op::Or if instruction.is_disjoint_or() => b.add(operands[0], operands[1]),
            Op::ZExt if instruction.extends_sign() => b.cast(Op::SExt, operands[0], instruction.ty()),
            op if op.is_binary() => b.binary(op, operands[0], operands[1]).as_free_as(instruction),
            op if op.is_cast() => b.cast(op, operands[0], instruction.ty()),
            Op::Gep => self.address_from(instruction, operands),
            _ => b.copy(instruction, operands),
        }
    }

    /// An address calculation on other operands, any of which may be vectors.
    pub(super) fn address_from(&self, gep: Value, operands: &[Value]) -> Value {
        let (offset, originals) = (gep.offset(), gep.operands());
        let step = |address, &(index, scale): &(Value, i64)| {
            let place =
                originals.iter().position(|&original| original == index).expect("an index is an operand");
            self.b.element(Type::int(8).array(scale as u64), address, operands[place])
        };
        offset.indices.iter().fold(self.b.offset(operands[0], offset.constant), step)
    }

    /// The lanes in which a line that counts up by ones compares so with a value without a stride.
    pub(super) fn compare_line(&self, comparison: Value) -> Option<Value> {
        use Compare::*;
        let [left, right] =
            [0, 1].map(|index| self.line_of(comparison.operand(index)).filter(|line| !line.guarded));
        let (left, right) = left.zip(right)?;
        let group = left.group.min(right.group);
        let is_swapped = match (left.stride, right.stride) {
            _ if group < 32 || comparison.operand(0).ty().bits().is_none() => return None,
            (1, 0) => false,
            (0, 1) => true,
            _ => return None,
        };
        let how = comparison.comparison();
        let is_signed = matches!(how, LLVMIntSLT | LLVMIntSLE | LLVMIntSGT | LLVMIntSGE);
        let may_wrap = left.wrap.max(right.wrap) > Wrap::Never;
        let b = &self.b;
        let in_group = |first: u32| {
            let [mut base, mut limit] =
                [is_swapped, !is_swapped].map(|index| self.value_at(comparison.operand(index.into()), first));
            let ty = base.ty();
            if is_signed {
                let sign = ty.constant(1 << (ty.bits().unwrap_or(64) - 1));
                (base, limit) = (b.xor(base, sign), b.xor(limit, sign));
            }
            let mut below = self.lowest_lanes(b.intrinsic("usub.sat", &[limit, base]), group);
            if may_wrap {
                let zero_at = b.sub(ty.zero(), base);
                let wrapped = b.select(
                    b.is_nonzero(base),
                    self.moved_up(self.lowest_lanes(limit, group), zero_at, group),
                    below,
                );
                below = b.or(below, wrapped);
            }
            let equal = self.moved_up(self.mask_type().constant(1), b.sub(limit, base), group);
            let lanes = match (how, is_swapped) {
                (LLVMIntEQ, _) => equal,
                (LLVMIntNE, _) => b.not(equal),
                (LLVMIntULT | LLVMIntSLT, false) | (LLVMIntUGT | LLVMIntSGT, true) => below,
                (LLVMIntUGE | LLVMIntSGE, false) | (LLVMIntULE | LLVMIntSLE, true) => b.not(below),
                (LLVMIntULE | LLVMIntSLE, false) | (LLVMIntUGE | LLVMIntSGE, true) => b.or(below, equal),
                _ => b.not(b.or(below, equal)),
            };
            b.shl(b.and(lanes, self.run_of_lanes(0, group)), self.mask_type().constant(first.into()))
        };
        self.groups(group).map(in_group).reduce(|low, high| b.or(low, high))
    }

    /// The lowest `count` lanes, or at least a group's if there are more.
    fn lowest_lanes(&self, count: Value, group: u32) -> Value {
        self.b.not(self.moved_up(self.mask_type().constant(-1), count, group))
    }

    /// Lanes so many places up, or none if that is a group's worth.
    fn moved_up(&self, lanes: Value, places: Value, group: u32) -> Value {
        let is_near = self.b.compare(Compare::LLVMIntULT, places, places.ty().constant(group.into()));
        self.b.select(is_near, self.b.shl(lanes, self.b.resize(places, self.width, false)), lanes.ty().zero())
    }
}
