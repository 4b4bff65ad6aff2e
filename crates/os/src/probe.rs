//! Reading an address that may be wild.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;

/// The smallest page, and the least that a pipe holds.
const PIECE: usize = 4096;

/// The bytes from an address on, which end where reading them would fault. The kernel does the reading,
/// into a pipe, which no sandbox forbids.
pub struct MemoryReader {
    address: usize,
    pipe: (PipeReader, PipeWriter),
}

impl MemoryReader {
    pub fn new(address: usize) -> io::Result<Self> {
        Ok(Self { address, pipe: io::pipe()? })
    }
}

impl Read for MemoryReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let (size, writer) = (bytes.len().min(PIECE - self.address % PIECE), self.pipe.1.as_raw_fd());
        // SAFETY: it only reads the range, and reports a bad one as `EFAULT`. A sanitizer's `write` would object.
        if unsafe { libc::syscall(libc::SYS_write, writer, self.address, size) } != size as i64 {
            return Ok(0);
        }
        self.address += size;
        self.pipe.0.read_exact(&mut bytes[..size]).map(|()| size)
    }
}

/// The bytes at `address`, or an error where reading them would fault.
pub fn read_if_mapped<const N: usize>(address: usize) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    MemoryReader::new(address)?.read_exact(&mut bytes).map(|()| bytes)
}
