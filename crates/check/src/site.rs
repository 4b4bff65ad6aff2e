//! Places in the program: the stack of a call or of a fault.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::sync::LazyLock;

use hipshare_os::sync::Mutex;
use hipshare_os::{file_size, stdio};

use crate::options;
use crate::record::{Frame, Stack};

const DEPTH: usize = 10;

thread_local! {
    /// The HIP call that this thread is in, or was in last.
    pub(crate) static CALL: Cell<&'static str> = const { Cell::new("") };
}

/// This library's own addresses.
static OWN: LazyLock<Range<usize>> =
    LazyLock::new(|| Module::around(Site::here as *const () as usize).map_or(0..0, |module| module.code));

/// For each code object's library, by the path that it was opened under, its name in the journal's folder.
static LIBRARIES: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

/// Calls `visit` with the address at which each of this thread's frames goes on, until it returns false.
fn walk<F: FnMut(usize) -> bool>(mut visit: F) {
    const END_OF_STACK: c_int = 5;
    unsafe extern "C" fn each<F: FnMut(usize) -> bool>(context: *mut c_void, visit: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its live context, and the closure that it was given.
        unsafe { if (*visit.cast::<F>())(_Unwind_GetIP(context)) { 0 } else { END_OF_STACK } }
    }
    // SAFETY: `visit` outlives the walk.
    unsafe { _Unwind_Backtrace(each::<F>, (&raw mut visit).cast()) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    /// The HIP call that the program makes here, if it makes one.
    pub call: &'static str,
    /// An address within the instruction of each frame, and then zeros.
    frames: [usize; DEPTH],
}

impl Site {
    /// Where the program made the call that this thread is in.
    pub fn here() -> Self {
        let (mut frames, mut count) = ([0; DEPTH], 0);
        walk(|next| {
            if next != 0 && !OWN.contains(&next) {
                frames[count] = next - 1;
                count += 1;
            }
            count < DEPTH
        });
        Self { call: CALL.get(), frames }
    }

    /// From a signal's handler: the instruction that it interrupted, and its callers up to this library.
    /// After them comes the `definition` of the kernel, for when none of them has a line of the user's.
    pub fn of_fault(instruction: usize, definition: Option<usize>) -> Self {
        let (mut frames, mut count) = ([0; DEPTH], 0);
        frames[0] = instruction;
        walk(|next| {
            if count == 0 {
                count = usize::from(next == instruction);
                return true;
            }
            if next == 0 || OWN.contains(&next) {
                return false;
            }
            frames[count] = next - 1;
            count += 1;
            count < DEPTH
        });
        frames[count.clamp(1, DEPTH - 1)] = definition.unwrap_or(0);
        Self { call: "", frames }
    }

    pub fn of_definition(definition: Option<usize>) -> Self {
        let mut frames = [0; DEPTH];
        frames[0] = definition.unwrap_or(0);
        Self { call: "", frames }
    }

    pub fn stack(&self) -> Stack {
        let frame = |&address: &usize| {
            let module = Module::around(address)?;
            Some(Frame { address: (address - module.bias) as u64, module: module.keep()? })
        };
        self.frames.iter().take_while(|&&address| address != 0).filter_map(frame).collect()
    }
}

/// From a signal's handler: whether it has interrupted another. All handlers return to the same `restorer`.
pub(crate) fn is_in_second_handler(restorer: usize) -> bool {
    let mut handlers = 0;
    walk(|next| {
        handlers += u32::from(next == restorer);
        handlers < 2
    });
    handlers == 2
}

/// Whether an address is in the code or the variables of a program or library.
pub(crate) fn is_in_module(address: usize) -> bool {
    Module::around(address).is_some()
}

/// Whether an instruction is the C library's.
pub(crate) fn is_in_libc(instruction: usize) -> bool {
    Module::around(instruction).is_some_and(|module| {
        module.path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libc.so"))
    })
}

/// Puts a code object's library, which has no file, into the journal's folder, and returns its name there.
pub(crate) fn store_library(code: &[u8]) -> String {
    let name = format!("{:x}-module", BuildHasherDefault::<DefaultHasher>::new().hash_one(code));
    let write = || File::create_new(options().folder.join(&name))?.write_all(code);
    // It fails if it is there already. Otherwise places in it have no lines.
    let _ = stdio::keeping_clear(|| file_size::within_limit(write));
    name
}

/// Says that the library around `address` is the one that was stored under `name`.
pub(crate) fn name_library(address: usize, name: &str) {
    if let Some(module) = Module::around(address) {
        LIBRARIES.lock().insert(module.path, name.into());
    }
}

/// A loaded program or library.
struct Module {
    path: PathBuf,
    bias: usize,
    code: Range<usize>,
}

impl Module {
    fn around(address: usize) -> Option<Self> {
        type Search = (usize, Option<Module>);
        unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description, and the search that it was given.
            let (info, (address, found)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
            // SAFETY: as above.
            let segments = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            // SAFETY: as above.
            let path = OsStr::from_bytes(unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes());
            let bias = info.dlpi_addr as usize;
            *found = (segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD))
                .map(|it| bias + it.p_vaddr as usize..bias + (it.p_vaddr + it.p_memsz) as usize)
                .find(|code| code.contains(address))
                .map(|code| Module { path: path.into(), bias, code });
            found.is_some().into()
        }
        let mut search: Search = (address, None);
        // SAFETY: `search` outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut search).cast()) };
        search.1
    }

    fn file(&self) -> Option<PathBuf> {
        if self.path.is_absolute() {
            return Some(self.path.clone());
        }
        if self.path.as_os_str().is_empty() {
            return Some("/proc/self/exe".into());
        }
        // The program may have changed its directory since it loaded this.
        fs::read_dir("/proc/self/map_files").ok()?.flatten().find_map(|entry| {
            let name = entry.file_name();
            let end = usize::from_str_radix(name.to_str()?.split_once('-')?.1, 16).ok()?;
            (end > self.code.start).then(|| fs::read_link(entry.path()).ok())?
        })
    }

    /// Links the file into the journal's folder, since it may be deleted before it is read, and returns
    /// its name there.
    fn keep(&self) -> Option<String> {
        if let Some(name) = LIBRARIES.lock().get(&self.path) {
            return Some(name.clone());
        }
        let path = self.file()?.canonicalize().ok()?;
        let (facts, own_name) = (path.metadata().ok()?, path.file_name()?.to_string_lossy());
        let name = format!("{}.{}-{own_name:.48}", facts.dev(), facts.ino());
        let link = options().folder.join(&name);
        // Both fail if it is there already.
        let _ = fs::hard_link(&path, &link).or_else(|_| symlink(&path, &link));
        Some(name)
    }
}
