//! A queue that describes its work to a track, and passes it on.

use std::ffi::c_void;
use std::sync::Arc;

use hipshare_backend::{
    Address, Condition, Fence, Fill, HostFunction, Kernel, Pace, Processor, Program, Queue, Result, Shape,
    Space, Transfer, Word,
};

use super::kernel_number;
use super::track::{Sort, Track};
use crate::Fields;

pub(super) struct Traced {
    pub inner: Box<dyn Queue>,
    pub track: &'static Track,
}

impl Traced {
    fn time(
        &self,
        work: (&str, Sort),
        describe: impl Fn(&mut Fields<'_>),
        submit: impl FnOnce(&dyn Queue) -> Result<()>,
    ) -> Result<()> {
        self.track.time(&*self.inner, work, &describe, || submit(&*self.inner))
    }
}

fn sort_of(is_awaited: bool) -> Sort {
    if is_awaited { Sort::Awaited } else { Sort::Plain }
}

impl Queue for Traced {
    unsafe fn launch(
        &self,
        kernel: &Arc<dyn Kernel>,
        shape: Shape,
        arguments: *const *const c_void,
    ) -> Result<()> {
        let describe = |fields: &mut Fields<'_>| {
            fields.number("kernel", kernel_number(kernel));
            fields.sizes("grid", shape.grid).sizes("block", shape.block);
            fields.number("shared", shape.dynamic_shared as u64);
        };
        // SAFETY: the caller's promise.
        self.time(("kernel", Sort::Plain), describe, |queue| unsafe {
            queue.launch(kernel, shape, arguments)
        })
    }

    unsafe fn copy(&self, transfer: &Transfer, pace: Pace) -> Result<()> {
        let Transfer { to, from, extent } = transfer;
        let name = match [from, to].map(|side| side.space == Space::Device) {
            [false, false] => "copy host to host",
            [false, true] => "copy host to device",
            [true, false] => "copy device to host",
            [true, true] => "copy device to device",
        };
        let describe = |fields: &mut Fields<'_>| {
            fields.number("bytes", extent.iter().product::<usize>() as u64);
            fields.address("from", from.address).address("to", to.address);
            if [from, to].iter().any(|side| side.space == Space::Pageable) {
                fields.text("host memory", "pageable");
            }
        };
        let sort = sort_of(pace == Pace::Finished || to.space == Space::Pageable);
        // SAFETY: the caller's promise.
        self.time((name, sort), describe, |queue| unsafe { queue.copy(transfer, pace) })
    }

    unsafe fn fill(&self, fill: &Fill, pace: Pace) -> Result<()> {
        let describe = |fields: &mut Fields<'_>| {
            fields.number("bytes", (fill.element * fill.count * fill.rows) as u64);
            fields.address("to", fill.address).number("value", fill.value.into());
        };
        // SAFETY: the caller's promise.
        self.time(("fill", sort_of(pace == Pace::Finished)), describe, |queue| unsafe {
            queue.fill(fill, pace)
        })
    }

    fn prefetch(&self, address: Address, size: usize, to: Processor) -> Result<()> {
        let describe = |fields: &mut Fields<'_>| {
            fields.number("bytes", size as u64).address("address", address);
            match to {
                Processor::Host => fields.text("to", "host"),
                Processor::Device(device) => fields.text("to", format_args!("device {device}")),
            };
        };
        self.time(("prefetch", Sort::Plain), describe, |queue| queue.prefetch(address, size, to))
    }

    fn call(&self, function: HostFunction) -> Result<()> {
        self.time(("host function", Sort::Stalling), |_| {}, |queue| queue.call(function))
    }

    fn replay(&self, program: &Arc<dyn Program>) -> Result<()> {
        self.time(("graph", Sort::Plain), |_| {}, |queue| queue.replay(program))
    }

    fn signal(&self, fence: &dyn Fence) -> Result<()> {
        self.inner.signal(fence)
    }

    fn wait(&self, fence: &dyn Fence) -> Result<()> {
        self.time(("wait for a stream", Sort::Plain), |_| {}, |queue| queue.wait(fence))
    }

    unsafe fn write_counter(&self, counter: Address, value: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        let submit = |queue: &dyn Queue| unsafe { queue.write_counter(counter, value) };
        self.time(("signal other processes", Sort::Instant), |_| {}, submit)
    }

    unsafe fn wait_counter(&self, counter: Address, value: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        let submit = |queue: &dyn Queue| unsafe { queue.wait_counter(counter, value) };
        self.time(("wait for an interprocess event", Sort::Stalling), |_| {}, submit)
    }

    unsafe fn write_word(&self, word: Word, value: u64) -> Result<()> {
        let describe =
            |fields: &mut Fields<'_>| _ = fields.address("address", word.address).number("value", value);
        // SAFETY: the caller's promise.
        self.time(("write a value", Sort::Instant), describe, |queue| unsafe {
            queue.write_word(word, value)
        })
    }

    unsafe fn wait_word(&self, word: Word, condition: Condition) -> Result<()> {
        let describe = |fields: &mut Fields<'_>| {
            fields.address("address", word.address).number("value", condition.value);
            fields.text("comparison", format_args!("{:?}", condition.comparison));
        };
        // SAFETY: the caller's promise.
        let submit = |queue: &dyn Queue| unsafe { queue.wait_word(word, condition) };
        self.time(("wait for a value", Sort::Stalling), describe, submit)
    }

    fn is_idle(&self) -> Result<bool> {
        self.inner.is_idle()
    }

    fn synchronize(&self) -> Result<()> {
        self.inner.synchronize()
    }

    fn may_be_asked(&self) -> bool {
        self.inner.may_be_asked()
    }

    fn native(&self) -> usize {
        self.inner.native()
    }
}
