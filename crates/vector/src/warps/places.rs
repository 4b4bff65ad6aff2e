//! Where the lanes of an access are in memory.

use super::Widener;
use super::values::Wide;
use crate::analysis::locals::Layout;
use crate::analysis::origin::Origin;
use crate::llvm::{Op, Type, Value};

/// Addresses that are a line.
pub struct Place {
    pub bases: Vec<Value>,
    pub stride: i64,
    pub group: u32,
    pub guard: Option<Value>,
    /// The idle lanes' addresses are in memory that only this host thread uses.
    pub is_ours: bool,
}

impl Widener<'_> {
    pub(super) fn local(&self, local: Value) -> Wide {
        Wide::uniform(self.b.offset(self.context.frame, self.source.locals.each[&local].offset as i64))
    }

    pub(super) fn place(&self, pointer: Value) -> Option<Place> {
        if let Some((_, piece)) = self.source.locals.woven(pointer) {
            let base = self.in_lanes_copy(pointer, self.uniform(pointer)?, Value::i64(0));
            return Some(Place {
                bases: vec![base],
                stride: piece as i64,
                group: self.width,
                guard: None,
                is_ours: true,
            });
        }
        let (line, wide) = (self.line_of(pointer)?, self.wide(pointer));
        // One lane of a whole warp is at work, and the scratch memory has margins for the rest.
        let is_ours =
            line.group == self.width && matches!(Origin::of(pointer), Origin::Shared(_) | Origin::Private(_));
        Some(Place { bases: wide.bases, stride: line.stride, group: line.group, guard: wide.guard, is_ours })
    }

    pub(super) fn address_at(&self, place: &Place, lane: u32) -> Value {
        self.advance(place.bases[(lane / place.group) as usize], place.stride, lane % place.group)
    }

    /// Where a lane really finds what is at `address`, which is its value of `pointer`. The address and the
    /// lane are both vectors, or neither is.
    pub(super) fn in_lanes_copy(&self, pointer: Value, address: Value, lane: Value) -> Value {
        let Some((local, piece)) = self.source.locals.woven(pointer) else { return address };
        let (b, start) = (&self.b, self.wide(local).bases[0]);
        let mut first = b.cast(Op::PtrToInt, start, Type::int(64));
        if lane.ty() != first.ty() {
            first = b.splat(first, self.width);
        }
        let offset = b.sub(b.cast(Op::PtrToInt, address, lane.ty()), first);
        let within = b.and(offset, lane.ty().constant(piece as i64 - 1));
        let pieces = b.times(b.sub(offset, within), self.width.into());
        b.element(Type::int(8), start, b.add(b.add(pieces, within), b.times(lane, piece as i64)))
    }

    /// Fills a whole woven variable, if that is what the call does.
    pub(super) fn fill(&mut self, call: Value) -> Option<Wide> {
        let local = call.intrinsic().filter(|name| name == "memset").map(|_| call.operand(0))?;
        let Layout::Woven(piece) = self.source.locals.each.get(&local)?.layout else { return None };
        let ty = Type::int(8 * piece as u32).vector(self.width);
        let (byte, flags) = (self.vector(call.operand(1)), self.flags_of(self.mask));
        let (b, start) = (&self.b, self.wide(local).bases[0]);
        let pattern = b.times(b.cast(Op::ZExt, byte, ty), (u64::MAX / 255) as i64);
        b.repeat(Value::i64(local.allocated_type().size().div_ceil(piece).max(1) as i64), |index| {
            let address = b.element(ty, start, index);
            b.store(b.select(flags, pattern, b.load(ty, address)), address);
        });
        Some(Wide::varying(Vec::new()))
    }
}
