//! A graph, whose nodes are queued one by one in an order that the seed chooses at each launch.

use std::any::Any;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hipshare_runtime::backend::{self, Program, Work};

use super::op::Node;
use super::schedule;

pub(crate) struct Graph {
    nodes: Vec<backend::Node>,
    followers: Vec<Vec<usize>>,
    /// See [`Node::lineage`]. A graph with too many nodes for that has none, and is only shuffled.
    lineages: Vec<u128>,
}

impl Program for Graph {}

impl Graph {
    pub fn new(nodes: &[backend::Node]) -> Self {
        let (mut followers, mut lineages) = (vec![Vec::new(); nodes.len()], Vec::new());
        for (index, node) in nodes.iter().enumerate() {
            node.after.iter().for_each(|&earlier| followers[earlier].push(index));
            if nodes.len() <= u128::BITS as usize {
                let ancestors = node.after.iter().fold(0, |all, &earlier| all | lineages[earlier]);
                lineages.push(ancestors | 1 << index);
            }
        }
        Self { nodes: nodes.to_vec(), followers, lineages }
    }

    pub(super) fn of(program: &dyn Program) -> &Self {
        (program as &dyn Any).downcast_ref().expect("a program of the checked back end")
    }

    /// The nodes of one launch, in an order that respects the edges and little else.
    pub(super) fn shuffled(&self) -> impl Iterator<Item = (&Work, Node)> {
        static LAUNCHES: AtomicU64 = AtomicU64::new(0);
        let launch = LAUNCHES.fetch_add(1, Relaxed);
        let mut waiting: Vec<_> = self.nodes.iter().map(|node| node.after.len()).collect();
        let mut ready: Vec<_> = (0..waiting.len()).filter(|&index| waiting[index] == 0).collect();
        std::iter::from_fn(move || {
            let index = match ready.len() {
                0 | 1 => ready.pop()?,
                count => ready.swap_remove(schedule::random(count)),
            };
            for &follower in &self.followers[index] {
                waiting[follower] -= 1;
                ready.extend((waiting[follower] == 0).then_some(follower));
            }
            Some((&self.nodes[index].work, Node { launch, lineage: self.lineages.get(index).copied() }))
        })
    }
}
