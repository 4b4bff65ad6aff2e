//! Virtual memory, which has guards of its own: whatever is not mapped.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::sync::Weak;

use hipshare_os::sync::Mutex;
use hipshare_runtime::PhysicalHandle;
use hipshare_runtime::backend::Address;

use crate::holdings::{self, Holding};
use crate::journal::report;
use crate::memory::buffer::{Buffer, Identity};
use crate::memory::table;
use crate::record::{Finding, Kind};
use crate::site::Site;

static IDENTITIES: Mutex<BTreeMap<u64, Identity>> = Mutex::new(BTreeMap::new());

/// What a handle's mappings have in common, whether it is shared before they are made or after.
fn identity(PhysicalHandle(handle): PhysicalHandle) -> Identity {
    let mut identities = IDENTITIES.lock();
    if identities.len().is_power_of_two() {
        identities.retain(|&handle, _| holdings::count(Holding::Physical(handle)) > 0);
    }
    identities.entry(handle).or_default().clone()
}

/// Physical memory has been exported or imported as `descriptor`.
pub(super) fn share_physical(handle: PhysicalHandle, descriptor: BorrowedFd<'_>) {
    if let Some(&[_, number]) = hipshare_os::identify(descriptor, false).first() {
        let _ = identity(handle).set(number);
    }
}

/// Physical memory has been mapped.
pub(super) fn map(address: Address, size: usize, handle: PhysicalHandle) {
    let site = Site::here();
    table::add_mapping(Buffer::mapping(address, size, identity(handle), site));
    holdings::gain(Holding::Mapping(address), site, size);
}

/// A range is about to be unmapped.
pub(super) fn unmap(address: Address, size: usize) {
    for mapping in table::mappings(address..address.saturating_add(size)) {
        let user = mapping.state.lock().users.iter().filter_map(Weak::upgrade).find(|it| !it.has_ended());
        if let Some(user) = user {
            let (site, who) = (Site::here(), user.who());
            let summary =
                format!("memory is unmapped with no wait for {who}; elsewhere hipMemUnmap need not wait");
            let finding = Finding::new(summary).at(site.call, site).at(who, user.site);
            report(Kind::Portability, finding.at(mapping.origin.call, mapping.origin));
        }
    }
}
