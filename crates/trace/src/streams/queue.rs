//! A queue that describes its work to a track, and passes it on.

use hipshare_runtime::backend::{Command, Processor, Queue, Result, Space, Transfer};
use hipshare_runtime::observer::Fields;

use super::kernel_number;
use super::track::{Sort, Track};

pub(super) struct Traced {
    pub inner: Box<dyn Queue>,
    pub track: &'static Track,
}

fn describe(command: Command<'_>, fields: &mut dyn Fields) {
    match command {
        Command::Launch { kernel, shape, .. } => {
            fields.number("kernel", kernel_number(kernel));
            fields.sizes("grid", shape.grid);
            fields.sizes("block", shape.block);
            fields.number("shared", shape.dynamic_shared as u64);
            if shape.cooperative {
                fields.text("launch", &"cooperative");
            }
        }
        Command::Copy(Transfer { to, from, extent }, _) => {
            fields.number("bytes", extent.iter().product::<usize>() as u64);
            fields.address("from", from.address);
            fields.address("to", to.address);
            if [from, to].iter().any(|side| side.space == Space::Pageable) {
                fields.text("host memory", &"pageable");
            }
        }
        Command::Fill(fill, _) => {
            fields.number("bytes", (fill.element * fill.count * fill.rows) as u64);
            fields.address("to", fill.address);
            fields.number("value", fill.value.into());
        }
        Command::Prefetch { address, size, to } => {
            fields.number("bytes", size as u64);
            fields.address("address", address);
            match to {
                Processor::Host => fields.text("to", &"host"),
                Processor::Device(device) => fields.text("to", &format_args!("device {device}")),
            }
        }
        Command::WriteWord(word, value) => {
            fields.address("address", word.address);
            fields.number("value", value);
        }
        Command::WaitWord(word, condition) => {
            fields.address("address", word.address);
            fields.number("value", condition.value);
            fields.text("comparison", &format_args!("{:?}", condition.comparison));
        }
        _ => {}
    }
}

impl Queue for Traced {
    unsafe fn submit(&self, command: Command<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        let submit = || unsafe { self.inner.submit(command) };
        let sort = match command {
            Command::Signal(_) | Command::Nothing => return submit(),
            _ if command.is_awaited() => Sort::Awaited,
            Command::Copy(transfer, _) if transfer.to.space == Space::Pageable => Sort::Awaited,
            Command::Call(_) | Command::WaitCounter(..) | Command::WaitWord(..) => Sort::Stalling,
            Command::WriteCounter(..) | Command::WriteWord(..) => Sort::Instant,
            _ => Sort::Plain,
        };
        self.track.time(&*self.inner, (command.name(), sort), &|fields| describe(command, fields), submit)
    }

    fn is_idle(&self) -> Result<bool> {
        self.inner.is_idle()
    }

    fn synchronize(&self) -> Result<()> {
        self.inner.synchronize()
    }

    fn take_fault(&self) -> Result<()> {
        self.inner.take_fault()
    }

    fn may_be_asked(&self) -> bool {
        self.inner.may_be_asked()
    }

    fn native(&self) -> usize {
        self.inner.native()
    }
}
