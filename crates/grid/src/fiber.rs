//! The switch between stacks: the only code here that depends on the processor.
//!
//! A suspended fiber is its stack pointer, under which lie the callee-saved registers and the
//! address to go on from.
//!
//! corosensei is not used because a barrier costs over three times as much with it: it switches twice, by
//! way of the scheduler, and is fast only where it is inlined, which it cannot be into a C++ kernel.

use std::arch::naked_asm;
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::ffi::c_void;

use crate::abi::Request;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("the cpu back end's fibers are written for x86-64 only");

/// A suspended fiber.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fiber(*mut usize);

impl Fiber {
    pub const NONE: Self = Self(std::ptr::null_mut());

    /// A fiber that calls [`crate::runner::fiber_main`] with `scheduler` when it is first resumed.
    ///
    /// # Safety
    /// `top` must be the 16-byte aligned end of an unused stack.
    pub unsafe fn new(top: *mut u8, scheduler: *mut c_void) -> Self {
        // In the order that `suspend` pops them: r15, r14, r13, r12, rbx, rbp, and where to jump.
        let frame = [0, 0, 0, 0, scheduler as usize, 0, start as *const () as usize];
        // SAFETY: the caller's promise.
        unsafe {
            let bottom = top.cast::<[usize; 7]>().sub(1);
            bottom.write(frame);
            Self(bottom.cast())
        }
    }

    /// Starts to load what the fiber will need first.
    #[inline(always)]
    pub fn prefetch(self) {
        for line in [0, 8] {
            // SAFETY: a prefetch of any address is harmless.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(self.0.wrapping_add(line).cast()) };
        }
    }
}

/// Whether kernels' vectorised entries can run on this processor.
pub fn has_wide_vectors() -> bool {
    std::is_x86_feature_detected!("avx2")
}

/// Suspends the caller, and resumes whichever fiber [`crate::runner::schedule`] picks.
///
/// It ends with a jump, since a return would be predicted from the old fiber's calls, and wrongly
/// in every kernel with two barriers. The scheduler has returned by then, so no suspended fiber
/// holds a reference to its state.
#[unsafe(naked)]
pub unsafe extern "C" fn suspend(scheduler: *mut c_void, request: *mut Request) {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rbp, rbx, r12, r13, r14, r15",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_rel_offset \\register, 0",
        ".endr",
        "mov rdx, rsp",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call {schedule}",
        "mov rsp, rax",
        ".cfi_adjust_cfa_offset -8",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_restore \\register",
        ".endr",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_register rip, rcx",
        "jmp rcx",
        ".cfi_endproc",
        schedule = sym crate::runner::schedule,
    )
}

/// The outermost frame of a fiber, where backtraces end.
#[unsafe(naked)]
unsafe extern "C" fn start() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "mov rdi, rbx",
        "call {main}",
        "ud2",
        ".cfi_endproc",
        main = sym crate::runner::fiber_main,
    )
}

/// Makes a request of Valgrind, if the program runs under it, and otherwise returns zero.
pub fn ask_valgrind(request: [usize; 6]) -> usize {
    let mut answer = 0;
    // SAFETY: the rotations add up to two whole turns, so on a real processor this does nothing.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") request.as_ptr(),
            inout("rdx") answer,
            options(nostack),
        );
    }
    answer
}
