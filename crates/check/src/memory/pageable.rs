//! Tells ordinary host memory, which kernels reach here and do not on most GPUs, from all that they may use.

use std::collections::BTreeMap;

use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::Address;

use super::table;
use crate::holdings::{self, Holding};
use crate::site::is_in_module;

/// The sizes of the ranges in which the back end has device memory, by their starts.
pub(crate) static RESERVED: Mutex<BTreeMap<Address, usize>> = Mutex::new(BTreeMap::new());

fn is_for_devices(address: Address) -> bool {
    let is_reserved =
        RESERVED.lock().range(..=address).next_back().is_some_and(|(start, size)| address - start < *size);
    // A `__device__` variable is like any other of its program's.
    is_reserved
        || table::find(address).is_some()
        || holdings::around(Holding::Host, address).is_some()
        || holdings::around(Holding::Registration, address).is_some()
        || is_in_module(address)
}

/// Whether a word is the address of something in the host's heap or on its stacks.
pub(crate) fn is_pageable(word: Address) -> bool {
    word > u32::MAX as usize
        && !is_for_devices(word)
        // It may be the end of a range.
        && !is_for_devices(word - 1)
        && hipshare_os::read_if_mapped::<1>(word).is_ok()
}
