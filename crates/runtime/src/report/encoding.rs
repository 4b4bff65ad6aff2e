//! A report as bytes: MessagePack, with the names of its fields.

use super::{Report, VERSION};

impl Report {
    pub(super) fn encode(&self) -> Vec<u8> {
        rmp_serde::to_vec_named(self).unwrap_or_default()
    }

    /// Reads what a runtime sent, or says why it cannot.
    pub fn decode(answer: &[u8]) -> Result<Self, String> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |error| format!("its answer is cut off or damaged: {error}");
        match rmp_serde::from_slice::<Versioned>(answer).map_err(damaged)?.version {
            VERSION => rmp_serde::from_slice(answer).map_err(damaged),
            theirs => Err(format!(
                "its answer has format version {theirs} and this command reads version {VERSION}; use the \
                 command of its hipshare release"
            )),
        }
    }
}
