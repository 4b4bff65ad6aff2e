//! Writing to what a compiler has placed among a program's constants.

use std::ffi::{c_int, c_void};
use std::ops::Range;

const PAGE: usize = 4096;

/// Makes the pages of a variable writable, if it is in a loaded program or library. A device's variable may be
/// declared `const`, and the host still copies to it.
pub fn allow_writes(mut variable: Range<usize>) {
    unsafe extern "C" fn each(object: *mut libc::dl_phdr_info, _: usize, variable: *mut c_void) -> c_int {
        // SAFETY: the C library describes a loaded object, and passes on the pointer from below. Its pages only gain
        // an access.
        unsafe {
            let (object, variable) = (&*object, &*variable.cast::<Range<usize>>());
            let offset = (variable.start as u64).wrapping_sub(object.dlpi_addr);
            let home = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into())
                .iter()
                .find(|it| it.p_type == libc::PT_LOAD && offset.wrapping_sub(it.p_vaddr) < it.p_memsz);
            let Some(segment) = home else { return 0 };
            let execute = if segment.p_flags & libc::PF_X == 0 { 0 } else { libc::PROT_EXEC };
            let start = variable.start / PAGE * PAGE;
            libc::mprotect(start as _, variable.end - start, libc::PROT_READ | libc::PROT_WRITE | execute);
            1
        }
    }
    // SAFETY: `each` gets the pointer that it expects.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut variable).cast()) };
}
