//! LLVM's C interface, as far as this crate needs it.
//!
//! Handles are plain copies of LLVM's pointers. They belong to one context for each thread, which is never
//! freed, and stay valid until what they name is erased. Nothing checks that, so no handle leaves this crate.

/// Calls LLVM.
macro_rules! llvm {
    ($call:expr) => {
        // SAFETY: a `Module` exists only once the library is loaded, and every handle comes from one.
        unsafe { $call }
    };
}

mod builder;
mod debug;
mod function;
mod library;
mod module;
mod opcode;
mod types;
mod value;

use std::ffi::c_char;

use llvm_sys::core::{LLVMContextCreate, LLVMDisposeMessage};
use llvm_sys::prelude::LLVMContextRef;

pub use builder::Builder;
pub use debug::Location;
pub use function::Block;
pub use library::{load, report_passes};
pub use llvm_sys::{LLVMAtomicRMWBinOp as Update, LLVMIntPredicate as Compare, LLVMLinkage as Linkage};
pub use module::Module;
pub use opcode::Op;
pub use types::{Kind, Type};
pub use value::Value;

/// The name of a value that has none.
const UNNAMED: *const c_char = c"".as_ptr();

fn context() -> LLVMContextRef {
    thread_local!(static CONTEXT: LLVMContextRef = llvm!(LLVMContextCreate()));
    CONTEXT.with(|context| *context)
}

/// The text at `start`, which LLVM keeps.
fn text(start: *const c_char, length: usize) -> String {
    if length == 0 {
        return String::new();
    }
    String::from_utf8_lossy(llvm!(std::slice::from_raw_parts(start.cast(), length))).into_owned()
}

/// The text of a message that LLVM has handed over.
fn message(message: *mut c_char) -> String {
    let text = llvm!(std::ffi::CStr::from_ptr(message)).to_string_lossy().into_owned();
    llvm!(LLVMDisposeMessage(message));
    text
}

/// The members of one of LLVM's lists. They are collected first, so the caller may erase them.
fn list<T>(first: *mut T, next: unsafe extern "C" fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
    let present = |item: *mut T| (!item.is_null()).then_some(item);
    std::iter::successors(present(first), |&item| present(llvm!(next(item)))).collect::<Vec<_>>().into_iter()
}
