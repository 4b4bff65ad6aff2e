//! Reads choices from a fuzzer's bytes. Past their end, every choice is the first.

pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// A number below `count`, which is from 1 to 65,536.
    pub fn below(&mut self, count: usize) -> usize {
        let high = if count > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % count
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Takes one of `items` out, if there are any.
    pub fn take<T>(&mut self, items: &mut Vec<T>) -> Option<T> {
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len())))
    }

    /// Something to put in the place of `old`: often close to it, or at a boundary.
    pub fn alter(&mut self, old: u64) -> u64 {
        match self.below(7) {
            0 => old ^ 1 << self.below(64),
            1 => old.wrapping_add_signed((self.byte() as i8).into()),
            2 => u64::from(self.byte()) << self.below(64),
            3 => u64::MAX >> self.below(64),
            4 => old.wrapping_add(u64::from(self.byte()) << self.below(64)),
            5 => 0,
            _ => u64::from_le_bytes([(); 8].map(|()| self.byte())),
        }
    }

    /// The `right` items, with a few removed, added or replaced.
    pub fn swap_some<T: Copy>(&mut self, mut right: Vec<T>, others: &[T]) -> Vec<T> {
        for _ in 0..self.below(3).min(right.len()) {
            let (at, other) = (self.below(right.len()), self.pick(others));
            match self.below(4) {
                0 => drop(right.remove(at)),
                1 => right.push(other),
                _ => right[at] = other,
            }
        }
        right
    }

    /// A copy of `message` with a few changes, or none.
    pub fn damage(&mut self, message: &[u8]) -> Vec<u8> {
        let mut bytes = message.to_vec();
        for _ in 0..self.below(5) {
            let at = self.below(bytes.len() + 1);
            match (self.below(5), bytes[at / 4 * 4..].first_chunk_mut()) {
                (0, _) => bytes.truncate(at),
                (1, _) => bytes.extend_from_within(at..),
                (_, Some(word)) => *word = self.alter(u64::from_ne_bytes(*word)).to_ne_bytes(),
                (_, None) => bytes.push(self.byte()),
            }
        }
        bytes
    }
}
