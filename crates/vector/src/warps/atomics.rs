//! Atomic updates, with as few locked instructions as give the same results.

use llvm_sys::LLVMAtomicRMWBinOp::*;

use super::Widener;
use super::values::Wide;
use crate::analysis::origin::Origin;
use crate::llvm::{Builder, Op, Type, Update, Value};

/// What an update makes of the old value and its operand.
fn combination(update: Update) -> Option<fn(&Builder, Value, Value) -> Value> {
    Some(match update {
        LLVMAtomicRMWBinOpXchg => |_, _, value| value,
        LLVMAtomicRMWBinOpAdd => |b, old, value| b.add(old, value),
        LLVMAtomicRMWBinOpSub => |b, old, value| b.sub(old, value),
        LLVMAtomicRMWBinOpAnd => |b, old, value| b.and(old, value),
        LLVMAtomicRMWBinOpOr => |b, old, value| b.or(old, value),
        LLVMAtomicRMWBinOpXor => |b, old, value| b.xor(old, value),
        LLVMAtomicRMWBinOpMax => |b, old, value| b.intrinsic("smax", &[old, value]),
        LLVMAtomicRMWBinOpMin => |b, old, value| b.intrinsic("smin", &[old, value]),
        LLVMAtomicRMWBinOpUMax => |b, old, value| b.intrinsic("umax", &[old, value]),
        LLVMAtomicRMWBinOpUMin => |b, old, value| b.intrinsic("umin", &[old, value]),
        LLVMAtomicRMWBinOpFAdd => |b, old, value| b.binary(Op::FAdd, old, value),
        LLVMAtomicRMWBinOpFSub => |b, old, value| b.binary(Op::FSub, old, value),
        LLVMAtomicRMWBinOpFMax => |b, old, value| b.intrinsic("maxnum", &[old, value]),
        LLVMAtomicRMWBinOpFMin => |b, old, value| b.intrinsic("minnum", &[old, value]),
        _ => return None,
    })
}

impl Widener<'_> {
    pub(super) fn update(&mut self, atomic: Value) -> Wide {
        let (pointer, ty) = (atomic.operand(0), atomic.ty());
        let is_simple = ty.size() <= 8 && !ty.has_members() && ty != Type::pointer();
        let Some(combine) = combination(atomic.update()).filter(|_| is_simple) else {
            return self.by_lanes(atomic);
        };
        // No other host thread reaches a block's shared memory.
        let is_shared = matches!(Origin::of(pointer), Origin::Shared(_));
        let Some(address) = self.uniform(pointer) else {
            let plainly = |this: &mut Self, _, operands: &[Value]| {
                let old = this.b.load(ty, operands[0]);
                this.b.store(combine(&this.b, old, operands[1]), operands[0]);
                old
            };
            return if is_shared {
                Wide::varying(self.each_lane(&atomic.operands(), ty, plainly))
            } else {
                self.by_lanes(atomic)
            };
        };

        // The lanes take their turns on a copy, which then replaces the original if that has not changed.
        let (word, again, after) = (Type::int(8 * ty.size() as u32), self.b.new_block(), self.b.new_block());
        let (seen, latest) = (self.b.variable(word), self.b.variable(ty));
        self.b.store(self.b.freeze(self.b.load(word, address)), seen);
        self.b.jump(again);
        self.b.enter(again);
        self.b.store(self.b.cast(Op::BitCast, self.b.read(seen), ty), latest);
        let olds = self.each_lane(
            &[atomic.operand(1)],
            if atomic.is_used() { ty } else { Type::void() },
            |this, _, operands| {
                let old = this.b.read(latest);
                this.b.store(combine(&this.b, old, operands[0]), latest);
                old
            },
        );
        let last = self.b.cast(Op::BitCast, self.b.read(latest), word);
        if is_shared {
            self.b.store(last, address);
            self.b.jump(after);
        } else {
            let (found, was_unchanged) = self.b.compare_exchange(address, self.b.read(seen), last);
            self.b.store(found, seen);
            self.b.branch(was_unchanged, after, again);
        }
        self.b.enter(after);
        Wide::varying(olds)
    }
}
