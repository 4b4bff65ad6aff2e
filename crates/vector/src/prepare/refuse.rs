//! Refuses device code that cannot run here, with its line.

use crate::llvm::{Kind, Module, Op, Type, Value};
use crate::{Error, Options, Result, SUFFIX, readable};

pub fn check(module: &Module, options: &Options) -> Result<()> {
    for instruction in module.definitions().flat_map(Value::instructions) {
        if let Some(why) = objection(instruction, options) {
            return Err(Error::at(instruction, why));
        }
    }
    Ok(())
}

/// Refuses structs that the host's rules would lay out otherwise. LLVM aligns an `i128` to 8 bytes for AMD's GPUs
/// and to 16 for x86. clang spells out the padding that C++ asks for, so only a packed struct shows the difference.
pub fn check_layouts(function: Value) -> Result<()> {
    match function.instructions().find(|it| it.op() == Op::Gep && gains_padding(it.stepped_type())) {
        Some(step) => {
            Err(Error::at(step, "device code cannot use a struct in which #pragma pack(8) moves an __int128"))
        }
        None => Ok(()),
    }
}

fn members(ty: Type) -> impl Iterator<Item = Type> {
    let count = if ty.kind() == Kind::Struct { ty.length() } else { ty.has_members().into() };
    (0..count).map(move |index| ty.member(index))
}

fn gains_padding(ty: Type) -> bool {
    fn has_i128(ty: Type) -> bool {
        ty.bits() == Some(128) || members(ty).any(has_i128)
    }
    let is_padded = || {
        let starts = (1..ty.length()).map(|index| ty.offset_of(index)).chain([ty.size()]);
        starts.zip(0..).any(|(next, index)| next >= ty.offset_of(index) + ty.member(index).size() + 8)
    };
    has_i128(ty) && (members(ty).any(gains_padding) || (ty.kind() == Kind::Struct && is_padded()))
}

fn objection(instruction: Value, options: &Options) -> Option<String> {
    if instruction.op() == Op::IndirectBranch {
        return Some("device code cannot have a computed goto".into());
    }
    if instruction.callee().is_some_and(Value::is_assembly) {
        return Some(
            "inline assembly is for a GPU, and cannot run on the cpu back end; put it under #ifndef __HIPSHARE_CPU__".into(),
        );
    }
    match instruction.intrinsic() {
        Some(name) if name.starts_with("amdgcn.") || name.starts_with("r600.") => {
            return Some(format!("hipshare does not have __builtin_{}", name.replace('.', "_")));
        }
        Some(name) if name.starts_with("va_") => {
            return Some("a device function cannot take a variable number of arguments".into());
        }
        _ => {}
    }
    let undefined = instruction.operands().into_iter().find_map(|operand| undefined_in(operand, 0))?;
    let name = undefined.name();
    let name = readable(name.strip_suffix(SUFFIX).unwrap_or(&name));
    if name.starts_with("__builtin_") {
        return Some(format!("hipshare does not have {name}"));
    } else if ["__ocml_", "__ockl_"].iter().any(|prefix| name.starts_with(prefix)) {
        return Some(format!("hipshare does not have {name}, which belongs to ROCm's device libraries"));
    }
    if options.is_code_object {
        return Some(format!(
            "{name} is not defined; if another file defines it, compile both with -fgpu-rdc and link them"
        ));
    }
    (!options.separate).then(|| format!("the device code of this file does not define {name}; if another file does, compile both with -fgpu-rdc"))
}

/// A function or variable in a constant that is only declared, and is not the host's to give.
fn undefined_in(value: Value, depth: u32) -> Option<Value> {
    if value.is_function() {
        return (!value.is_defined() && value.name().ends_with(SUFFIX)).then_some(value);
    } else if value.is_variable() && !value.is_defined() {
        let is_dynamic_shared = value.is_thread_local() && value.value_type().size() == 0;
        return (!is_dynamic_shared).then_some(value);
    }
    // Tables may refer to themselves. The linker reports what lies deeper.
    let parts = (value.is_constant() && depth < 4).then(|| value.operands())?;
    parts.into_iter().find_map(|part| undefined_in(part, depth + 1))
}
