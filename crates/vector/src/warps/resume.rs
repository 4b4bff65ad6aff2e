//! Lets a step function return at a barrier and go on from it later, with its values kept in the warp's frame.

use foldhash::{HashMap, HashSet};

use super::Variant;
use super::blocks::Context;
use crate::llvm::{Block, Builder, Module, Op, Type, Value};

const SUSPEND: &str = "__hipshare_suspend";

/// Marks the barrier with this number. What follows is in a new block.
pub fn suspend(builder: &Builder, number: usize) {
    let marker = builder.module.declare(SUSPEND, Type::void().function(&[Type::int(32)]));
    let after = builder.new_block();
    builder.call(marker, &[Value::i32(number)]);
    builder.jump(after);
    builder.enter(after);
}

/// The blocks of a step function, and its markers by the block that each ends.
struct Graph {
    before: HashMap<Block, Vec<Block>>,
    markers: HashMap<Block, Value>,
}

impl Graph {
    /// The blocks at whose ends a value is still needed.
    fn live_out(&self, value: Value) -> HashSet<Block> {
        let mut unseen = Vec::new();
        for user in value.users() {
            if user.op() == Op::Phi {
                unseen.extend(user.incoming().into_iter().filter(|&(used, _)| used == value).map(|(_, block)| block));
            } else if user.block() != value.block() {
                unseen.extend(self.before.get(&user.block()).into_iter().flatten());
            }
        }
        let mut live = HashSet::default();
        while let Some(block) = unseen.pop() {
            if live.insert(block) && block != value.block() {
                unseen.extend(self.before.get(&block).into_iter().flatten());
            }
        }
        live
    }

    /// The blocks that a warp reaches from `start` without passing a barrier.
    fn stretch(&self, start: Block) -> HashSet<Block> {
        let (mut reached, mut unseen) = (HashSet::default(), vec![start]);
        while let Some(block) = unseen.pop() {
            if reached.insert(block) && !self.markers.contains_key(&block) {
                unseen.extend(block.successors());
            }
        }
        reached
    }
}

pub fn cut_at_barriers(module: &Module, variant: &mut Variant) {
    let (step, context) = (variant.step, Context::of(variant.step));
    let markers: Vec<_> = step.instructions().filter(|it| it.called_name().is_some_and(|name| name == SUSPEND)).collect();
    if markers.is_empty() {
        return;
    }
    let mut graph = Graph { before: HashMap::default(), markers: markers.iter().map(|&it| (it.block(), it)).collect() };
    for block in step.blocks() {
        block.successors().into_iter().for_each(|next| graph.before.entry(next).or_default().push(block));
    }

    let entry = step.entry();
    let values: Vec<_> = step.blocks().filter(|&block| block != entry).flat_map(Block::instructions).filter(|it| it.is_used()).collect();
    let crossings = |value: Value| {
        let live = graph.live_out(value);
        (value, markers.iter().copied().filter(|marker| live.contains(&marker.block())).collect::<Vec<_>>())
    };
    let kept: Vec<_> = values.into_iter().map(crossings).filter(|(_, crossed)| !crossed.is_empty()).collect();
    for (value, crossed) in kept {
        let (variable, stretch) = (demote(module, value), graph.stretch(value.block()));
        let offset = variant.frame.next_multiple_of(value.ty().size().next_power_of_two().min(64));
        variant.frame = offset + value.ty().size();
        for marker in crossed {
            // At any other barrier the frame still has it.
            if stretch.contains(&marker.block()) {
                let b = Builder::before(module, marker);
                b.store(b.read(variable), b.offset(context.frame, offset as i64));
            }
            let b = Builder::before(module, marker.block().successors()[0].start());
            b.store(b.load(value.ty(), b.offset(context.frame, offset as i64)), variable);
        }
    }

    let (start, b) = (entry.successors()[0], Builder::at_end(module, entry));
    entry.terminator().erase();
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

/// Passes a value to its users through a new variable.
fn demote(module: &Module, value: Value) -> Value {
    let users = value.users();
    let b = Builder::before(module, if value.op() == Op::Phi { value.block().start() } else { value.next() });
    let variable = b.variable(value.ty());
    b.store(value, variable);
    for user in users {
        let places = match user.op() {
            Op::Phi => user.incoming().into_iter().map(|(_, block)| block.terminator()).collect(),
            _ => vec![user; user.operands().len()],
        };
        for (index, place) in places.into_iter().enumerate().filter(|&(index, _)| user.operand(index) == value) {
            user.set_operand(index, Builder::before(module, place).read(variable));
        }
    }
    variable
}
