//! Which functions call which, and which may have to wait for another thread.

use foldhash::{HashSet, HashSetExt};
use petgraph::graphmap::DiGraphMap;

use super::polls;
use crate::llvm::{Module, Value};
use crate::primitives::Primitive;
use crate::{SUFFIX, kernel};

/// The functions in groups that call each other, callees first, and whether each group is recursive.
pub fn bottom_up(module: &Module) -> Vec<(Vec<Value>, bool)> {
    let mut graph = DiGraphMap::<Value, ()>::new();
    for function in module.definitions() {
        graph.add_node(function);
        for callee in function.instructions().filter_map(Value::callee) {
            if callee.is_function() && callee.is_defined() {
                graph.add_edge(function, callee, ());
            }
        }
    }
    let with_recursion = |group: Vec<Value>| {
        let is_recursive = group.len() > 1 || graph.contains_edge(group[0], group[0]);
        (group, is_recursive)
    };
    petgraph::algo::kosaraju_scc(&graph).into_iter().map(with_recursion).collect()
}

/// The functions that reach a barrier, a warp function, or an access by which threads signal to each other.
pub struct Calls {
    waiting: HashSet<Value>,
    /// Whether a call through a pointer may.
    pointers_wait: bool,
}

impl Calls {
    /// If `has_others`, pointers may lead to the functions of other files.
    pub fn new(module: &Module, has_others: bool) -> Self {
        let mut calls = Self { waiting: HashSet::new(), pointers_wait: has_others };
        let order: Vec<_> = bottom_up(module).into_iter().flat_map(|(functions, _)| functions).collect();
        let mut known = usize::MAX;
        while std::mem::replace(&mut known, calls.waiting.len()) != calls.waiting.len() {
            for &function in &order {
                let waits = |it: Value| {
                    Primitive::of(it).is_some_and(Primitive::waits)
                        || polls::is_signal(it)
                        || calls.leads_to_wait(it)
                };
                if !calls.may_wait(function) && function.instructions().any(waits) {
                    calls.waiting.insert(function);
                    let is_pointed_at = function.users().iter().any(|user| user.callee() != Some(function));
                    calls.pointers_wait |= is_pointed_at && !kernel::is_kernel(function);
                }
            }
        }
        calls
    }

    pub fn may_wait(&self, function: Value) -> bool {
        self.waiting.contains(&function)
    }

    /// Whether this is a call of a device function that may wait.
    pub fn leads_to_wait(&self, instruction: Value) -> bool {
        match instruction.callee() {
            Some(callee) if !callee.is_function() => self.pointers_wait && !callee.is_assembly(),
            Some(callee) => self.may_wait(callee) || (!callee.is_final() && callee.name().ends_with(SUFFIX)),
            None => false,
        }
    }
}
