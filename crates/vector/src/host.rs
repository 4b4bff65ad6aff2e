//! Changes the output of clang's host pass, on which no optimiser has run yet.
//!
//! To clang a kernel's name stands for a variable, its *handle*, that holds the address of a stub. On the
//! portable route and under nvcc it stands for the stub itself. It does here too, so that a file may launch the
//! kernels of another whichever route each has taken.

use petgraph::algo::dominators::simple_fast;

use crate::analysis::flow;
use crate::llvm::{Builder, Module, Op, Value};

const STUB: &str = "__device_stub__";
/// Early, so that the user's own static constructors and destructors can use the kernels.
const CONSTRUCTOR_PRIORITY: u32 = 101;
/// What the host's code registers, and the device's defines.
pub const IMAGE: &str = "__hipshare_image";

pub fn adapt(module: &Module) {
    for push in module.function("__hipPushCallConfiguration").iter().flat_map(|function| function.users()) {
        if let Some((call, handle)) = launch_through_pointer(push) {
            call.set_operand(call.operands().len() - 1, handle);
        }
    }
    for stub in module.functions() {
        if let Some(handle) = kernel_names(&stub.name()).iter().find_map(|name| module.variable(name)) {
            name_launch(module, stub);
            set_apart(module, stub);
            let name = handle.name();
            handle.replace_uses(stub);
            handle.delete();
            stub.rename(&name);
        }
    }
    // A mark for AMD's linker, which would clash if one file were compiled twice.
    module
        .variables()
        .filter(|it| it.name().starts_with("__hip_cuid_"))
        .for_each(|mark| _ = mark.make_local());
    register_image(module);
}

/// Has a stub use the hook that nvcc's do, so that traces and errors tell `<<<>>>` from a call of `hipLaunchKernel`.
fn name_launch(module: &Module, stub: Value) {
    for (call, callee) in stub.instructions().filter_map(|call| Some((call, call.callee()?))) {
        let hook = match callee.name().as_str() {
            "hipLaunchKernel" => "__hipshareCudaLaunchKernel",
            "hipLaunchKernel_spt" => "__hipshareCudaLaunchKernel_ptsz",
            _ => continue,
        };
        call.set_operand(call.operands().len() - 1, module.declare(hook, callee.value_type()));
    }
}

/// Keeps a linker that folds equal functions from giving two kernels one address.
fn set_apart(module: &Module, stub: Value) {
    if let Some(start) = stub.instructions().find(|it| it.op() != Op::Alloca) {
        Builder::before(module, start).touch(module.add_variable("", Value::i32(0)).make_local());
    }
}

/// What the kernel of a stub with this name may be called. A mangled name has a length before each word, whose
/// start cannot be told from the end of the word before.
fn kernel_names(stub: &str) -> Vec<String> {
    let Some((before, after)) = stub.split_once(STUB) else { return Vec::new() };
    let with_length_from = |start: usize| {
        let length = before.get(start..)?.parse::<usize>().ok()?.checked_sub(STUB.len())?;
        Some(format!("{}{length}{after}", &before[..start]))
    };
    (0..before.len()).filter_map(with_length_from).chain(before.is_empty().then(|| after.into())).collect()
}

/// The call that a launch's configuration is pushed for, if that reads a stub from a handle, and the handle.
///
/// clang makes the call last but for destructors, in one arm of a branch on the result of the push.
fn launch_through_pointer(push: Value) -> Option<(Value, Value)> {
    let branch = push
        .users()
        .into_iter()
        .flat_map(Value::users)
        .find(|user| user.block().terminator() == *user)?
        .block();
    let (function, after) = (branch.function(), *branch.successors().first()?);
    let graph = flow::graph(function);
    let last = graph.neighbors_directed(after, petgraph::Incoming).find(|&block| block != branch)?;
    let dominators = simple_fast(&graph, function.entry());
    let blocks = dominators.dominators(last)?.take_while(|&block| block != branch);
    let instructions = blocks.flat_map(|block| block.instructions().collect::<Vec<_>>().into_iter().rev());
    let mut calls = instructions.filter_map(|call| Some((call, call.callee()?)));
    let (call, callee) = calls.find(|(_, callee)| callee.op() == Op::Load || callee.name().contains(STUB))?;
    (callee.op() == Op::Load).then(|| (call, callee.operand(0)))
}

/// Has the host's code register our image, in place of the code for an AMD GPU.
fn register_image(module: &Module) {
    // clang registers nothing for a file without kernels and device variables.
    let Some(wrapper) = module.variable("__hip_fatbin_wrapper") else { return };
    let placeholder = wrapper.initializer().map(|fields| fields.operand(2));
    wrapper.replace_uses(module.declare_variable(IMAGE));
    wrapper.delete();
    if let Some(placeholder) = placeholder.filter(|it| it.is_variable()) {
        placeholder.replace_uses(placeholder.ty().zero());
        placeholder.delete();
    }
    // With `-fgpu-rdc` clang leaves this to a step that joins the device code of all files.
    for handle in module.variables().filter(|it| it.name().starts_with("__hip_gpubin_handle")) {
        handle.initialize(handle.value_type().zero());
        handle.make_local();
    }
    for (amds, ours) in [
        ("__hipRegisterFatBinary", "__hipshareRegisterImage"),
        ("__hipRegisterManagedVar", "__hipshareRegisterManaged"),
    ] {
        module.function(amds).into_iter().for_each(|hook| hook.rename(ours));
    }

    let constructors = module.variable("llvm.global_ctors").expect("what is registered has a constructor");
    let list = constructors.initializer().expect("the list is defined");
    let hasten = |entry: Value| match entry.operand(1).name().as_str() {
        "__hip_module_ctor" => {
            Value::record(&[Value::i32(CONSTRUCTOR_PRIORITY), entry.operand(1), entry.operand(2)])
        }
        _ => entry,
    };
    let entries: Vec<_> = list.operands().into_iter().map(hasten).collect();
    constructors.initialize(Value::array(list.ty().member(0), &entries));
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stubs_name_gives_its_kernels() {
        for (stub, kernel) in [("__device_stub__k", "k"), ("_ZN2a116__device_stub__kEPi", "_ZN2a11kEPi")] {
            assert!(super::kernel_names(stub).contains(&kernel.into()), "{stub}");
        }
    }
}
