//! The calls that `hipshare check` takes part in. While it does not, each pays for one load.

use hipshare_check::calls;
pub use hipshare_check::calls::Thing;
use hipshare_check::is_on;
use hipshare_runtime::backend::Address;
use hipshare_runtime::{Runtime, Stream};

use crate::call::Result;

/// Runs `make`, which allocates memory, unless this is the allocation that is to fail.
#[inline(always)]
pub fn attempt<T>(make: impl FnOnce() -> Result<T>) -> Result<T> {
    if is_on() {
        calls::admit_allocation()?;
    }
    make()
}

/// The address to give the program for a new allocation, which is usable in the order of `stream`.
#[inline(always)]
pub fn adopt(runtime: &'static Runtime, address: Address, stream: Option<&'static Stream>) -> Address {
    if is_on() { calls::adopt(runtime, address, stream) } else { address }
}

/// Runs `make`, which allocates memory with no stream, and returns the address to give the program.
#[inline(always)]
pub fn allocate(runtime: &'static Runtime, make: impl FnOnce() -> Result<Address>) -> Result<Address> {
    Ok(adopt(runtime, attempt(make)?, None))
}

/// Frees or closes what the program knows by `address`, with `release`.
#[inline(always)]
pub fn free(
    runtime: &'static Runtime,
    address: Address,
    release: impl FnOnce(Address) -> Result<()>,
) -> Result<()> {
    if is_on() { calls::free(runtime, address, None, release) } else { release(address) }
}

/// Frees what the program knows by `address` when `stream` gets here.
#[inline(always)]
pub fn free_async(runtime: &'static Runtime, address: Address, stream: &'static Stream) -> Result<()> {
    if is_on() {
        return calls::free(runtime, address, Some(stream), move |address| {
            runtime.free_async(address, stream)
        });
    }
    runtime.free_async(address, stream)
}

/// The token that `make` gives for what the program knows by `address`.
#[inline(always)]
pub fn export(address: Address, make: impl FnOnce(Address) -> Result<[u8; 64]>) -> Result<[u8; 64]> {
    if is_on() { calls::export(address, make) } else { make(address) }
}

/// The address to give the program for what `token` has imported.
#[inline(always)]
pub fn import(runtime: &'static Runtime, address: Address, token: &[u8; 64]) -> Address {
    if is_on() { calls::import(runtime, address, token) } else { address }
}

/// Runs `tell` if the process is being checked.
#[inline(always)]
pub fn tell(tell: impl FnOnce()) {
    if is_on() {
        tell();
    }
}

/// Notes that the program has been given something of `size` bytes, or of 0 if it has no size.
pub fn gain(thing: Thing, size: usize) {
    tell(|| calls::gain(thing, size));
}

/// Notes that the program has given something back.
pub fn lose(thing: Thing) {
    tell(|| calls::lose(thing));
}

/// Resets a device.
pub fn reset(runtime: &'static Runtime, device: usize) -> Result<()> {
    runtime.reset_device(device).inspect(|()| tell(|| calls::reset(runtime)))
}
