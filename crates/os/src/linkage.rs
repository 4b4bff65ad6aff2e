//! A loaded library's calls to other libraries, which can be sent elsewhere.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Release;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{NativeEndian, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, elf};

pub struct Library(NonNull<c_void>);

/// A word of a library's table of offsets, which has the address of a function that it calls.
pub struct Slot {
    pub name: CString,
    word: *mut *mut c_void,
    is_protected: bool,
}

// SAFETY: the word is the process's, and no thread's.
unsafe impl Send for Slot {}
// SAFETY: as above.
unsafe impl Sync for Slot {}

impl Library {
    /// This loads nothing. The handle is never closed, so what is found stays valid.
    pub fn loaded(name: &CStr) -> Option<Self> {
        // SAFETY: no code of the library runs.
        NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }).map(Self)
    }

    /// A symbol of its own, or of a library that it needs.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    /// [`Self::symbol`], unless another library of the process stands in for it.
    pub fn unrivalled_symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: it only looks.
        let first = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
        self.symbol(name).filter(|own| first.is_null() || first == own.as_ptr())
    }
}

/// The names of the process's libraries.
pub fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn note(library: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader gives a description with a name, and the pointer from below.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*library).dlpi_name).into()) };
        0
    }
    let mut names = Vec::new();
    // SAFETY: `note` takes that list.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names
}

/// The slots through which the library that has the address `inside` calls the functions that are `wanted`.
pub fn slots(inside: NonNull<c_void>, wanted: impl Fn(&[u8]) -> bool) -> Option<Vec<Slot>> {
    let mut place = MaybeUninit::uninit();
    // SAFETY: when it succeeds it has filled `place`, whose name lasts while the library is loaded.
    let (base, path) = unsafe {
        let place = (libc::dladdr(inside.as_ptr(), place.as_mut_ptr()) != 0).then(|| place.assume_init())?;
        (place.dli_fbase, CStr::from_ptr(place.dli_fname))
    };
    let bytes = std::fs::read(OsStr::from_bytes(path.to_bytes())).ok()?;
    let file = ElfFile64::<NativeEndian>::parse(&*bytes).ok()?;
    let headers_size = size_of::<elf::FileHeader64<NativeEndian>>() + size_of_val(file.elf_program_headers());
    // SAFETY: a library's first page has its headers, and stays mapped.
    let loaded_headers = unsafe { ptr::slice_from_raw_parts(base.cast::<u8>(), headers_size).as_ref()? };
    // The file may have been replaced since it was loaded.
    if !bytes.starts_with(loaded_headers) {
        return None;
    }
    let is_protected = |offset: u64| {
        file.elf_program_headers().iter().any(|header| {
            let (start, size) = (header.p_vaddr(NativeEndian), header.p_memsz(NativeEndian));
            let whole_pages = start..(start + size) / page_size() as u64 * page_size() as u64;
            header.p_type(NativeEndian) == elf::PT_GNU_RELRO && whole_pages.contains(&offset)
        })
    };
    let (symbols, mut found) = (file.dynamic_symbol_table()?, Vec::new());
    for (offset, relocation) in file.dynamic_relocations()? {
        if let RelocationTarget::Symbol(index) = relocation.target()
            && let Ok(name) = symbols.symbol_by_index(index).and_then(|symbol| symbol.name_bytes())
            && wanted(name)
        {
            let word = base.wrapping_byte_add(offset as usize).cast();
            found.push(Slot { name: CString::new(name).ok()?, word, is_protected: is_protected(offset) });
        }
    }
    Some(found)
}

impl Slot {
    /// False if the system does not let the word be written.
    ///
    /// # Safety
    /// `function` can stand in for the one that the slot is for, from now on.
    pub unsafe fn redirect(&self, function: *mut c_void) -> bool {
        let page = self.word.map_addr(|address| address / page_size() * page_size()).cast();
        // SAFETY: the page is the library's data, and ends with the rights that it had.
        unsafe {
            if self.is_protected && libc::mprotect(page, 1, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return false;
            }
            AtomicPtr::from_ptr(self.word).store(function, Release);
            if self.is_protected {
                libc::mprotect(page, 1, libc::PROT_READ);
            }
        }
        true
    }
}

pub fn page_size() -> usize {
    // SAFETY: it only asks.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
