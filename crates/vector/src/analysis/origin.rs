//! Which memory a pointer points into.

use std::collections::BTreeSet;

use foldhash::{HashSet, HashSetExt};

use crate::llvm::{Op, Value};
use crate::primitives::{self, Primitive};
use crate::{c_library, kernel};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// This local variable.
    Private(Value),
    /// The shared variable at this offset.
    Shared(i64),
    /// What no thread writes: constants, and a kernel's own arguments.
    Constant,
    /// Neither shared nor private.
    Global,
    Unknown,
}

impl Origin {
    pub fn of(pointer: Value) -> Self {
        let mut origins = roots(pointer).into_iter().map(Self::of_root);
        let first = origins.next().unwrap_or(Self::Unknown);
        if origins.all(|other| other == first) { first } else { Self::Unknown }
    }

    fn of_root(root: Value) -> Self {
        match Primitive::of(root) {
            Some(Primitive::Shared(offset)) => Self::Shared(offset),
            _ if root.op() == Op::Alloca => Self::Private(root),
            _ if root.is_variable() && root.is_read_only() => Self::Constant,
            _ if root.is_variable() && !root.is_thread_local() => Self::Global,
            _ if root.is_argument() && kernel::is_kernel(root.function()) => {
                let index = root.function().parameters().iter().position(|&parameter| parameter == root);
                if index.and_then(|index| root.function().referenced(index)).is_some() {
                    Self::Constant
                } else {
                    Self::Global
                }
            }
            _ => Self::Unknown,
        }
    }

    /// Whether one thread can see here what another writes.
    pub fn is_common(self) -> bool {
        !matches!(self, Self::Private(_) | Self::Constant)
    }

    pub fn may_meet(self, other: Self) -> bool {
        self == other || self == Self::Unknown || other == Self::Unknown
    }
}

/// The pointers from which this one is worked out, if it is worked out at all.
pub fn sources(pointer: Value) -> Option<Vec<Value>> {
    match pointer.op() {
        Op::Gep | Op::Freeze | Op::BitCast => Some(vec![pointer.operand(0)]),
        Op::Select => Some(pointer.operands()[1..].to_vec()),
        Op::Phi => Some(pointer.operands()),
        _ => None,
    }
}

/// This pointer and all that lead to it.
pub fn derivation(pointer: Value) -> Vec<Value> {
    let (mut all, mut seen) = (vec![pointer], HashSet::new());
    seen.insert(pointer);
    for next in 0.. {
        let Some(&pointer) = all.get(next) else { break };
        all.extend(sources(pointer).into_iter().flatten().filter(|&source| seen.insert(source)));
    }
    all
}

fn roots(pointer: Value) -> Vec<Value> {
    let is_root = |pointer: &Value| sources(*pointer).is_none() && !pointer.is_undefined();
    derivation(pointer).into_iter().filter(is_root).collect()
}

/// Memory that other threads can reach, and whether it is written.
pub type Accesses = BTreeSet<(Origin, bool)>;

pub fn is_device_call(instruction: Value) -> bool {
    let is_outside =
        |name: String| name.starts_with("llvm.") || primitives::is_ours(&name) || c_library::has(&name);
    instruction.op() == Op::Call && !instruction.called_name().is_some_and(is_outside)
}

pub fn accesses(instruction: Value) -> Accesses {
    let at = |index, writes| (Origin::of(instruction.operand(index)), writes);
    let all = match (instruction.address(), instruction.intrinsic().as_deref()) {
        (Some(address), _) => vec![(Origin::of(address), instruction.op() != Op::Load)],
        (_, Some("memcpy" | "memmove")) => vec![at(0, true), at(1, false)],
        (_, Some("memset")) => vec![at(0, true)],
        _ if is_device_call(instruction)
            && !instruction.callee().is_some_and(|it| it.is_function() && it.is_pure()) =>
        {
            vec![(Origin::Unknown, true)]
        }
        // A warp prints each call's lines together.
        _ if instruction.called_name().is_some_and(|name| name.contains("printf")) => {
            vec![(Origin::Unknown, true)]
        }
        _ => Vec::new(),
    };
    all.into_iter().filter(|(origin, _)| origin.is_common()).collect()
}
