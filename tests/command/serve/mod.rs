//! `hipshare serve`, with this process as the worker.

mod files;
mod folders;
mod limits;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use hipshare::TensorSet;

use crate::support::command_path;

const LONG: Duration = Duration::from_secs(60);

fn stored(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

struct Server(Child);

impl Server {
    /// Starts one that is named after its folder, and returns its first line.
    fn start(folder: &Path, files: &[&str]) -> (Self, String) {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = Command::new(command_path());
        command.arg("serve").args(files).arg("--name").arg(folder).current_dir(folder).stdin(Stdio::null());
        let server = Self(command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap());
        drop(command);
        (server, BufReader::new(reader).lines().next().unwrap().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What is served, or the message with which that is refused.
fn serve(folder: &Path, files: &[&str]) -> Result<TensorSet, String> {
    let (mut server, line) = Server::start(folder, files);
    if line.starts_with("serving") {
        return Ok(hipshare::attach(folder.to_str().unwrap(), LONG).unwrap());
    }
    assert!(line.starts_with("hipshare: error"), "{line}");
    assert_eq!(server.0.wait().unwrap().code(), Some(1));
    Err(line)
}

#[test]
fn release_ends_a_server_and_leaves_its_workers_their_weights() {
    let folder = tempfile::tempdir().unwrap();
    let header = r#"{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
    std::fs::write(folder.path().join("model.safetensors"), stored(header, &[7])).unwrap();
    let (mut server, _) = Server::start(folder.path(), &["."]);
    let set = hipshare::attach(folder.path().to_str().unwrap(), LONG).unwrap();
    let release = || Command::new(command_path()).arg("release").arg(folder.path()).output().unwrap();
    assert!(String::from_utf8(release().stdout).unwrap().ends_with("from 1 process\n"));
    assert!(server.0.wait().unwrap().success());
    assert_eq!(set.get("w").unwrap().to_vec(LONG).unwrap(), [7]);
    assert!(String::from_utf8(release().stderr).unwrap().contains("no process keeps or serves"));
}
