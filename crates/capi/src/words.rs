//! Words in memory that a stream writes or waits for.

use std::ffi::{c_uint, c_void};

use hipshare_runtime::backend::{Comparison, Condition};
use hipshare_runtime::{MAX_WORD_OPERATIONS, WordAction, WordOperation};

use crate::call::Result;
use crate::pointers::{In, check_flags};
use crate::thread;
use crate::types::*;

fn wait(value: u64, flags: c_uint, mask: u64) -> Result<WordAction> {
    let comparison = match flags {
        hipStreamWaitValueGte => Comparison::AtLeast,
        hipStreamWaitValueEq => Comparison::Equal,
        hipStreamWaitValueAnd => Comparison::And,
        hipStreamWaitValueNor => Comparison::Nor,
        _ => bail!(InvalidValue, "{flags:#x} is no comparison; pass hipStreamWaitValueGte, Eq, And or Nor"),
    };
    Ok(WordAction::Wait(Condition { comparison, value, mask }))
}

fn queue(stream: hipStream_t, address: *mut c_void, wide: bool, action: WordAction) -> Result<()> {
    let (runtime, stream) = thread::stream(stream)?;
    runtime.copies.queue_word_operations(stream, &[WordOperation { address: address as usize, wide, action }])
}

/// One element of a batch; `None` for a barrier, which every write has anyway.
fn batched(element: BatchElement) -> Result<Option<WordOperation>> {
    let BatchElement { operation, address, value, flags, .. } = element;
    let wide = matches!(operation, hipStreamMemOpWaitValue64 | hipStreamMemOpWriteValue64);
    let mask = if wide { u64::MAX } else { u32::MAX.into() };
    let action = match operation {
        hipStreamMemOpWaitValue32 | hipStreamMemOpWaitValue64 => wait(value & mask, flags, mask)?,
        hipStreamMemOpWriteValue32 | hipStreamMemOpWriteValue64 => WordAction::Write(value & mask),
        hipStreamMemOpBarrier => return Ok(None),
        hipStreamMemOpFlushRemoteWrites => {
            bail!(NotSupported, "remote writes cannot be flushed; leave that out")
        }
        _ => bail!(InvalidValue, "{operation} is no hipStreamBatchMemOpType"),
    };
    Ok(Some(WordOperation { address: address as usize, wide, action }))
}

// HIP reserves the flags of a write, and ignores them.
entry! {
    "hip_4.4" fn hipStreamWriteValue32(stream: hipStream_t, address: *mut c_void, value: u32, _flags: c_uint) {
        queue(stream, address, false, WordAction::Write(value.into()))
    }

    "hip_4.4" fn hipStreamWriteValue64(stream: hipStream_t, address: *mut c_void, value: u64, _flags: c_uint) {
        queue(stream, address, true, WordAction::Write(value))
    }

    "hip_4.4" fn hipStreamWaitValue32(
        stream: hipStream_t, address: *mut c_void, value: u32, flags: c_uint, mask: u32,
    ) {
        queue(stream, address, false, wait(value.into(), flags, mask.into())?)
    }

    "hip_4.4" fn hipStreamWaitValue64(
        stream: hipStream_t, address: *mut c_void, value: u64, flags: c_uint, mask: u64,
    ) {
        queue(stream, address, true, wait(value, flags, mask)?)
    }

    "hip_6.4" unsafe fn hipStreamBatchMemOp(
        stream: hipStream_t, count: c_uint, elements: In<BatchElement>, flags: c_uint,
    ) {
        let ((runtime, stream), count) = (thread::stream(stream)?, count as usize);
        check_flags(flags, 0)?;
        ensure!(
            (1..=MAX_WORD_OPERATIONS).contains(&count),
            InvalidValue,
            "a batch has from 1 to {MAX_WORD_OPERATIONS} operations, not {count}"
        );
        // SAFETY: the caller gives the array's length.
        let operations =
            unsafe { elements.list(count, "the operations")? }.filter_map(|one| batched(one).transpose());
        runtime.copies.queue_word_operations(stream, &operations.collect::<Result<Vec<_>>>()?)
    }
}
