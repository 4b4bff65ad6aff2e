//! What an instruction does.

use llvm_sys::LLVMOpcode;
use llvm_sys::core::{LLVMGetConstOpcode, LLVMGetInstructionOpcode, LLVMIsAConstantExpr, LLVMIsAInstruction};
use llvm_sys::prelude::LLVMValueRef;

use super::Value;

macro_rules! opcodes {
    ($($name:ident = $raw:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Op {
            $($name,)*
            /// Any other instruction, or a value that is none.
            Other,
        }

        impl Op {
            fn from_number(number: u32) -> Self {
                match number {
                    $(_ if number == LLVMOpcode::$raw as u32 => Self::$name,)*
                    _ => Self::Other,
                }
            }

            pub(super) fn raw(self) -> LLVMOpcode {
                match self {
                    $(Self::$name => LLVMOpcode::$raw,)*
                    Self::Other => unreachable!("an unknown instruction is copied, not built"),
                }
            }
        }
    };
}

opcodes! {
    Return = LLVMRet, Unreachable = LLVMUnreachable, IndirectBranch = LLVMIndirectBr, Phi = LLVMPHI, Call = LLVMCall,
    Invoke = LLVMInvoke,
    Add = LLVMAdd, Sub = LLVMSub, Mul = LLVMMul, UDiv = LLVMUDiv, SDiv = LLVMSDiv, URem = LLVMURem, SRem = LLVMSRem,
    Shl = LLVMShl, LShr = LLVMLShr, AShr = LLVMAShr, And = LLVMAnd, Or = LLVMOr, Xor = LLVMXor,
    FNeg = LLVMFNeg, FAdd = LLVMFAdd, FSub = LLVMFSub, FMul = LLVMFMul, FDiv = LLVMFDiv,
    Trunc = LLVMTrunc, ZExt = LLVMZExt, SExt = LLVMSExt, FPToUI = LLVMFPToUI, FPToSI = LLVMFPToSI,
    UIToFP = LLVMUIToFP, SIToFP = LLVMSIToFP, FPTrunc = LLVMFPTrunc, FPExt = LLVMFPExt,
    PtrToInt = LLVMPtrToInt, IntToPtr = LLVMIntToPtr, BitCast = LLVMBitCast,
    ICmp = LLVMICmp, FCmp = LLVMFCmp, Select = LLVMSelect, Freeze = LLVMFreeze,
    Alloca = LLVMAlloca, Load = LLVMLoad, Store = LLVMStore, Gep = LLVMGetElementPtr,
    Fence = LLVMFence, CompareExchange = LLVMAtomicCmpXchg, Update = LLVMAtomicRMW,
    ExtractValue = LLVMExtractValue, InsertValue = LLVMInsertValue,
    ExtractElement = LLVMExtractElement, InsertElement = LLVMInsertElement,
}

impl Op {
    pub fn is_division(self) -> bool {
        matches!(self, Self::UDiv | Self::SDiv | Self::URem | Self::SRem)
    }

    pub fn is_shift(self) -> bool {
        matches!(self, Self::Shl | Self::LShr | Self::AShr)
    }

    pub fn is_binary(self) -> bool {
        use Op::*;
        self.is_division()
            || self.is_shift()
            || matches!(self, Add | Sub | Mul | And | Or | Xor | FAdd | FSub | FMul | FDiv)
    }

    pub fn is_cast(self) -> bool {
        use Op::*;
        matches!(
            self,
            Trunc
                | ZExt
                | SExt
                | FPToUI
                | FPToSI
                | UIToFP
                | SIToFP
                | FPTrunc
                | FPExt
                | PtrToInt
                | IntToPtr
                | BitCast
        )
    }
}

impl Value {
    /// What this instruction or constant expression does.
    pub fn op(self) -> Op {
        type Ask<Answer> = unsafe extern "C" fn(LLVMValueRef) -> Answer;
        let ask: Ask<LLVMOpcode> = if !llvm!(LLVMIsAInstruction(self.0)).is_null() {
            LLVMGetInstructionOpcode
        } else if !llvm!(LLVMIsAConstantExpr(self.0)).is_null() {
            LLVMGetConstOpcode
        } else {
            return Op::Other;
        };
        // Each version has numbers that the declared enumeration lacks, so the answer is taken as a number.
        Op::from_number(llvm!(std::mem::transmute::<Ask<LLVMOpcode>, Ask<u32>>(ask)(self.0)))
    }
}
