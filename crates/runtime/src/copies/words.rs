//! Words in memory that a stream writes or waits for.

use hipshare_backend::{Access, Address, Command, Condition, Word};

use super::Copies;
use crate::memory::{Lookup, MemoryKind};
use crate::streams::Stream;
use crate::{Result, ensure, error};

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

impl Copies {
    /// Queues the operations in order, or none of them if one is not valid.
    pub fn queue_word_operations(&self, stream: &Stream, operations: &[WordOperation]) -> Result<()> {
        let words = operations.iter().map(|operation| self.check_word(stream.device(), operation));
        let words = words.collect::<Result<Vec<_>>>()?;
        self.streams.refuse_capture(stream, "a wait for a value, or a write of one,")?;
        for (word, operation) in words.into_iter().zip(operations) {
            let command = match operation.action {
                WordAction::Write(value) => Command::WriteWord(word, value),
                WordAction::Wait(condition) => Command::WaitWord(word, condition),
            };
            // SAFETY: the word has been checked, and freeing it waits for the stream.
            unsafe { self.streams.submit(stream, command)? };
        }
        Ok(())
    }

    fn check_word(
        &self,
        device: usize,
        &WordOperation { address, wide, action }: &WordOperation,
    ) -> Result<Word> {
        let located = self.memory.locate(address)?.ok_or_else(|| {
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
        if let Lookup::Reserved(reserver) = self.memory.look_up(address) {
            let needed =
                if matches!(action, WordAction::Write(_)) { Access::ReadWrite } else { Access::Read };
            reserver.locate_for(address, size, device, needed)?;
        }
        Ok(word)
    }
}
