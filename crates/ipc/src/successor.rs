//! A small process that answers at one of our sockets after we have exited, for as long as it is wanted.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use hipshare_os::{Context, Mapping, remnant};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::AtFlags;
use rustix::net::RecvFlags;

use crate::folder::Folder;
use crate::link::{LONGEST_MESSAGE, Listener, PREFIX};
use crate::message::Refusal;
use crate::{Error, Result, socket};

const NAME: &CStr = c"hipshare-pins";
/// The time between its looks at whether it is still wanted.
const NAP: Duration = Duration::from_millis(20);
/// How many visitors may be connected and silent.
const MOST_VISITS: usize = 16;

/// All that a successor does. It has no thread, allocator or lock, so everything is made beforehand.
pub struct Successor<'a> {
    pub listener: &'a Listener,
    /// Each request that it serves, and the descriptors that go with the answer.
    pub requests: Vec<(Vec<u8>, Vec<BorrowedFd<'a>>)>,
    pub answer: Vec<u8>,
    /// Descriptors that only have to stay open.
    pub kept: Vec<BorrowedFd<'a>>,
    /// It is wanted until each listed word of this inheritable mapping has reached its value.
    pub words: &'a Mapping,
    pub awaited: Vec<(usize, u64)>,
    pub longest_life: Duration,
}

impl Successor<'_> {
    /// Starts the successor. This process must exit without dropping the listener.
    pub fn start(&self) -> Result<()> {
        let refusal = Refusal::write(&Error::Unreachable);
        let file = CString::new(format!("{PREFIX}{}", self.listener.name())).unwrap_or_default();
        // A socket that others may listen on is left for whoever finds it dead.
        let folder = Folder::get()?.map(Folder::as_fd).filter(|_| !self.listener.is_shared);
        let (listener, words) = (self.listener.as_fd(), self.words.words());

        let sent = self.requests.iter().flat_map(|(_, descriptors)| descriptors);
        let descriptors = sent.chain(&self.kept).chain(&folder).chain([&listener]);
        let mut memory = vec![
            remnant::bytes_of(&self.requests),
            remnant::bytes_of(&self.answer),
            remnant::bytes_of(&self.awaited),
            remnant::bytes_of(&refusal),
            remnant::bytes_of(file.as_bytes_with_nul()),
            remnant::bytes_of(words),
        ];
        for (request, descriptors) in &self.requests {
            memory.extend([remnant::bytes_of(request), remnant::bytes_of(descriptors)]);
        }
        let serve = || {
            let end = hipshare_os::now()
                .saturating_add(self.longest_life.as_nanos().try_into().unwrap_or(u64::MAX));
            let mut awaited = &self.awaited[..];
            let (mut visits, mut count) = ([const { None::<OwnedFd> }; MOST_VISITS], 0);
            while !awaited.is_empty() && hipshare_os::now() < end {
                let mut polled: [_; MOST_VISITS + 1] = std::array::from_fn(|place| {
                    let visit = visits.get(place).and_then(Option::as_ref);
                    PollFd::from_borrowed_fd(visit.map_or(listener, OwnedFd::as_fd), PollFlags::IN)
                });
                let _ = poll(&mut polled, Timespec::try_from(NAP).ok().as_ref());
                if let Ok(visit) = rustix::net::accept_with(listener, socket::FLAGS)
                    && socket::peer(&visit).is_ok_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
                {
                    visits[count % MOST_VISITS] = Some(visit);
                    count += 1;
                }
                for visit in &mut visits {
                    visit.take_if(|visit| self.answer(visit, &refusal));
                }
                let is_reached = |&&(index, value): &&(usize, u64)| words[index].load(Acquire) >= value;
                awaited = &awaited[awaited.iter().take_while(is_reached).count()..];
            }
            if let Some(folder) = folder {
                let _ = rustix::fs::unlinkat(folder, &*file, AtFlags::empty());
            }
        };
        let descriptors = descriptors.map(AsRawFd::as_raw_fd).collect();
        // SAFETY: `serve` takes no lock and allocates nothing, and uses only what is listed and the stack.
        Ok(unsafe { remnant::spawn(NAME, descriptors, memory, serve) }.to("start a process")?)
    }

    /// Reaps those that have ended, if this process has adopted any, as the first of a container does.
    /// True if others are still running.
    pub fn reap_all() -> bool {
        remnant::reap(NAME)
    }

    /// False if the request has yet to come.
    fn answer(&self, visit: &OwnedFd, refusal: &[u8]) -> bool {
        let mut bytes = [0; LONGEST_MESSAGE];
        let asked = match socket::receive_bytes(visit, &mut bytes, RecvFlags::empty()) {
            Ok(asked) => asked,
            Err(error) => return error != rustix::io::Errno::AGAIN,
        };
        let _ = match self.requests.iter().find(|(request, _)| request == asked) {
            Some((_, descriptors)) => socket::send(visit, &self.answer, descriptors),
            None => socket::send(visit, refusal, &[]),
        };
        true
    }
}
