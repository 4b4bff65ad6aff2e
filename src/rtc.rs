//! `hipshare rtc`: what hiprtc runs to compile or link. It is no command for people.

use std::path::PathBuf;
use std::process::Command;

use hipshare_code::protocol::VERSION;
use hipshare_compiler::{Error, Installation, Result, rtc};

use crate::bundle;

/// It runs itself again, with a `scratch` folder, to do the work.
pub fn main(version: u32, scratch: Option<PathBuf>) -> Result<()> {
    if version != VERSION {
        return Err(Error::Refused(format!(
            "the request has format {version}, and this release knows {VERSION}"
        )));
    }
    let Some(root) = scratch else {
        let mut worker = Command::new("/proc/self/exe");
        worker.args(["rtc", &VERSION.to_string()]);
        return rtc::supervise(worker);
    };
    // With headers of its own, the result depends on no data folder.
    bundle::headers().try_for_each(|header| header.install(&root))?;
    rtc::work(&root, &Installation { root: root.clone(), temporary: true })
}
