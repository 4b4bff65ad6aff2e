//! The table that a code object's shared library exports, mirrored in `crates/compiler/src/library.s`.
//!
//! Users store code objects, so a change needs a new [`VERSION`], and the old one must go on working.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};

use crate::image::Image;
use crate::{Error, Kernel, SharedVariable, shared};

pub const VERSION: u32 = 1;
/// The table's name, which is all that the library exports.
pub const SYMBOL: &str = "__hipshare_library";
/// The sections in which compilers leave the rows, for the linker to gather.
pub const KERNELS: &str = "hipshare_kernels";
pub const VARIABLES: &str = "hipshare_variables";

/// Rows that may repeat each other.
#[repr(C)]
struct Rows<Row> {
    start: *const Row,
    end: *const Row,
}

impl<Row> Rows<Row> {
    fn all(&self) -> &[Row] {
        // SAFETY: the linker puts these around a section, which has nothing but rows.
        unsafe { std::slice::from_raw_parts(self.start, self.end.offset_from_unsigned(self.start)) }
    }
}

/// A kernel of the portable route.
#[repr(C)]
struct KernelRow {
    symbol: *const c_char,
    descriptor: *const c_void,
}

#[repr(C)]
pub struct VariableRow {
    symbol: *const c_char,
    pub address: usize,
    pub size: usize,
    pub is_managed: usize,
}

#[repr(C)]
pub struct Table {
    version: u32,
    /// The loader fills these two in. The library imports nothing of ours, so it loads in any process.
    place_shared: Option<unsafe extern "C" fn(*const c_char, usize, usize, &mut usize) -> *mut u8>,
    dynamic_shared: Option<extern "C" fn() -> *mut u8>,
    /// The vector route's kernels, or null.
    image: *const c_void,
    kernels: Rows<KernelRow>,
    variables: Rows<VariableRow>,
}

// SAFETY: once connected, a table and what it points at are constant.
unsafe impl Sync for Table {}

impl Table {
    /// Gives a library what it needs of us.
    ///
    /// # Safety
    /// `table` is the [`SYMBOL`] of a library that nothing uses yet, and which outlives the result and its kernels.
    pub unsafe fn connect(table: *mut Self) -> Result<&'static Self, Error> {
        // SAFETY: the caller's promise. Every format starts with its version, which vouches for the layout.
        unsafe {
            match table.cast::<u32>().read() {
                VERSION => {}
                other => return Err(Error::Library(other)),
            }
            (*table).place_shared = Some(place_shared);
            (*table).dynamic_shared = Some(dynamic_shared);
            Ok(&*table)
        }
    }

    pub fn image(&self) -> Result<Option<&'static Image>, Error> {
        // SAFETY: the compiler made it, and `connect` was promised that it lasts.
        if self.image.is_null() { Ok(None) } else { unsafe { Image::from_raw(self.image) } }
    }

    /// The kernels of either route, by their linker names.
    pub fn kernels(&self) -> Result<BTreeMap<&'static CStr, Kernel>, Error> {
        if let Some(image) = self.image()? {
            return Ok(image.kernels().collect());
        }
        // SAFETY: as in `image`.
        let read =
            |row: &KernelRow| unsafe { Ok((CStr::from_ptr(row.symbol), Kernel::from_raw(row.descriptor)?)) };
        self.kernels.all().iter().map(read).collect()
    }

    pub fn variable(&self, symbol: &CStr) -> Option<&VariableRow> {
        // SAFETY: symbols are string literals.
        let rows = self.variables.all().iter().filter(|row| unsafe { CStr::from_ptr(row.symbol) } == symbol);
        // The row of a name expression does not know.
        rows.max_by_key(|row| row.is_managed)
    }
}

/// `used` is a word of the library's for this thread.
unsafe extern "C" fn place_shared(
    name: *const c_char,
    size: usize,
    alignment: usize,
    used: &mut usize,
) -> *mut u8 {
    // SAFETY: the generated code passes a string literal.
    let name = unsafe { CStr::from_ptr(name) };
    shared::place_shared(SharedVariable { name, size: size.max(1), alignment }, Some(used))
        .unwrap_or_default()
}

extern "C" fn dynamic_shared() -> *mut u8 {
    shared::dynamic_shared().unwrap_or_default()
}
