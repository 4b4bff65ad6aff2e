//! A kernel's definition, and how it gets its arguments.

use crate::llvm::{Builder, Module, Type, Value};

/// The attribute that marks a kernel, and gives the most threads of its block.
pub const MARK: &str = "hipshare-kernel";

pub fn is_kernel(function: Value) -> bool {
    function.setting(MARK).is_some()
}

pub fn kernels(module: &Module) -> impl Iterator<Item = Value> + use<> {
    module.definitions().filter(|&function| is_kernel(function))
}

/// The size and alignment of each parameter.
pub fn parameters(kernel: Value) -> Vec<(u64, u64)> {
    let describe = |(index, parameter): (usize, Value)| {
        let (ty, alignment) =
            kernel.referenced(index).unwrap_or((parameter.ty(), parameter.ty().alignment()));
        (ty.size(), alignment)
    };
    kernel.parameters().into_iter().enumerate().map(describe).collect()
}

/// Loads a kernel's arguments through the launch's array of their addresses.
pub fn arguments(builder: &Builder, kernel: Value, addresses: Value) -> Vec<Value> {
    let load = |(index, parameter): (usize, Value)| {
        let address = builder.load(Type::pointer(), builder.offset(addresses, 8 * index as i64));
        if kernel.referenced(index).is_some() { address } else { builder.load(parameter.ty(), address) }
    };
    kernel.parameters().into_iter().enumerate().map(load).collect()
}
