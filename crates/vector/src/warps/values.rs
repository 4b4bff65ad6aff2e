//! What stands for one of the kernel's values in all lanes, and its conversion between forms.

use foldhash::HashMap;
use hipshare_grid::image::Level;

use super::Widener;
use crate::analysis::shape::{Line, Shape};
use crate::llvm::{Kind, Op, Type, Value};

/// A value may have a line's form, a vector's, or both. With neither, or with a guard, it is worked out
/// again where it is needed.
#[derive(Clone, Default)]
pub struct Wide {
    /// For each group, the first lane's value. An integer with a stride is kept in 64 bits, all of which count
    /// unless it may wrap.
    pub bases: Vec<Value>,
    pub guard: Option<Value>,
    /// A vector for each of the type's leaves, but an integer with a bit for each lane in place of one of `i1`.
    pub vectors: Vec<Value>,
}

impl Wide {
    pub fn uniform(value: Value) -> Self {
        Self::line(vec![value])
    }

    pub fn line(bases: Vec<Value>) -> Self {
        Self { bases, ..Self::default() }
    }

    pub fn varying(vectors: Vec<Value>) -> Self {
        Self { vectors, ..Self::default() }
    }

    pub fn is_deferred(&self) -> bool {
        self.vectors.is_empty() && (self.bases.is_empty() || self.guard.is_some())
    }

    pub fn parts_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.bases.iter_mut().chain(&mut self.guard).chain(&mut self.vectors)
    }
}

impl Widener<'_> {
    pub(super) fn wide(&self, value: Value) -> Wide {
        let constant = || Wide::uniform(if value.is_undefined() { value.ty().zero() } else { value });
        self.values.get(&value).cloned().unwrap_or_else(constant)
    }

    pub(super) fn line_of(&self, value: Value) -> Option<Line> {
        self.source.plan.shape(value).line()
    }

    /// The value itself, if all lanes agree on it.
    pub(super) fn uniform(&self, value: Value) -> Option<Value> {
        self.source.plan.is_uniform(value).then(|| self.wide(value).bases[0])
    }

    pub(super) fn mask_type(&self) -> Type {
        Type::int(self.width)
    }

    /// The type of one of [`Wide::vectors`].
    pub(super) fn vector_type(&self, leaf: Type) -> Type {
        if leaf.is_bool() { self.mask_type() } else { leaf.vector(self.width) }
    }

    /// The type of each of [`Wide::bases`].
    pub(super) fn base_type(ty: Type, line: Line) -> Type {
        if line.stride != 0 && ty.bits().is_some() { Type::int(64) } else { ty }
    }

    /// A line's base, so many lanes on.
    pub(super) fn advance(&self, base: Value, stride: i64, lanes: u32) -> Value {
        match stride.wrapping_mul(lanes.into()) {
            0 => base,
            distance if base.ty() == Type::pointer() => self.b.offset(base, distance),
            distance => self.b.plus(base, distance),
        }
    }

    /// A line's value in one lane, as a base.
    pub(super) fn base_at(&self, value: Value, lane: u32) -> Value {
        let line = self.line_of(value).expect("only a line has bases");
        self.advance(self.wide(value).bases[(lane / line.group) as usize], line.stride, lane % line.group)
    }

    /// A line's value in one lane, in its own type.
    pub(super) fn value_at(&self, value: Value, lane: u32) -> Value {
        self.b.cast(Op::Trunc, self.base_at(value, lane), value.ty())
    }

    /// The first lane of each group.
    pub(super) fn groups(&self, group: u32) -> impl Iterator<Item = u32> + use<> {
        (0..self.width).step_by(group as usize)
    }

    /// `stride` times each lane's number within its group.
    pub(super) fn steps(&self, ty: Type, stride: i64, group: u32) -> Value {
        Value::vector(
            &(0..self.width)
                .map(|lane| ty.constant(stride.wrapping_mul((lane % group).into())))
                .collect::<Vec<_>>(),
        )
    }

    /// The vectors of a line, as if it had no guard.
    pub(super) fn spread(&self, ty: Type, line: Line, bases: &[Value]) -> Vec<Value> {
        let groups: Vec<_> =
            bases.iter().map(|&base| self.b.leaves(self.b.cast(Op::Trunc, base, ty))).collect();
        let spread_leaf = |(index, leaf): (usize, Type)| {
            if leaf.is_bool() {
                let bits = |(first, leaves): (u32, &Vec<Value>)| {
                    self.b.select(
                        leaves[index],
                        self.run_of_lanes(first, line.group),
                        self.mask_type().zero(),
                    )
                };
                return self
                    .groups(line.group)
                    .zip(&groups)
                    .map(bits)
                    .reduce(|a, b| self.b.or(a, b))
                    .expect("a group");
            }
            let same = self.b.join(
                &groups.iter().map(|leaves| self.b.splat(leaves[index], line.group)).collect::<Vec<_>>(),
            );
            match leaf.kind() {
                _ if line.stride == 0 => same,
                Kind::Pointer => {
                    self.b.element(Type::int(8), same, self.steps(Type::int(64), line.stride, line.group))
                }
                _ => self.b.add(same, self.steps(leaf, line.stride, line.group)),
            }
        };
        ty.leaves().into_iter().enumerate().map(spread_leaf).collect()
    }

    /// The mask of `count` lanes from `first`.
    pub(super) fn run_of_lanes(&self, first: u32, count: u32) -> Value {
        self.mask_type().constant((u64::MAX >> (64 - count) << first) as i64)
    }

    pub(super) fn vectors(&mut self, value: Value) -> Vec<Value> {
        self.vectors_within(value, &mut HashMap::default())
    }

    /// The vector of a value without members.
    pub(super) fn vector(&mut self, value: Value) -> Value {
        self.vectors(value)[0]
    }

    fn vectors_within(&mut self, value: Value, known: &mut HashMap<Value, Vec<Value>>) -> Vec<Value> {
        let wide = self.wide(value);
        if !wide.is_deferred() {
            return match self.source.plan.shape(value) {
                Shape::Line(line) if wide.vectors.is_empty() => self.spread(value.ty(), line, &wide.bases),
                _ => wide.vectors,
            };
        }
        if !known.contains_key(&value) {
            let operands: Vec<_> =
                value.inputs().into_iter().map(|it| self.vectors_within(it, known)[0]).collect();
            let vector = self.operate(value, &operands);
            known.insert(value, vec![vector]);
        }
        known[&value].clone()
    }

    /// The bits of a vector of `i1`.
    pub(super) fn bits_of(&mut self, flags: Value) -> Value {
        let b = &self.b;
        let (signs, length) = match self.level {
            Level::Avx512 => return self.with_flags(b.cast(Op::BitCast, flags, self.mask_type()), flags),
            // Asked for a cast, LLVM often takes the vector apart one lane at a time.
            Level::Avx2 => ("x86.avx2.pmovmskb", 32),
            Level::Baseline => ("x86.sse2.pmovmskb.128", 16),
        };
        let piece = |(first, bytes): (u32, Value)| {
            let bits = b.resize(b.call(b.module.intrinsic(signs, &[]), &[bytes]), self.width, false);
            b.shl(bits, bits.ty().constant(first.into()))
        };
        let pieces = b.split(b.resize(flags, 8, true), length);
        let bits = self.groups(length).zip(pieces).map(piece).reduce(|low, high| b.or(low, high));
        self.with_flags(bits.expect("a piece"), flags)
    }

    fn with_flags(&mut self, bits: Value, flags: Value) -> Value {
        self.flags.insert(bits, flags);
        bits
    }

    /// The vector of `i1` that bits stand for.
    pub(super) fn flags_of(&mut self, bits: Value) -> Value {
        if let Some(&flags) = self.flags.get(&bits) {
            return flags;
        } else if self.level == Level::Avx512 {
            return self.b.cast(Op::BitCast, bits, Type::int(1).vector(self.width));
        }
        // Without registers for masks, each lane looks for its own bit.
        let half = |first: u32| {
            self.b.splat(self.b.resize(self.b.lshr(bits, bits.ty().constant(first.into())), 32, false), 32)
        };
        let words = self.b.join(&self.groups(32).map(half).collect::<Vec<_>>());
        let own =
            Value::vector(&(0..self.width).map(|lane| Value::i32(1u32 << (lane % 32))).collect::<Vec<_>>());
        self.b.equal(self.b.and(words, own), own)
    }

    /// Takes `yes` in the lanes of `bits`, and `no` in the others.
    pub(super) fn blend(&mut self, bits: Value, yes: Value, no: Value) -> Value {
        if yes.ty() == self.mask_type() {
            return self.b.or(self.b.and(bits, yes), self.b.and(self.b.not(bits), no));
        }
        let flags = self.flags_of(bits);
        self.b.select(flags, yes, no)
    }

    /// Whether all lanes are at work.
    pub(super) fn fullness(&self) -> Value {
        self.b.equal(self.mask, self.mask_type().constant(-1))
    }

    /// The condition that all of these hold, if there is any.
    pub(super) fn all_of(&self, conditions: impl IntoIterator<Item = Option<Value>>) -> Option<Value> {
        conditions.into_iter().flatten().reduce(|a, b| self.b.and(a, b))
    }

    /// Makes the code of `usual`, and that of `rare` for when there is a condition and it fails.
    pub(super) fn either(
        &mut self,
        condition: Option<Value>,
        usual: impl FnOnce(&mut Self) -> Vec<Value>,
        rare: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let Some(condition) = condition else { return usual(self) };
        let [yes, no, after] = [(); 3].map(|()| self.b.new_block());
        self.b.branch(self.b.expect(condition, true), yes, no);
        let flags = self.flags.clone();
        self.b.enter(yes);
        let (firsts, one) = (usual(self), self.b.jump(after).block());
        self.flags.clone_from(&flags);
        self.b.enter(no);
        let (seconds, other) = (rare(self), self.b.jump(after).block());
        self.flags = flags;
        self.b.enter(after);
        let merge = |(first, second)| {
            if first == second { first } else { self.b.phi(&[(first, one), (second, other)]) }
        };
        firsts.into_iter().zip(seconds).map(merge).collect()
    }
}
