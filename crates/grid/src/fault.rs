//! How a launch fails.

use crate::Kernel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// An `assert` failed.
    Assertion,
    /// Threads wait for each other at different barriers or warp functions.
    Divergence,
    /// The kernel called `__trap` or `abort`.
    Trap,
    /// The launch is past a limit, or there is no memory for its stacks.
    Resources,
    /// Another grid of its team has failed.
    Stopped,
}

/// What ended a launch early. Blocks that had not started by then never run.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

impl Fault {
    pub(crate) fn resources(kernel: Kernel, why: &str) -> Self {
        Self { kind: FaultKind::Resources, message: format!("kernel {} cannot run: {why}", kernel.name()) }
    }
}
