//! The options of a load or a link. Only the buffers for the logs have any effect.

use std::collections::BTreeMap;
use std::ffi::c_uint;

use crate::call::Result;
use crate::pointers::In;
use crate::types::*;

#[derive(Default)]
pub struct JitOptions(pub BTreeMap<hipJitOption, usize>);

impl JitOptions {
    /// Reads them, and empties the logs.
    ///
    /// # Safety
    /// Each list is null or has `count` elements, which are as HIP says. The logs' buffers outlive the result.
    pub unsafe fn read(count: c_uint, names: In<hipJitOption>, values: In<usize>) -> Result<Self> {
        let count = count as usize;
        // SAFETY: the caller's promise.
        let pairs =
            unsafe { names.list(count, "the options")?.zip(values.list(count, "the options' values")?) };
        let options = Self(pairs.collect());
        options.write_log(false, "");
        options.write_log(true, "");
        Ok(options)
    }

    pub fn write_log(&self, has_failed: bool, log: &str) {
        let names = match has_failed {
            false => [hipJitOptionInfoLogBuffer, hipJitOptionInfoLogBufferSizeBytes],
            true => [hipJitOptionErrorLogBuffer, hipJitOptionErrorLogBufferSizeBytes],
        };
        if let [Some(address @ 1..), Some(size @ 1..)] = names.map(|name| self.0.get(&name).copied()) {
            let (buffer, length) = (address as *mut u8, log.len().min(size - 1));
            // SAFETY: the promise to `read`.
            unsafe {
                buffer.copy_from(log.as_ptr(), length);
                buffer.add(length).write(0);
            }
        }
    }
}
