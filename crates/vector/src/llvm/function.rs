//! Functions, their blocks and attributes, and global variables.

use llvm_sys::comdat::LLVMSetComdat;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMAttributeRef, LLVMBasicBlockRef};
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMLinkage, LLVMVisibility};

use super::{Op, Type, UNNAMED, Value, context, list, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Block(pub(super) LLVMBasicBlockRef);

impl Block {
    pub fn function(self) -> Value {
        Value(llvm!(LLVMGetBasicBlockParent(self.0)))
    }

    pub fn instructions(self) -> impl Iterator<Item = Value> {
        list(llvm!(LLVMGetFirstInstruction(self.0)), LLVMGetNextInstruction).map(Value)
    }

    pub fn phis(self) -> impl Iterator<Item = Value> {
        let first = Value::new(llvm!(LLVMGetFirstInstruction(self.0)));
        std::iter::successors(first, |phi| Some(phi.next())).take_while(|phi| phi.op() == Op::Phi)
    }

    /// The first instruction that is not a phi.
    pub fn start(self) -> Value {
        self.phis().last().map_or_else(|| Value(llvm!(LLVMGetFirstInstruction(self.0))), Value::next)
    }

    pub fn terminator(self) -> Value {
        Value(llvm!(LLVMGetBasicBlockTerminator(self.0)))
    }

    /// Where it may go on. Of two, the first is for a true condition.
    pub fn successors(self) -> Vec<Self> {
        let end = self.terminator().0;
        (0..llvm!(LLVMGetNumSuccessors(end))).map(|index| Self(llvm!(LLVMGetSuccessor(end, index)))).collect()
    }

    /// What chooses between its successors, if it has several.
    pub fn condition(self) -> Option<Value> {
        (self.successors().len() > 1).then(|| self.terminator().operand(0))
    }
}

fn kind_of(attribute: &str) -> u32 {
    llvm!(LLVMGetEnumAttributeKindForName(attribute.as_ptr().cast(), attribute.len()))
}

/// The attribute that `name` or `name=value` stands for.
fn attribute(text: &str) -> LLVMAttributeRef {
    match text.split_once('=') {
        Some((name, value)) => llvm!(LLVMCreateStringAttribute(
            context(),
            name.as_ptr().cast(),
            name.len() as u32,
            value.as_ptr().cast(),
            value.len() as u32
        )),
        None => llvm!(LLVMCreateEnumAttribute(context(), kind_of(text), 0)),
    }
}

/// Functions.
impl Value {
    pub fn blocks(self) -> impl Iterator<Item = Block> {
        list(llvm!(LLVMGetFirstBasicBlock(self.0)), LLVMGetNextBasicBlock).map(Block)
    }

    pub fn entry(self) -> Block {
        Block(llvm!(LLVMGetFirstBasicBlock(self.0)))
    }

    pub fn instructions(self) -> impl Iterator<Item = Self> {
        self.blocks().flat_map(Block::instructions).collect::<Vec<_>>().into_iter()
    }

    pub fn add_block(self) -> Block {
        Block(llvm!(LLVMAppendBasicBlockInContext(context(), self.0, UNNAMED)))
    }

    pub fn parameters(self) -> Vec<Self> {
        (0..llvm!(LLVMCountParams(self.0))).map(|index| Self(llvm!(LLVMGetParam(self.0, index)))).collect()
    }

    pub fn is_kernel(self) -> bool {
        llvm!(LLVMGetFunctionCallConv(self.0)) == llvm_sys::LLVMCallConv::LLVMAMDGPUKERNELCallConv as u32
    }

    /// Adds attributes, which spaces part. A `memory` with no value says that the function touches none.
    pub fn mark(self, attributes: &str) -> Self {
        self.mark_at(LLVMAttributeFunctionIndex, attributes);
        self
    }

    /// Has the optimiser leave it alone, until it loses `optnone`.
    pub fn set_aside(self) {
        self.unmark("alwaysinline optsize minsize");
        self.mark("noinline optnone");
    }

    /// Lets a signal's handler find the callers from any instruction.
    pub fn give_unwind_table(self) {
        const ASYNCHRONOUS: u64 = 2;
        let table = llvm!(LLVMCreateEnumAttribute(context(), kind_of("uwtable"), ASYNCHRONOUS));
        llvm!(LLVMAddAttributeAtIndex(self.0, LLVMAttributeFunctionIndex, table));
    }

    pub fn unmark(self, attributes: &str) {
        self.unmark_at(LLVMAttributeFunctionIndex, attributes);
    }

    pub fn mark_parameter(self, index: usize, attributes: &str) {
        self.mark_at(index as u32 + 1, attributes);
    }

    /// Of a function or a call.
    pub fn unmark_parameter(self, index: usize, attributes: &str) {
        self.unmark_at(index as u32 + 1, attributes);
    }

    /// Of a function or a call.
    pub fn unmark_result(self, attributes: &str) {
        self.unmark_at(llvm_sys::LLVMAttributeReturnIndex, attributes);
    }

    fn mark_at(self, place: u32, attributes: &str) {
        for name in attributes.split(' ') {
            llvm!(LLVMAddAttributeAtIndex(self.0, place, attribute(name)));
        }
    }

    fn unmark_at(self, place: u32, attributes: &str) {
        for name in attributes.split(' ') {
            match kind_of(name) {
                0 => llvm!(LLVMRemoveStringAttributeAtIndex(
                    self.0,
                    place,
                    name.as_ptr().cast(),
                    name.len() as u32
                )),
                kind if self.is_function() => llvm!(LLVMRemoveEnumAttributeAtIndex(self.0, place, kind)),
                kind => llvm!(LLVMRemoveCallSiteEnumAttribute(self.0, place, kind)),
            }
        }
    }

    fn attribute_at(self, place: u32, name: &str) -> Option<LLVMAttributeRef> {
        Some(llvm!(LLVMGetEnumAttributeAtIndex(self.0, place, kind_of(name))))
            .filter(|found| !found.is_null())
    }

    /// Whether a function is known to touch no memory.
    pub fn is_pure(self) -> bool {
        let effects = self.attribute_at(LLVMAttributeFunctionIndex, "memory");
        effects.is_some_and(|effects| llvm!(LLVMGetEnumAttributeValue(effects)) == 0)
    }

    /// The value of a function's attribute `name=value`.
    pub fn setting(self, name: &str) -> Option<String> {
        let (start, mut length) = (name.as_ptr().cast(), name.len() as u32);
        let found = llvm!(LLVMGetStringAttributeAtIndex(self.0, LLVMAttributeFunctionIndex, start, length));
        let value = (!found.is_null()).then(|| llvm!(LLVMGetStringAttributeValue(found, &mut length)))?;
        Some(text(value, length as usize))
    }

    /// The type and alignment of a parameter that is passed by its address.
    pub fn referenced(self, index: usize) -> Option<(Type, u64)> {
        let ty = Type(llvm!(LLVMGetTypeAttributeValue(self.attribute_at(index as u32 + 1, "byref")?)));
        let alignment = self.attribute_at(index as u32 + 1, "align");
        Some((ty, alignment.map_or(ty.alignment(), |given| llvm!(LLVMGetEnumAttributeValue(given)))))
    }
}

/// Functions and global variables.
impl Value {
    pub fn is_defined(self) -> bool {
        llvm!(LLVMIsDeclaration(self.0)) == 0
    }

    /// Whether what runs is the definition here, and not one from another file.
    pub fn is_final(self) -> bool {
        self.is_defined() && self.linkage() != LLVMLinkage::LLVMWeakAnyLinkage
    }

    /// A function's signature, or the type of a variable's value.
    pub fn value_type(self) -> Type {
        Type(llvm!(LLVMGlobalGetValueType(self.0)))
    }

    pub fn linkage(self) -> LLVMLinkage {
        llvm!(LLVMGetLinkage(self.0))
    }

    pub fn is_local(self) -> bool {
        matches!(self.linkage(), LLVMLinkage::LLVMInternalLinkage | LLVMLinkage::LLVMPrivateLinkage)
    }

    pub fn set_linkage(self, linkage: LLVMLinkage) -> Self {
        llvm!(LLVMSetVisibility(self.0, LLVMVisibility::LLVMDefaultVisibility));
        llvm!(LLVMSetLinkage(self.0, linkage));
        self
    }

    pub fn make_local(self) -> Self {
        self.set_linkage(LLVMLinkage::LLVMInternalLinkage)
    }

    /// Lets other objects reach it, but no other library or program.
    pub fn hide(self) {
        llvm!(LLVMSetVisibility(self.0, LLVMVisibility::LLVMHiddenVisibility));
    }

    /// Says that another module has the definition that counts.
    pub fn make_available_elsewhere(self) {
        llvm!(LLVMSetLinkage(self.0, LLVMLinkage::LLVMAvailableExternallyLinkage));
    }

    pub fn put_in_section(self, name: &str) {
        llvm!(LLVMSetSection(self.0, super::module::c_string(name).as_ptr()));
    }

    pub fn leave_group(self) {
        llvm!(LLVMSetComdat(self.0, std::ptr::null_mut()));
    }

    pub fn clear_metadata(self) {
        llvm!(LLVMGlobalClearMetadata(self.0));
    }

    pub fn initializer(self) -> Option<Self> {
        Self::new(llvm!(LLVMGetInitializer(self.0)))
    }

    pub fn initialize(self, value: Self) {
        llvm!(LLVMSetInitializer(self.0, value.0));
    }

    pub fn is_read_only(self) -> bool {
        llvm!(LLVMIsGlobalConstant(self.0)) != 0
    }

    pub fn set_read_only(self, read_only: bool) -> Self {
        llvm!(LLVMSetGlobalConstant(self.0, read_only.into()));
        self
    }

    /// Whether the host may write this variable.
    pub fn is_set_from_outside(self) -> bool {
        llvm!(LLVMIsExternallyInitialized(self.0)) != 0
    }

    pub fn is_thread_local(self) -> bool {
        llvm!(LLVMIsThreadLocal(self.0)) != 0
    }

    pub fn make_thread_local(self) {
        llvm!(LLVMSetThreadLocal(self.0, 1));
    }

    pub fn address_space(self) -> u32 {
        llvm!(LLVMGetPointerAddressSpace(self.ty().0))
    }

    pub fn delete(self) {
        if self.is_function() { llvm!(LLVMDeleteFunction(self.0)) } else { llvm!(LLVMDeleteGlobal(self.0)) }
    }
}
