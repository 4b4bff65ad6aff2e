//! Tables with a fast, fixed hash. Their keys are this process's own numbers.

use foldhash::fast::FixedState;

pub(crate) type Map<K, V> = std::collections::HashMap<K, V, FixedState>;
/// Keeps the order of insertion, and removes in constant time.
pub(crate) type OrderedSet<T> = hashlink::LinkedHashSet<T, FixedState>;
