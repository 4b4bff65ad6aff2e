//! The order in which a warp goes through a function's blocks.
//!
//! Each block comes after all that lead to it, but for the way back of a loop. A loop's blocks stand together,
//! and so do those that a block dominates. Lanes that always run the earliest block that any of them has
//! reached meet again as soon as they can. Of two arms, one that leads to no barrier comes first, so that the other
//! sees after its barrier what that one wrote.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use petgraph::algo::dominators::simple_fast;
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, DfsPostOrder, Reversed, Walker};

use crate::llvm::{Block, Value};
use crate::primitives::Primitive;

pub struct Flow {
    pub blocks: Vec<Block>,
    numbers: HashMap<Block, usize>,
    /// The numbers of each loop's blocks, from its header to the one that goes back.
    pub loops: Vec<RangeInclusive<usize>>,
}

pub fn graph(function: Value) -> DiGraphMap<Block, ()> {
    graph_by(function, Block::successors)
}

fn graph_by(function: Value, successors: impl Fn(Block) -> Vec<Block>) -> DiGraphMap<Block, ()> {
    let mut graph = DiGraphMap::new();
    graph.add_node(function.entry());
    for block in function.blocks() {
        for next in successors(block) {
            graph.add_edge(block, next, ());
        }
    }
    graph
}

/// The graph, with the edges that lead to a barrier after the others.
fn ordered_graph(function: Value) -> DiGraphMap<Block, ()> {
    let plain = graph(function);
    let mut search = Dfs::empty(&plain);
    let barriers = function.instructions().filter(|&it| Primitive::of(it).is_some_and(Primitive::is_barrier));
    search.stack.extend(barriers.map(Value::block).filter(|&block| plain.contains_node(block)));
    let leading: HashSet<_> = search.iter(Reversed(&plain)).collect();
    graph_by(function, |block| {
        let mut successors = block.successors();
        successors.sort_by_key(|next| leading.contains(next));
        successors
    })
}

impl Flow {
    pub fn new(function: Value) -> Self {
        let graph = ordered_graph(function);
        let mut forward: Vec<_> = DfsPostOrder::new(&graph, function.entry()).iter(&graph).collect();
        forward.reverse();
        let ranks: HashMap<_, _> = forward.iter().copied().zip(0..).collect();

        // The headers of the loops around each block, the outermost first.
        let mut around = HashMap::<Block, Vec<Block>>::new();
        let before =
            |block| graph.neighbors_directed(block, petgraph::Incoming).filter(|it| ranks.contains_key(it));
        for &header in &forward {
            let mut unseen: Vec<_> = before(header).filter(|latch| ranks[latch] >= ranks[&header]).collect();
            let mut body = HashSet::new();
            body.extend((!unseen.is_empty()).then_some(header));
            while let Some(block) = unseen.pop() {
                if body.insert(block) {
                    unseen.extend(before(block));
                }
            }
            body.into_iter().for_each(|block| around.entry(block).or_default().push(header));
        }

        // A block follows its dominator. If it lies outside that one's loop, it follows the whole loop.
        let (dominators, loops_of) =
            (simple_fast(&graph, function.entry()), |it| around.get(&it).map_or(&[][..], Vec::as_slice));
        let mut followers = HashMap::<Block, [Vec<Block>; 2]>::new();
        for &block in &forward[1..] {
            let dominator = dominators.immediate_dominator(block).expect("the block can be reached");
            let left = loops_of(dominator).iter().find(|header| !loops_of(block).contains(header));
            followers.entry(*left.unwrap_or(&dominator)).or_default()[usize::from(left.is_some())]
                .push(block);
        }
        let (mut blocks, mut unseen) = (Vec::new(), vec![function.entry()]);
        while let Some(block) = unseen.pop() {
            blocks.push(block);
            unseen.extend(followers.get(&block).into_iter().flatten().flatten().rev());
        }

        let numbers: HashMap<_, _> = blocks.iter().copied().zip(0..).collect();
        let way_back = |(number, block): (usize, &Block)| {
            block
                .successors()
                .iter()
                .map(|next| numbers[next])
                .find(|&next| next <= number)
                .map(|header| header..=number)
        };
        let loops = blocks.iter().enumerate().filter_map(way_back).collect();
        Self { blocks, numbers, loops }
    }

    pub fn number(&self, block: Block) -> usize {
        self.numbers[&block]
    }

    pub fn successors(&self, number: usize) -> Vec<usize> {
        self.blocks[number].successors().into_iter().map(|block| self.number(block)).collect()
    }

    /// The blocks outside a loop that it leads to.
    pub fn exits(&self, body: &RangeInclusive<usize>) -> Vec<usize> {
        body.clone().flat_map(|number| self.successors(number)).filter(|next| !body.contains(next)).collect()
    }

    /// The innermost loop that a block is in.
    pub fn loop_around(&self, block: Block) -> Option<&RangeInclusive<usize>> {
        self.loops.iter().find(|body| body.contains(&self.number(block)))
    }

    /// Whether a value is worked out in these blocks.
    pub fn is_within(&self, value: Value, body: &RangeInclusive<usize>) -> bool {
        value.is_instruction() && self.numbers.get(&value.block()).is_some_and(|number| body.contains(number))
    }

    pub fn instructions(&self, body: RangeInclusive<usize>) -> impl Iterator<Item = Value> {
        self.blocks[body].iter().flat_map(|block| block.instructions())
    }

    pub fn all_instructions(&self) -> impl Iterator<Item = Value> {
        self.instructions(0..=self.blocks.len() - 1)
    }
}
