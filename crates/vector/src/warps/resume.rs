//! Lets a step function return at a barrier and go on from it later, with its values kept in the warp's frame.

use foldhash::{HashMap, HashSet};

use super::Variant;
use super::blocks::Context;
use crate::llvm::{Block, Builder, Module, Op, Type, Value};

const SUSPEND: &str = "__hipshare_suspend";

/// Marks a barrier, or the end of a turn of a waiting loop, as the state with this number.
pub fn suspend(builder: &Builder, number: usize) {
    let marker = builder.module.declare(SUSPEND, Type::void().function(&[Type::int(32)]));
    builder.call(marker.mark("noduplicate nomerge"), &[Value::i32(number)]);
}

pub fn cut_at_barriers(module: &Module, variant: &mut Variant) {
    let (step, context) = (variant.step, Context::of(variant.step));
    let markers: Vec<_> =
        step.instructions().filter(|it| it.called_name().is_some_and(|name| name == SUSPEND)).collect();
    if markers.is_empty() {
        return;
    }
    if variant.frame > 0 {
        // A pointer to a local variable that is read back after a barrier leads into the frame too.
        step.unmark_parameter(3, "noalias");
    }
    let first =
        step.entry().instructions().find(|it| it.op() != Op::Alloca).expect("a block has a terminator");
    for instruction in markers.iter().map(|marker| marker.next()).chain([first]).collect::<Vec<_>>() {
        Builder::split_before(module, instruction);
    }
    let start = step.entry().successors()[0];
    let resumes: HashSet<_> = markers.iter().map(|marker| marker.block().successors()[0]).collect();

    let mut before = HashMap::<Block, Vec<Block>>::default();
    for block in step.blocks() {
        block.successors().into_iter().for_each(|next| before.entry(next).or_default().push(block));
    }
    let values: Vec<_> = step.instructions().filter(|it| it.op() != Op::Alloca).collect();
    for value in values {
        // Each use that a barrier may come before reads the frame.
        let uses: Vec<_> = uses_of(value)
            .into_iter()
            .filter(|(.., place)| crosses(&before, &resumes, value.block(), place.block()))
            .collect();
        if uses.is_empty() {
            continue;
        }
        let offset = variant.frame.next_multiple_of(value.ty().size().next_power_of_two().min(64));
        variant.frame = offset + value.ty().size();
        let b =
            Builder::before(module, if value.op() == Op::Phi { value.block().start() } else { value.next() });
        b.store(value, b.offset(context.frame, offset as i64));
        // A phi must have one value for all edges from one block.
        let mut loads = HashMap::default();
        for (user, index, place) in uses {
            let b = Builder::before(module, place);
            let load = || b.load(value.ty(), b.offset(context.frame, offset as i64));
            user.set_operand(index, *loads.entry(place).or_insert_with(load));
        }
    }

    let b = Builder::at_end(module, step.entry());
    step.entry().terminator().erase();
    let dispatch = b.switch(context.state, start);
    for marker in markers {
        let (number, block) = (marker.operand(0), marker.block());
        dispatch.add_case(number, block.successors()[0]);
        block.terminator().erase();
        marker.erase();
        b.enter(block);
        b.finish(Some(number));
    }
}

/// Each user with the operand's number, and the instruction before which the value is needed.
fn uses_of(value: Value) -> Vec<(Value, usize, Value)> {
    let mut users = value.users();
    users.dedup();
    let operands = |user: Value| {
        let place = move |index: usize| {
            if user.op() == Op::Phi { user.incoming()[index].1.terminator() } else { user }
        };
        (0..user.operands().len())
            .filter(move |&index| user.operand(index) == value)
            .map(move |index| (user, index, place(index)))
    };
    users.into_iter().flat_map(operands).collect()
}

/// Whether a warp can pass a barrier after it has last been in the block `from`, and then come to the block `to`.
fn crosses(before: &HashMap<Block, Vec<Block>>, resumes: &HashSet<Block>, from: Block, to: Block) -> bool {
    let (mut seen, mut unseen) = (HashSet::default(), vec![to]);
    while let Some(block) = unseen.pop() {
        if block != from && seen.insert(block) {
            if resumes.contains(&block) {
                return true;
            }
            unseen.extend(before.get(&block).into_iter().flatten());
        }
    }
    false
}
