//! Descriptors and mappings that a forked child does not keep. Internal to hipshare.
//!
//! A child that inherited them would keep its parent's memory, sockets and locks alive after the
//! parent's death. So every descriptor that the runtime keeps is an [`Fd`], and every shared
//! mapping is made with [`Mapping`] or under [`fork::exclude`] with `MADV_DONTFORK`.

mod clock;
mod constants;
mod error;
pub mod exit;
mod fail;
mod fd;
pub mod file_size;
pub mod fork;
mod identity;
pub mod linkage;
mod mapping;
pub mod memfd;
mod probe;
pub mod process;
pub mod rank;
pub mod remnant;
mod size;
pub mod stdio;
pub mod sync;
pub mod thread;
pub mod unload;

pub use clock::now;
pub use constants::allow_writes;
pub use error::{Context, SystemError, explain, is_out_of_descriptors};
pub use fail::{fail_point, sabotaged};
pub use fd::Fd;
pub use identity::identify;
pub use mapping::Mapping;
pub use probe::{MemoryReader, read_if_mapped};
pub use size::parse_size;

/// Bytes from the kernel's random source.
pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    let mut filled = 0;
    while filled < N {
        let flags = rustix::rand::GetRandomFlags::empty();
        filled += rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes[filled..], flags))?;
    }
    Ok(bytes)
}
