//! Finds accesses that together cover a small record in each lane, such as the four loads of a `float4`.
//!
//! The records of neighbouring lanes follow each other, so whole vectors reach them all.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashMapExt};

use super::plan::Plan;
use crate::llvm::{Op, Value};

const FIELDS: RangeInclusive<i64> = 2..=4;

/// An access that is one of a record's.
#[derive(Clone)]
pub struct Field {
    /// Its place in the record.
    pub number: u32,
    /// The accesses of all the fields with their places, in the order of the program.
    pub all: Vec<(Value, u32)>,
}

pub type Records = HashMap<Value, Field>;

/// An address without its constant part: a pointer, and each signed index with its scale.
type Sum = (Value, Vec<(Value, i64)>);

/// The records among instructions that follow each other. A record's stores have no other access between them.
pub fn find(instructions: &[Value], plan: &Plan) -> Records {
    let is_pure = |it: Value| it.callee().is_some_and(|callee| callee.is_function() && callee.is_pure());
    let touches =
        |&it: &Value| it.address().is_some() || (matches!(it.op(), Op::Call | Op::Fence) && !is_pure(it));
    let accesses: Vec<_> = instructions.iter().copied().filter(touches).collect();
    let loads: Vec<_> = accesses.iter().copied().filter(|it| it.op() == Op::Load).collect();
    let mut records = Records::new();
    add(&mut records, &loads, plan);
    for stores in accesses.split(|it| it.op() != Op::Store) {
        add(&mut records, stores, plan);
    }
    records
}

fn add(records: &mut Records, accesses: &[Value], plan: &Plan) {
    let places: Vec<_> =
        (0..accesses.len()).filter_map(|at| Some((place_of(accesses[at], plan)?, at))).collect();
    let known: HashMap<_, _> = places.iter().cloned().collect();
    for ((sum, offset), first) in places {
        let (access, ty) = (accesses[first], accesses[first].moved_type());
        let field = |number: i64| {
            let at = *known.get(&(sum.clone(), offset.wrapping_add(number * ty.size() as i64)))?;
            let is_free = accesses[at].moved_type() == ty && !records.contains_key(&accesses[at]);
            is_free.then_some((at, number as u32))
        };
        let fields =
            field_count(access, plan).and_then(|count| (0..count).map(field).collect::<Option<Vec<_>>>());
        let Some(mut fields) = fields else { continue };
        fields.sort();
        if access.op() == Op::Load || fields.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0) {
            let all: Vec<_> = fields.into_iter().map(|(at, number)| (accesses[at], number)).collect();
            records.extend(all.iter().map(|&(access, number)| (access, Field { number, all: all.clone() })));
        }
    }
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
