//! Everything that can be put in a queue. A new kind of work is a variant here, and an arm in each back end.

use std::ffi::c_void;
use std::sync::Arc;

use crate::{
    Address, Arguments, Condition, Fence, Fill, HostFunction, Kernel, Member, Processor, Program, Shape,
    Space, Transfer, Word, Work,
};

/// How long the caller of a copy or fill is prepared to stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Return as soon as possible.
    Queued,
    /// Never wait for earlier work, but feel free to do this work on the spot if there is none.
    Eager,
    /// Return when this work, and so all before it, is done; report faults as `synchronize` does.
    Finished,
}

/// One piece of work, borrowed for as long as it takes to queue it.
#[derive(Clone, Copy)]
pub enum Command<'a> {
    /// A kernel of the queue's device. `arguments` holds a pointer to a value for each of its parameters, which
    /// are copied.
    Launch {
        kernel: &'a Arc<dyn Kernel>,
        shape: Shape,
        arguments: *const *const c_void,
        /// Only for a cooperative launch on several devices, which no graph has.
        member: Option<Member<'a>>,
    },
    Copy(&'a Transfer, Urgency),
    Fill(&'a Fill, Urgency),
    /// Moves managed memory to where it will be used.
    Prefetch {
        address: Address,
        size: usize,
        to: Processor,
    },
    /// Host code. While it runs it holds up this queue, and as few others as the driver allows.
    Call(&'a HostFunction),
    /// The queue keeps the program alive. If that copies pageable memory, the caller may have to wait for
    /// earlier work.
    Replay(&'a Arc<dyn Program>),
    /// Makes the fence stand for all the work queued so far, in place of what it stood for.
    Signal(&'a dyn Fence),
    /// Holds later work back until what the fence stands for at this moment is done.
    Wait(&'a dyn Fence),
    /// Stores to an aligned 64-bit counter in registered host memory, which other processes may map. Whoever
    /// sees the value sees all earlier work's writes.
    WriteCounter(Address, u64),
    /// Holds later work back until such a counter is at least a value below 2^63. A host thread that raises
    /// the counter follows that with `FUTEX_WAKE` on its low half.
    WaitCounter(Address, u64),
    /// Stores a value that fits the word. Whoever sees it sees all earlier work's writes.
    WriteWord(Word, u64),
    /// Holds later work back until the condition holds, whoever writes the word.
    WaitWord(Word, Condition),
    Nothing,
}

impl Command<'_> {
    /// What traces and messages call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Launch { .. } => "kernel",
            Self::Copy(Transfer { from, to, .. }, _) => {
                match [from, to].map(|side| side.space == Space::Device) {
                    [false, false] => "copy host to host",
                    [false, true] => "copy host to device",
                    [true, false] => "copy device to host",
                    [true, true] => "copy device to device",
                }
            }
            Self::Fill(..) => "fill",
            Self::Prefetch { .. } => "prefetch",
            Self::Call(_) => "host function",
            Self::Replay(_) => "graph",
            Self::Signal(_) => "record an event",
            Self::Wait(_) => "wait for a stream",
            Self::WriteCounter(..) => "signal other processes",
            Self::WaitCounter(..) => "wait for an interprocess event",
            Self::WriteWord(..) => "write a value",
            Self::WaitWord(..) => "wait for a value",
            Self::Nothing => "nothing",
        }
    }

    /// Whether it can read or write the program's memory.
    #[inline(always)]
    pub fn touches_memory(&self) -> bool {
        use Command::{Call, Nothing, Signal, Wait, WaitCounter, WriteCounter};
        !matches!(self, Call(_) | Signal(_) | Wait(_) | WriteCounter(..) | WaitCounter(..) | Nothing)
    }

    /// Whether it, and so all before it, is done when it has been submitted.
    #[inline(always)]
    pub fn is_awaited(&self) -> bool {
        matches!(self, Self::Copy(_, Urgency::Finished) | Self::Fill(_, Urgency::Finished))
    }

    /// The same as a graph keeps it, if a graph can.
    ///
    /// # Safety
    /// As for [`crate::Queue::submit`].
    pub unsafe fn to_work(self) -> Option<Work> {
        Some(match self {
            Self::Launch { kernel, shape, arguments, member: None } => {
                // SAFETY: the caller's promise.
                let arguments = Arc::new(unsafe { Arguments::copy(kernel.parameters(), arguments) });
                Work::Kernel { kernel: kernel.clone(), shape, arguments }
            }
            Self::Copy(&transfer, _) => Work::Copy(transfer),
            Self::Fill(&fill, _) => Work::Fill(fill),
            Self::Call(function) => Work::Host(function.clone()),
            _ => return None,
        })
    }
}

impl Work {
    /// The command that queues it once.
    pub fn command(&self) -> Command<'_> {
        match self {
            Self::Kernel { kernel, shape, arguments } => {
                Command::Launch { kernel, shape: *shape, arguments: arguments.as_ptr(), member: None }
            }
            Self::Copy(transfer) => Command::Copy(transfer, Urgency::Queued),
            Self::Fill(fill) => Command::Fill(fill, Urgency::Queued),
            Self::Host(function) => Command::Call(function),
            Self::Nothing => Command::Nothing,
        }
    }
}
