//! `hipshare release`: ends the processes that only hold a model for others.

use std::time::Duration;

use hipshare_compiler::{Error, Result};

use crate::refused;

/// How long they have to let go.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn main(name: &str) -> Result<()> {
    match hipshare::binding::release(name, PATIENCE).map_err(refused)? {
        0 => Err(Error::Refused(format!(
            "no process keeps or serves {name:?}; `hipshare ps` shows who holds what, with the same HIPSHARE_DIR"
        ))),
        count => crate::show(&format!("released {name:?} from {}\n", crate::counted(count, "process"))),
    }
}
