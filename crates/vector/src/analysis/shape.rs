//! How a value differs between the lanes of a warp.

use super::locals::{Layout, Locals};
use crate::llvm::{Kind, Op, Value};
use crate::primitives::{BLOCK_INDEX, BLOCK_SIZE, Primitive, THREAD_INDEX, WARP_SIZE};

/// The fewest lanes for which it pays to keep a value of their own.
const SMALLEST_GROUP: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Line(Line),
    /// Each lane has a value of its own.
    Varying,
}

/// In each group of lanes, the value is that of the first lane plus a stride for each lane after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    pub stride: i64,
    pub group: u32,
    pub wrap: Wrap,
    /// It is a line only if a condition holds when the code runs.
    pub guarded: bool,
    /// Its own instruction has to test that, and not only those that it depends on.
    pub tests: bool,
}

/// Whether an integer may wrap around within a group. Each promises all that the next does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wrap {
    /// It counts up by ones from a multiple of the group's size, or has no stride.
    Aligned,
    Never,
    /// Not as a signed number, in any lane whose value is defined.
    NotSigned,
    Maybe,
}

impl Line {
    fn new(stride: i64, group: u32, wrap: Wrap) -> Self {
        Self {
            stride,
            group,
            wrap: if stride == 0 { Wrap::Aligned } else { wrap },
            guarded: false,
            tests: false,
        }
    }

    /// The line of a value that is worked out from this one and `other`.
    fn with(self, other: Self, stride: i64, wrap: Wrap) -> Self {
        Self {
            guarded: self.guarded || other.guarded,
            ..Self::new(stride, self.group.min(other.group), wrap)
        }
    }

    fn then(self, stride: i64, wrap: Wrap) -> Self {
        self.with(self, stride, wrap)
    }

    fn tested(self) -> Self {
        Self { guarded: true, tests: true, ..self }
    }

    fn counts_up(self) -> bool {
        (self.stride, self.wrap) == (1, Wrap::Aligned)
    }
}

impl Shape {
    pub fn uniform(width: u32) -> Self {
        Self::Line(Line::new(0, width, Wrap::Aligned))
    }

    pub fn line(self) -> Option<Line> {
        if let Self::Line(line) = self { Some(line) } else { None }
    }

    /// The shape of a phi that has values of both.
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Line(a), Self::Line(b)) if a.stride == b.stride && !a.guarded && !b.guarded => {
                Self::Line(a.with(b, a.stride, a.wrap.max(b.wrap)))
            }
            _ => Self::Varying,
        }
    }
}

/// The rules by which an instruction's shape follows from those of its operands.
pub struct Rules<'a> {
    pub width: u32,
    /// The lanes that lie in one row of the block.
    pub row: u32,
    pub locals: &'a Locals,
    pub shape: &'a dyn Fn(Value) -> Shape,
}

impl Rules<'_> {
    pub fn shape_of(&self, instruction: Value) -> Shape {
        // A line's span must fit its type with room to spare.
        let bits = instruction.ty().bits().unwrap_or(64);
        let fits = |line: &Line| {
            line.stride == 0 || ((8..=64).contains(&bits) && line.stride.unsigned_abs() <= 1 << (bits - 8))
        };
        self.line_of(instruction).filter(fits).map_or(Shape::Varying, Shape::Line)
    }

    fn line(&self, value: Value) -> Option<Line> {
        (self.shape)(value).line()
    }

    fn is_uniform(&self, value: Value) -> bool {
        (self.shape)(value) == Shape::uniform(self.width)
    }

    fn line_of(&self, instruction: Value) -> Option<Line> {
        let uniform = Line::new(0, self.width, Wrap::Aligned);
        if let Some(primitive) = Primitive::of(instruction) {
            return match primitive {
                Primitive::Index(word @ ..BLOCK_INDEX) => {
                    (self.row > 1).then(|| Line::new((word == THREAD_INDEX).into(), self.row, Wrap::Aligned))
                }
                Primitive::Lane => Some(Line::new(1, self.width, Wrap::Aligned)),
                Primitive::Shuffle => self.is_uniform(instruction.operand(2)).then_some(uniform),
                Primitive::Grid => self.is_uniform(instruction.operand(0)).then_some(uniform),
                _ => Some(uniform),
            };
        }
        let op = instruction.op();
        match op {
            Op::Alloca => {
                let Layout::Apart(size) = self.locals.each[&instruction].layout else { return Some(uniform) };
                return Some(Line::new(size as i64, self.width, Wrap::Maybe));
            }
            Op::Load if self.locals.woven(instruction.operand(0)).is_some() => return None,
            Op::Call if !instruction.callee().is_some_and(|it| it.is_function() && it.is_pure()) => {
                return None;
            }
            Op::Store | Op::Update | Op::CompareExchange => return None,
            _ => {}
        }
        let lines: Vec<_> =
            instruction.operands().into_iter().map(|it| self.line(it)).collect::<Option<_>>()?;
        if lines.iter().any(|line| line.stride != 0) {
            return self.with_stride(instruction, &lines);
        }
        let same = lines.iter().fold(uniform, |all, &line| all.with(line, 0, Wrap::Aligned));
        // A group with no lane at work, or whose guard has failed, has any value at all.
        let is_safe = match op {
            _ if op.is_division() => self.is_uniform(instruction.operand(1)),
            // A user's function may never return for such a value, however pure it is.
            Op::Call if instruction.called_name().is_some_and(|name| name.ends_with(crate::SUFFIX)) => {
                same == uniform
            }
            Op::Add | Op::Sub | Op::Mul | Op::Shl | Op::And | Op::Or | Op::Gep | Op::Select => true,
            Op::SExt | Op::ZExt | Op::Trunc | Op::Freeze => true,
            _ => !same.guarded,
        };
        is_safe.then_some(same)
    }

    fn with_stride(&self, instruction: Value, lines: &[Line]) -> Option<Line> {
        let (op, a) = (instruction.op(), lines[0]);
        let constant = || instruction.operand(1).number();
        let signed = |wrap: Wrap| {
            let cannot_overflow = instruction.is_disjoint_or() || instruction.has_no_signed_wrap();
            if cannot_overflow { wrap.max(Wrap::NotSigned) } else { Wrap::Maybe }
        };
        if !matches!(instruction.ty().kind(), Kind::Integer(_) | Kind::Pointer) {
            return None;
        }
        match op {
            Op::Add | Op::Or if op == Op::Add || instruction.is_disjoint_or() => {
                let (b, operands) = (lines[1], instruction.operands());
                let wrap = [(0, 1), (1, 0)]
                    .into_iter()
                    .filter(|&(line, other)| lines[line].counts_up() && lines[other].stride == 0)
                    .find_map(|(line, other)| match trailing_zeros(operands[other]) {
                        zeros if zeros >= lines[line].group.ilog2() => Some(Wrap::Aligned),
                        _ => is_index_in_grid(operands[line], operands[other]).then_some(Wrap::Never),
                    });
                Some(a.with(b, a.stride + b.stride, wrap.unwrap_or_else(|| signed(a.wrap.max(b.wrap)))))
            }
            Op::Sub => Some(a.with(lines[1], a.stride - lines[1].stride, signed(a.wrap.max(lines[1].wrap)))),
            Op::Mul => Some(a.then(a.stride.checked_mul(constant()?)?, signed(a.wrap))),
            Op::Shl => Some(a.then(
                a.stride.checked_mul(1i64.checked_shl(constant()?.try_into().ok()?)?)?,
                signed(a.wrap),
            )),
            Op::Xor if constant()? == -1 => Some(a.then(-a.stride, Wrap::Maybe)),
            Op::And | Op::LShr | Op::AShr => by_bits(op, a, constant()?),
            _ if op.is_division() => self.divided(instruction, a),
            Op::SExt | Op::ZExt => {
                let safe = if instruction.extends_sign() { Wrap::NotSigned } else { Wrap::Never };
                Some(if a.wrap <= safe {
                    a.then(a.stride, a.wrap)
                } else {
                    a.then(a.stride, Wrap::NotSigned).tested()
                })
            }
            Op::Trunc => Some(a.then(a.stride, if a.counts_up() { Wrap::Aligned } else { Wrap::Maybe })),
            Op::Freeze => {
                Some(a.then(a.stride, if a.wrap == Wrap::NotSigned { Wrap::Maybe } else { a.wrap }))
            }
            Op::PtrToInt | Op::IntToPtr if instruction.operand(0).ty().size() == 8 => {
                Some(a.then(a.stride, Wrap::Maybe))
            }
            Op::Select if a.stride == 0 => {
                let (yes, no) = (lines[1], lines[2]);
                if yes.stride == no.stride {
                    return Some(a.with(yes, 0, Wrap::Aligned).with(no, no.stride, yes.wrap.max(no.wrap)));
                }
                // The other arm of a guarded line is for a rare case, such as a division by zero.
                let usual = [no, yes].into_iter().find(|arm| arm.guarded)?;
                Some(a.with(usual, usual.stride, usual.wrap).tested())
            }
            // A line that is clamped mostly lies within its limits.
            Op::Call if lines.len() == 3 => {
                let wrap = match instruction.intrinsic()?.as_str() {
                    "smin" | "smax" => Wrap::NotSigned,
                    "umin" | "umax" => Wrap::Maybe,
                    _ => return None,
                };
                let line = [(a, lines[1]), (lines[1], a)]
                    .into_iter()
                    .find(|(line, limit)| line.stride > 0 && limit.stride == 0)?
                    .0;
                Some(a.with(lines[1], line.stride, wrap).tested())
            }
            Op::Gep => instruction.offset().indices.iter().try_fold(
                a.then(a.stride, Wrap::Maybe),
                |sum, &(index, scale)| {
                    let line =
                        self.line(index).filter(|line| line.stride == 0 || index.ty().bits() == Some(64))?;
                    Some(sum.with(
                        line,
                        sum.stride.checked_add(line.stride.checked_mul(scale)?)?,
                        Wrap::Maybe,
                    ))
                },
            ),
            _ => None,
        }
    }

    /// A quotient mostly is the same throughout a group, and then the remainder follows the dividend.
    fn divided(&self, division: Value, a: Line) -> Option<Line> {
        let (divisor, span) = (division.operand(1), a.stride * i64::from(a.group));
        let is_large =
            divisor.number().is_none_or(|number| span > 0 && (number % span == 0 || number >= 4 * span));
        if a.stride <= 0 || !self.is_uniform(divisor) || !is_large {
            return None;
        }
        let stride = if matches!(division.op(), Op::URem | Op::SRem) { a.stride } else { 0 };
        let is_by_warps = Primitive::of(divisor) == Some(Primitive::Index(WARP_SIZE))
            && Primitive::of(division.operand(0)) == Some(Primitive::Index(THREAD_INDEX))
            && a.group == self.width;
        Some(if is_by_warps {
            a.then(stride, Wrap::Aligned)
        } else {
            a.then(stride, Wrap::NotSigned).tested()
        })
    }
}

/// A mask or a shift to the right, which parts a line into runs at the multiples of a power of two.
fn by_bits(op: Op, a: Line, constant: i64) -> Option<Line> {
    let (bits, stride) = match op {
        Op::And if constant & 1 == 1 => (constant.trailing_ones(), a.stride),
        Op::And => (constant.trailing_zeros(), 0),
        _ if a.stride.trailing_zeros() >= constant as u32 => {
            return Some(a.then(a.stride >> constant, Wrap::Maybe).tested());
        }
        _ => (constant as u32, 0),
    };
    let run = (1u64 << bits.min(62)) / a.stride.unsigned_abs().next_power_of_two();
    let group = run.min(a.group.into()) as u32;
    let line = Line { group, ..a.then(stride, a.wrap.min(Wrap::Never)) };
    (group >= SMALLEST_GROUP.min(a.group)).then(|| if a.counts_up() { line } else { line.tested() })
}

/// Whether this is `threadIdx.x + blockIdx.x * blockDim.x`, which [`hipshare_grid::image::Variant`] lets fit an `int`.
fn is_index_in_grid(thread: Value, first: Value) -> bool {
    let is = |value: Value, word| Primitive::of(value) == Some(Primitive::Index(word));
    let has = |word| first.operands().into_iter().any(|factor| is(factor, word));
    is(thread, THREAD_INDEX) && first.op() == Op::Mul && has(BLOCK_INDEX) && has(BLOCK_SIZE)
}

/// How many of an integer's lowest bits are known to be zero.
pub fn trailing_zeros(value: Value) -> u32 {
    fn within(value: Value, depth: u32) -> u32 {
        let of = |index| within(value.operand(index), depth + 1);
        match value.op() {
            _ if value.is_constant() => value.number().map_or(0, i64::trailing_zeros),
            _ if depth > 4 => 0,
            Op::Add | Op::Sub | Op::Or => of(0).min(of(1)),
            Op::Mul => of(0) + of(1),
            Op::And => of(0).max(of(1)),
            Op::Shl => of(0) + value.operand(1).number().map_or(0, |count| count as u32 & 63),
            Op::SExt | Op::ZExt | Op::Trunc => of(0),
            _ => 0,
        }
    }
    within(value, 0)
}
