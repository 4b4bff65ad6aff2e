//! Accesses for which whole vectors will not do, and which go through a warp a few lanes at a time.

use foldhash::HashMap;
use hipshare_grid::image::Level;

use super::Widener;
use super::lanes::Spills;
use super::places::Place;
use crate::llvm::{Type, Value};

/// The lanes of a piece. No group has fewer.
const PIECE: u32 = 8;

impl Widener<'_> {
    /// Loads each lane by itself, which is faster than a gather when the addresses need no working out.
    pub(super) fn load_apart(&self, place: &Place, ty: Type) -> Value {
        let one = |vector, lane: u32| {
            self.b.with_member(vector, lane % PIECE, self.b.load(ty, self.address_at(place, lane)))
        };
        let piece = |first| (first..first + PIECE).fold(ty.vector(PIECE).zero(), one);
        self.b.join(&self.groups(PIECE).map(piece).collect::<Vec<_>>())
    }

    pub(super) fn store_apart(&mut self, value: Value, place: &Place) -> Vec<Value> {
        let vector = self.vector(value);
        for lane in 0..self.width {
            self.b.store(self.b.member(vector, lane), self.address_at(place, lane));
        }
        Vec::new()
    }

    /// Loads each lane by itself, which on AMD's processors is faster than their gathers.
    pub(super) fn gather_all(&mut self, ty: Type, pointer: Value) -> Value {
        let (mut spills, length) = (Spills::default(), if self.level == Level::Avx512 { 16 } else { PIECE });
        self.spill(pointer, &mut spills);
        let (room, b) = (self.room(ty, &mut spills), &self.b);
        b.repeat(Value::i64((self.width / length).into()), |piece| {
            let one = |vector, index: u32| {
                let lane = b.plus(b.times(piece, length.into()), index.into());
                let address = self.in_lane(pointer, lane, &spills, &mut HashMap::default());
                b.with_member(vector, index, b.load(ty, self.in_lanes_copy(pointer, address, lane)))
            };
            let vector = (0..length).fold(ty.vector(length).zero(), one);
            b.store(vector, b.element(vector.ty(), room, piece));
        });
        b.load(ty.vector(self.width), room)
    }

    /// Stores neighbouring elements: at once those of each piece whose lanes are all at work, and then the rest.
    pub(super) fn store_pieces(&mut self, store: Value, place: &Place) -> Vec<Value> {
        let (mask, value, b) = (self.mask, store.operand(0), &self.b);
        let number = |number: u64| mask.ty().constant(number as i64);
        // A piece is a byte of the mask. Its lowest bit stays set if all eight are.
        let folded = [4, 2, 1].into_iter().fold(mask, |all, by| b.and(all, b.lshr(all, number(by))));
        let whole = b.and(folded, number(0x0101_0101_0101_0101));
        let starts = place.guard.map_or(whole, |guard| b.select(guard, whole, number(0)));
        let rest = b.xor(mask, b.times(starts, 0xff));
        self.with_lanes(starts, |this| {
            let (mut spills, ty, vector) = (Spills::default(), value.ty(), this.vector(value));
            let (bases, room) = (this.array_of(&place.bases, &mut spills), this.room(ty, &mut spills));
            this.b.store(vector, room).aligned(64);
            this.each_lane(&[], Type::void(), |Widener { b, .. }, first, _| {
                let group = b.lshr(first, Value::i64(place.group.ilog2().into()));
                let base = b.load(Type::pointer(), b.element(Type::pointer(), bases, group));
                let address = b.element(ty, base, b.and(first, Value::i64((place.group - 1).into())));
                b.store(b.load(ty.vector(PIECE), b.element(ty, room, first)), address)
            });
        });
        self.with_lanes(rest, |this| _ = this.by_lanes(store));
        Vec::new()
    }

    /// Makes code for other lanes than those at work, which is skipped if there are none.
    fn with_lanes(&mut self, lanes: Value, body: impl FnOnce(&mut Self)) {
        let (inside, after, flags) = (self.b.new_block(), self.b.new_block(), self.flags.clone());
        self.b.branch(self.b.is_nonzero(lanes), inside, after);
        self.b.enter(inside);
        let mask = std::mem::replace(&mut self.mask, lanes);
        body(self);
        (self.mask, self.flags) = (mask, flags);
        self.b.jump(after);
        self.b.enter(after);
    }
}
