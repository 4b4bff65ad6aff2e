//! Source lines.

use std::ptr::null_mut;

use llvm_sys::core::{LLVMMetadataAsValue, LLVMReplaceMDNodeOperandWith, LLVMValueAsMetadata};
use llvm_sys::debuginfo::*;
use llvm_sys::prelude::LLVMMetadataRef;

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

impl Module {
    /// Describes `function` to debuggers as starting where `model` does, if that is described, and returns the place.
    pub fn describe(&self, function: Value, model: Value) -> Option<Location> {
        let (line, name, theirs) =
            (model.location()?.line(), function.name(), llvm!(LLVMGetSubprogram(model.0)));
        let (builder, file) = llvm!((LLVMCreateDIBuilder(self.0), LLVMDIScopeGetFile(theirs)));
        let signature = llvm!(LLVMDIBuilderCreateSubroutineType(builder, file, null_mut(), 0, 0));
        let (start, length, flags) = (name.as_ptr().cast(), name.len(), LLVMDIFlagArtificial);
        let scope = llvm!(LLVMDIBuilderCreateFunction(
            builder, file, start, length, start, 0, file, line, signature, 1, 1, line, flags, 1
        ));
        llvm!(LLVMDIBuilderFinalizeSubprogram(builder, scope));
        llvm!(LLVMDisposeDIBuilder(builder));

        // The interface can only make a new compilation unit, and gdb 13 cannot follow a call from one to another.
        const UNIT: usize = 5;
        let [ours, theirs] = [scope, theirs].map(|node| llvm!(LLVMMetadataAsValue(context(), node)));
        let unit = llvm!(LLVMValueAsMetadata(Value(theirs).operand(UNIT).0));
        llvm!(LLVMReplaceMDNodeOperandWith(ours, UNIT as u32, unit));
        llvm!(LLVMSetSubprogram(function.0, scope));
        function.location()
    }
}
