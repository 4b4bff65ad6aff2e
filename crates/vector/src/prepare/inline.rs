//! Inlines all that can be inlined, since only a kernel's own body is widened.

use foldhash::{HashMap, HashMapExt};

use crate::analysis::calls::{Calls, bottom_up};
use crate::llvm::{Module, Value};
use crate::{Result, kernel};

/// A function that would have more instructions than this is not copied to several places.
const LARGEST_COPIED: usize = 100_000;

const INLINE: &str = "function(lower-expect),cgscc(devirt<4>(inline,\
    function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>),function-attrs)),globaldce";

pub fn inline(module: &Module) -> Result<()> {
    let mut sizes = HashMap::<Value, usize>::new();
    for (functions, is_recursive) in bottom_up(module) {
        for function in functions {
            let size_of = |it: Value| it.callee().and_then(|callee| sizes.get(&callee).copied()).unwrap_or(1);
            let size = function.instructions().map(size_of).sum();
            let is_too_large = size > LARGEST_COPIED && function.users().len() > 1;
            function.unmark("noinline alwaysinline");
            if is_recursive || is_too_large || !function.is_final() || kernel::is_kernel(function) {
                function.mark("noinline");
            } else {
                function.mark("alwaysinline");
                sizes.insert(function, size);
            }
        }
    }
    // A barrier orders all memory, so `__restrict__` holds only in a kernel that has none.
    let calls = Calls::new(module, true);
    for kernel in kernel::kernels(module).filter(|&kernel| calls.may_wait(kernel)) {
        let by_value = (0..kernel.parameters().len()).filter(|&index| kernel.referenced(index).is_none());
        by_value.for_each(|index| kernel.unmark_parameter(index, "noalias"));
    }
    module.optimise(INLINE)
}
