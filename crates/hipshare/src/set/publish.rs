//! Making a new version.

use std::collections::HashSet;
use std::time::Duration;

use serde::Serialize;

use super::manifest::Contents;
use super::{KIND, TensorSet, holder_of, spare};
use crate::buffer::finish_writes;
use crate::bulk::Copies;
use crate::joined::JoinedName;
use crate::snapshot::{Destination, Elements, snapshot};
use crate::wait::{self, Deadline};
use crate::{Result, Tensor};

/// MessagePack's map with no entries.
const NO_METADATA: &[u8] = &[0x80];

/// The settings of [`publish_with`].
#[derive(Clone, Debug, Default)]
pub struct PublishOptions {
    in_place: bool,
    metadata: Option<Vec<u8>>,
}

impl PublishOptions {
    /// Copies nothing, as [`publish_in_place`].
    #[must_use]
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    /// What [`TensorSet::metadata`] gives; an empty map by default. Python reads a struct or a map as a `dict`.
    pub fn metadata(self, metadata: &impl Serialize) -> Result<Self> {
        let encoded = rmp_serde::to_vec_named(metadata)
            .map_err(|error| error!(Invalid, "cannot encode a set's metadata: {error}"))?;
        Ok(Self { metadata: Some(encoded), ..self })
    }
}

/// Offers a snapshot of tensors to this user's processes, as the next version of the set `name`, which is any
/// text.
///
/// It waits for the work on the tensors and copies them, and then the version appears whole and never changes.
/// Tensors that overlap do so in every reader too. If other processes have the name and all of them are
/// stopped, it fails as [`Timeout`](crate::ErrorKind::Timeout), after at least a second.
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
    publish_with(name, tensors, PublishOptions::default(), timeout)
}

/// [`publish`] with no copy: readers get the tensors' own memory, so do not write them afterwards.
pub fn publish_in_place<N: AsRef<str>>(
    name: &str,
    tensors: &[(N, Tensor)],
    timeout: Duration,
) -> Result<TensorSet> {
    publish_with(name, tensors, PublishOptions::default().in_place(), timeout)
}

/// [`publish`] with other settings than the default ones.
pub fn publish_with<N: AsRef<str>>(
    name: &str,
    tensors: &[(N, Tensor)],
    options: PublishOptions,
    timeout: Duration,
) -> Result<TensorSet> {
    if options.in_place {
        return publish_snapshot(name, tensors, &mut Copies::default(), &options, timeout);
    }
    let (keys, deadline) = (keys_of(tensors)?, Deadline::after(timeout));
    let sources: Vec<_> = tensors.iter().map(|(_, tensor)| Elements::of(tensor)).collect();
    // SAFETY: each source has its tensor.
    let mut taken = unsafe { snapshot(&sources, Destination { device: None, protected: true }, timeout)? };
    let named: Vec<_> = keys.into_iter().zip(taken.tensors.iter().cloned()).collect();
    publish_snapshot(name, &named, &mut taken.copies, &options, deadline.left())
}

/// [`publish_in_place`] for tensors that `copies` may still be writing. It prepares the version meanwhile.
pub fn publish_snapshot<N: AsRef<str>>(
    name: &str,
    tensors: &[(N, Tensor)],
    copies: &mut Copies,
    options: &PublishOptions,
    timeout: Duration,
) -> Result<TensorSet> {
    traced!("publish", [name], {
        let (known_as, keys, deadline) =
            (wait::name(KIND, name)?, keys_of(tensors)?, Deadline::after(timeout));
        let values: Vec<_> = tensors.iter().map(|(_, tensor)| tensor).collect();
        let (contents, joined) = wait::interruptible(|| {
            finish_writes(values.iter().copied(), deadline)?;
            let metadata = options.metadata.as_deref().unwrap_or(NO_METADATA);
            let contents = Contents::gather(name, keys.into_iter().zip(values), metadata)?;
            let joined = JoinedName::create(&known_as, (deadline, &holder_of(name)))?;
            copies.finish().map(|()| (contents, joined))
        })?;
        let version = joined.record.next_version()?;
        let set = TensorSet::hold(name, joined, version, contents, true)?;
        // The version has appeared, and this only saves time.
        let _ = spare::keep_for_successor(&set);
        Ok(set)
    })
}

/// The wait of [`publish_in_place`] for the work on the tensors, for a caller that gives it another timeout.
pub fn await_writes(tensors: &[Tensor], timeout: Duration) -> Result<()> {
    traced!("await_writes", [], finish_writes(tensors, Deadline::after(timeout)))
}

/// Waits for the work on copies that the caller has made, and maps them as a snapshot is: so that even the publisher
/// cannot write them.
pub fn protect(copies: &[Tensor], timeout: Duration) -> Result<Vec<Tensor>> {
    traced!("protect", [], {
        finish_writes(copies, Deadline::after(timeout))?;
        let protect =
            |copy: &Tensor| Ok(Tensor { buffer: copy.buffer.protected()?, layout: copy.layout.clone() });
        copies.iter().map(protect).collect::<Result<Vec<_>>>()
    })
}

fn keys_of<N: AsRef<str>>(tensors: &[(N, Tensor)]) -> Result<Vec<&str>> {
    let keys: Vec<_> = tensors.iter().map(|(key, _)| key.as_ref()).collect();
    let mut seen = HashSet::with_capacity(keys.len());
    for key in &keys {
        ensure!(seen.insert(key), Invalid, "two tensors of the set are named {key:?}");
    }
    Ok(keys)
}
