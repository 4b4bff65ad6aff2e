//! The loops that run a step function for each warp of each block.

use std::mem::offset_of;

use hipshare_grid::MAX_THREADS;
use hipshare_grid::abi::{Request, kind};
use hipshare_grid::image::{Level, RoundRequest, Run};

use super::Variant;
use crate::llvm::{Builder, Module, Op, Type, Value};
use crate::primitives::{BLOCK_INDEX, WARP_SIZE};
use crate::{kernel, state};

/// The state of a warp that has not started. Zero is that of one that has ended, and the rest number barriers.
const NEW: i64 = -1;
/// The states from this one on number the loops in which a warp may be waiting.
pub const POLLING: usize = 1 << 30;
const WORDS: usize = (WARP_SIZE + 1 - BLOCK_INDEX) as usize;

const STEP: &str = "__hipshare_step";
const RUN: &str = "__hipshare_run";

pub fn is_vector_code(function: Value) -> bool {
    [STEP, RUN].iter().any(|name| function.name().starts_with(name))
}

/// A step function's parameters.
pub struct Context {
    pub state: Value,
    /// The lanes that the warp has.
    pub lanes: Value,
    /// The address of its first thread's index along x.
    pub indices: Value,
    pub frame: Value,
    pub shared: Value,
    /// The addresses of sums over the block: of the threads at the barrier, of their votes, and of those at the last.
    pub arrived: Value,
    pub votes: Value,
    last_votes: Value,
    /// The built-in variables from `blockIdx` on.
    pub words: Vec<Value>,
    pub arguments: Vec<Value>,
}

impl Context {
    pub fn of(step: Value) -> Self {
        let parameters = step.parameters();
        let (&[state, lanes, indices, frame, shared, arrived, votes, last_votes], rest) =
            parameters.split_first_chunk().expect("a step function's parameters");
        let (words, arguments) = (rest[..WORDS].to_vec(), rest[WORDS..].to_vec());
        Self { state, lanes, indices, frame, shared, arrived, votes, last_votes, words, arguments }
    }

    /// What the barrier counted from which the warp has come.
    pub fn count_after(&self, builder: &Builder) -> Value {
        builder.load(Type::int(32), self.last_votes)
    }
}

fn for_level(function: Value, level: Level) -> Value {
    let processor = match level {
        Level::Baseline => "x86-64",
        Level::Avx2 => "x86-64-v3",
        Level::Avx512 => "x86-64-v4",
    };
    function.make_local().mark(&format!(
        "nounwind target-cpu={processor} tune-cpu=generic min-legal-vector-width=512 prefer-vector-width=512 \
         probe-stack=inline-asm no-jump-tables=true {}",
        crate::EXACT_RECIPROCALS
    ))
}

pub fn declare_step(module: &Module, kernel: Value, level: Level, width: u32) -> (Value, Context) {
    let own = [[Type::int(32), Type::int(width)].as_slice(), &[Type::pointer(); 6], &[Type::int(32); WORDS]]
        .concat();
    let parameters: Vec<_> = own.into_iter().chain(kernel.parameters().into_iter().map(Value::ty)).collect();
    let step = for_level(module.add_function(STEP, Type::int(32).function(&parameters)), level);
    step.mark_parameter(3, "noalias");
    (step.mark("alwaysinline"), Context::of(step))
}

pub fn declare_run(module: &Module, level: Level) -> Value {
    for_level(module.add_function(RUN, Type::void().function(&[Type::pointer(); 2])), level)
}

pub fn define_run(module: &Module, variant: &mut Variant) {
    if variant.polls {
        // It is called from two places, and such a kernel spends its time elsewhere.
        variant.step.unmark("alwaysinline");
    }
    // Frames that are an odd number of cache lines apart use different sets of the cache.
    variant.frame = (variant.frame.div_ceil(64) | 1) * 64;
    let (b, word) = (&Builder::at_end(module, variant.run.add_block()), Type::int(32));
    let [addresses, run] = variant.run.parameters()[..] else { unreachable!("it is declared with two") };
    b.locate(variant.run.location());
    let field = |ty, offset: usize| b.load(ty, b.offset(run, offset as i64));
    let (blocks, threads) = (field(word, offset_of!(Run, blocks)), field(word, offset_of!(Run, threads)));
    let [indices, frames] =
        [offset_of!(Run, indices), offset_of!(Run, frames)].map(|it| field(Type::pointer(), it));
    let is_strict = b.is_nonzero(field(word, offset_of!(Run, strict)));
    let (arguments, shared) = (kernel::arguments(b, variant.kernel, addresses), state::shared_memory(b));
    let mut words: Vec<_> =
        (BLOCK_INDEX..=WARP_SIZE).map(|index| b.load(word, state::word(b, index))).collect();
    let (first_block, warp_size) = (words[0], words[WORDS - 1]);
    let warps = b.binary(Op::UDiv, b.add(threads, b.plus(warp_size, -1)), warp_size);
    let lowest = |count| {
        let all = Type::int(variant.width).constant(-1);
        b.lshr(all, b.resize(b.sub(Value::i32(variant.width), count), variant.width, false))
    };
    let last_warp = b.plus(warps, -1);
    let (whole, last) = (lowest(warp_size), lowest(b.sub(threads, b.mul(last_warp, warp_size))));
    let tallies = [(); 3].map(|()| b.variable(word));
    let states = b.variable(word.array((MAX_THREADS / 32).into()));

    let runs_through = variant.barriers.is_empty() && !variant.polls;
    b.repeat(blocks, |block| {
        words[0] = b.add(first_block, block);
        b.store(words[0], state::word(b, BLOCK_INDEX));
        let step = |warp, from| {
            let lanes = b.select(b.equal(warp, last_warp), last, whole);
            // Without barriers each warp has ended before the next starts.
            let own = if runs_through { word.zero() } else { warp };
            let frame = b.element(Type::int(8).array(variant.frame), frames, own);
            let own = [from, lanes, b.element(word, indices, b.mul(warp, warp_size)), frame, shared];
            b.call(variant.step, &[&own[..], &tallies, &words, &arguments].concat())
        };
        if runs_through {
            return b.repeat(warps, |warp| _ = step(warp, word.constant(NEW)));
        }
        let [arrived, votes, last_votes] = tallies;
        let (round, end) = (b.new_block(), b.new_block());
        b.store(word.vector(MAX_THREADS / 32).constant(NEW), states);
        b.jump(round);
        b.enter(round);
        b.store(b.read(votes), last_votes);
        [arrived, votes].into_iter().for_each(|tally| _ = b.store(word.zero(), tally));
        b.repeat(warps, |warp| {
            let state = b.element(word, states, warp);
            let from = b.load(word, state);
            b.when(b.is_nonzero(from), || _ = b.store(step(warp, from), state));
        });
        if variant.polls {
            poll(b, warps, states, &step);
        }
        b.when(b.expect(is_strict, false), || check_round(b, variant, b.read(arrived), states));
        b.branch(b.is_nonzero(b.read(arrived)), round, end);
        b.enter(end);
    });
    b.finish(None);
}

/// Lets the warps that are in waiting loops take turns, until each has come to a barrier or has ended.
fn poll(b: &Builder, warps: Value, states: Value, step: &dyn Fn(Value, Value) -> Value) {
    let (word, turn, end) = (Type::int(32), b.new_block(), b.new_block());
    let has_polled = b.variable(Type::int(1));
    b.jump(turn);
    b.enter(turn);
    b.store(Type::int(1).zero(), has_polled);
    b.repeat(warps, |warp| {
        let state = b.element(word, states, warp);
        b.when(b.is_nonzero(b.and(b.load(word, state), Value::i32(POLLING))), || {
            state::request(b, state::room_for::<Request>(b), kind::SPIN, None);
            b.store(step(warp, b.load(word, state)), state);
            b.store(Type::int(1).constant(1), has_polled);
        });
    });
    b.branch(b.read(has_polled), turn, end);
    b.enter(end);
}

/// Has the scheduler see whether all threads are at one barrier.
fn check_round(b: &Builder, variant: &Variant, arrived: Value, states: Value) {
    let none = (Type::pointer().zero(), Value::i32(0));
    let place = |&(file, line): &(Value, Value)| Value::record(&[Value::i32(kind::BARRIER), line, file]);
    let places: Vec<_> = [&none].into_iter().chain(&variant.barriers).map(place).collect();
    let request = state::room_for::<RoundRequest>(b);
    let fields = [
        (offset_of!(RoundRequest, arrived), arrived),
        (offset_of!(RoundRequest, states), states),
        (offset_of!(RoundRequest, barriers), b.module.add_constant(Value::array(places[0].ty(), &places))),
    ];
    state::fill(b, request, &fields);
    state::request(b, request, kind::ROUND, None);
}
