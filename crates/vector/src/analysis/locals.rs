//! Lays out the local variables that stay in memory, for all the lanes of a warp.

use foldhash::{HashMap, HashMapExt};

use super::origin::{Origin, derivation, sources};
use crate::llvm::{Op, Value};

#[derive(Clone, Copy)]
pub struct Local {
    /// Where it starts in the warp's frame.
    pub offset: u64,
    pub layout: Layout,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Each lane's copy is whole, and this far from the last. Its address may go anywhere.
    Apart(u64),
    /// The copies are dealt out in pieces of this size, so that one element of all lanes is a vector. Every lane
    /// then has the same address for it, which each access translates.
    Woven(u64),
}

pub struct Locals {
    pub each: HashMap<Value, Local>,
    pub bytes: u64,
}

impl Locals {
    /// `None` if a variable's size is not known.
    pub fn new(function: Value, width: u32) -> Option<Self> {
        let mut locals = Self { each: HashMap::new(), bytes: 0 };
        for local in function.instructions().filter(|it| it.op() == Op::Alloca) {
            let size = local.allocated_type().size() * u64::try_from(local.operand(0).number()?).ok()?;
            let layout = piece(local)
                .map_or(Layout::Apart(size.max(1).next_multiple_of(local.alignment())), Layout::Woven);
            let (Layout::Apart(unit) | Layout::Woven(unit)) = layout;
            let offset = locals.bytes.next_multiple_of(local.alignment().max(64));
            locals.bytes = offset + size.max(1).next_multiple_of(unit) * u64::from(width);
            locals.each.insert(local, Local { offset, layout });
        }
        Some(locals)
    }

    /// The variable that `pointer` points into and the size of its pieces, if it is woven.
    pub fn woven(&self, pointer: Value) -> Option<(Value, u64)> {
        let Origin::Private(local) = Origin::of(pointer) else { return None };
        if let Layout::Woven(piece) = self.each[&local].layout { Some((local, piece)) } else { None }
    }
}

/// The size of the largest access, if every use of the variable is an access that lies within such a piece.
fn piece(local: Value) -> Option<u64> {
    let (mut pointers, mut largest) = (vec![local], 1);
    for next in 0.. {
        let Some(&pointer) = pointers.get(next) else { break };
        for user in pointer.users() {
            match user.op() {
                Op::Load | Op::Store if user.op() == Op::Load || user.operand(0) != pointer => {
                    let size = user.moved_type().stored_size();
                    if user.moved_type().has_members()
                        || !matches!(size, 1 | 2 | 4 | 8)
                        || !is_multiple(pointer, size)
                    {
                        return None;
                    }
                    largest = largest.max(size);
                }
                Op::ICmp => {}
                _ if sources(user).is_some() && Origin::of(user) == Origin::Private(local) => {
                    pointers.extend((!pointers.contains(&user)).then_some(user));
                }
                _ => match user.intrinsic()?.as_str() {
                    "lifetime.start" | "lifetime.end" => {}
                    "memset" if is_whole_fill(user, local) => {}
                    _ => return None,
                },
            }
        }
    }
    Some(largest)
}

fn is_whole_fill(fill: Value, local: Value) -> bool {
    fill.operand(0) == local && fill.operand(2).number() == Some(local.allocated_type().size() as i64)
}

/// Whether a pointer's distance from its variable's start is a multiple of `size`.
fn is_multiple(pointer: Value, size: u64) -> bool {
    derivation(pointer).into_iter().filter(|step| step.op() == Op::Gep).map(Value::offset).all(|offset| {
        let zeros =
            |&(index, scale): &(Value, i64)| scale.trailing_zeros() + super::shape::trailing_zeros(index);
        offset.indices.iter().map(zeros).fold(offset.constant.trailing_zeros(), u32::min) >= size.ilog2()
    })
}
