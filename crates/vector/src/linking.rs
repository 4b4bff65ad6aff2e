//! The device code of a code object before it is compiled: what its name expressions name, and joining several.

use crate::llvm::{Kind, Linkage, Module, Op, Value};
use crate::{Error, Result, readable};

/// With its number, the function that `hip/detail/cpu/names.h` makes of a name expression.
const NAME: &str = "__hipshare_name_";
/// With a warp size, the variable that says that the code is right for no other.
const WARP_SIZE: &str = "__hipshare_warp_size_";

/// LLVM's code for an AMD GPU. [`crate::load`] comes first.
pub struct Linkable(Module);

impl Linkable {
    /// Reads bitcode or text, which may be anyone's.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let module = Module::parse(bytes).and_then(|module| module.verify().map(|()| module));
        let module = module.map_err(|error| match error {
            Error::Internal(why) => Error::Link(format!("LLVM cannot read an input: {}", why.trim())),
            other => other,
        })?;
        let target = module.target();
        if !target.starts_with("amdgcn") {
            return Err(Error::Link(format!(
                "an input is LLVM's code for {target:?}, and must be for amdgcn"
            )));
        }
        // A mark for AMD's linker, which would clash if one file were compiled twice.
        for mark in module.variables().filter(|it| it.name().starts_with("__hip_cuid_")) {
            mark.make_local();
        }
        Ok(Self(module))
    }

    pub fn bitcode(&self) -> Vec<u8> {
        self.0.bitcode()
    }

    /// The linker name of what a name expression names, if that is a function or a variable.
    pub fn take_name(&self, number: usize) -> Option<String> {
        let function = self.0.function(&format!("{NAME}{number}"))?;
        let mut named = function
            .instructions()
            .flat_map(Value::operands)
            .find(|it| it.is_constant() && it.ty().kind() == Kind::Pointer)?;
        while !named.is_function() && !named.is_variable() {
            named = *named.operands().first().filter(|_| named.op() != Op::Gep)?;
        }
        function.make_local();
        if named.is_local() && named.is_defined() {
            named.set_linkage(Linkage::LLVMExternalLinkage);
        }
        Some(named.name())
    }

    /// Records that the code has been told its warp size.
    pub fn set_warp_size(&self, size: u32) {
        self.0
            .add_variable(&format!("{WARP_SIZE}{size}"), Value::i32(0))
            .set_linkage(Linkage::LLVMWeakODRLinkage);
    }

    pub fn warp_size(&self) -> Option<u32> {
        self.0.variables().find_map(|it| it.name().strip_prefix(WARP_SIZE)?.parse().ok())
    }

    /// Takes in all of `other`.
    pub fn link(&self, other: Self) -> Result<()> {
        if let Some((ours, its)) = self.warp_size().zip(other.warp_size()).filter(|(ours, its)| ours != its) {
            return Err(Error::Link(format!(
                "the inputs were compiled for warps of {ours} and of {its}: compile all with one HIPSHARE_CPU_WARP_SIZE"
            )));
        }
        let is_strong = |it: &Value| it.is_defined() && it.linkage() == Linkage::LLVMExternalLinkage;
        let mut names = other.0.functions().chain(other.0.variables()).filter(is_strong).map(Value::name);
        let is_taken =
            |name: &String| self.0.function(name).or(self.0.variable(name)).is_some_and(|it| is_strong(&it));
        match names.find(is_taken) {
            Some(name) => Err(Error::Link(format!("{} is defined in more than one input", readable(&name)))),
            None => self.0.absorb(other.0),
        }
    }
}
