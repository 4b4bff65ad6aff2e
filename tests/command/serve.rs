//! `hipshare serve`, with this process as the worker.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use hipshare::DType;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::command_path;

const LONG: Duration = Duration::from_secs(60);
const FIRST: &str = r#"{"__metadata__": {"format": "pt", "head": "embedding"},
  "bias": {"dtype": "F8_E4M3", "shape": [3], "data_offsets": [0, 3]},
  "embedding": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [3, 11]}}"#;
const SECOND: &str = r#"{"large": {"dtype": "U8", "shape": [9000000], "data_offsets": [0, 9000000]},
  "none": {"dtype": "F32", "shape": [0, 4], "data_offsets": [0, 0]}}"#;
const INDEX: &str = r#"{"weight_map": {"bias": "m-1-of-2.safetensors", "large": "m-2-of-2.safetensors"}}"#;

fn data(size: usize) -> Vec<u8> {
    (0..size).map(|index| (index % 251) as u8).collect()
}

fn file(header: &str, size: usize) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data(size)].concat()
}

fn model() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m-1-of-2.safetensors"), file(FIRST, 11)).unwrap();
    fs::write(folder.path().join("m-2-of-2.safetensors"), file(SECOND, 9_000_000)).unwrap();
    fs::write(folder.path().join("m.safetensors.index.json"), format!("\u{feff}{INDEX}")).unwrap();
    folder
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

#[test]
fn a_sharded_model_is_served_and_outlives_its_server() {
    let folder = model();
    let shards = ["m-2-of-2.safetensors", "m-1-of-2.safetensors", "./m-1-of-2.safetensors"];
    for files in [&["."][..], &["m.safetensors.index.json"], &shards] {
        let (mut server, line) = Server::start(folder.path(), files);
        assert!(line.contains("5 tensors, 8.6 MiB"), "{line}");
        let set = hipshare::attach(folder.path().to_str().unwrap(), LONG).unwrap();
        kill_process(Pid::from_child(&server.0), Signal::TERM).unwrap();
        assert!(server.0.wait().unwrap().success());
        let [embedding, head, large, none] =
            ["embedding", "head", "large", "none"].map(|name| set.get(name).unwrap());
        assert_eq!(
            (embedding.dtype(), embedding.shape(), none.shape()),
            (DType::BF16, &[2, 2][..], &[0, 4][..])
        );
        assert_eq!((embedding.as_ptr(), embedding.as_ptr().addr() % 256), (head.as_ptr(), 0));
        assert_eq!(embedding.to_vec(LONG).unwrap(), data(11)[3..]);
        assert!(large.to_vec(LONG).unwrap() == data(9_000_000));
    }
}

#[test]
fn an_index_may_be_utf_16() {
    let folder = model();
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let index: Vec<u8> = format!("\u{feff}{INDEX}").encode_utf16().flat_map(order).collect();
        fs::write(folder.path().join("wide.json"), index).unwrap();
        let (_server, line) = Server::start(folder.path(), &["wide.json"]);
        assert!(line.contains("5 tensors"), "{line}");
    }
}

#[test]
fn what_a_header_has_besides_tensors_is_passed_over() {
    let folder = model();
    let header =
        FIRST.replace(r#""pt""#, r#""pt", "step": 7"#).replace(r#""shape""#, r#""note": [], "shape""#);
    fs::write(folder.path().join("odd"), file(&header, 11)).unwrap();
    let (_server, line) = Server::start(folder.path(), &["odd"]);
    assert!(line.contains("3 tensors"), "{line}");
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    let folder = model();
    let refuses = |files: &[&str], cause: &str| {
        let (mut server, line) = Server::start(folder.path(), files);
        assert!(line.starts_with("hipshare: error") && line.contains(cause), "{cause}: {line}");
        assert_eq!(server.0.wait().unwrap().code(), Some(1));
    };
    let changed = |from, to| file(&FIRST.replace(from, to), 11);
    let index = |from, to| INDEX.replace(from, to).into_bytes();
    for (name, bytes, cause) in [
        ("bad", vec![], "cut off: it has only 0 bytes"),
        ("bad", file(FIRST, 11)[..40].into(), "its header alone"),
        ("bad", file(FIRST, 10), "its tensors need"),
        ("bad", file(FIRST, 13), "2 bytes that belong to no tensor"),
        ("bad", b"version https://git-lfs".into(), "Git LFS pointer"),
        ("bad", vec![0xff; 100], "not a safetensors file"),
        ("bad", changed("]}}", "]}"), "not a JSON object"),
        ("bad", changed("BF16", "F4"), "dtype \"F4\""),
        ("bad", changed("BF16", "Q4"), "dtype \"Q4\""),
        ("bad", changed("dtype", "type"), "has no dtype"),
        ("bad", changed("[3, 11]", "[3, 11, 11]"), "as its data_offsets"),
        ("bad", changed("[3, 11]", "[4, 12]"), "after a gap"),
        ("bad", changed("[2, 2]", "[2, -2]"), "whole numbers as its shape"),
        ("bad", changed("[2, 2]", "[2, 3]"), "takes 12 bytes"),
        ("bad", changed("[2, 2]", "[4294967296, 4294967296]"), "larger than any memory"),
        ("bad", changed("[3, 11]", "[2, 10]"), "overlaps"),
        ("bad.json", INDEX[..30].into(), "cut off"),
        ("bad.json", b"{\"caf\xe9\": 1}".into(), "not UTF-8"),
        ("bad.json", index("weight_map", "layers"), "no weight_map"),
        ("bad.json", index("bias", "scale"), "lacks it"),
        ("bad.json", index("m-1", "../m-1"), "not the name of a file in its folder"),
        ("bad.json", index("m-1", "m-7"), "m-7-of-2.safetensors: No such file"),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
        refuses(&[name], cause);
    }
    refuses(&["m-1-of-2.safetensors"], "shard 2 of 2 is missing");
    refuses(&["/dev/null"], "not a regular file");
    fs::write(folder.path().join("copy"), file(FIRST, 11)).unwrap();
    refuses(&[".", "copy"], "has a tensor \"bias\" too");
}
