//! Words in memory that a stream writes or waits for.

use std::sync::atomic::Ordering::Relaxed;

use hipshare_backend::{Access, Address, Condition, Word};

use super::Stream;
use crate::{MemoryKind, Result, Runtime, ensure, error};

/// How many operations one call can queue, as in HIP.
pub const MAX_WORD_OPERATIONS: usize = 256;

/// What a stream does with one word.
#[derive(Clone, Copy, Debug)]
pub struct WordOperation {
    pub address: Address,
    /// Whether the word has 64 bits, and not 32.
    pub wide: bool,
    pub action: WordAction,
}

#[derive(Clone, Copy, Debug)]
pub enum WordAction {
    /// Stores this value, once all earlier work's writes can be seen.
    Write(u64),
    /// Holds later work back until this holds.
    Wait(Condition),
}

impl Runtime {
    /// Queues the operations in order, or none of them if one is not valid.
    pub fn queue_word_operations(
        &'static self,
        stream: &'static Stream,
        operations: &[WordOperation],
    ) -> Result<()> {
        let words = operations.iter().map(|operation| self.check_word(stream.device(), operation));
        let words = words.collect::<Result<Vec<_>>>()?;
        self.refuse_capture(stream, "a wait for a value, or a write of one,")?;
        words.into_iter().zip(operations).try_for_each(|(word, operation)| {
            // SAFETY: the word has been checked, and freeing it waits for the stream.
            self.enqueue_memory_work(stream, |queue| unsafe {
                match operation.action {
                    WordAction::Write(value) => queue.write_word(word, value),
                    WordAction::Wait(condition) => queue.wait_word(word, condition),
                }
            })?;
            if matches!(operation.action, WordAction::Wait(_)) {
                stream.last_word_wait.fetch_max(stream.ticket(), Relaxed);
            }
            Ok(())
        })
    }

    fn check_word(
        &'static self,
        device: usize,
        &WordOperation { address, wide, action }: &WordOperation,
    ) -> Result<Word> {
        let located = self.locate(address)?.ok_or_else(|| {
            error!(
                InvalidValue,
                "a stream cannot reach {address:#x}; use device, managed, pinned or registered memory"
            )
        })?;
        let offset = address - located.base;
        let word = Word {
            address: located.device_base + offset,
            wide,
            managed: located.kind == MemoryKind::Managed,
        };
        let size = word.size();
        ensure!(
            address.is_multiple_of(size) && size <= located.size - offset,
            InvalidValue,
            "the word at {address:#x} must be aligned to its {size} bytes, and lie within its allocation"
        );
        if located.kind == MemoryKind::Virtual {
            let needed =
                if matches!(action, WordAction::Write(_)) { Access::ReadWrite } else { Access::Read };
            self.virtual_memory.lock().check_access(address, size, device, needed)?;
        }
        Ok(word)
    }
}
