//! Source lines.

use std::ptr::null_mut;

use llvm_sys::debuginfo::*;
use llvm_sys::prelude::{LLVMDIBuilderRef, LLVMMetadataRef};

use super::{Module, Value, context, text};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Location(pub(super) LLVMMetadataRef);

impl Location {
    fn new(raw: LLVMMetadataRef) -> Option<Self> {
        (!raw.is_null()).then_some(Self(raw))
    }

    fn at(line: u32, column: u32, scope: LLVMMetadataRef, caller: Option<Self>) -> Self {
        let caller = caller.map_or(null_mut(), |caller| caller.0);
        Self(llvm!(LLVMDIBuilderCreateDebugLocation(context(), line, column, scope, caller)))
    }

    pub fn line(self) -> u32 {
        llvm!(LLVMDILocationGetLine(self.0))
    }

    pub fn file(self) -> String {
        let (file, mut length) = (llvm!(LLVMDIScopeGetFile(LLVMDILocationGetScope(self.0))), 0);
        let start = llvm!(LLVMDIFileGetFilename(file, &mut length));
        text(start, length as usize)
    }

    /// The call that was inlined here.
    pub fn caller(self) -> Option<Self> {
        Self::new(llvm!(LLVMDILocationGetInlinedAt(self.0)))
    }

    /// This place, once its outermost function has been inlined at `call`.
    pub fn inlined_at(self, call: Self) -> Self {
        let caller = self.caller().map_or(call, |caller| caller.inlined_at(call));
        let (column, scope) = llvm!((LLVMDILocationGetColumn(self.0), LLVMDILocationGetScope(self.0)));
        Self::at(self.line(), column, scope, Some(caller))
    }
}

impl Value {
    /// Where an instruction is, or where a function starts.
    pub fn location(self) -> Option<Location> {
        if !self.is_function() {
            return Location::new(llvm!(LLVMInstructionGetDebugLoc(self.0)));
        }
        let scope = Some(llvm!(LLVMGetSubprogram(self.0))).filter(|scope| !scope.is_null())?;
        Some(Location::at(llvm!(LLVMDISubprogramGetLine(scope)), 0, scope, None))
    }
}

/// Describes new functions to debuggers, in a compilation unit of their own.
pub struct Scopes {
    builder: LLVMDIBuilderRef,
    has_unit: bool,
}

impl Scopes {
    pub fn new(module: &Module) -> Self {
        Self { builder: llvm!(LLVMCreateDIBuilder(module.0)), has_unit: false }
    }

    /// Gives `function` the place of `model`, if that has one, and returns it.
    pub fn describe(&mut self, function: Value, model: Value) -> Option<Location> {
        let (builder, line, name) = (self.builder, model.location()?.line(), function.name());
        let (file, none) = (llvm!(LLVMDIScopeGetFile(LLVMGetSubprogram(model.0))), c"".as_ptr());
        if !std::mem::replace(&mut self.has_unit, true) {
            let language = LLVMDWARFSourceLanguage::LLVMDWARFSourceLanguageC_plus_plus;
            let kind = LLVMDWARFEmissionKind::LLVMDWARFEmissionKindLineTablesOnly;
            llvm!(LLVMDIBuilderCreateCompileUnit(
                builder, language, file, none, 0, 1, none, 0, 0, none, 0, kind, 0, 0, 0, none, 0, none, 0
            ));
        }
        let signature = llvm!(LLVMDIBuilderCreateSubroutineType(builder, file, null_mut(), 0, 0));
        let (start, length) = (name.as_ptr().cast(), name.len());
        let scope = llvm!(LLVMDIBuilderCreateFunction(
            builder,
            file,
            start,
            length,
            none,
            0,
            file,
            line,
            signature,
            1,
            1,
            line,
            LLVMDIFlagArtificial,
            1
        ));
        llvm!(LLVMDIBuilderFinalizeSubprogram(builder, scope));
        llvm!(LLVMSetSubprogram(function.0, scope));
        function.location()
    }
}

impl Drop for Scopes {
    fn drop(&mut self) {
        llvm!(LLVMDIBuilderFinalize(self.builder));
        llvm!(LLVMDisposeDIBuilder(self.builder));
    }
}
