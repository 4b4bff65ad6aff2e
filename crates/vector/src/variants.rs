//! Chooses the vector forms that a kernel gets.

use crate::analysis::calls::Calls;
use crate::analysis::flow::Flow;
use crate::analysis::locals::Locals;
use crate::analysis::plan::Plan;
use crate::llvm::{Module, Value};
use crate::primitives::{BLOCK_INDEX, Primitive, THREAD_INDEX};
use crate::warps::{self, Source, Variant};
use crate::{Options, at};

/// A kernel with more instructions than this gets no variant for rows of eight, which saves a third of its time to compile.
const LARGE: usize = 400;

/// The variants of a kernel, the fastest first, or else why it can only run one thread at a time.
pub fn make(
    module: &Module,
    kernel: Value,
    calls: &Calls,
    stuck: &[Value],
    options: &Options,
) -> Result<Vec<Variant>, String> {
    let (flow, width) = (&Flow::new(kernel), options.warp_size);
    if let Some(call) = flow.all_instructions().find(|&it| calls.leads_to_wait(it)) {
        return Err(at(call, "this call cannot be inlined, and may wait for other threads"));
    } else if let Some(&poll) = stuck.iter().find(|poll| poll.block().function() == kernel) {
        return Err(at(poll, "this loop may wait for another lane of its warp"));
    }
    let locals = &Locals::new(kernel, width).ok_or_else(|| at(kernel, "a local array has no fixed size"))?;

    let is_across = |it: Value| matches!(Primitive::of(it), Some(Primitive::Index(axis)) if (THREAD_INDEX + 1..BLOCK_INDEX).contains(&axis));
    let rows = match flow.all_instructions().any(is_across) {
        false => vec![width],
        true if flow.all_instructions().count() > LARGE => vec![16, 1],
        true => vec![16, 8, 1],
    };
    let plans: Vec<_> = rows.into_iter().map(|row| Plan::new(flow, locals, width, row)).collect();
    if let Some(wait) = plans.iter().find_map(|plan| plan.wait_in_two_arms(flow)) {
        return Err(at(wait, "lanes of one warp may wait here and in another branch at once"));
    }
    let mut variants = Vec::new();
    for &level in &options.levels {
        for plan in &plans {
            variants.push(warps::widen(module, &Source { kernel, flow, locals, plan }, level, options));
        }
    }
    Ok(variants)
}
