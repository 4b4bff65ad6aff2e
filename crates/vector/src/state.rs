//! The host thread's built-in variables, and the requests that code makes of its scheduler through them.

use std::mem::offset_of;

use hipshare_grid::abi::{AssertionRequest, GridRequest, Link, Request, Variables, kind};
use hipshare_grid::image::State;

use crate::llvm::{Builder, Linkage, Module, Type, Value};
use crate::primitives::{self, ASSERT, TRAP};

/// One for the whole process, since device code may call that of another file. It has the layouts' version.
const STATE: &str = "__hipshare_state_2";

/// The address of a field of the [`State`].
pub fn field(builder: &Builder, offset: usize) -> Value {
    let state = builder.module.variable(STATE).unwrap_or_else(|| {
        let zeros = Type::int(8).array(size_of::<State>() as u64).zero();
        let state = builder.module.add_variable(STATE, zeros).set_linkage(Linkage::LLVMWeakODRLinkage);
        state.make_thread_local();
        state.aligned(64)
    });
    builder.offset(state, offset as i64)
}

/// Gives a module that calls no other a state of its own, which is quicker to find.
pub fn keep_to_itself(module: &Module) {
    if let Some(state) = module.variable(STATE) {
        state.make_local();
    }
}

/// The address of one of the words that [`primitives::index`] names.
pub fn word(builder: &Builder, word: u32) -> Value {
    field(builder, 4 * word as usize)
}

pub fn shared_memory(builder: &Builder) -> Value {
    builder.load(Type::pointer(), field(builder, offset_of!(State, shared)))
}

/// Room on the stack for a `T`.
pub fn room_for<T>(builder: &Builder) -> Value {
    builder.variable(Type::int(64).array(size_of::<T>().div_ceil(8) as u64))
}

/// Stores values at their offsets from `start`.
pub fn fill(builder: &Builder, start: Value, fields: &[(usize, Value)]) {
    for &(offset, value) in fields {
        builder.store(value, builder.offset(start, offset as i64));
    }
}

/// Gives the request at `request` its kind and perhaps its file and line, and hands it to the scheduler.
pub fn request(builder: &Builder, request: Value, kind: u32, site: Option<(Value, Value)>) {
    fill(builder, request, &[(offset_of!(Request, kind), Value::i32(kind))]);
    if let Some((file, line)) = site {
        fill(builder, request, &[(offset_of!(Request, line), line), (offset_of!(Request, file), file)]);
    }
    let pointer = Type::pointer();
    let link = |offset| builder.load(pointer, field(builder, offset_of!(State, link) + offset));
    let (suspend, scheduler) = (link(offset_of!(Link, suspend)), link(offset_of!(Link, scheduler)));
    builder.call_pointer(Type::void().function(&[pointer; 2]), suspend, &[scheduler, request]);
}

/// Makes a [`GridRequest`], and gives its answer.
pub fn ask_grid(builder: &Builder, operation: Value, site: (Value, Value)) -> Value {
    let room = room_for::<GridRequest>(builder);
    fill(builder, room, &[(offset_of!(GridRequest, operation), operation)]);
    request(builder, room, kind::GRID, Some(site));
    builder.load(Type::int(64), builder.offset(room, offset_of!(GridRequest, answer) as i64))
}

/// Gives bodies to the functions that end a launch.
pub fn define_faults(module: &Module) {
    for (name, kind) in [(ASSERT, kind::ASSERTION), (TRAP, kind::TRAP)] {
        let Some(function) = module.function(name) else { continue };
        let builder = Builder::at_end(module, function.make_local().mark("noinline cold").add_block());
        let (room, parameters) = (room_for::<AssertionRequest>(&builder), function.parameters());
        if let Some(&expression) = parameters.get(2) {
            fill(&builder, room, &[(offset_of!(AssertionRequest, expression), expression)]);
        }
        request(&builder, room, kind, Some((parameters[0], parameters[1])));
        builder.finish(None);
    }
}

/// The function that tells the scheduler where the variables are.
pub fn define_locate(module: &Module) -> Value {
    let locate =
        module.add_function("__hipshare_locate", Type::void().function(&[Type::pointer()])).make_local();
    let builder = Builder::at_end(module, locate.add_block());
    let fields = [
        (offset_of!(Variables, thread_index), word(&builder, primitives::THREAD_INDEX)),
        (offset_of!(Variables, block_index), word(&builder, primitives::BLOCK_INDEX)),
        (offset_of!(Variables, block_size), word(&builder, primitives::BLOCK_SIZE)),
        (offset_of!(Variables, grid_size), word(&builder, primitives::GRID_SIZE)),
        (offset_of!(Variables, warp_size), word(&builder, primitives::WARP_SIZE)),
        (offset_of!(Variables, link), field(&builder, offset_of!(State, link))),
    ];
    fill(&builder, locate.parameters()[0], &fields);
    builder.finish(None);
    locate
}
