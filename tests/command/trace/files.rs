//! Files of an earlier release, and files that are not what they should be.
//!
//! `version-1` is the trace of `examples/share_pool.cc`, with most of the zeros at each file's end cut off.
//! Never make it anew: a new format gets a folder of its own.

use std::fs;

use super::timeline::Timeline;
use crate::sandbox::{Expect, Sandbox};
use crate::support::checkout;

/// A sandbox with the sample in `t`, as `0.hstrace` and `1.hstrace`, and the first one's bytes.
fn with_sample() -> (Sandbox, Vec<u8>) {
    let sandbox = Sandbox::new();
    let read = |name| fs::read(checkout().join("tests/command/trace/version-1").join(name)).unwrap();
    let [exporter, importer] = ["exporter.hstrace", "importer.hstrace"].map(read);
    sandbox.write("t/0.hstrace", &exporter);
    sandbox.write("t/1.hstrace", importer);
    (sandbox, exporter)
}

#[test]
fn version_1_is_still_read() {
    let (sandbox, _) = with_sample();
    let timeline = Timeline::of(&sandbox.path("t"));
    let summary =
        "2 processes over 0.013 s: 85 calls, 20 pieces of stream work, 11 imports linked to an export.\n";
    assert!(timeline.output.ends_with(summary), "{}", timeline.output);
    assert!(!timeline.output.contains("warning"), "{}", timeline.output);
    let mut arrows = timeline.sharing(|pid| pid.to_string());
    arrows.dedup();
    assert_eq!(
        arrows,
        [
            "descriptor: hipMemPoolExportToShareableHandle in 4128 -> hipMemPoolImportFromShareableHandle in 4129",
            "pool pointer: hipMemPoolExportPointer in 4128 -> hipMemPoolImportPointer in 4129",
        ]
    );
    let kernel = timeline.last("draw");
    assert_eq!((kernel.start, kernel.end - kernel.start), (12_342_773, 185_728));
    assert_eq!(kernel.arguments["grid"], "1024 x 1 x 1");
    assert_eq!(Vec::from_iter(timeline.tracks.values()), ["share_pool", "cpu:0 null stream"].repeat(2));

    sandbox.hipshare("trace t -o").arg("other \"name\".json").succeeds();
    assert_eq!(sandbox.read("other \"name\".json"), sandbox.read("t/trace.json"));
}

#[test]
fn a_flawed_file_is_named_and_the_rest_is_shown() {
    let (sandbox, good) = with_sample();
    let whole = Timeline::of(&sandbox.path("t")).slices.len();
    let changed = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let middle = good.len() / 2;
    for (bytes, warning) in [
        (good[..middle].to_vec(), "it is cut short at byte"),
        (changed(middle, &[!good[middle]]), "it is damaged at byte"),
        (changed(12, &[9]), "skipped: it has format version 9, and this release reads version 1"),
        (b"{\"traceEvents\": []}".to_vec(), "skipped: it is not a hipshare trace"),
        (Vec::new(), "skipped: it is cut short at byte 0"),
    ] {
        sandbox.write("t/0.hstrace", bytes);
        let timeline = Timeline::of(&sandbox.path("t"));
        assert!(timeline.output.contains(&format!("0.hstrace\": {warning}")), "{}", timeline.output);
        assert_eq!(timeline.processes.len(), if warning.starts_with("skipped") { 1 } else { 2 });
        assert!((1..whole).contains(&timeline.slices.len()));
    }
}

#[test]
fn no_cut_and_no_changed_byte_goes_unnoticed() {
    let (sandbox, good) = with_sample();
    let end = good.iter().rposition(|&byte| byte != 0).unwrap();
    let places = Vec::from_iter((0..end).step_by(23));
    for &at in &places {
        sandbox.write(format!("t/cut-{at}.hstrace"), &good[..at]);
        sandbox
            .write(format!("t/changed-{at}.hstrace"), [&good[..at], &[!good[at]], &good[at + 1..]].concat());
    }
    let output = sandbox.hipshare("trace t").succeeds();
    assert_eq!(output.matches("warning").count(), 2 * places.len());
    serde_json::from_str::<serde_json::Value>(&sandbox.read("t/trace.json")).unwrap();
}

#[test]
fn what_cannot_be_merged_is_refused() {
    let (sandbox, good) = with_sample();
    sandbox.hipshare("trace absent").fails_with("cannot read the folder absent: No such file");
    sandbox.hipshare("trace t -o absent/out.json").fails_with("cannot write absent/out.json");
    sandbox.hipshare("trace t -o t/0.hstrace").fails_with("is named like a process's own file");
    assert_eq!(fs::read(sandbox.path("t/0.hstrace")).unwrap(), good);
    sandbox.shell("mkdir -p odd/folder.hstrace; mkfifo odd/pipe.hstrace; echo > odd/notes").succeeds();
    sandbox.hipshare("trace odd").fails_with("\"odd\" has no trace that can be read; run a program with");
    assert_eq!(sandbox.list("odd"), ["folder.hstrace", "notes", "pipe.hstrace"]);
}
