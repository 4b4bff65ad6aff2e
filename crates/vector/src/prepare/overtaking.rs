//! Marks the loops that wait, and lets a warp's other lanes overtake those that spin in one.
//!
//! In lockstep a lane that has taken a lock stands at the loop's end until the others have it too, which is
//! never. So lanes that run out of patience leave for the next place where the warp meets anyway, and go back
//! from there once the rest have come. This is ElTantawy and Aamodt's cure for deadlock on a GPU.

use std::ops::RangeInclusive;

use petgraph::algo::dominators::simple_fast;
use petgraph::visit::{Dfs, Reversed, Walker};

use super::SHAPE_LOOPS;
use crate::analysis::calls::Calls;
use crate::analysis::flow::{self, Flow};
use crate::analysis::locals::Locals;
use crate::analysis::plan::{Plan, Stop};
use crate::analysis::polls::{self, WaitingLoop};
use crate::llvm::{Block, Builder, Module, Op, Type, Value};
use crate::{Options, Result, kernel, primitives};

/// Returns the polls at which a vector's lanes might wait for each other for ever.
pub fn mark_waiting_loops(module: &Module, calls: &Calls, options: &Options) -> Result<Vec<Value>> {
    let (mut detours, mut stuck) = (Vec::new(), Vec::new());
    for function in module.definitions().filter(|&function| calls.may_wait(function)) {
        let flow = Flow::new(function);
        let loops = polls::waiting_loops(&flow, calls);
        let is_widened = kernel::is_kernel(function) && !options.for_debugger && !loops.is_empty();
        let locals = is_widened.then(|| Locals::new(function, options.warp_size)).flatten();
        let plan = locals.map(|locals| Plan::new(&flow, &locals, options.warp_size, 1));
        for waiting in &loops {
            let (header, latch) = (*waiting.body.start(), *waiting.body.end());
            let held_back = plan.iter().flat_map(|plan| plan.arrival(Stop::between(latch, header)).waiting);
            let may_deadlock = waiting.may_wait_for(&flow, held_back.map(|stop| stop.block).collect());
            let poll = primitives::poll(&Builder::before(module, flow.blocks[latch].terminator()));
            // Lanes in another loop on the way might wait for those that have left this one.
            let is_open = |meeting: &Value| {
                let way = latch + 1..=flow.number(meeting.block());
                !loops.iter().any(|other| way.contains(other.body.start()))
            };
            match may_deadlock.then(|| next_meeting(&flow, waiting).filter(is_open)) {
                Some(Some(meeting)) => detours.push((poll, meeting)),
                Some(None) => stuck.push(poll),
                None => {}
            }
        }
    }
    if detours.is_empty() {
        return Ok(stuck);
    }

    // With every value in a variable, a jump may go anywhere.
    let is_changed = |function: &Value| detours.iter().any(|(poll, _)| poll.block().function() == *function);
    let others: Vec<_> = module.definitions().filter(|function| !is_changed(function)).collect();
    others.iter().for_each(|function| function.set_aside());
    detours.iter().for_each(|&(_, meeting)| _ = Builder::split_before(module, meeting));
    module.optimise("function(reg2mem)")?;
    detours.iter().for_each(|&(poll, meeting)| add_detour(module, poll, meeting));
    module.optimise(&format!("function(mem2reg,instsimplify,adce),{SHAPE_LOOPS}"))?;
    others.iter().for_each(|function| function.unmark("optnone"));
    Ok(stuck)
}

/// Whether the block `inner` is in every loop that `outer` is in.
fn is_as_deep(flow: &Flow, inner: Block, outer: Block) -> bool {
    flow.loop_around(outer).is_none_or(|body| body.contains(&flow.number(inner)))
}

/// A place that all lanes come to after a loop. No barrier or warp function lies on the way there, and nothing that
/// the loop may wait for lies between it and the next of those.
fn next_meeting(flow: &Flow, waiting: &WaitingLoop) -> Option<Value> {
    let meets = |&it: &Value| primitives::meets_whole_warp(it) || primitives::names_lanes(it);
    let (graph, latch) = (flow::graph(flow.blocks[0].function()), flow.blocks[*waiting.body.end()]);
    let is_clear = |goal: &Block| {
        let mut way = Dfs::new(&graph, latch);
        way.discovered.insert(*goal);
        !way.iter(&graph).flat_map(Block::instructions).any(|it| meets(&it))
    };
    let ends: Vec<_> = flow.blocks.iter().filter(|block| block.terminator().op() == Op::Return).collect();
    let [end] = ends[..] else { return None };
    let after = simple_fast(Reversed(&graph), *end);
    let is_later = |&block: &Block| flow.number(block) > flow.number(latch) && is_as_deep(flow, latch, block);
    let block = after.dominators(latch)?.filter(is_later).take_while(is_clear).last()?;
    let is_last = || !waiting.may_wait_for(flow, flow.successors(flow.number(block)));
    match block.instructions().find(meets) {
        Some(meeting) => primitives::meets_whole_warp(meeting).then_some(meeting),
        None => is_last().then(|| block.terminator()),
    }
}

/// Makes a new loop that ends before `meeting`. Lanes that go round it are led back to where they were, through
/// the header of each loop on the way, so that every loop keeps its one entry.
fn add_detour(module: &Module, poll: Value, meeting: Value) {
    let function = poll.block().function();
    let (flow, resume) = (Flow::new(function), meeting.block());
    let own = flow.number(poll.block());
    let is_left = |body: &&RangeInclusive<usize>| body.contains(&own) && !body.contains(&flow.number(resume));
    let bodies: Vec<_> = flow.loops.iter().filter(is_left).collect();
    let (header, latch) = (flow.blocks[*bodies[0].start()], flow.blocks[*bodies[0].end()]);

    let dominators = simple_fast(&flow::graph(function), function.entry());
    let above = |block| dominators.strict_dominators(block).into_iter().flatten();
    let is_beside =
        |&block: &Block| is_as_deep(&flow, resume, block) && above(header).any(|other| other == block);
    let start = above(resume).find(is_beside).expect("the entry is above all");

    let b = Builder::before(module, function.entry().terminator());
    let is_returning = b.variable(Type::int(1));
    b.store(Type::int(1).zero(), is_returning);
    let set_and_jump = |value, target| {
        let block = function.add_block();
        b.enter(block);
        b.store(Type::int(1).constant(value), is_returning);
        b.jump(target);
        block
    };
    // Lanes that are on their way back turn off before `instruction`. Returns where they choose.
    let turn_off = |instruction: Value, target| {
        let fork = Builder::split_before(module, instruction);
        fork.terminator().erase();
        b.enter(fork);
        b.branch(b.read(is_returning), target, instruction.block());
        fork
    };

    let mut way_in = set_and_jump(0, header);
    let back = function.add_block();
    let leave = set_and_jump(1, turn_off(resume.start(), back));
    latch.terminator().erase();
    b.enter(latch);
    b.branch(poll, leave, header);
    for body in &bodies[1..] {
        let outer = function.add_block();
        let fork = turn_off(flow.blocks[*body.start()].start(), way_in);
        b.enter(outer);
        b.jump(fork);
        way_in = outer;
    }
    Builder::split_before(module, start.terminator());
    let top = turn_off(start.terminator(), way_in);
    b.enter(back);
    b.jump(top);
}
