//! Words in memory that a queue writes or waits for.

use crate::Address;

/// An aligned word of device, managed or pinned memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    /// Where the devices reach it.
    pub address: Address,
    /// Whether it has 64 bits, and not 32.
    pub wide: bool,
    pub managed: bool,
}

impl Word {
    /// One that [`crate::Command::WriteCounter`] takes.
    pub(crate) fn counter(address: Address) -> Self {
        Self { address, wide: true, managed: false }
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        if self.wide { 8 } else { 4 }
    }

    /// Its largest value.
    pub(crate) fn all_bits(&self) -> u64 {
        if self.wide { u64::MAX } else { u32::MAX.into() }
    }
}

/// How a word is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// Both are unsigned.
    AtLeast,
    Equal,
    /// Some bit is set in both.
    And,
    /// Some bit is set in neither.
    Nor,
}

/// What a queue waits for. The value and the mask fit the word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub comparison: Comparison,
    pub value: u64,
    /// The bits of the word that count.
    pub mask: u64,
}

impl Condition {
    pub(crate) fn at_least(value: u64) -> Self {
        Self { comparison: Comparison::AtLeast, value, mask: u64::MAX }
    }

    /// Whether a word that holds `bits` ends the wait.
    pub(crate) fn holds(&self, bits: u64) -> bool {
        let Self { comparison, value, mask } = *self;
        match comparison {
            Comparison::AtLeast => bits & mask >= value,
            Comparison::Equal => bits & mask == value,
            Comparison::And => bits & value & mask != 0,
            Comparison::Nor => !(bits | value) & mask != 0,
        }
    }
}
