//! Finds where a warp's lanes must wait for each other, if they are to see memory as they would in lockstep.

use hipshare_grid::abi::kind;

use crate::analysis::calls::Calls;
use crate::analysis::flow::Flow;
use crate::analysis::origin::{Accesses, accesses, is_device_call};
use crate::analysis::polls;
use crate::llvm::Value;
use crate::primitives::{self, Primitive};

/// The instructions before which lanes stop, each with the kind of its request. If `all_calls`, every function
/// has stops of its own.
pub fn find(flow: &Flow, calls: &Calls, all_calls: bool) -> Vec<(Value, u32)> {
    let has_stops = |it: Value| calls.leads_to_wait(it) || (all_calls && is_device_call(it));
    let meets = |it: Value| has_stops(it) || Primitive::of(it).is_some_and(Primitive::waits);
    let marks = polls::marks(flow.blocks[0].function());
    let waiting: Vec<_> = marks.filter_map(|poll| flow.loop_around(poll.block()).cloned()).collect();
    let mut stops = Vec::new();
    // For each block, what some lane may have done since the last stop.
    let mut done = vec![Accesses::new(); flow.blocks.len()];
    for (number, block) in flow.blocks.iter().enumerate() {
        let mut since = std::mem::take(&mut done[number]);
        if waiting.iter().any(|body| flow.exits(body).contains(&number)) {
            stops.push((block.start(), kind::POLLED));
            since.clear();
        }
        for instruction in block.instructions() {
            let own = accesses(instruction);
            if has_stops(instruction) || conflict(&since, &own) {
                stops.push((instruction, kind::STEP));
                since.clear();
            } else if primitives::meets_whole_warp(instruction) {
                since.clear();
            }
            since.extend(own);
        }

        let end = block.terminator();
        if let Some(body) = flow.loops.iter().find(|body| *body.start() == number + 1) {
            // A loop that only reads has no stop in it, if there is one before it.
            let inside: Accesses = flow.instructions(body.clone()).flat_map(accesses).collect();
            if conflict(&since, &inside) {
                stops.push((end, kind::STEP));
                since.clear();
            }
            since.extend(inside.iter().filter(|_| inside.iter().all(|&(_, writes)| !writes)));
        }
        // No lane starts a turn of a loop before all have ended the last.
        if let Some(body) = flow.loops.iter().find(|body| *body.end() == number) {
            let matters = |it: Value| meets(it) || accesses(it).iter().any(|&(_, writes)| writes);
            let polls_inside = waiting.iter().any(|inner| body.contains(inner.start()));
            if polls_inside || flow.instructions(body.clone()).any(matters) {
                stops.push((end, if waiting.contains(body) { kind::POLL } else { kind::STEP }));
                since.clear();
            }
        }
        for next in flow.successors(number).into_iter().filter(|&next| next > number) {
            done[next].extend(&since);
        }
    }
    stops
}

fn conflict(earlier: &Accesses, later: &Accesses) -> bool {
    earlier
        .iter()
        .any(|&(one, wrote)| later.iter().any(|&(other, writes)| (wrote || writes) && one.may_meet(other)))
}
