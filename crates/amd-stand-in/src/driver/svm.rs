//! Shared virtual memory: the program's pages, mapped for a GPU at their own addresses. They never migrate.

use std::slice;

use rustix::io::{Errno, Result};
use rustix::mm::{self, MsyncFlags};

use super::page_table::{Access, Mapping};
use super::{Driver, abi, failures};

const SET: u32 = 0;

const PREFERRED_PLACE: u32 = 0;
const PREFETCHED_TO: u32 = 1;
const ACCESS: u32 = 2;
const ACCESS_IN_PLACE: u32 = 3;
const NO_ACCESS: u32 = 4;

impl Driver {
    /// # Safety
    /// `request` is followed by as many attributes as it says.
    pub(super) unsafe fn share_pages(&self, request: *mut abi::Svm) -> Result<()> {
        // SAFETY: the caller's promise.
        let (abi::Svm { start, size, operation, .. }, attributes) = unsafe {
            let first = (&raw mut (*request).attributes).cast::<abi::Attribute>();
            (request.read(), slice::from_raw_parts_mut(first, (*request).count as usize))
        };
        // SAFETY: it only checks that the pages are mapped.
        unsafe { mm::msync(start as _, size as usize, MsyncFlags::ASYNC) }.map_err(|_| Errno::FAULT)?;
        for abi::Attribute { kind, value } in attributes {
            match (operation, *kind) {
                (SET, ACCESS | ACCESS_IN_PLACE) => {
                    failures::check("userptr")?;
                    let mapping = Mapping { start, size, host: start, access: Access::AsTheHost };
                    self.page_tables[self.gpu(*value)?].map(mapping).map_err(|_| Errno::ADDRINUSE)?;
                }
                (SET, _) => {}
                (_, PREFERRED_PLACE | PREFETCHED_TO) => *value = u32::MAX,
                (_, ACCESS | ACCESS_IN_PLACE | NO_ACCESS) => {
                    let is_mapped =
                        self.page_tables[self.gpu(*value)?].memory().mapping(start, false).is_ok();
                    *kind = if is_mapped { ACCESS } else { NO_ACCESS };
                }
                _ => *value = 0,
            }
        }
        Ok(())
    }
}
