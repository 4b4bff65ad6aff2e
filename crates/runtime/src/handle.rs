//! Typed, generational handles: a stale one, or one of another kind, names nothing.

use std::marker::PhantomData;

use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::{Code, Error, Result};

/// A kind of handle.
pub(crate) trait Handle: Copy + From<u64> + Into<u64> {
    /// Sets this kind's handles apart from every other kind's, from null and from real addresses.
    const TAG: u8;
    /// The kind, as messages name it.
    const NOUN: &'static str;
    /// What HIP returns for a handle that names nothing.
    const UNKNOWN: Code;

    /// The error for a handle that names nothing.
    #[cold]
    fn unknown(handle: u64) -> Error {
        let noun = Self::NOUN;
        let cause = match (handle >> 56) as u8 {
            _ if handle == 0 => format!("the {noun} is null"),
            tag if tag == Self::TAG => format!("the {noun} {handle:#x} has been destroyed"),
            _ => format!("{handle:#x} is no {noun}"),
        };
        Error::new(Self::UNKNOWN, format_args!("{cause}; pass a live {noun} that this process made"))
    }
}

/// Declares the handle types: the bits that C code holds.
macro_rules! handles {
    ($($name:ident = $tag:literal, $noun:literal, $unknown:ident;)*) => {$(
        #[doc = concat!("Names one ", $noun, ".")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub u64);

        impl From<u64> for $name {
            fn from(bits: u64) -> Self {
                Self(bits)
            }
        }

        impl From<$name> for u64 {
            fn from(handle: $name) -> Self {
                handle.0
            }
        }

        impl Handle for $name {
            const TAG: u8 = $tag;
            const NOUN: &'static str = $noun;
            const UNKNOWN: Code = Code::$unknown;
        }
    )*};
}

handles! {
    StreamHandle = 0x51, "stream", ContextIsDestroyed;
    PoolHandle = 0x52, "pool", InvalidValue;
    PhysicalHandle = 0x53, "memory handle", InvalidValue;
    EventHandle = 0x54, "event", InvalidHandle;
    GraphHandle = 0x55, "graph", InvalidValue;
    ExecHandle = 0x56, "executable graph", InvalidValue;
    NodeHandle = 0x5a, "graph node", InvalidValue;
    ObjectHandle = 0x5b, "user object", InvalidValue;
    ModuleHandle = 0x5c, "module", NotFound;
    FunctionHandle = 0x5d, "function", InvalidHandle;
}

/// Objects of type `T`, named by handles of type `H`.
pub(crate) struct Table<H, T>(SlotMap<DefaultKey, T>, PhantomData<H>);

impl<H, T> Default for Table<H, T> {
    fn default() -> Self {
        Self(SlotMap::new(), PhantomData)
    }
}

impl<H: Handle, T> Table<H, T> {
    const MARK: u64 = (H::TAG as u64) << 56;

    fn handle(key: DefaultKey) -> H {
        H::from(key.data().as_ffi() ^ Self::MARK)
    }

    #[inline]
    fn key(handle: H) -> DefaultKey {
        KeyData::from_ffi(handle.into() ^ Self::MARK).into()
    }

    pub(crate) fn insert(&mut self, object: T) -> H {
        Self::handle(self.0.insert(object))
    }

    #[inline]
    pub(crate) fn get(&self, handle: H) -> Result<&T> {
        self.0.get(Self::key(handle)).ok_or_else(|| H::unknown(handle.into()))
    }

    pub(crate) fn contains(&self, handle: H) -> bool {
        self.0.contains_key(Self::key(handle))
    }

    pub(crate) fn get_mut(&mut self, handle: H) -> Result<&mut T> {
        self.0.get_mut(Self::key(handle)).ok_or_else(|| H::unknown(handle.into()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (H, &T)> {
        self.0.iter().map(|(key, object)| (Self::handle(key), object))
    }

    /// The handles of the chosen objects.
    pub(crate) fn select(&self, chosen: impl Fn(&T) -> bool) -> Vec<H> {
        self.iter().filter(|(_, object)| chosen(object)).map(|(handle, _)| handle).collect()
    }

    pub(crate) fn remove(&mut self, handle: H) -> Result<T> {
        self.0.remove(Self::key(handle)).ok_or_else(|| H::unknown(handle.into()))
    }
}
