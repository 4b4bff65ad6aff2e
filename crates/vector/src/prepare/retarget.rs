//! Takes out of a module what is particular to AMD's processors.

use regex_lite::Regex;

use crate::llvm::{Module, Value};
use crate::{EXACT_RECIPROCALS, Options, Result, SUFFIX, c_library, kernel, primitives};

const SHARED_SPACE: u32 = 3;
const TARGET_ATTRIBUTES: &str = "target-cpu target-features amdgpu-flat-work-group-size amdgpu-waves-per-eu \
    uniform-work-group-size optnone mustprogress";
/// The host's optimiser would hold code to these, and a GPU does not.
const PROMISES: &str = "align dereferenceable nonnull noundef";

pub fn retarget(bitcode: &[u8], options: &Options) -> Result<Module> {
    let module = Module::parse(bitcode)?;
    for name in ["llvm.compiler.used", "llvm.used"] {
        module.variable(name).into_iter().for_each(Value::delete);
    }
    for alias in module.aliases() {
        alias.replace_uses(alias.operand(0));
        alias.make_local();
    }
    for variable in module.variables() {
        // With `-fgpu-rdc` a static variable is renamed once host code uses it, and earlier uses keep the old name.
        let name = variable.name();
        if let Some(earlier) = name.split_once(".static.").and_then(|(plain, _)| module.variable(plain))
            && !earlier.is_defined()
        {
            earlier.replace_uses(variable);
        }
    }
    for function in module.functions().filter(|function| !function.is_defined()) {
        // A `long double` is a `double` in device code.
        if let Some(name) = function
            .name()
            .strip_suffix('l')
            .filter(|stem| c_library::has(stem) && !c_library::has(&function.name()))
        {
            function.replace_uses(module.declare(name, function.value_type()));
        }
    }
    for function in module.functions() {
        adapt_function(function, options);
    }
    for variable in module.variables() {
        adapt_variable(variable, options);
    }
    module.optimise("globaldce")?;
    let module = Module::parse(without_address_spaces(&module.text()).as_bytes())?;
    super::variables::place_managed(&module);
    Ok(module)
}

fn adapt_function(function: Value, options: &Options) {
    let name = function.name();
    if name.starts_with("llvm.amdgcn.") && name.ends_with(".ptr") {
        // LLVM would abort at the type that it is about to get. By another name it is refused if it is used.
        return function.rename(&(name.replace('.', "_").replace("llvm", "__builtin") + SUFFIX));
    } else if name.starts_with("llvm.") {
        return;
    }
    function.leave_group();
    if function.is_kernel() {
        let sizes = function.setting("amdgpu-flat-work-group-size").unwrap_or_default();
        function.mark(&format!("{}={}", kernel::MARK, sizes.split_once(',').map_or("0", |(_, most)| most)));
        function.set_linkage(crate::llvm::Linkage::LLVMExternalLinkage);
    } else if !function.is_defined() && (c_library::has(&name) || primitives::is_ours(&name)) {
        function.set_linkage(crate::llvm::Linkage::LLVMExternalLinkage);
        // clang 18 describes declarations for debuggers, in a form that will not do once we define them.
        function.clear_metadata();
    } else {
        // The host has functions of the same names.
        function.rename(&(name + SUFFIX));
        if function.is_defined() && !options.separate {
            function.make_local();
        }
    }
    function.unmark(TARGET_ATTRIBUTES);
    function.mark(EXACT_RECIPROCALS);
    function.unmark_result(PROMISES);
    for index in 0..function.parameters().len() {
        if function.referenced(index).is_none() {
            function.unmark_parameter(index, PROMISES);
        } else if function.is_kernel() {
            function.mark_parameter(index, "noalias readonly");
        }
        // A barrier in a caller orders what a callee reaches through a `__restrict__` pointer too.
        if !function.is_kernel() {
            function.unmark_parameter(index, "noalias");
        }
    }
    for call in function.instructions().filter(|it| it.callee().is_some()) {
        call.unmark_result(PROMISES);
        (0..call.arguments().len()).for_each(|index| call.unmark_parameter(index, PROMISES));
    }
}

fn adapt_variable(variable: Value, options: &Options) {
    variable.leave_group();
    if variable.address_space() == SHARED_SPACE {
        // Each host thread runs one block at a time.
        variable.make_thread_local();
    }
    if variable.is_set_from_outside() {
        // A `__constant__` is written by the host, and so is no constant here.
        variable.set_read_only(variable.is_read_only() && !variable.is_defined());
        if variable.is_defined() && !options.separate {
            variable.set_linkage(crate::llvm::Linkage::LLVMExternalLinkage);
        }
    }
    if variable.name().starts_with("__oclc_") || variable.name().starts_with("__hip_cuid_") {
        variable.make_local();
    }
}

/// The text of a module with one kind of pointer, as the host has. LLVM's interface cannot change a type.
fn without_address_spaces(text: &str) -> String {
    let replacements = [
        (" addrspace(", r"^ addrspace\(\d+\)", ""),
        (", addrspace(", r"^, addrspace\(\d+\)", ""),
        (" addrspacecast ", "^ addrspacecast ", " bitcast "),
        (" amdgpu_kernel ", "^ amdgpu_kernel ", " "),
        // Narrower scopes lie within one host thread, where the host's compiler orders them as they stand.
        (" syncscope(", r#"^ syncscope\("(agent|agent-one-as|one-as|cluster|cluster-one-as)"\)"#, ""),
        ("DW_OP_constu, ", r"^DW_OP_constu, \d+, DW_OP_swap, DW_OP_xderef(, )?", ""),
    ];
    let replacements =
        replacements.map(|(start, pattern, by)| (start, Regex::new(pattern).expect("a fixed pattern"), by));
    let mut result = Module::heading();
    for mut line in text.lines().filter(|line| !line.starts_with("target ")) {
        while let Some(first) = line.chars().next() {
            let found = replacements
                .iter()
                .filter(|(start, ..)| line.starts_with(start))
                .find_map(|(_, pattern, by)| Some((pattern.find(line)?.end(), *by)));
            // Quotes hold the user's text, and never a quote.
            let length = match first {
                '"' => line[1..].find('"').map_or(line.len(), |end| end + 2),
                _ => first.len_utf8(),
            };
            let (length, by) = found.unwrap_or((length, &line[..length]));
            result.push_str(by);
            line = &line[length..];
        }
        result.push('\n');
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn address_spaces_go_and_the_users_text_stays() {
        let before =
            "@a = addrspace(4) constant [9 x i8] c\" addrspace(1)\"\n%b = alloca i8, align 1, addrspace(5)";
        let after = "@a = constant [9 x i8] c\" addrspace(1)\"\n%b = alloca i8, align 1\n";
        assert_eq!(without_address_spaces(before), Module::heading() + after);
    }
}
