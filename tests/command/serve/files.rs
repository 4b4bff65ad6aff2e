//! Headers, indexes, types and bytes.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hipshare::DType;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, Value, json};

use super::{LONG, Server, serve, stored};
use crate::support::command_path;

const FIRST: &str = r#"{"__metadata__": {"format": "pt", "step": "7"},
  "bias": {"dtype": "F8_E4M3", "shape": [3], "data_offsets": [0, 3]},
  "embedding": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [3, 11]}}"#;
const SECOND: &str = r#" {"__metadata__": {"step": "8", "by": "me"},
  "large": {"dtype": "U8", "shape": [9000000], "data_offsets": [0, 9000000]},
  "none": {"dtype": "F32", "shape": [0, 4], "data_offsets": [0, 0]}}"#;
const INDEX: &str = r#"{"weight_map": {"bias": "m-1-of-2.safetensors", "large": "m-2-of-2.safetensors"}}"#;

fn data(size: usize) -> Vec<u8> {
    (0..size).map(|index| (index % 251) as u8).collect()
}

fn file(header: &str, size: usize) -> Vec<u8> {
    stored(header, &data(size))
}

fn model() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m-1-of-2.safetensors"), file(FIRST, 11)).unwrap();
    fs::write(folder.path().join("m-2-of-2.safetensors"), file(SECOND, 9_000_000)).unwrap();
    fs::write(folder.path().join("m.safetensors.index.json"), format!("\u{feff}{INDEX}")).unwrap();
    folder
}

#[test]
fn a_sharded_model_is_served_and_outlives_its_server() {
    let folder = model();
    let shards = ["m-2-of-2.safetensors", "m-1-of-2.safetensors", "./m-1-of-2.safetensors"];
    for files in [&["."][..], &["m.safetensors.index.json"], &shards] {
        let (mut server, line) = Server::start(folder.path(), files);
        assert!(line.contains("4 tensors, 8.6 MiB"), "{line}");
        let set = hipshare::attach(folder.path().to_str().unwrap(), LONG).unwrap();
        kill_process(Pid::from_child(&server.0), Signal::TERM).unwrap();
        assert!(server.0.wait().unwrap().success());
        let [embedding, large, none] = ["embedding", "large", "none"].map(|name| set.get(name).unwrap());
        assert_eq!(
            (embedding.dtype(), embedding.shape(), none.shape()),
            (DType::BF16, &[2, 2][..], &[0, 4][..])
        );
        assert_eq!(embedding.as_ptr().addr() % 256, 0);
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
        assert!(line.contains("4 tensors"), "{line}");
    }
}

#[test]
fn what_a_header_has_besides_tensors_is_passed_over() {
    let folder = model();
    let header =
        FIRST.replace(r#""pt""#, r#""pt", "epoch": 7"#).replace(r#""shape""#, r#""note": [], "shape""#);
    fs::write(folder.path().join("odd"), file(&header, 11)).unwrap();
    let (_server, line) = Server::start(folder.path(), &["odd"]);
    assert!(line.contains("2 tensors"), "{line}");
}

#[test]
fn the_metadata_is_that_of_all_files_and_the_first_wins() {
    let set = serve(model().path(), &["."]).unwrap();
    let metadata: BTreeMap<String, String> = set.metadata().unwrap();
    assert_eq!(json!(metadata), json!({"format": "pt", "step": "7", "by": "me"}));
}

/// Serves tensors of these types, shapes and sizes, which are named by their places, and checks their bytes.
fn serve_in_a_row(tensors: &[(&str, Value, usize)]) -> Vec<hipshare::Tensor> {
    let (mut header, mut ranges, mut end) = (Map::new(), Vec::new(), 0);
    for (place, (dtype, shape, size)) in tensors.iter().enumerate() {
        let fields = json!({"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]});
        header.insert(place.to_string(), fields);
        ranges.push(end..end + size);
        end += size;
    }
    let (folder, data) = (tempfile::tempdir().unwrap(), data(end));
    fs::write(folder.path().join("file"), stored(&json!(header).to_string(), &data)).unwrap();
    let set = serve(folder.path(), &["file"]).unwrap();
    let served = Vec::from_iter((0..tensors.len()).map(|place| set.get(&place.to_string()).unwrap()));
    for (tensor, range) in served.iter().zip(ranges) {
        assert!(tensor.to_vec(LONG).unwrap() == data[range.clone()], "{range:?}");
    }
    served
}

#[test]
fn types_of_less_than_a_byte_stay_packed() {
    let served = serve_in_a_row(&[
        ("F4", json!([3, 4]), 6),
        ("F4", json!([2, 0]), 0),
        ("F4", json!([2, 3]), 3),
        ("F6_E2M3", json!([2, 8]), 12),
        ("F6_E3M2", json!([2, 6]), 9),
    ]);
    let layouts = Vec::from_iter(served.iter().map(|tensor| (tensor.dtype(), tensor.shape())));
    let (pairs, bytes) = (DType::F4E2M1FnX2, DType::U8);
    assert_eq!(
        layouts,
        [(pairs, &[3, 2][..]), (pairs, &[2, 0]), (bytes, &[3]), (bytes, &[2, 6]), (bytes, &[9])]
    );
}

#[test]
fn tensors_of_any_size_get_their_own_bytes() {
    // More than one system call reads, more than the threads take at once, and sizes that need padding.
    let small = (0..3000).map(|place| place % 300);
    let sizes = small.clone().chain([(2 << 20) - 1, 0, 2 << 20, (50 << 20) + 1]).chain(small);
    serve_in_a_row(&Vec::from_iter(sizes.map(|size| ("U8", json!([size]), size))));
}

#[test]
fn a_signal_ends_a_load_and_nothing_is_published() {
    let (folder, size) = (tempfile::tempdir().unwrap(), 4u64 << 30);
    let header = json!({"holes": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).to_string();
    let path = folder.path().join("file");
    fs::write(&path, stored(&header, &[])).unwrap();
    fs::File::options().write(true).open(&path).unwrap().set_len(8 + header.len() as u64 + size).unwrap();
    let mut command = Command::new(command_path());
    let server =
        command.arg("serve").arg(&path).arg("--name").arg(&path).stdout(Stdio::piped()).spawn().unwrap();
    let is_loading = || {
        let mut threads = fs::read_dir(format!("/proc/{}/task", server.id())).unwrap().flatten();
        threads
            .any(|thread| fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"hipshare-upload\n"))
    };
    let began = Instant::now();
    while !is_loading() {
        assert!(began.elapsed() < LONG);
        std::thread::sleep(Duration::from_millis(1));
    }
    kill_process(Pid::from_child(&server), Signal::INT).unwrap();
    let ended = server.wait_with_output().unwrap();
    assert_eq!((ended.status.signal(), &*ended.stdout), (Some(libc::SIGINT), &[][..]));
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    let folder = model();
    let refuses = |files: &[&str], cause: &str| {
        let line = serve(folder.path(), files).unwrap_err();
        assert!(line.contains(cause), "{cause}: {line}");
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
        ("bad", changed("F8_E4M3", "F4"), "ends within a byte"),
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
