//! Types, and their constants.

use llvm_sys::LLVMTypeKind::*;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMTypeRef;
use llvm_sys::target::{
    LLVMABIAlignmentOfType, LLVMABISizeOfType, LLVMCreateTargetData, LLVMOffsetOfElement,
};
use llvm_sys::target::{LLVMStoreSizeOfType, LLVMTargetDataRef};

use super::{Value, context};

/// How x86-64 lays data out.
pub(super) const LAYOUT: &std::ffi::CStr =
    c"e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128";

fn layout() -> LLVMTargetDataRef {
    thread_local!(static DATA: LLVMTargetDataRef = llvm!(LLVMCreateTargetData(LAYOUT.as_ptr())));
    DATA.with(|data| *data)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Type(pub(super) LLVMTypeRef);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Void,
    Integer(u32),
    Bfloat,
    Float,
    Double,
    Pointer,
    Struct,
    Array,
    Vector,
    Other,
}

impl Type {
    pub fn int(bits: u32) -> Self {
        Self(llvm!(LLVMIntTypeInContext(context(), bits)))
    }

    pub fn float() -> Self {
        Self(llvm!(LLVMFloatTypeInContext(context())))
    }

    pub fn double() -> Self {
        Self(llvm!(LLVMDoubleTypeInContext(context())))
    }

    pub fn pointer() -> Self {
        Self(llvm!(LLVMPointerTypeInContext(context(), 0)))
    }

    pub fn void() -> Self {
        Self(llvm!(LLVMVoidTypeInContext(context())))
    }

    pub fn vector(self, length: u32) -> Self {
        Self(llvm!(LLVMVectorType(self.0, length)))
    }

    pub fn array(self, length: u64) -> Self {
        Self(llvm!(LLVMArrayType2(self.0, length)))
    }

    /// The type of a function that returns this one.
    pub fn function(self, parameters: &[Self]) -> Self {
        Self(llvm!(LLVMFunctionType(self.0, parameters.as_ptr() as _, parameters.len() as u32, 0)))
    }

    pub fn kind(self) -> Kind {
        match llvm!(LLVMGetTypeKind(self.0)) {
            LLVMVoidTypeKind => Kind::Void,
            LLVMIntegerTypeKind => Kind::Integer(llvm!(LLVMGetIntTypeWidth(self.0))),
            LLVMBFloatTypeKind => Kind::Bfloat,
            LLVMFloatTypeKind => Kind::Float,
            LLVMDoubleTypeKind => Kind::Double,
            LLVMPointerTypeKind => Kind::Pointer,
            LLVMStructTypeKind => Kind::Struct,
            LLVMArrayTypeKind => Kind::Array,
            LLVMVectorTypeKind => Kind::Vector,
            _ => Kind::Other,
        }
    }

    /// An integer's width.
    pub fn bits(self) -> Option<u32> {
        if let Kind::Integer(bits) = self.kind() { Some(bits) } else { None }
    }

    /// Whether the host has vectors of this type.
    pub fn is_plain(self) -> bool {
        matches!(
            self.kind(),
            Kind::Integer(1 | 8 | 16 | 32 | 64) | Kind::Float | Kind::Double | Kind::Pointer
        )
    }

    pub fn is_bool(self) -> bool {
        self.bits() == Some(1)
    }

    pub fn has_members(self) -> bool {
        matches!(self.kind(), Kind::Struct | Kind::Array | Kind::Vector)
    }

    /// How many members it has.
    pub fn length(self) -> u32 {
        match self.kind() {
            Kind::Struct => llvm!(LLVMCountStructElementTypes(self.0)),
            Kind::Array => llvm!(LLVMGetArrayLength2(self.0)) as u32,
            Kind::Vector => llvm!(LLVMGetVectorSize(self.0)),
            _ => 0,
        }
    }

    pub fn member(self, index: u32) -> Self {
        match self.kind() {
            Kind::Struct => Self(llvm!(LLVMStructGetTypeAtIndex(self.0, index))),
            _ => Self(llvm!(LLVMGetElementType(self.0))),
        }
    }

    /// The types without members of which it is made, in order.
    pub fn leaves(self) -> Vec<Self> {
        if self.has_members() {
            (0..self.length()).flat_map(|index| self.member(index).leaves()).collect()
        } else {
            vec![self]
        }
    }

    /// A vector's element, or else the type itself.
    pub fn scalar(self) -> Self {
        if self.kind() == Kind::Vector { self.member(0) } else { self }
    }

    /// `scalar`, or a vector of it if this is a vector.
    pub fn with_scalar(self, scalar: Self) -> Self {
        if self.kind() == Kind::Vector { scalar.vector(self.length()) } else { scalar }
    }

    /// The distance between two in an array.
    pub fn size(self) -> u64 {
        llvm!(LLVMABISizeOfType(layout(), self.0))
    }

    /// The bytes that a store writes.
    pub fn stored_size(self) -> u64 {
        llvm!(LLVMStoreSizeOfType(layout(), self.0))
    }

    pub fn alignment(self) -> u64 {
        llvm!(LLVMABIAlignmentOfType(layout(), self.0)).into()
    }

    pub fn offset_of(self, member: u32) -> u64 {
        llvm!(LLVMOffsetOfElement(layout(), self.0, member))
    }

    pub fn zero(self) -> Value {
        Value(llvm!(LLVMConstNull(self.0)))
    }

    /// A number of this type, in each element if it is a vector.
    pub fn constant(self, number: i64) -> Value {
        let scalar = self.scalar();
        let Some(bits) = scalar.bits() else { return self.real(number as f64) };
        let kept = if bits < 64 { number as u64 & ((1 << bits) - 1) } else { number as u64 };
        self.filled(Value(llvm!(LLVMConstInt(scalar.0, kept, (bits > 64).into()))))
    }

    /// As [`Self::constant`], for a floating-point type.
    pub fn real(self, number: f64) -> Value {
        self.filled(Value(llvm!(LLVMConstReal(self.scalar().0, number))))
    }

    fn filled(self, element: Value) -> Value {
        if self.kind() == Kind::Vector {
            Value::vector(&vec![element; self.length() as usize])
        } else {
            element
        }
    }
}
