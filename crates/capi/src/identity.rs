//! What names a device, and finding a device by its address or by what it can do.

use std::ffi::{c_char, c_int};

use hipshare_runtime::backend::DeviceInfo;

use crate::call::Result;
use crate::pointers::{In, Out, text};
use crate::process::runtime;
use crate::properties::{info, old_properties, properties};
use crate::types::*;

/// Stores as much of `text` as fits `room` bytes with its terminator.
///
/// # Safety
/// `out` is null, or has `room` bytes.
unsafe fn write_text(out: *mut c_char, room: c_int, text: &str) -> Result<()> {
    ensure!(
        !out.is_null() && room > 0,
        InvalidValue,
        "there is no room for the text; pass a buffer and its size"
    );
    let length = text.len().min(room as usize - 1);
    // SAFETY: the caller's promise.
    unsafe {
        out.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        out.add(length).write(0);
    }
    Ok(())
}

/// Reads `[domain:]bus:device[.0]`, in hexadecimal.
fn parse_pci(text: &str) -> Option<(u32, u32, u32)> {
    let parts = text.trim().strip_suffix(".0").unwrap_or(text).split(':');
    match parts.map(|part| u32::from_str_radix(part, 16).ok()).collect::<Option<Vec<_>>>()?[..] {
        [domain, bus, device] => Some((domain, bus, device)),
        [bus, device] => Some((0, bus, device)),
        _ => None,
    }
}

/// The properties that a choice looks at, in either version of the structure.
macro_rules! wishes {
    ($all:expr) => {
        wishes!($all; major minor totalGlobalMem sharedMemPerBlock maxThreadsPerBlock totalConstMem
            multiProcessorCount maxThreadsPerMultiProcessor memoryClockRate memoryBusWidth l2CacheSize
            regsPerBlock maxSharedMemoryPerMultiProcessor warpSize)
    };
    ($all:expr; $($field:ident)*) => {{
        let all = $all;
        [$(all.$field as i128),*]
    }};
}

/// The first of the devices that meet the most wishes.
fn choose<const N: usize>(wanted: [i128; N], offered: impl Fn(&DeviceInfo) -> [i128; N]) -> Result<c_int> {
    let runtime = runtime()?;
    let unmet = |&device: &usize| {
        offered(runtime.devices.info(device)).iter().zip(&wanted).filter(|(has, wish)| has < wish).count()
    };
    Ok((0..runtime.devices.count()).min_by_key(unmet).unwrap_or(0) as c_int)
}

entry! {
    "hip_4.2" unsafe fn hipDeviceGetName(out: *mut c_char, room: c_int, number: hipDevice_t) {
        // SAFETY: the caller says that the buffer has `room` bytes.
        unsafe { write_text(out, room, &info(number)?.name) }
    }

    "hip_4.2" unsafe fn hipDeviceGetPCIBusId(out: *mut c_char, room: c_int, number: c_int) {
        let (domain, bus, device) = info(number)?.pci;
        let id = format!("{domain:04x}:{bus:02x}:{device:02x}.0");
        // SAFETY: the caller says that the buffer has `room` bytes.
        unsafe { write_text(out, room, &id)? };
        ensure!(
            room as usize > id.len(),
            InvalidValue,
            "the address was cut short; pass {} bytes",
            id.len() + 1
        );
        Ok(())
    }

    "hip_4.2" unsafe fn hipDeviceGetByPCIBusId(out: Out<c_int>, id: *const c_char) {
        let runtime = runtime()?;
        // SAFETY: HIP's callers pass a C string.
        let id = unsafe { text(id, "the PCI address")? }.to_string_lossy();
        let wanted = parse_pci(&id);
        let found = (0..runtime.devices.count()).find(|&device| Some(runtime.devices.info(device).pci) == wanted);
        let unknown =
            || error!(InvalidValue, "no device is at {id:?}; write the address as hipDeviceGetPCIBusId does");
        out.set(found.ok_or_else(unknown)? as c_int)
    }

    "hip_6.0" fn hipChooseDeviceR0600(out: Out<c_int>, wanted: In<hipDeviceProp_t>) {
        out.fill(|| choose(wishes!(wanted.get("the properties")?), |info| wishes!(properties(info))))
    }

    "hip_4.2" fn hipChooseDeviceR0000(out: Out<c_int>, wanted: In<hipDeviceProp_tR0000>)
    alias "hip_4.2" hipChooseDevice {
        out.fill(|| choose(wishes!(wanted.get("the properties")?), |info| wishes!(old_properties(info))))
    }
}
