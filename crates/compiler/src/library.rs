//! Links device code for the cpu back end into a code object's shared library.

use std::mem::offset_of;
use std::path::Path;

use hipshare_code::{Content, Object};
use hipshare_grid::library::{KERNELS, SYMBOL, VARIABLES};
use object::LittleEndian;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::FileHeader;

use crate::driver::words;
use crate::{Driver, Error, Result, files};

/// The lists of what runs when a library is opened or closed, which is all the host's.
const HOST_LISTS: [&str; 5] = [".init_array", ".fini_array", ".preinit_array", ".ctors", ".dtors"];
/// The flags of a section that the linker is to leave out, and of one that it must keep.
const EXCLUDE: u64 = 1 << 31;
const RETAIN: u64 = 1 << 21;

impl Driver<'_> {
    /// Links object files. Only what their kernels and variables lead to stays, so host code may call anything.
    pub(crate) fn link_library(&self, objects: &[&[u8]], folder: &Path) -> Result<Object> {
        let [table, exports, library] = ["library.s", "exports", "library.so"].map(|name| folder.join(name));
        files::write(&table, include_str!("library.s"))?;
        files::write(&exports, format!("{{ global: {SYMBOL}; local: *; }};"))?;
        // The start files have constructors, one of which sets the whole process's arithmetic for `-ffast-math`.
        let mut own = words!["-shared", "-nostartfiles", "-static-libgcc", "-w", "-o", &library, table];
        // Otherwise a function named `_init` or `_fini` would be one.
        own.push("-Wl,-init=__hipshare_none,-fini=__hipshare_none".into());
        own.extend(words!["-Wl,--as-needed,--gc-sections,-z,defs,--version-script", "-Xlinker", exports]);
        for (number, object) in objects.iter().enumerate() {
            let file = folder.join(format!("input{}.o", number + 1));
            let unreadable = || Error::Refused(format!("input {} is no object file for x86-64", number + 1));
            files::write(&file, without_host_lists(object).ok_or_else(unreadable)?)?;
            own.push(file.into());
        }
        self.run_host([self.common_flags(), own].concat())?;
        Ok(Object { content: Content::Host, code: files::read(&library)? })
    }
}

/// An object file whose sections say which the linker is to start from. Not every linker takes a script for that.
fn without_host_lists(object: &[u8]) -> Option<Vec<u8>> {
    let sections = FileHeader64::<LittleEndian>::parse(object).ok()?.sections(LittleEndian, object).ok()?;
    let mut marked = object.to_vec();
    for section in sections.iter() {
        let name = String::from_utf8_lossy(sections.section_name(LittleEndian, section).ok()?);
        let flag = match &*name {
            KERNELS | VARIABLES => RETAIN,
            _ if HOST_LISTS.iter().any(|list| name.starts_with(list)) => EXCLUDE,
            _ => continue,
        };
        let header = std::ptr::from_ref(section).addr() - object.as_ptr().addr();
        let flags =
            marked[header + offset_of!(SectionHeader64<LittleEndian>, sh_flags)..].first_chunk_mut()?;
        *flags = (u64::from_le_bytes(*flags) | flag).to_le_bytes();
    }
    Some(marked)
}
