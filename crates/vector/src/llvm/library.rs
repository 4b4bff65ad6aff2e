//! Finds LLVM's functions when the compiler runs, so that building hipshare needs no LLVM.
//!
//! llvm-sys declares them, and here each is defined as a jump to an address that [`load`] fills in. One
//! that is used and not listed fails to link.

use std::ffi::c_void;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use libloading::Library;

use crate::{Error, Result};

macro_rules! functions {
    ($($name:ident)*) => {
        #[allow(non_upper_case_globals)]
        mod addresses {
            $(pub static $name: super::AtomicPtr<super::c_void> = super::AtomicPtr::new(std::ptr::null_mut());)*
        }

        $(
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                std::arch::naked_asm!("jmp qword ptr [rip + {}]", sym addresses::$name)
            }
        )*

        static FUNCTIONS: &[(&str, &AtomicPtr<c_void>)] = &[$((stringify!($name), &addresses::$name)),*];
    };
}

functions! {
    LLVMABIAlignmentOfType LLVMABISizeOfType LLVMAddAttributeAtIndex LLVMAddCase LLVMAddFunction LLVMAddGlobal
    LLVMAddIncoming LLVMAddNamedMetadataOperand LLVMAppendBasicBlockInContext LLVMArrayType2
    LLVMBasicBlockAsValue LLVMBuildAlloca LLVMBuildAtomicCmpXchg LLVMBuildBinOp LLVMBuildBr LLVMBuildCall2
    LLVMBuildCast LLVMBuildCondBr LLVMBuildExtractElement LLVMBuildExtractValue LLVMBuildFCmp LLVMBuildFNeg
    LLVMBuildFence LLVMBuildFreeze LLVMBuildGEP2 LLVMBuildICmp LLVMBuildInsertElement LLVMBuildInsertValue
    LLVMBuildIntCast2 LLVMBuildLoad2 LLVMBuildPhi LLVMBuildRet LLVMBuildRetVoid LLVMBuildSelect
    LLVMBuildShuffleVector LLVMBuildStore LLVMBuildSwitch LLVMCanValueUseFastMathFlags LLVMCloneModule
    LLVMConstArray2 LLVMConstInt LLVMConstIntGetSExtValue LLVMConstNull LLVMConstReal LLVMConstStructInContext
    LLVMConstVector LLVMContextCreate LLVMCountIncoming LLVMCountParams LLVMCountStructElementTypes
    LLVMCreateBuilderInContext LLVMCreateDIBuilder LLVMCreateEnumAttribute
    LLVMCreateMemoryBufferWithMemoryRangeCopy LLVMCreatePassBuilderOptions LLVMCreateStringAttribute
    LLVMCreateTargetData LLVMCreateTargetMachine LLVMDIBuilderCreateDebugLocation LLVMDIBuilderCreateFunction
    LLVMDIBuilderCreateSubroutineType LLVMDIBuilderFinalizeSubprogram LLVMDIFileGetFilename
    LLVMDILocationGetColumn LLVMDILocationGetInlinedAt LLVMDILocationGetLine LLVMDILocationGetScope
    LLVMDIScopeGetFile LLVMDISubprogramGetLine LLVMDeleteFunction LLVMDeleteGlobal LLVMDisposeBuilder
    LLVMDisposeDIBuilder LLVMDisposeErrorMessage LLVMDisposeMemoryBuffer LLVMDisposeMessage LLVMDisposeModule
    LLVMDisposePassBuilderOptions LLVMDisposeTargetMachine LLVMDoubleTypeInContext LLVMFloatTypeInContext
    LLVMFunctionType LLVMGetAlignment LLVMGetAllocatedType LLVMGetArrayLength2 LLVMGetAtomicRMWBinOp
    LLVMGetBasicBlockParent LLVMGetBasicBlockTerminator LLVMGetBufferSize LLVMGetBufferStart
    LLVMGetCalledValue LLVMGetConstOpcode LLVMGetCurrentDebugLocation2 LLVMGetDataLayoutStr LLVMGetElementType
    LLVMGetEnumAttributeAtIndex LLVMGetEnumAttributeKindForName LLVMGetEnumAttributeValue LLVMGetErrorMessage
    LLVMGetFCmpPredicate LLVMGetFastMathFlags LLVMGetFirstBasicBlock LLVMGetFirstFunction LLVMGetFirstGlobal
    LLVMGetFirstGlobalAlias LLVMGetFirstInstruction LLVMGetFirstUse LLVMGetFunctionCallConv
    LLVMGetGEPSourceElementType LLVMGetICmpPredicate LLVMGetIncomingBlock LLVMGetIncomingValue LLVMGetIndices
    LLVMGetInitializer LLVMGetInlineAsmAsmString LLVMGetInsertBlock LLVMGetInstructionOpcode
    LLVMGetInstructionParent LLVMGetIntTypeWidth LLVMGetIntrinsicDeclaration LLVMGetIntrinsicID
    LLVMGetIsDisjoint LLVMGetLinkage LLVMGetMDKindIDInContext LLVMGetNNeg LLVMGetNSW LLVMGetNamedFunction
    LLVMGetNamedGlobal LLVMGetNamedMetadataNumOperands LLVMGetNamedMetadataOperands LLVMGetNextBasicBlock
    LLVMGetNextFunction LLVMGetNextGlobal LLVMGetNextGlobalAlias LLVMGetNextInstruction LLVMGetNextUse
    LLVMGetNumArgOperands LLVMGetNumIndices LLVMGetNumOperands LLVMGetNumSuccessors LLVMGetOperand
    LLVMGetOrdering LLVMGetParam LLVMGetParamParent LLVMGetPointerAddressSpace LLVMGetStringAttributeAtIndex
    LLVMGetStringAttributeValue LLVMGetSubprogram LLVMGetSuccessor LLVMGetTarget LLVMGetTargetFromTriple
    LLVMGetTypeAttributeValue LLVMGetTypeKind LLVMGetUser LLVMGetValueName2 LLVMGetVectorSize LLVMGetVersion
    LLVMGetVolatile LLVMGlobalClearMetadata LLVMGlobalGetValueType LLVMInitializeX86Target
    LLVMInitializeX86TargetInfo LLVMInitializeX86TargetMC LLVMInsertBasicBlockInContext LLVMInsertIntoBuilder
    LLVMInstructionClone LLVMInstructionEraseFromParent LLVMInstructionGetDebugLoc
    LLVMInstructionRemoveFromParent LLVMInstructionSetDebugLoc LLVMIntTypeInContext LLVMIntrinsicGetName
    LLVMIsAArgument LLVMIsAConstantExpr LLVMIsAConstantInt LLVMIsAFunction LLVMIsAGlobalVariable
    LLVMIsAInlineAsm LLVMIsAInstruction LLVMIsConstant LLVMIsDeclaration LLVMIsExternallyInitialized
    LLVMIsGlobalConstant LLVMIsThreadLocal LLVMIsUndef LLVMLinkModules2 LLVMLookupIntrinsicID
    LLVMMDNodeInContext2 LLVMMetadataAsValue LLVMOffsetOfElement LLVMParseCommandLineOptions
    LLVMParseIRInContext LLVMPointerTypeInContext LLVMPositionBuilder LLVMPositionBuilderAtEnd
    LLVMPositionBuilderBefore LLVMPrintModuleToString LLVMPrintValueToString LLVMRemoveCallSiteEnumAttribute
    LLVMRemoveEnumAttributeAtIndex LLVMRemoveStringAttributeAtIndex LLVMReplaceAllUsesWith
    LLVMReplaceMDNodeOperandWith LLVMRunPasses LLVMSetAlignment LLVMSetComdat LLVMSetCurrentDebugLocation2
    LLVMSetDataLayout LLVMSetFastMathFlags LLVMSetGlobalConstant LLVMSetInitializer LLVMSetLinkage
    LLVMSetMetadata LLVMSetOperand LLVMSetSection LLVMSetSubprogram LLVMSetSuccessor LLVMSetTarget
    LLVMSetThreadLocal LLVMSetValueName2 LLVMSetVisibility LLVMSetVolatile LLVMStoreSizeOfType
    LLVMStructGetTypeAtIndex LLVMTypeOf LLVMValueAsMetadata LLVMVectorType LLVMVerifyModule
    LLVMVoidTypeInContext LLVMWriteBitcodeToMemoryBuffer
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

pub(super) fn is_loaded() -> bool {
    LIBRARY.get().is_some()
}

/// Opens LLVM's shared library, unless this process has opened one.
pub fn load(path: &Path) -> Result<()> {
    if is_loaded() {
        return Ok(());
    }
    let unusable = |error: libloading::Error| {
        let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        Error::Library(format!("cannot use {}: {cause}", path.display()))
    };
    // SAFETY: the library's constructors are those that clang runs too.
    let library = unsafe { Library::new(path) }.map_err(unusable)?;
    for (name, address) in FUNCTIONS {
        // SAFETY: any symbol has an address.
        let found = unsafe { library.get::<*mut c_void>(name.as_bytes()) }.map_err(unusable)?;
        address.store(*found, Ordering::Release);
    }
    LIBRARY.get_or_init(|| library);
    llvm!((LLVMInitializeX86TargetInfo(), LLVMInitializeX86Target(), LLVMInitializeX86TargetMC()));
    // A loop is copied only if it is short, and vectors make every loop long.
    let mut options = vec![c"hipshare".as_ptr(), c"-unswitch-threshold=600".as_ptr()];
    options.extend((version() < 20).then_some(c"-scalarize-load-store".as_ptr()));
    set_options(&options);
    Ok(())
}

/// Has the passes report on standard error, as clang's `-Rpass` followed by `request` does.
pub fn report_passes(request: &[u8]) {
    if let Ok(option) = std::ffi::CString::new([b"-pass-remarks", request].concat()) {
        set_options(&[c"hipshare".as_ptr(), option.as_ptr()]);
    }
}

fn set_options(words: &[*const std::ffi::c_char]) {
    llvm!(llvm_sys::support::LLVMParseCommandLineOptions(words.len() as i32, words.as_ptr(), c"".as_ptr()));
}

fn version() -> u32 {
    let [mut major, mut minor, mut patch] = [0; 3];
    llvm!(llvm_sys::core::LLVMGetVersion(&mut major, &mut minor, &mut patch));
    major
}

/// A list of passes, as the loaded version spells it.
pub(super) fn spell(passes: &str) -> String {
    let renamed = [(19, "lower-switch", "lowerswitch"), (20, "scalarizer<load-store>", "scalarizer")];
    let older = renamed.into_iter().filter(|&(since, ..)| version() < since);
    older.fold(passes.into(), |passes, (_, new, old)| passes.replace(new, old))
}
