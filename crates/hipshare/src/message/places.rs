//! How serde sees a tensor: as its place among the tensors of the message that this thread is writing or reading.

use std::cell::RefCell;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_bytes::ByteArray;

use crate::Tensor;

/// The type of the MessagePack extension whose four bytes are a tensor's place, with the highest first.
pub const TENSOR_EXTENSION: i8 = 1;
const OUTSIDE: &str =
    "a hipshare tensor is serialised only as a part of a hipshare::Message; see Tensor::to_bytes";

thread_local! {
    static TENSORS: RefCell<Option<Vec<Tensor>>> = const { RefCell::new(None) };
}

/// rmp-serde knows an extension by this name.
#[derive(Serialize, Deserialize)]
#[serde(rename = "_ExtStruct")]
struct Extension((i8, ByteArray<4>));

/// Runs `call` with these tensors, and gives them back with those that it has serialised.
pub(super) fn with_tensors<T>(tensors: Vec<Tensor>, call: impl FnOnce() -> T) -> (T, Vec<Tensor>) {
    /// The user's own code runs in `call`, and may panic or make another message.
    struct Restore(Option<Vec<Tensor>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            drop(TENSORS.replace(self.0.take()));
        }
    }
    let _restore = Restore(TENSORS.replace(Some(tensors)));
    (call(), TENSORS.take().unwrap_or_default())
}

/// It works only within [`Message::new`](crate::Message::new).
impl Serialize for Tensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let place = TENSORS.with_borrow_mut(|tensors| {
            let tensors = tensors.as_mut()?;
            tensors.push(self.clone());
            Some(tensors.len() as u32 - 1)
        });
        let place = place.ok_or_else(|| ser::Error::custom(OUTSIDE))?;
        Extension((TENSOR_EXTENSION, place.to_be_bytes().into())).serialize(serializer)
    }
}

/// It works only within [`Message::read`](crate::Message::read).
impl<'de> Deserialize<'de> for Tensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        TENSORS.with_borrow(Option::is_some).then_some(()).ok_or_else(|| de::Error::custom(OUTSIDE))?;
        let tensor = match Extension::deserialize(deserializer) {
            Ok(Extension((TENSOR_EXTENSION, place))) => TENSORS
                .with_borrow(|tensors| tensors.as_ref()?.get(u32::from_be_bytes(*place) as usize).cloned()),
            _ => None,
        };
        tensor.ok_or_else(|| de::Error::custom("it has another value where a tensor is wanted"))
    }
}
