//! A message's bytes in shared words: their length, and then the bytes. Any values in the words are safe.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The words of one. With a word of its owner's, that is 2 KiB.
pub(crate) const WORDS: usize = 255;
/// The most bytes in one.
pub(super) const ROOM: usize = (WORDS - 1) * size_of::<u64>();

pub(crate) fn write(entry: &[AtomicU64], bytes: &[u8]) {
    entry[0].store(bytes.len() as u64, Relaxed);
    for (word, part) in entry[1..].iter().zip(bytes.chunks(8)) {
        let mut whole = [0; 8];
        whole[..part.len()].copy_from_slice(part);
        word.store(u64::from_ne_bytes(whole), Relaxed);
    }
}

pub(crate) fn read(entry: &[AtomicU64]) -> Vec<u8> {
    let length = entry[0].load(Relaxed) as usize;
    let words = entry[1..].iter().take(length.div_ceil(8));
    let mut bytes = words.map(|word| word.load(Relaxed).to_ne_bytes()).collect::<Vec<_>>().into_flattened();
    bytes.truncate(length);
    bytes
}
