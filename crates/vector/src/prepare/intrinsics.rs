//! Replaces the intrinsics for a thread's place, and the barrier, in code that has not come through our headers.

use crate::llvm::{Builder, Module, Type, Value};
use crate::primitives;

pub fn replace(module: &Module, function: Value) {
    for (call, name) in function.instructions().filter_map(|call| Some((call, call.intrinsic()?))) {
        let (variable, axis) = match name.rsplit_once('.') {
            Some(("amdgcn.workitem.id", axis)) => ("threadIdx", axis),
            Some(("amdgcn.workgroup.id", axis)) => ("blockIdx", axis),
            Some(("amdgcn.s", "barrier")) => {
                primitives::barrier(&Builder::before(module, call), call);
                call.erase();
                continue;
            }
            _ => continue,
        };
        let Some(axis) = "xyz".find(axis) else { continue };
        let variable = module.variable(variable).unwrap_or_else(|| module.declare_variable(variable));
        let builder = Builder::before(module, call);
        call.replace(builder.load(Type::int(32), builder.offset(variable, 4 * axis as i64)));
    }
}
