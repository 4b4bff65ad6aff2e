//! A name's record: the shared memory that numbers its versions, and shows who holds each.
//!
//! All of a name's holders have the same record, listening socket and attachments, and any of them hands
//! those to a newcomer. So the record lasts exactly as long as the name can be found.
//!
//! A seat is a lock on the record's file, which the kernel drops when its process dies. The byte that it locks
//! says what [`Role`] the process has, at which version, and at which socket it answers.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hipshare_os::sync::Waker;
use hipshare_os::{Context, Fd, Mapping, fail_point, fork, memfd, sabotaged};

use crate::link::Listener;
use crate::{
    Claim, Deadline, Error, Kind, Name, Question, Reply, Result, Service, Successor, Whom, byte_lock,
};

/// Its words: the highest version ever given, the highest that has been published, a random number, and
/// one to sleep on.
const GIVEN: usize = 0;
const PUBLISHED: usize = 1;
const ID: usize = 2;
const CHANGES: usize = 3;
const SIZE: usize = 32;
const ACTION: &str = "use a name's record";

/// What a process does with a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It holds it, and offers it to others.
    Holder,
    /// It has taken it in, and wants the next. Version 0 stands for none.
    Follower,
    /// It makes one, while others wait. See [`NameRecord::take_turn`].
    Builder,
}

impl Role {
    /// The bytes that stand for this role at these versions.
    fn seats(self, versions: Range<u64>) -> Range<u64> {
        let byte = |version| (self as u64 * NameRecord::VERSIONS + version) << NameRecord::HOLDER_BITS;
        byte(versions.start)..byte(versions.end)
    }
}

/// Descriptors that a name's creator adds to its record, for all holders to have.
pub type Attachments = Vec<Arc<Fd>>;

/// This process's share in a name.
#[derive(Debug)]
pub struct NameRecord {
    _service: Service,
    shared: Arc<Shared>,
    latest: Latest,
}

#[derive(Debug)]
struct Shared {
    file: Fd,
    claim: Claim,
    attachments: Attachments,
}

impl Shared {
    /// What a newcomer gets.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let flag = self.claim.flag.as_ref().map(Fd::as_fd);
        let attachments = self.attachments.iter().map(AsFd::as_fd);
        [self.file.as_fd(), self.claim.listener.as_fd()].into_iter().chain(attachments).chain(flag).collect()
    }

    fn answer(&self) -> Vec<u8> {
        Kind::JoinAnswer.encode(&self.attachments.len())
    }
}

/// A share in a name for a child that is about to be forked.
#[derive(Debug)]
pub struct PassedRecord {
    socket: String,
    descriptors: Vec<OwnedFd>,
    attached: usize,
}

impl PassedRecord {
    /// Call it in the child.
    pub fn inherit(self) -> Result<NameRecord> {
        let adopt = |descriptor| Fd::adopt(descriptor, &fork::exclude()).to(ACTION);
        NameRecord::adopt(
            &self.socket,
            self.attached,
            self.descriptors.into_iter().map(adopt).collect::<std::result::Result<_, _>>()?,
        )
    }
}

/// Tells which version is the latest. It keeps no name alive, and works in a forked child.
#[derive(Clone, Debug)]
pub struct Latest(Arc<Mapping>);

impl Latest {
    /// The highest version that has been published, whether or not anyone still holds it.
    pub fn version(&self) -> u64 {
        self.word(PUBLISHED).load(SeqCst)
    }

    /// Tells this record from earlier and later ones of the same name.
    pub fn record_id(&self) -> u64 {
        self.word(ID).load(SeqCst)
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        &self.0.words()[index]
    }
}

/// Says that this process has a role, until it is dropped or the process dies.
#[derive(Debug)]
pub struct VersionSeat {
    lock: Option<Mapping>,
    record: Latest,
}

impl Drop for VersionSeat {
    fn drop(&mut self) {
        self.lock = None;
        self.record.0.waker(CHANGES).wake();
    }
}

impl NameRecord {
    /// Holders are known by numbers of this many bits.
    pub const HOLDER_BITS: u32 = 24;
    /// Versions are below this.
    pub const VERSIONS: u64 = 1 << (61 - Self::HOLDER_BITS);

    /// Gets the record from any of the name's holders. `None` if it has none. `waiting` is called before each
    /// sleep once the answer is slow.
    pub fn join(
        name: &Name,
        (deadline, described): (Deadline, &str),
        waiting: &mut dyn FnMut(),
    ) -> Result<Option<Self>> {
        let request = &Kind::JoinRequest.encode(&());
        // A shared socket shows only who made it, and not who listens now.
        let waiting = &mut |_| waiting();
        let mut question = Question { request, whom: Whom::Holders, deadline, described, waiting };
        let answer = match question.ask(name.sockets()) {
            Err(Error::Unreachable | Error::OtherUser(_) | Error::Stale) => return Ok(None),
            answer => answer?,
        };
        let attached = Kind::JoinAnswer.decode(&answer.message)?;
        fail_point("record.received");
        Self::adopt(&answer.from, attached, answer.descriptors).map(Some)
    }

    fn adopt(socket: &str, attached: usize, descriptors: Vec<Fd>) -> Result<Self> {
        let mut descriptors = descriptors.into_iter();
        let (file, listener) =
            descriptors.next().zip(descriptors.next()).ok_or(Kind::JoinAnswer.malformed())?;
        let attachments = descriptors.by_ref().take(attached).map(Arc::new).collect();
        let claim = Claim { listener: Listener::adopt(listener, socket)?.into(), flag: descriptors.next() };
        Self::serve(Shared { file, claim, attachments })
    }

    /// Call it just before a fork.
    pub fn pass(&self) -> Result<PassedRecord> {
        let pass = |descriptor| Fd::duplicate(descriptor).and_then(|copy| copy.give_away()).to(ACTION);
        let descriptors =
            self.shared.descriptors().into_iter().map(pass).collect::<std::result::Result<_, _>>()?;
        let socket = self.shared.claim.listener.name().into();
        Ok(PassedRecord { socket, descriptors, attached: self.attachments().len() })
    }

    /// Leaves a [`Successor`] that hands the record out, until a word of this inheritable mapping has reached a
    /// value. This process must then exit.
    pub fn leave_successor(
        &self,
        words: &Mapping,
        awaited: (usize, u64),
        longest_life: Duration,
    ) -> Result<()> {
        let successor = Successor {
            listener: &self.shared.claim.listener,
            requests: vec![(Kind::JoinRequest.encode(&()), self.shared.descriptors())],
            answer: self.shared.answer(),
            kept: Vec::new(),
            words,
            awaited: vec![awaited],
            longest_life,
        };
        successor.start()
    }

    /// [`Self::join`], or else a new record with what `attach` makes.
    pub fn join_or_create(
        name: &Name,
        (deadline, described): (Deadline, &str),
        waiting: &mut dyn FnMut(),
        attach: fn() -> Result<Attachments>,
    ) -> Result<Self> {
        loop {
            if let Some(record) = Self::join(name, (deadline, described), waiting)? {
                return Ok(record);
            }
            if let Some((listener, flag)) = name.elect(deadline)? {
                fail_point("record.elected");
                let claim = Claim { listener: listener.shared().into(), flag };
                let (file, id) = (
                    memfd::create("hipshare-name", SIZE).to(ACTION)?,
                    hipshare_os::random::<8>().to(ACTION)?,
                );
                rustix::io::pwrite(&file, &id, (ID * id.len()) as u64).to(ACTION)?;
                return Self::serve(Shared { file, claim, attachments: attach()? });
            }
            deadline.check(described)?;
        }
    }

    fn serve(shared: Shared) -> Result<Self> {
        if memfd::sealed_size(&shared.file) != Some(SIZE) {
            return Err(Kind::JoinAnswer.malformed());
        }
        let latest = Latest(Arc::new(Mapping::inheritable(&shared.file, SIZE).to(ACTION)?));
        let shared = Arc::new(shared);
        let weak = Arc::downgrade(&shared);
        let _service = Service::start(shared.claim.listener.clone(), move |request| {
            Kind::JoinRequest.decode::<()>(request.message)?;
            let shared = weak.upgrade().ok_or(Error::Stale)?;
            let send = || request.link.send(&shared.answer(), &shared.descriptors());
            shared.claim.listener.while_open(send).map(|_| Reply::Sent)
        })?;
        Ok(Self { _service, shared, latest })
    }

    /// What its creator attached.
    pub fn attachments(&self) -> &[Arc<Fd>] {
        &self.shared.attachments
    }

    /// What tells the latest version from now on.
    pub fn latest(&self) -> Latest {
        self.latest.clone()
    }

    /// A number for a new version, above all that were given before.
    pub fn next_version(&self) -> Result<u64> {
        if sabotaged("number-from-the-living") {
            return Ok(self.newest()?.unwrap_or(0) + 1);
        }
        let version = self.latest.word(GIVEN).fetch_add(1, SeqCst).wrapping_add(1);
        fail_point("record.numbered");
        Some(version)
            .filter(|version| (1..Self::VERSIONS).contains(version))
            .ok_or(Kind::JoinAnswer.malformed())
    }

    /// Makes a version the latest, unless there is a higher one.
    pub fn announce(&self, version: u64) {
        self.latest.word(PUBLISHED).fetch_max(version, SeqCst);
        self.changes().wake();
    }

    /// Wakes its sleepers when a version is announced, and when a seat is taken or dropped. A death wakes nobody.
    pub fn changes(&self) -> Waker<'_> {
        self.latest.0.waker(CHANGES)
    }

    /// Shows that the process with the number `holder` has a role at a version, which this announces.
    pub fn sit(&self, role: Role, version: u64, holder: u32) -> Result<VersionSeat> {
        let seat = self.sit_through(&self.reopen()?, role, version, holder)?;
        fail_point("record.seated");
        self.announce(version);
        Ok(seat)
    }

    /// Makes `holder` the name's one builder, at version 1. `None` while another is.
    pub fn take_turn(&self, holder: u32) -> Result<Option<VersionSeat>> {
        let own = self.reopen()?;
        if !byte_lock::take_alone(&own, Role::Builder.seats(0..1).start).to(ACTION)? {
            return Ok(None);
        }
        self.sit_through(&own, Role::Builder, 1, holder).map(Some)
    }

    /// An open file of the record that has no lock yet.
    fn reopen(&self) -> Result<Fd> {
        Ok(Fd::reopen(&self.shared.file).to("reopen a name's record through /proc, which must be mounted")?)
    }

    fn sit_through(&self, own: &Fd, role: Role, version: u64, holder: u32) -> Result<VersionSeat> {
        if version >= Self::VERSIONS {
            return Err(Kind::JoinAnswer.malformed());
        }
        byte_lock::take_shared(own, role.seats(version..version).start + u64::from(holder)).to(ACTION)?;
        Ok(VersionSeat { lock: Some(Mapping::shared(own, 1).to(ACTION)?), record: self.latest() })
    }

    /// A version that was held during this call, and is no older than any that was held throughout.
    pub fn newest(&self) -> Result<Option<u64>> {
        let mut newest = None;
        while let Some(byte) = self.find(Role::Holder.seats(newest.unwrap_or(0) + 1..Self::VERSIONS))? {
            newest = Some(byte >> Self::HOLDER_BITS);
        }
        Ok(newest)
    }

    /// The holders of a version, running or stopped. Each is looked for when it is wanted.
    pub fn holders(&self, version: u64) -> impl Iterator<Item = Result<u32>> {
        self.seated(Role::Holder, version..version + 1)
    }

    /// The same for any role, once for each version at which a process has it.
    pub fn seated(&self, role: Role, versions: Range<u64>) -> impl Iterator<Item = Result<u32>> {
        let mut unsearched = vec![role.seats(versions)];
        std::iter::from_fn(move || {
            while let Some(bytes) = unsearched.pop() {
                match self.find(bytes.clone()) {
                    Ok(None) => {}
                    Err(error) => return Some(Err(error)),
                    Ok(Some(byte)) => {
                        // The lower bytes first, so that one who moves to a higher version is not missed.
                        unsearched.extend([byte + 1..bytes.end, bytes.start..byte]);
                        return Some(Ok((byte % (1 << Self::HOLDER_BITS)) as u32));
                    }
                }
            }
            None
        })
    }

    fn find(&self, bytes: Range<u64>) -> Result<Option<u64>> {
        if bytes.is_empty() {
            return Ok(None);
        }
        Ok(byte_lock::find(&self.shared.file, bytes).to(ACTION)?)
    }
}
