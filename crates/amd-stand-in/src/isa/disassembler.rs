//! AMD's disassembler, in the comgr library that HIP has loaded.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

type Read = unsafe extern "C" fn(u64, *mut u8, u64, &mut Work) -> u64;
type Print = unsafe extern "C" fn(*const c_char, &mut Work);
type Annotate = extern "C" fn(u64, &mut Work);
type Create = unsafe extern "C" fn(*const c_char, Read, Print, Annotate, &mut u64) -> u32;
type Disassemble = unsafe extern "C" fn(u64, u64, &mut Work, &mut u64) -> u32;

pub struct Disassembler {
    handle: u64,
    disassemble: Disassemble,
}

struct Work {
    bytes: [u8; 8],
    text: String,
}

unsafe extern "C" fn read(_from: u64, to: *mut u8, size: u64, work: &mut Work) -> u64 {
    let size = size.min(8);
    // SAFETY: comgr gives room for the size that it asks for.
    unsafe { ptr::copy_nonoverlapping(work.bytes.as_ptr(), to, size as usize) };
    size
}

unsafe extern "C" fn print(text: *const c_char, work: &mut Work) {
    // SAFETY: comgr gives a C string.
    work.text = unsafe { CStr::from_ptr(text) }.to_string_lossy().into();
}

extern "C" fn annotate(_address: u64, _work: &mut Work) {}

impl Disassembler {
    /// Nothing until HIP has loaded comgr. Until it succeeds, this takes the dynamic loader's lock.
    pub fn get() -> Option<&'static Self> {
        static FOUND: OnceLock<Disassembler> = OnceLock::new();
        FOUND.get().or_else(|| Self::find().map(|found| FOUND.get_or_init(|| found)))
    }

    fn find() -> Option<Self> {
        // SAFETY: the library is already loaded, and the functions have these types in `amd_comgr.h`.
        unsafe {
            let open = |name: &CStr| libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
            let library = [c"libamd_comgr.so.3", c"libamd_comgr.so.2"]
                .into_iter()
                .map(open)
                .find(|it| !it.is_null())?;
            let symbol = |name: &CStr| libc::dlsym(library, name.as_ptr());
            let create =
                mem::transmute::<*mut c_void, Option<Create>>(symbol(c"amd_comgr_create_disassembly_info"))?;
            let disassemble = symbol(c"amd_comgr_disassemble_instruction");
            let disassemble = mem::transmute::<*mut c_void, Option<Disassemble>>(disassemble)?;
            let mut handle = 0;
            let status = create(c"amdgcn-amd-amdhsa--gfx90a".as_ptr(), read, print, annotate, &mut handle);
            (status == 0).then_some(Self { handle, disassemble })
        }
    }

    /// The text and the size of the instruction with which `bits` begin, if that is one.
    pub fn text(&self, bits: u64) -> Option<(String, u64)> {
        let (mut work, mut size) = (Work { bytes: bits.to_le_bytes(), text: String::new() }, 0);
        // SAFETY: the handle is comgr's, and the callbacks take this `Work`.
        let status = unsafe { (self.disassemble)(self.handle, 0, &mut work, &mut size) };
        (status == 0 && matches!(size, 4 | 8)).then_some((work.text, size))
    }
}
