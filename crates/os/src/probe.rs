//! Reading an address that may be wild.

use std::io::{self, Read};
use std::os::fd::AsRawFd;

/// The bytes at `address`, or an error where reading them would fault. The kernel does the reading,
/// into a pipe, which no sandbox forbids.
pub fn read_if_mapped<const N: usize>(address: usize) -> io::Result<[u8; N]> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: `write` only reads the range, and reports a bad one as `EFAULT`.
    if unsafe { libc::write(writer.as_raw_fd(), address as *const _, N) } != N as isize {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}
