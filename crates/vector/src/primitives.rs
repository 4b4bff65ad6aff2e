//! The functions through which device code reaches its block and its warp.
//!
//! `include/hip/detail/vector/primitives.h` declares most of them, and the rest are made here. Each form of a
//! kernel replaces them in its own way.

use crate::llvm::{Builder, Module, Type, Value};

/// The words of [`hipshare_grid::image::State`] at which the built-in variables start.
pub const THREAD_INDEX: u32 = 0;
pub const BLOCK_INDEX: u32 = 3;
pub const BLOCK_SIZE: u32 = 6;
pub const GRID_SIZE: u32 = 9;
pub const WARP_SIZE: u32 = 12;

const INDEX: &str = "__hipshare_index";
const SHARED: &str = "__hipshare_shared";
pub const APART: &str = "__hipshare_apart";
const BARRIER: &str = "__hipshare_barrier";
const PAUSE: &str = "__hipshare_pause";
const POLL: &str = "__hipshare_poll";
pub const ASSERT: &str = "__hipshare_assert";
pub const TRAP: &str = "__hipshare_trap";

/// The attributes of those whose result depends on nothing that a kernel changes.
pub const PURE: &str = "memory willreturn speculatable nosync";

/// Those that wait take their file and line as their last two arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    /// This word of the built-in variables.
    Index(u32),
    Lane,
    /// The address so many bytes into the block's shared memory.
    Shared(i64),
    /// The address of a `__shared__` variable that is not there. It takes a [`crate::prepare::shared::Request`].
    Apart,
    Barrier,
    /// A barrier that counts the threads for which its argument is not zero.
    Count,
    /// Takes the lanes to wait for, or zero, and a predicate.
    Ballot,
    /// Takes those lanes, a word, and the lane whose word is wanted. An idle lane's is zero.
    Shuffle,
    /// Takes an [`hipshare_grid::abi::operation`], and gives the answer. No thread of the block has to run for that.
    Grid,
    /// Says that the loop around it may be waiting.
    Pause,
    /// Ends a turn of a loop that does wait, and says whether the warp's other lanes should overtake.
    Poll,
}

impl Primitive {
    pub fn of(call: Value) -> Option<Self> {
        let constant = || call.operand(0).number().expect("only this crate makes these calls");
        Some(match call.called_name()?.as_str() {
            INDEX => Self::Index(constant() as u32),
            SHARED => Self::Shared(constant()),
            APART => Self::Apart,
            PAUSE => Self::Pause,
            POLL => Self::Poll,
            "__hipshare_lane" => Self::Lane,
            BARRIER => Self::Barrier,
            "__hipshare_count" => Self::Count,
            "__hipshare_ballot" => Self::Ballot,
            "__hipshare_shuffle" => Self::Shuffle,
            "__hipshare_grid" => Self::Grid,
            _ => return None,
        })
    }

    pub fn is_barrier(self) -> bool {
        matches!(self, Self::Barrier | Self::Count)
    }

    pub fn is_warp_function(self) -> bool {
        matches!(self, Self::Ballot | Self::Shuffle)
    }

    /// Whether other threads may have to run before it ends.
    pub fn waits(self) -> bool {
        self.is_barrier() || self.is_warp_function() || matches!(self, Self::Pause | Self::Poll)
    }
}

/// Whether a function of this name is one of them, or is defined by this crate.
pub fn is_ours(name: &str) -> bool {
    name.starts_with("__hipshare_")
}

/// Whether this is a warp function that names the lanes to wait for.
pub fn names_lanes(call: Value) -> bool {
    Primitive::of(call).is_some_and(Primitive::is_warp_function) && call.operand(0).number() != Some(0)
}

/// Whether this is a barrier, or a warp function that all lanes at work come to together.
pub fn meets_whole_warp(call: Value) -> bool {
    Primitive::of(call).is_some_and(|it| it.is_barrier() || it.is_warp_function()) && !names_lanes(call)
}

/// The file and line of a call that waits.
pub fn site(call: Value) -> (Value, Value) {
    let count = call.arguments().len();
    (call.operand(count - 2), call.operand(count - 1))
}

fn pure(module: &Module, name: &str, result: Type) -> Value {
    module.declare(name, result.function(&[Type::int(32)])).mark(PURE)
}

pub fn index(builder: &Builder, word: u32) -> Value {
    let (low, high) = match word {
        ..BLOCK_INDEX => (0, hipshare_grid::MAX_THREADS.into()),
        BLOCK_INDEX..BLOCK_SIZE => (0, 1 << 31),
        BLOCK_SIZE..GRID_SIZE => (1, i64::from(hipshare_grid::MAX_THREADS) + 1),
        GRID_SIZE..WARP_SIZE => (1, 1 << 31),
        _ => (32, 65),
    };
    builder.call(pure(builder.module, INDEX, Type::int(32)), &[Value::i32(word)]).within(low, high)
}

pub fn shared(builder: &Builder, offset: u64) -> Value {
    builder.call(pure(builder.module, SHARED, Type::pointer()), &[Value::i32(offset)])
}

pub fn apart(builder: &Builder, request: &[Value; 4]) -> Value {
    let signature = Type::pointer().function(&request.map(Value::ty));
    builder.call(builder.module.declare(APART, signature).mark(PURE), request)
}

pub fn pause(builder: &Builder) {
    builder.call(builder.module.declare(PAUSE, Type::void().function(&[])), &[]);
}

pub fn poll(builder: &Builder) -> Value {
    builder.call(builder.module.declare(POLL, Type::int(1).function(&[])), &[])
}

/// Ends the launch, with the place of `cause`.
pub fn trap(builder: &Builder, cause: Value) {
    call_with_site(builder, TRAP, cause);
}

pub fn barrier(builder: &Builder, cause: Value) {
    call_with_site(builder, BARRIER, cause).mark("convergent");
}

/// Returns the function.
fn call_with_site(builder: &Builder, name: &str, cause: Value) -> Value {
    let (file, line) = cause.location().map_or((String::new(), 0), |place| (place.file(), place.line()));
    let function = builder.module.declare(name, Type::void().function(&[Type::pointer(), Type::int(32)]));
    builder.call(function, &[builder.module.add_constant(Value::string(&file)), Value::i32(line)]);
    function
}
