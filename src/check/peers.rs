//! Races between processes, from what each says that its work did to the memory that they share.

use std::collections::{HashMap, VecDeque};

use hipshare_check::record::{Finding, Stack};
use hipshare_check::uses::Use;

/// How many of some memory's latest uses a new one is compared with.
const MOST_USES: usize = 256;

struct Told {
    process: u64,
    origin: (String, Stack),
    used: Use<Stack>,
}

#[derive(Default)]
pub struct Peers(HashMap<u64, VecDeque<Told>>);

impl Peers {
    /// Takes in one use, and returns its races with other processes' earlier ones.
    pub fn add(
        &mut self,
        (process, pid): (u64, u32),
        identity: u64,
        origin: (String, Stack),
        mut used: Use<Stack>,
    ) -> Vec<Finding> {
        used.who = format!("{} in process {pid}", used.who);
        let (uses, new) = (self.0.entry(identity).or_default(), Told { process, origin, used });
        let race = |old: &Told| {
            let (later, earlier) = if new.used.time.0 > old.used.time.0 { (&new, old) } else { (old, &new) };
            let mut race = later.used.race_with(&earlier.used)?;
            race.places.extend([later.origin.clone(), earlier.origin.clone()]);
            Some(race)
        };
        let races = uses.iter().filter(|old| old.process != process).filter_map(race).collect();
        uses.drain(..uses.len().saturating_sub(MOST_USES));
        uses.push_back(new);
        races
    }
}
