//! Published sets: named, read-only, versioned sets of tensors.
//!
//! Every holder of a version offers it at a socket whose name has the version in it. So the newest version
//! is known without an answer from anyone, and any holder of it can hand out its pools and its manifest.

mod manifest;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hipshare_ipc::link::Link;
use hipshare_os::Fd;
use hipshare_runtime::report::{self, Notice, WaitKind};
use hipshare_trace::{Shared, Way};
use manifest::{Contents, Entry};

use crate::clerk::{self, Booth};
use crate::error::Context;
use crate::names::{Name, is_live};
use crate::process::runtime;
use crate::wait::Deadline;
use crate::wire::{Kind, Writer};
use crate::{Pool, Result, Tensor};

const KIND: &str = "set";
/// How often in a row a version may vanish between being listed and being held.
const ATTEMPTS: usize = 64;

/// Of two versions that got the same number at the same moment, everyone prefers the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    number: u64,
    tie_breaker: u32,
}

impl Version {
    fn label(self) -> String {
        format!("{:x}-{:x}", self.number, self.tie_breaker)
    }

    fn parse(label: &str) -> Option<Self> {
        let (number, tie_breaker) = label.split_once('-')?;
        let number = u64::from_str_radix(number, 16).ok().filter(|&number| number < u64::MAX)?;
        Some(Self { number, tie_breaker: u32::from_str_radix(tie_breaker, 16).ok()? })
    }

    /// The newest version that a living process holds, and the sockets that may offer it.
    fn newest(name: &Name<'_>) -> Result<Option<(Self, Vec<String>)>> {
        let mut versions = BTreeMap::<_, Vec<_>>::new();
        for (label, socket) in name.sockets()? {
            Self::parse(&label)
                .into_iter()
                .for_each(|version| versions.entry(version).or_default().push(socket.clone()));
        }
        for (version, mut sockets) in versions.into_iter().rev() {
            while let Some(last) = sockets.last() {
                if is_live(last)? {
                    return Ok(Some((version, sockets)));
                }
                sockets.pop();
            }
        }
        Ok(None)
    }
}

/// One version of a published set: a map from names to read-only tensors.
///
/// While this, a clone or any tensor from it lives, the process holds the whole version and offers it to
/// newcomers. The name lasts until the last holder has dropped it or died.
#[derive(Clone)]
pub struct TensorSet(Arc<Held>);

struct Held {
    /// Dropped first, so that what is on offer is still held.
    booth: OnceLock<Booth>,
    _notice: Notice,
    name: String,
    version: Version,
    contents: Contents,
    /// Each entry's place, by its name.
    index: OnceLock<HashMap<Box<str>, usize>>,
}

/// Offers tensors to this user's processes, as the next version of the set `name`, which is any text.
///
/// It waits for the work on the tensors, and then the version appears whole. Nothing is copied, so do not
/// write them afterwards: publish new ones. Tensors that share a buffer share it in every reader too.
///
/// ```
/// use hipshare::{DType, Device, Pool};
/// # let (name, timeout) = (&format!("model {}", std::process::id()), std::time::Duration::from_secs(30));
///
/// let embedding = Pool::new(Device::new(0)?)?.zeros(DType::BF16, &[1000, 64])?;
/// let published = hipshare::publish(name, &[("wte", embedding.clone()), ("head", embedding)], timeout)?;
///
/// // In any process:
/// let weights = hipshare::attach(name, timeout)?;
/// let (wte, head) = (weights.get("wte").unwrap(), weights.get("head").unwrap());
/// assert!(wte.is_read_only() && wte.as_ptr() == head.as_ptr());
/// assert_eq!(weights.version(), published.version());
/// # Ok::<(), hipshare::Error>(())
/// ```
pub fn publish<N: AsRef<str>>(name: &str, tensors: &[(N, Tensor)], timeout: Duration) -> Result<TensorSet> {
    traced!("publish", [name], {
        runtime()?;
        let (known_as, deadline) = (Name::new(KIND, name)?, Deadline::after(timeout));
        let mut seen = HashSet::with_capacity(tensors.len());
        for (key, tensor) in tensors {
            ensure!(
                seen.insert(key.as_ref()),
                Invalid,
                "two tensors of the set are named {:?}",
                key.as_ref()
            );
            tensor.buffer.finish(false, deadline)?;
        }
        let contents = Contents::gather(name, tensors)?;
        let number = Version::newest(&known_as)?.map_or(1, |(version, _)| version.number + 1);
        let tie_breaker = u32::from_ne_bytes(hipshare_os::random().to("name a version")?);
        TensorSet::offer((name, &known_as), Version { number, tie_breaker }, contents, true)
    })
}

/// Holds the newest version of the set `name`, which it gets from any process that holds that.
///
/// It waits for the name to appear, and fails as [`NotFound`](crate::ErrorKind::NotFound) if it does not.
/// If every holder is stopped, it fails as [`Timeout`](crate::ErrorKind::Timeout), after at least a second.
pub fn attach(name: &str, timeout: Duration) -> Result<TensorSet> {
    traced!("attach", [name], {
        runtime()?;
        let (known_as, deadline) = (Name::new(KIND, name)?, Deadline::after(timeout));
        let (request, whom) = (Writer::new(Kind::Request).finish(), format!("a holder of the set {name:?}"));
        known_as.search((deadline, WaitKind::Set), || {
            for _ in 0..ATTEMPTS {
                let Some((version, sockets)) = Version::newest(&known_as)? else { break };
                let grant = clerk::ask(sockets.iter().map(String::as_str), &request, (deadline, &whom))?;
                if let Some(contents) =
                    grant.map_or(Ok(None), |grant| Contents::open(name, grant.descriptors))?
                {
                    return TensorSet::offer((name, &known_as), version, contents, false).map(Some);
                }
            }
            Ok(None)
        })
    })
}

impl TensorSet {
    fn offer(
        (name, known_as): (&str, &Name<'_>),
        version: Version,
        contents: Contents,
        published: bool,
    ) -> Result<Self> {
        let set = report::Set {
            name: name.into(),
            version: version.number,
            sockets: known_as.stem_for(&version.label()),
            published,
            tensors: contents.entries.len(),
            bytes: contents.buffers.iter().map(|buffer| buffer.size).sum(),
        };
        let _notice = runtime()?.post(move |report| report.sets.push(set.clone()));
        let held = Held {
            booth: OnceLock::new(),
            _notice,
            name: name.into(),
            version,
            contents,
            index: OnceLock::new(),
        };
        let held = Arc::new(held);
        let weak = Arc::downgrade(&held);
        let socket = known_as.socket(&version.label())?;
        let booth =
            Booth::open(&socket, move |link, _| weak.upgrade().map_or(Ok(()), |held| held.answer(link)))?;
        held.booth.get_or_init(|| booth);
        let way = if published { Way::Export } else { Way::Import };
        Shared::Named("set", name, &[version.number, version.tie_breaker.into()]).passed(way);
        Ok(Self(held))
    }

    /// The name that it was published under.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// One more than the newest version that any process held when this was published; 1 if none.
    pub fn version(&self) -> u64 {
        self.0.version.number
    }

    /// Whether no process holds a newer version.
    pub fn is_latest(&self) -> Result<bool> {
        runtime()?;
        Ok(Version::newest(&Name::new(KIND, self.name())?)?
            .is_none_or(|(newest, _)| newest <= self.0.version))
    }

    /// How many tensors it has.
    pub fn len(&self) -> usize {
        self.0.contents.entries.len()
    }

    /// Whether it has no tensor.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The names of its tensors, in the publisher's order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.contents.entries.iter().map(|entry| &*entry.name)
    }

    /// The tensor with this name.
    pub fn get(&self, name: &str) -> Option<Tensor> {
        let index = self.0.index.get_or_init(|| self.names().map(Box::from).zip(0..).collect());
        index.get(name).map(|&place| self.tensor(&self.0.contents.entries[place]))
    }

    /// Each name with its tensor, in the publisher's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, Tensor)> {
        self.0.contents.entries.iter().map(|entry| (&*entry.name, self.tensor(entry)))
    }

    fn tensor(&self, entry: &Entry) -> Tensor {
        let mut buffer = self.0.contents.buffers[entry.buffer].clone();
        buffer.set = Some(self.0.clone());
        Tensor { buffer, layout: entry.layout.clone() }
    }
}

impl Held {
    fn answer(&self, link: &Link) -> Result<()> {
        let pools = self.contents.pools.iter().map(Pool::descriptor).collect::<Result<Vec<_>>>()?;
        let descriptors: Vec<_> = pools.iter().chain([&self.contents.file]).map(Fd::as_fd).collect();
        clerk::grant(link, [0; 2], &descriptors)
    }
}

impl fmt::Debug for TensorSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "TensorSet {{ {:?}, version {}, {} tensors }}", self.name(), self.version(), self.len())
    }
}
