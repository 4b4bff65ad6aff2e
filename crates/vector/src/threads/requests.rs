//! Replaces primitives by the host thread's variables, and by requests to its scheduler.

use std::mem::offset_of;

use foldhash::HashMap;
use hipshare_grid::abi::{CountRequest, WarpRequest, kind};
use hipshare_grid::image::{Placed, State};

use crate::analysis::flow::Flow;
use crate::llvm::{Builder, Module, Op, Type, Value};
use crate::prepare::shared::Layout;
use crate::primitives::{self, BLOCK_SIZE, Primitive, THREAD_INDEX, WARP_SIZE};
use crate::{kernel, state};

/// A request, and room for a shuffle's two words.
type Room = (Placed<WarpRequest>, [u32; 2]);

/// What all of a function's requests use.
struct Requests {
    room: Value,
    depth: Value,
    /// The place of the function's start. Deeper calls come first, and functions are told apart by their addresses.
    start: Value,
    count: i64,
}

pub fn lower(module: &Module, flow: &Flow, stops: &[(Value, u32)], shared: &Layout) {
    let mut before = HashMap::<Value, Vec<u32>>::default();
    stops.iter().for_each(|&(instruction, kind)| before.entry(instruction).or_default().push(kind));
    let instructions: Vec<_> = flow.all_instructions().collect();
    let waits =
        !stops.is_empty() || instructions.iter().any(|&it| Primitive::of(it).is_some_and(Primitive::waits));
    let mut requests = waits.then(|| Requests::new(module, flow.blocks[0].function()));
    for instruction in instructions {
        let builder = || Builder::before(module, instruction);
        if let (Some(kinds), Some(requests)) = (before.get(&instruction), &mut requests) {
            kinds.iter().for_each(|&kind| requests.make(&builder(), kind, None));
            if instruction.op() == Op::Call {
                builder().store(
                    builder().plus(requests.depth, 1),
                    state::field(&builder(), offset_of!(State, depth)),
                );
            }
        }
        let result = match (Primitive::of(instruction), &mut requests) {
            (Some(Primitive::Index(word)), _) => Some(load_word(&builder(), word)),
            (Some(Primitive::Lane), _) => Some(lane(&builder())),
            (Some(Primitive::Shared(offset)), _) => {
                Some(match shared.requests.get(&(instruction.block().function(), offset)) {
                    Some(request) => primitives::apart(&builder(), request),
                    None => builder().offset(state::shared_memory(&builder()), offset),
                })
            }
            (Some(Primitive::Grid), _) => {
                Some(state::ask_grid(&builder(), instruction.operand(0), primitives::site(instruction)))
            }
            (Some(Primitive::Apart), _) => continue,
            (Some(primitive), Some(requests)) => requests.wait(&builder(), primitive, instruction),
            _ => continue,
        };
        result.into_iter().for_each(|result| instruction.replace_uses(result));
        instruction.erase();
    }
}

fn load_word(builder: &Builder, word: u32) -> Value {
    builder.load(Type::int(32), state::word(builder, word))
}

fn lane(builder: &Builder) -> Value {
    let along = |inner, axis| {
        builder.add(
            builder.mul(inner, load_word(builder, BLOCK_SIZE + axis)),
            load_word(builder, THREAD_INDEX + axis),
        )
    };
    let thread = [1, 0].into_iter().fold(load_word(builder, THREAD_INDEX + 2), along);
    builder.and(thread, builder.plus(load_word(builder, WARP_SIZE), -1))
}

impl Requests {
    fn new(module: &Module, function: Value) -> Self {
        let builder = Builder::before(module, function.entry().start());
        let depth = match kernel::is_kernel(function) {
            true => Value::i32(0),
            false => builder.load(Type::int(32), state::field(&builder, offset_of!(State, depth))),
        };
        let height = builder.shl(builder.resize(builder.not(depth), 64, false), Value::i64(48));
        let address = builder.shl(builder.cast(Op::PtrToInt, function, Type::int(64)), Value::i64(22));
        let start = match kernel::is_kernel(function) {
            true => height,
            false => builder.or(height, builder.and(address, Value::i64((1 << 48) - 1))),
        };
        Self { room: state::room_for::<Room>(&builder), depth, start, count: 0 }
    }

    fn request(&self, builder: &Builder) -> Value {
        builder.offset(self.room, offset_of!(Room, 0.request) as i64)
    }

    fn make(&mut self, builder: &Builder, kind: u32, site: Option<(Value, Value)>) {
        self.count += 1;
        state::fill(builder, self.room, &[(offset_of!(Room, 0.place), builder.plus(self.start, self.count))]);
        state::request(builder, self.request(builder), kind, site);
    }

    /// Makes the request for a primitive that waits, and gives its result.
    fn wait(&mut self, builder: &Builder, primitive: Primitive, call: Value) -> Option<Value> {
        let request = self.request(builder);
        let field = |offset: usize| builder.offset(request, offset as i64);
        let in_warp = |size| {
            [
                (offset_of!(WarpRequest, mask), call.operand(0)),
                (offset_of!(WarpRequest, size), Value::i32(size)),
                (offset_of!(WarpRequest, combine), Type::pointer().zero()),
            ]
        };
        let (kind, result) = match primitive {
            Primitive::Barrier => (kind::BARRIER, None),
            Primitive::Count => {
                let count = field(offset_of!(CountRequest, count));
                builder.store(builder.resize(call.operand(0), 32, false), count);
                (kind::COUNT, Some(count))
            }
            Primitive::Ballot => {
                state::fill(builder, request, &in_warp(0));
                builder.store(
                    builder.resize(call.operand(1), 32, false),
                    field(offset_of!(WarpRequest, operand)),
                );
                (kind::VOTE, Some(field(offset_of!(WarpRequest, ballot))))
            }
            Primitive::Shuffle => {
                let [value, result] =
                    [0, 4].map(|offset| builder.offset(self.room, offset_of!(Room, 1) as i64 + offset));
                builder.store(call.operand(1), value);
                state::fill(builder, request, &in_warp(4));
                let own = [
                    (offset_of!(WarpRequest, operand), call.operand(2)),
                    (offset_of!(WarpRequest, value), value),
                    (offset_of!(WarpRequest, result), result),
                ];
                state::fill(builder, request, &own);
                (kind::SHUFFLE, Some(result))
            }
            // The loop has a stop at its end, where the scheduler decides who overtakes.
            Primitive::Poll => return Some(Type::int(1).zero()),
            _ => return None,
        };
        self.make(builder, kind, Some(primitives::site(call)));
        result.map(|result| builder.load(call.ty(), result))
    }
}
