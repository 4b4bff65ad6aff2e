//! Finds accesses that together cover a small record in each lane, such as the four loads of a `float4`.
//!
//! The records of neighbouring lanes follow each other, so whole vectors reach them all.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashMapExt};

use super::plan::Plan;
use crate::llvm::{Op, Value};

const FIELDS: RangeInclusive<i64> = 2..=4;

/// For each access that is in a record, those of all its fields, by rising address.
pub type Records = HashMap<Value, Vec<Value>>;

/// An address without its constant part: a pointer, and each signed index with its scale.
type Sum = (Value, Vec<(Value, i64)>);

/// The records among instructions that follow each other. A record's stores have no other access between them.
pub fn find(instructions: &[Value], plan: &Plan) -> Records {
    let mut records = Records::new();
    let touches = |it: &Value| it.address().is_some() || matches!(it.op(), Op::Call | Op::Fence);
    let is_pure = |it: &Value| it.callee().is_some_and(|callee| callee.is_function() && callee.is_pure());
    let accesses: Vec<_> = instructions.iter().copied().filter(|it| touches(it) && !is_pure(it)).collect();
    let loads: Vec<_> = accesses.iter().copied().filter(|it| it.op() == Op::Load).collect();
    let stores = accesses.split(|it| it.op() != Op::Store);
    for (accesses, must_adjoin) in stores.map(|run| (run, true)).chain([(&loads[..], false)]) {
        let places: Vec<_> = accesses.iter().map(|&access| place_of(access, plan)).collect();
        let known: HashMap<_, _> =
            places.iter().zip(0..).filter_map(|(it, at)| Some((it.clone()?, at))).collect();
        for (first, (sum, offset)) in
            accesses.iter().zip(&places).filter_map(|(it, at)| Some((it, at.as_ref()?)))
        {
            let (ty, Some(count)) = (first.moved_type(), field_count(*first, plan)) else { continue };
            let field =
                |index| known.get(&(sum.clone(), offset.wrapping_add(index * ty.size() as i64))).copied();
            let Some(found) = (0..count).map(field).collect::<Option<Vec<usize>>>() else { continue };
            let adjoin = found.iter().all(|a| found.iter().all(|b| a.abs_diff(*b) < found.len()));
            let fields: Vec<_> = found.into_iter().map(|index| accesses[index]).collect();
            if (adjoin || !must_adjoin)
                && fields.iter().all(|it| it.moved_type() == ty && !records.contains_key(it))
            {
                records.extend(fields.iter().map(|&field| (field, fields.clone())));
            }
        }
    }
    records
}

/// How many values of an access's type there are from one lane's address to the next.
fn field_count(access: Value, plan: &Plan) -> Option<i64> {
    let (stride, size) = (plan.shape(access.address()?).line()?.stride, access.moved_type().size() as i64);
    stride.checked_div(size).filter(|count| count * size == stride && FIELDS.contains(count))
}

fn place_of(access: Value, plan: &Plan) -> Option<(Sum, i64)> {
    let is_simple = access.moved_type().is_plain() && !access.moved_type().is_bool();
    field_count(access, plan).filter(|_| is_simple && !access.is_volatile() && !access.is_atomic())?;
    let (mut pointer, mut indices, mut constant) = (access.address()?, Vec::new(), 0i64);
    while pointer.op() == Op::Gep {
        let offset = pointer.offset();
        constant = constant.wrapping_add(offset.constant);
        for (index, scale) in offset.indices {
            let (rest, number) = without_constant(index);
            indices.push((rest, scale));
            constant = constant.wrapping_add(number.wrapping_mul(scale));
        }
        pointer = pointer.operand(0);
    }
    Some(((pointer, indices), constant))
}

/// Takes an index such as `long(3 * i + 1)` apart, into `3 * i` and 1.
fn without_constant(index: Value) -> (Value, i64) {
    let is_extended = matches!(index.op(), Op::SExt | Op::ZExt) && index.extends_sign();
    let inner = if is_extended { index.operand(0) } else { index };
    let is_exact = match inner.op() {
        Op::Add => inner.has_no_signed_wrap() || inner.ty().bits() == Some(64),
        _ => inner.is_disjoint_or(),
    };
    match is_exact.then(|| inner.operand(1).number()).flatten() {
        Some(number) => (inner.operand(0), number),
        None => (inner, 0),
    }
}
