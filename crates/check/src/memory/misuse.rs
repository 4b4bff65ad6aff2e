//! Says what is wrong with an access.

use std::ffi::CStr;

use hipshare_runtime::backend::{Access, Address};

use super::buffer::{Buffer, Sort};
use super::table;
use crate::holdings::{self, Holding};
use crate::journal::{report, report_anyway};
use crate::order::Op;
use crate::record::{Finding, Kind};
use crate::site::Site;
use crate::uses::verb;

/// One access, and who makes it.
pub(crate) struct Attempt<'a> {
    pub address: Address,
    /// 1 where only the start is known.
    pub size: usize,
    pub write: bool,
    /// The instruction, or the call.
    pub site: Site,
    /// The queued work that it is part of.
    pub op: Option<&'a Op>,
    /// Whether it ends the process if it is wrong. Then it is reported even if its kind is allowed.
    pub is_fatal: bool,
}

impl Attempt<'_> {
    /// An access that the call at `site` asks for.
    pub fn by_call(address: Address, size: usize, write: bool, site: Site) -> Self {
        Self { address, size, write, site, op: None, is_fatal: false }
    }

    fn report(&self, kind: Kind, finding: Finding<Site>) {
        if self.is_fatal { report_anyway(kind, finding) } else { report(kind, finding) }
    }

    fn finding(&self, object: String) -> Finding<Site> {
        let who = match (self.op, self.site.call) {
            (Some(op), _) => op.who(),
            (None, "") => "the host".into(),
            (None, call) => call.into(),
        };
        let does = format!("{who} {}", verb(self.write));
        let finding = Finding::new(format!("{does} {object}"));
        match self.op {
            Some(op) if op.is_kernel() && self.site != op.site => {
                finding.at(does, self.site).at("launched", op.site)
            }
            Some(op) if op.is_on_device() => finding.at(does, op.site),
            _ => finding.at(does, self.site),
        }
    }

    fn bytes_of(&self, buffer: &Buffer) -> String {
        let offset = self.address.wrapping_sub(buffer.base) as isize;
        let bytes = match self.size {
            1 => format!("byte {offset}"),
            size => format!("{size} bytes at offset {offset}"),
        };
        format!("{bytes} of {}", buffer.describe())
    }

    /// Reports it if `buffer` does not allow it, and says whether it did. With `at_once`, a free counts
    /// even if its stream has not got there.
    pub fn is_misuse_of(&self, buffer: &Buffer, at_once: bool) -> bool {
        let (access, freed, granted) = {
            let state = buffer.state.lock();
            (state.access, state.freed, state.granted)
        };
        let (kind, wrong) = match (freed, access) {
            _ if self.address < buffer.base => (Kind::OutOfBounds, "before its start".into()),
            _ if self.address >= buffer.end() => (Kind::OutOfBounds, "past its end".into()),
            (Some(free), _) if at_once || access == Access::None => {
                (Kind::UseAfterFree, format!("after its {}", free.call))
            }
            (_, Access::None) if granted.is_some() => {
                (Kind::NoAccess, "to which the access was taken away".into())
            }
            (_, Access::None) => (Kind::NoAccess, "which has had no hipMemSetAccess".into()),
            (_, Access::Read) if self.write => (Kind::NoAccess, "which is read-only".into()),
            _ if self.size <= buffer.end() - self.address => return false,
            // A copy may go on into the next mapping.
            _ => match table::find(buffer.end())
                .filter(|next| next.sort == Sort::Mapping && buffer.sort == next.sort)
            {
                Some(next) => {
                    let size = self.size - (next.base - self.address);
                    return Attempt { address: next.base, size, ..*self }.is_misuse_of(&next, at_once);
                }
                None => (Kind::OutOfBounds, "past its end".into()),
            },
        };
        buffer.state.lock().overrun |= kind == Kind::OutOfBounds && self.write;
        self.report(kind, buffer.explain(self.finding(format!("{}, {wrong}", self.bytes_of(buffer)))));
        true
    }

    /// Reports it if it is in a reservation where nothing is mapped, and says whether it did.
    pub fn is_in_reservation(&self) -> bool {
        let Some((start, site)) = holdings::around(Holding::Reservation, self.address) else { return false };
        let mut finding =
            self.finding(format!("byte {} of a reservation, where nothing is mapped", self.address - start));
        let before = table::mappings(start..self.address).into_iter().next();
        if let Some(site) = before.and_then(|mapping| holdings::origin(Holding::Mapping(mapping.base))) {
            finding = finding.at("the hipMemMap before it", site);
        }
        self.report(Kind::OutOfBounds, finding.at(site.call, site));
        true
    }

    pub fn report_unloaded(&self, variable: &CStr) {
        self.report(
            Kind::UseAfterFree,
            self.finding(format!("the variable {variable:?}, after its module's unloading")),
        );
    }

    pub fn report_wild(&self) {
        self.report_bounds(format!("address {:#x}, which is in no allocation", self.address));
    }

    /// Reports that it is outside an `object` that starts at `base`.
    pub fn report_outside(&self, base: Address, object: &str) {
        let offset = self.address.wrapping_sub(base) as isize;
        let side = if offset < 0 { "before its start" } else { "past its end" };
        self.report_bounds(format!("byte {offset} of {object}, {side}"));
    }

    pub fn report_bounds(&self, object: String) {
        self.report(Kind::OutOfBounds, self.finding(object));
    }

    pub fn report_host_access(&self, buffer: Option<&Buffer>) {
        let remedy = "copy it with hipMemcpy, or use pinned or managed memory";
        let finding = match buffer {
            Some(buffer) => {
                buffer.explain(self.finding(format!("{} on the device; {remedy}", self.bytes_of(buffer))))
            }
            None => self.finding(format!("device memory at {:#x}; {remedy}", self.address)),
        };
        report(Kind::HostAccess, finding);
    }
}

/// Reports a write to the bytes around a buffer that no fault showed. `op` is the kernel that has just used it.
pub(crate) fn check_canaries(buffer: &Buffer, op: Option<&Op>) {
    let Some(address) = buffer.take_damage() else { return };
    if let Some(op) = op {
        Attempt { op: Some(op), ..Attempt::by_call(address, 1, true, op.site) }.is_misuse_of(buffer, false);
    } else {
        let offset = address.wrapping_sub(buffer.base) as isize;
        let summary = format!("by its free, something has written byte {offset} of {}", buffer.describe());
        report(Kind::OutOfBounds, buffer.explain(Finding::new(summary)));
    }
}
