//! The ioctls of `/dev/kfd`.

use std::ffi::c_void;
use std::slice;

use rustix::io::{Errno, Result};

use super::buffer::Description;
use super::topology::{self, LDS_APERTURE, SCRATCH_APERTURE};
use super::{Driver, abi, failures};
use crate::gpu::{self, Ring};

impl Driver {
    /// # Safety
    /// `argument` is what the ioctl with this number takes.
    pub unsafe fn ioctl(&'static self, number: u8, argument: *mut c_void) -> Result<()> {
        macro_rules! argument {
            ($($type:ty)?) => {
                // SAFETY: the caller's promise.
                unsafe { cast$(::<$type>)?(argument) }?
            };
        }
        match number {
            0x01 => *argument!([u32; 2]) = [1, 16],
            0x02 => self.create_queue(argument!())?,
            0x03 => self.engine.destroy(*argument!(u32))?,
            0x05 => {
                let now = gpu::nanoseconds();
                *argument!(abi::Clocks) = abi::Clocks {
                    gpu: gpu::counter(),
                    cpu: now,
                    system: now,
                    system_frequency: 1_000_000_000,
                };
            }
            0x07 => {
                let request = argument!(abi::UpdateQueue);
                self.engine.pause(request.id, request.percentage & 0xff == 0 || request.ring == 0)?;
            }
            0x08 => self.events.create(argument!())?,
            0x09 => self.events.destroy(*argument!(u32))?,
            0x0a => self.events.set(*argument!(u32))?,
            0x0b => self.events.reset(*argument!(u32))?,
            0x0c => self.wait_for_events(argument!())?,
            0x14 => self.apertures(argument!()),
            0x16 => self.allocate(argument!())?,
            0x17 => self.free(*argument!(u64))?,
            0x18 => self.for_each_gpu(argument!(), Self::map)?,
            0x19 => self.for_each_gpu(argument!(), Self::unmap)?,
            0x1c => describe(argument!())?,
            0x1d => self.import(argument!())?,
            // Every queue has a barrier for its grid, which is the first.
            0x1e => argument!([u32; 3])[2] = 0,
            // SAFETY: the caller's promise, which covers the attributes that follow.
            0x20 => unsafe { self.share_pages(argument.cast()) }?,
            // XNACK is off, and stays so.
            0x21 if *argument!(i32) > 0 => return Err(Errno::PERM),
            0x21 => *argument!(i32) = 0,
            0x23 => {
                let request = argument!(abi::Available);
                request.bytes =
                    self.buffers.vram.available(&self.buffers.keeper, self.gpu(request.gpu_id)?)?;
            }
            0x24 => self.export(argument!())?,
            // These set up what is not modelled: the cache policy, the base of scratch memory, tiling, the trap
            // handler, the render node's address space, a queue's compute units, and the debugger.
            0x04 | 0x11 | 0x12 | 0x13 | 0x15 | 0x1a | 0x25 => {}
            _ => return Err(Errno::INVAL),
        }
        Ok(())
    }

    fn create_queue(&self, request: &mut abi::CreateQueue) -> Result<()> {
        failures::check("queue")?;
        if !request.ring_size.is_power_of_two() {
            return Err(Errno::INVAL);
        }
        let ring = Ring {
            gpu: self.gpu(request.gpu_id)?,
            base: request.ring,
            size: request.ring_size.into(),
            write_pointer: request.write_pointer,
            read_pointer: request.read_pointer,
            save_area: request.save_area,
        };
        request.id = match request.kind {
            1 | 3 | 4 => self.engine.create(ring, gpu::Kind::Sdma)?,
            2 => self.engine.create(ring, gpu::Kind::Aql)?,
            _ => return Err(Errno::NOTSUP),
        };
        request.doorbell_offset = 3 << 62 | (u64::from(request.id) * 8);
        Ok(())
    }

    fn wait_for_events(&self, request: &mut abi::WaitEvents) -> Result<()> {
        if request.milliseconds > 0 {
            self.engine.wake();
        }
        // SAFETY: the ioctl's caller gives a list of this length.
        let list = unsafe { slice::from_raw_parts_mut(request.list, request.count as usize) };
        let result = self.events.wait(list, request.all != 0, request.milliseconds);
        request.result = result.map_or(2, |complete| u32::from(!complete));
        result.map(drop)
    }

    fn apertures(&self, request: &mut abi::GetApertures) {
        let filled = self.settings.gpus.min(request.count as usize);
        for gpu in 0..filled {
            let [lds, scratch] = [LDS_APERTURE, SCRATCH_APERTURE].map(|base| [base, base + 0xffff_ffff]);
            let apertures = abi::Apertures {
                lds,
                scratch,
                memory: [0x10000, (1 << 47) - 1],
                gpu_id: topology::gpu_id(gpu),
            };
            // SAFETY: the ioctl's caller gives room for `count`.
            unsafe { request.list.add(gpu).write(apertures) };
        }
        request.count = if request.count == 0 { self.settings.gpus } else { filled } as u32;
    }

    fn for_each_gpu(&self, request: &mut abi::Map, step: fn(&Self, u64, usize) -> Result<()>) -> Result<()> {
        if request.count == 0 || request.done > request.count {
            return Err(Errno::INVAL);
        }
        while request.done < request.count {
            // SAFETY: the ioctl's caller gives a list of `count`.
            step(self, request.handle, self.gpu(unsafe { *request.gpu_ids.add(request.done as usize) })?)?;
            request.done += 1;
        }
        Ok(())
    }
}

/// # Safety
/// `argument` is null or points to a `T`.
unsafe fn cast<'a, T>(argument: *mut c_void) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { argument.cast::<T>().as_mut() }.ok_or(Errno::FAULT)
}

fn describe(request: &mut abi::DmabufInfo) -> Result<()> {
    let buffer = Description::of(request.fd)?;
    (request.size, request.gpu_id, request.metadata_size) = (buffer.size, topology::gpu_id(buffer.gpu), 0);
    request.flags = buffer.flags & (abi::VRAM | abi::GTT | abi::PUBLIC);
    Ok(())
}
