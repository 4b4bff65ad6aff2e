//! Modules: reading, optimising, joining and writing them.

use std::ffi::CString;
use std::ptr::null_mut;

use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use llvm_sys::bit_writer::LLVMWriteBitcodeToMemoryBuffer;
use llvm_sys::core::*;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMGetErrorMessage};
use llvm_sys::linker::LLVMLinkModules2;
use llvm_sys::prelude::LLVMModuleRef;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;

use super::{Type, Value, context, library, list, message};
use crate::{Error, Result};

pub struct Module(pub(super) LLVMModuleRef);

pub(super) fn c_string(text: &str) -> CString {
    CString::new(text).expect("names have no zero byte")
}

impl Module {
    /// Reads bitcode or text.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        assert!(library::is_loaded(), "LLVM is loaded before any module is read");
        let (mut module, mut why) = (null_mut(), null_mut());
        let copy = llvm!(LLVMCreateMemoryBufferWithMemoryRangeCopy(
            bytes.as_ptr().cast(),
            bytes.len(),
            c"".as_ptr()
        ));
        // Its successor is in no version before 22.
        #[allow(deprecated)]
        let failed = llvm!(llvm_sys::ir_reader::LLVMParseIRInContext(context(), copy, &mut module, &mut why));
        if failed != 0 { Err(Error::Internal(message(why))) } else { Ok(Self(module)) }
    }

    pub fn copy(&self) -> Self {
        Self(llvm!(LLVMCloneModule(self.0)))
    }

    /// Its triple.
    pub fn target(&self) -> String {
        llvm!(std::ffi::CStr::from_ptr(LLVMGetTarget(self.0))).to_string_lossy().into_owned()
    }

    pub fn text(&self) -> String {
        message(llvm!(LLVMPrintModuleToString(self.0)))
    }

    pub fn bitcode(&self) -> Vec<u8> {
        let buffer = llvm!(LLVMWriteBitcodeToMemoryBuffer(self.0));
        let bytes =
            llvm!(std::slice::from_raw_parts(LLVMGetBufferStart(buffer).cast(), LLVMGetBufferSize(buffer)));
        let bytes = bytes.to_vec();
        llvm!(LLVMDisposeMemoryBuffer(buffer));
        bytes
    }

    pub fn verify(&self) -> Result<()> {
        let mut why = null_mut();
        let failed =
            llvm!(LLVMVerifyModule(self.0, LLVMVerifierFailureAction::LLVMReturnStatusAction, &mut why));
        let why = message(why);
        if failed != 0 { Err(Error::Internal(why)) } else { Ok(()) }
    }

    /// Runs passes, named as for `opt -passes`.
    pub fn optimise(&self, passes: &str) -> Result<()> {
        let (triple, mut target, mut why) = (c"x86_64-unknown-linux-gnu".as_ptr(), null_mut(), null_mut());
        if llvm!(LLVMGetTargetFromTriple(triple, &mut target, &mut why)) != 0 {
            return Err(Error::Internal(message(why)));
        }
        let machine = llvm!(LLVMCreateTargetMachine(
            target,
            triple,
            c"x86-64".as_ptr(),
            c"".as_ptr(),
            LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault,
            LLVMRelocMode::LLVMRelocPIC,
            LLVMCodeModel::LLVMCodeModelDefault,
        ));
        let (passes, options) = (c_string(&library::spell(passes)), llvm!(LLVMCreatePassBuilderOptions()));
        let error = llvm!(LLVMRunPasses(self.0, passes.as_ptr(), machine, options));
        llvm!(LLVMDisposePassBuilderOptions(options));
        llvm!(LLVMDisposeTargetMachine(machine));
        if error.is_null() {
            return Ok(());
        }
        let why = llvm!(LLVMGetErrorMessage(error));
        let text = llvm!(std::ffi::CStr::from_ptr(why)).to_string_lossy().into_owned();
        llvm!(LLVMDisposeErrorMessage(why));
        Err(Error::Internal(text))
    }

    /// Takes in all of `other`.
    pub fn absorb(&self, other: Self) -> Result<()> {
        let other = std::mem::ManuallyDrop::new(other);
        llvm!(LLVMSetTarget(other.0, LLVMGetTarget(self.0)));
        llvm!(LLVMSetDataLayout(other.0, LLVMGetDataLayoutStr(self.0)));
        let failed = llvm!(LLVMLinkModules2(self.0, other.0)) != 0;
        if failed { Err(Error::Internal("two modules cannot be joined".into())) } else { Ok(()) }
    }

    /// Takes over the module flags of `other` that it lacks.
    pub fn adopt_flags(&self, other: &Self) {
        const FLAGS: &std::ffi::CStr = c"llvm.module.flags";
        let flags = |module: &Self| {
            let mut flags =
                vec![null_mut(); llvm!(LLVMGetNamedMetadataNumOperands(module.0, FLAGS.as_ptr())) as usize];
            llvm!(LLVMGetNamedMetadataOperands(module.0, FLAGS.as_ptr(), flags.as_mut_ptr()));
            flags.into_iter().map(Value)
        };
        let keys: Vec<_> = flags(self).map(|flag| flag.operand(1)).collect();
        for flag in flags(other).filter(|flag| !keys.contains(&flag.operand(1))) {
            llvm!(LLVMAddNamedMetadataOperand(self.0, FLAGS.as_ptr(), flag.0));
        }
    }

    /// The lines that start the text of a module for the host.
    pub fn heading() -> String {
        let layout = super::types::LAYOUT.to_string_lossy();
        format!("target datalayout = \"{layout}\"\ntarget triple = \"x86_64-unknown-linux-gnu\"\n")
    }

    pub fn functions(&self) -> impl Iterator<Item = Value> + use<> {
        list(llvm!(LLVMGetFirstFunction(self.0)), LLVMGetNextFunction).map(Value)
    }

    /// The functions that have bodies.
    pub fn definitions(&self) -> impl Iterator<Item = Value> + use<> {
        self.functions().filter(|function| function.is_defined())
    }

    pub fn variables(&self) -> impl Iterator<Item = Value> + use<> {
        list(llvm!(LLVMGetFirstGlobal(self.0)), LLVMGetNextGlobal).map(Value)
    }

    pub fn aliases(&self) -> impl Iterator<Item = Value> + use<> {
        list(llvm!(LLVMGetFirstGlobalAlias(self.0)), LLVMGetNextGlobalAlias).map(Value)
    }

    pub fn function(&self, name: &str) -> Option<Value> {
        Value::new(llvm!(LLVMGetNamedFunction(self.0, c_string(name).as_ptr())))
    }

    pub fn variable(&self, name: &str) -> Option<Value> {
        Value::new(llvm!(LLVMGetNamedGlobal(self.0, c_string(name).as_ptr())))
    }

    /// A new function. A name that is taken gets a number.
    pub fn add_function(&self, name: &str, signature: Type) -> Value {
        Value(llvm!(LLVMAddFunction(self.0, c_string(name).as_ptr(), signature.0)))
    }

    /// The function of this name, which is declared if there is none.
    pub fn declare(&self, name: &str, signature: Type) -> Value {
        self.function(name).unwrap_or_else(|| self.add_function(name, signature).mark("nounwind"))
    }

    /// The address of something that another module defines.
    pub fn declare_variable(&self, name: &str) -> Value {
        Value(llvm!(LLVMAddGlobal(self.0, Type::int(8).0, c_string(name).as_ptr())))
    }

    /// A new variable that holds `value`.
    pub fn add_variable(&self, name: &str, value: Value) -> Value {
        let variable = Value(llvm!(LLVMAddGlobal(self.0, value.ty().0, c_string(name).as_ptr())));
        variable.initialize(value);
        variable
    }

    /// The address of a constant.
    pub fn add_constant(&self, value: Value) -> Value {
        self.add_variable("", value).set_linkage(super::Linkage::LLVMPrivateLinkage).set_read_only(true)
    }

    /// The intrinsic `llvm.NAME` for these types.
    pub fn intrinsic(&self, name: &str, types: &[Type]) -> Value {
        let name = format!("llvm.{name}");
        let id = llvm!(LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len()));
        assert_ne!(id, 0, "every supported version has {name}");
        Value(llvm!(LLVMGetIntrinsicDeclaration(self.0, id, types.as_ptr() as _, types.len())))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        llvm!(LLVMDisposeModule(self.0));
    }
}
