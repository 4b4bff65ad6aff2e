//! The functions that wait for a device's work: see [`crate::ForeignWork`].

pub type Then = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Followers {
    /// The last of the `count` that there have been.
    pub functions: Vec<Then>,
    pub count: u64,
}

impl Followers {
    pub fn add(&mut self, then: Then) {
        self.functions.push(then);
        self.count += 1;
    }

    /// Takes those that were added before the count reached `count`.
    pub fn take_due(&mut self, count: u64) -> Vec<Then> {
        let due = self.functions.len().saturating_sub((self.count - count) as usize);
        self.functions.drain(..due).collect()
    }
}
