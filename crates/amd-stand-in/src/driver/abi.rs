//! The arguments of amdkfd's ioctls, as `linux/kfd_ioctl.h` lays them out. Fields at the end that are not used are
//! left out.

pub const VRAM: u32 = 1;
pub const GTT: u32 = 1 << 1;
pub const USERPTR: u32 = 1 << 2;
pub const DOORBELL: u32 = 1 << 3;
pub const MMIO: u32 = 1 << 4;
/// The buffer is half of the size, and is mapped twice.
pub const AQL_QUEUE: u32 = 1 << 27;
pub const PUBLIC: u32 = 1 << 29;
pub const WRITABLE: u32 = 1 << 31;

macro_rules! structures {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type),* })*
    };
}

structures! {
    CreateQueue {
        ring: u64, write_pointer: u64, read_pointer: u64, doorbell_offset: u64, ring_size: u32, gpu_id: u32, kind: u32,
        percentage: u32, priority: u32, id: u32, eop_buffer: [u64; 2], save_area: u64
    }
    UpdateQueue { ring: u64, id: u32, ring_size: u32, percentage: u32 }
    Clocks { gpu: u64, cpu: u64, system: u64, system_frequency: u64 }
    Apertures { lds: [u64; 2], scratch: [u64; 2], memory: [u64; 2], gpu_id: u32 }
    GetApertures { list: *mut Apertures, count: u32 }
    CreateEvent { page_offset: u64, trigger: u32, kind: u32, auto_reset: u32, node: u32, id: u32, slot: u32 }
    EventData { data: [u64; 4], extension: u64, id: u32 }
    WaitEvents { list: *mut EventData, count: u32, all: u32, milliseconds: u32, result: u32 }
    Allocate { address: u64, size: u64, handle: u64, mmap_offset: u64, gpu_id: u32, flags: u32 }
    Map { handle: u64, gpu_ids: *const u32, count: u32, done: u32 }
    DmabufInfo { size: u64, metadata: u64, metadata_size: u32, gpu_id: u32, flags: u32, fd: i32 }
    Import { address: u64, handle: u64, gpu_id: u32, fd: i32 }
    Export { handle: u64, flags: i32, fd: i32 }
    Svm { start: u64, size: u64, operation: u32, count: u32, attributes: [Attribute; 0] }
    Attribute { kind: u32, value: u32 }
    Available { bytes: u64, gpu_id: u32 }
}
