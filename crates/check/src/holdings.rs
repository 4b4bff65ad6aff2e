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
pub enum Thing {
    Device(usize),
    Host(usize),
    Registration(usize),
    Reservation(usize),
    Mapping(usize),
    Physical(u64),
    Pool(u64),
}

impl Thing {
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

/// Each time that a thing was given, with where and its size, which is 0 if it has none.
static HELD: Mutex<BTreeMap<Thing, Vec<(Site, usize)>>> = Mutex::new(BTreeMap::new());

pub(crate) fn gain(thing: Thing, site: Site, size: usize) {
    HELD.lock().entry(thing).or_default().push((site, size));
}

/// Gives a thing back once. Which time that undoes is unknown, so the first is taken to be the one.
pub(crate) fn lose(thing: Thing) {
    let mut held = HELD.lock();
    let Some(times) = held.get_mut(&thing) else { return };
    times.remove(0);
    if times.is_empty() {
        held.remove(&thing);
    }
}

/// How many times the program has a thing.
pub(crate) fn count(thing: Thing) -> usize {
    HELD.lock().get(&thing).map_or(0, Vec::len)
}

/// Where the program first got a thing that it has.
pub(crate) fn origin(thing: Thing) -> Option<Site> {
    HELD.lock().get(&thing).map(|times| times[0].0)
}

/// The start of the thing of one sort that has this address, and where it was got.
pub(crate) fn around(sort: fn(usize) -> Thing, address: usize) -> Option<(usize, Site)> {
    let held = HELD.lock();
    let (&thing, times) = held.range(sort(0)..=sort(address)).next_back()?;
    let (Thing::Host(start) | Thing::Registration(start) | Thing::Reservation(start)) = thing else {
        return None;
    };
    (address - start < times[0].1).then_some((start, times[0].0))
}

/// Forgets the things that have gone by other means.
pub(crate) fn forget(mut is_gone: impl FnMut(Thing) -> bool) {
    let things: Vec<_> = HELD.lock().keys().copied().collect();
    things.into_iter().filter(|&thing| is_gone(thing)).for_each(|thing| drop(HELD.lock().remove(&thing)));
}

pub(crate) fn report_leaks() {
    let Some(held) = hipshare_os::sync::lock_within(&HELD, PATIENCE) else { return };
    let (mut leaks, mut by_site) = (Vec::new(), HashMap::new());
    for (&thing, &(site, size)) in
        held.iter().flat_map(|(thing, times)| times.iter().map(move |time| (thing, time)))
    {
        let index = *by_site.entry(site).or_insert_with(|| {
            leaks.push((site, thing, 0, 0));
            leaks.len() - 1
        });
        leaks[index].2 += 1;
        leaks[index].3 += size;
    }
    drop(held);
    for (site, thing, count, size) in leaks {
        let (noun, remedy) = thing.words(site.call);
        let bytes = if size == 0 { String::new() } else { format!(" of {size} bytes") };
        let what =
            if count == 1 { format!("1 {noun}{bytes} has") } else { format!("{count} {noun}s{bytes} have") };
        report(Kind::Leak, Finding::new(format!("{what} no {remedy} before the exit")).at(site.call, site));
    }
}
