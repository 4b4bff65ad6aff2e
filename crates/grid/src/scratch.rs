//! What one host thread lends to the blocks of the vector compiler's kernels.

use std::io;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::MAX_DYNAMIC_SHARED;
use crate::image::{Indices, MARGIN, MAX_STATIC_SHARED};

const FRAMES: usize = MARGIN + MAX_STATIC_SHARED + MAX_DYNAMIC_SHARED + MARGIN;

/// Shared memory and then the warps' frames, in one reservation that is committed as it is touched.
pub struct Scratch {
    start: *mut u8,
    size: usize,
    block: [u32; 3],
    indices: Box<Indices>,
}

impl Scratch {
    pub fn reserve(frames: usize) -> io::Result<Self> {
        let (size, flags) = (FRAMES + frames + MARGIN, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks a free range.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), size, ProtFlags::READ | ProtFlags::WRITE, flags)? };
        Ok(Self { start: start.cast(), size, block: [0; 3], indices: Box::new([[0; _]; 3]) })
    }

    pub fn suffices(&self, frames: usize) -> bool {
        FRAMES + frames + MARGIN <= self.size
    }

    pub fn shared(&self) -> *mut u8 {
        // A masked load that reaches into a page which was never touched takes a hundred times as long.
        self.start.wrapping_add(MARGIN + 512)
    }

    pub fn frames(&self) -> *mut u8 {
        // Half a page from where shared memory starts, so that the two use different sets of the cache.
        self.start.wrapping_add(FRAMES + 2048)
    }

    pub fn indices(&mut self, block: [u32; 3]) -> *const Indices {
        if std::mem::replace(&mut self.block, block) != block {
            let [width, height, depth] = block;
            for thread in 0..width * height * depth {
                let index = [thread % width, thread / width % height, thread / (width * height)];
                (0..3).for_each(|axis| self.indices[axis][thread as usize] = index[axis]);
            }
        }
        &*self.indices
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and no kernel is running on it.
        let _ = unsafe { munmap(self.start.cast(), self.size) };
    }
}
