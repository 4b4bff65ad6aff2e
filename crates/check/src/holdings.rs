//! What the program has been given and must give back.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use hipshare_os::sync::Mutex;

use crate::journal::report;
use crate::record::{Finding, Kind};
use crate::site::Site;

/// `_exit` may be called from a signal's handler, which has interrupted a holder of the lock.
const PATIENCE: Duration = Duration::from_millis(200);

/// Something to give back, by its address or handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holding {
    Device(usize),
    Host(usize),
    Registration(usize),
    Reservation(usize),
    Mapping(usize),
    Physical(u64),
    Pool(u64),
}

impl Holding {
    /// What it is called, and the call that gives it back if `call` gave it.
    fn words(self, call: &str) -> (&'static str, &'static str) {
        match (self, call) {
            (Self::Device(_), "hipIpcOpenMemHandle") => ("open IPC handle", "hipIpcCloseMemHandle"),
            (Self::Device(_), "hipMemPoolImportPointer") => ("imported pointer", "hipFree"),
            (Self::Device(_), _) | (Self::Host(_), "hipMallocManaged") => ("allocation", "hipFree"),
            (Self::Host(_), _) => ("allocation", "hipHostFree"),
            (Self::Registration(_), _) => ("registration", "hipHostUnregister"),
            (Self::Reservation(_), _) => ("reservation", "hipMemAddressFree"),
            (Self::Mapping(_), _) => ("mapping", "hipMemUnmap"),
            (Self::Physical(_), _) => ("memory handle", "hipMemRelease"),
            (Self::Pool(_), _) => ("pool", "hipMemPoolDestroy"),
        }
    }
}

/// Each time that something was given, with where and its size, which is 0 if it has none.
static HELD: Mutex<BTreeMap<Holding, Vec<(Site, usize)>>> = Mutex::new(BTreeMap::new());

pub(crate) fn gain(holding: Holding, site: Site, size: usize) {
    HELD.lock().entry(holding).or_default().push((site, size));
}

/// Gives a holding back once. Which time that undoes is unknown, so the first is taken to be the one.
pub(crate) fn lose(holding: Holding) {
    let mut held = HELD.lock();
    let Some(times) = held.get_mut(&holding) else { return };
    times.remove(0);
    if times.is_empty() {
        held.remove(&holding);
    }
}

/// How many times over the program holds it.
pub(crate) fn count(holding: Holding) -> usize {
    HELD.lock().get(&holding).map_or(0, Vec::len)
}

/// Where the program first got something that it has.
pub(crate) fn origin(holding: Holding) -> Option<Site> {
    HELD.lock().get(&holding).map(|times| times[0].0)
}

/// The start of the holding of one sort that has this address, and where it was got.
pub(crate) fn around(sort: fn(usize) -> Holding, address: usize) -> Option<(usize, Site)> {
    let held = HELD.lock();
    let (&holding, times) = held.range(sort(0)..=sort(address)).next_back()?;
    let (Holding::Host(start) | Holding::Registration(start) | Holding::Reservation(start)) = holding else {
        return None;
    };
    (address - start < times[0].1).then_some((start, times[0].0))
}

/// Forgets the holdings that have gone by other means.
pub(crate) fn forget(mut is_gone: impl FnMut(Holding) -> bool) {
    let holdings: Vec<_> = HELD.lock().keys().copied().collect();
    for holding in holdings.into_iter().filter(|&holding| is_gone(holding)) {
        HELD.lock().remove(&holding);
    }
}

pub(crate) fn report_leaks() {
    let Some(held) = hipshare_os::sync::lock_within(&HELD, PATIENCE) else { return };
    let (mut leaks, mut by_site) = (Vec::new(), HashMap::new());
    for (&holding, times) in held.iter() {
        for &(site, size) in times {
            let index = *by_site.entry(site).or_insert_with(|| {
                leaks.push((site, holding, 0, 0));
                leaks.len() - 1
            });
            leaks[index].2 += 1;
            leaks[index].3 += size;
        }
    }
    drop(held);
    for (site, holding, count, size) in leaks {
        let (noun, remedy) = holding.words(site.call);
        let bytes = if size == 0 { String::new() } else { format!(" of {size} bytes") };
        let what =
            if count == 1 { format!("1 {noun}{bytes} has") } else { format!("{count} {noun}s{bytes} have") };
        report(Kind::Leak, Finding::new(format!("{what} no {remedy} before the exit")).at(site.call, site));
    }
}
