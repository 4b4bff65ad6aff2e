//! The traces of HIP programs: the cases of `traced.cc`.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use hipshare_testing::{has, skip};
use serde_json::json;

use super::timeline::Timeline;
use crate::sandbox::{Expect, Sandbox, Toolchain};
use crate::support::{checkout, finish};

/// A sandbox with the program in it, which tests that run at the same time share.
fn built() -> Arc<Sandbox> {
    static BUILT: Mutex<Weak<Sandbox>> = Mutex::new(Weak::new());
    let mut built = BUILT.lock().unwrap();
    built.upgrade().unwrap_or_else(|| {
        let sandbox = Arc::new(Sandbox::with(Toolchain::under_test()));
        sandbox
            .hipshare("cc -O0 -o traced -ldl")
            .arg(checkout().join("tests/command/trace/traced.cc"))
            .succeeds();
        *built = Arc::downgrade(&sandbox);
        sandbox
    })
}

/// A case, whose trace goes to a new folder that is named after it.
fn case(sandbox: &Sandbox, name: &str) -> Command {
    let mut command = sandbox.tool(sandbox.path("traced"));
    command.arg(name).env("HIPSHARE_TRACE", format!("{name}/new"));
    command
}

fn timeline(sandbox: &Sandbox, name: &str) -> Timeline {
    Timeline::of(&sandbox.path(name).join("new"))
}

/// Runs a script as the root of new namespaces, with the program as `$0`. `None` if they are refused.
fn unshared(sandbox: &Sandbox, script: &str) -> Option<String> {
    let shell = |script| {
        let mut command = sandbox.tool("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-ec", script]).arg(sandbox.path("traced"));
        command
    };
    if !has("unshare") {
        return None;
    }
    if !shell("mount -t tmpfs none . && unshare --pid --fork --mount-proc true")
        .output()
        .is_ok_and(|probe| probe.status.success())
    {
        skip("needs namespaces, which are refused here");
        return None;
    }
    Some(shell(script).succeeds())
}

/// The call that `<<<>>>` makes.
fn launch() -> &'static str {
    if Toolchain::under_test() == Toolchain::AMD { "hipLaunchKernel" } else { "a kernel launch" }
}

#[test]
fn each_import_has_an_arrow_from_its_export() {
    let sandbox = built();
    let pids = case(&sandbox, "shares").succeeds();
    let role = |pid| pids.lines().find_map(|line| line.strip_suffix(&format!(" {pid}"))).unwrap().to_owned();
    let mut expected = Vec::new();
    for (what, export, import) in [
        ("descriptor", "hipMemPoolExportToShareableHandle", "hipMemPoolImportFromShareableHandle"),
        ("descriptor", "hipMemExportToShareableHandle", "hipMemImportFromShareableHandle"),
        ("pool pointer", "hipMemPoolExportPointer", "hipMemPoolImportPointer"),
        ("IPC memory", "hipIpcGetMemHandle", "hipIpcOpenMemHandle"),
        ("IPC event", "hipIpcGetEventHandle", "hipIpcOpenEventHandle"),
    ] {
        let relay = if what == "IPC event" { "owner" } else { "second" };
        for (from, to) in [("owner", "first"), ("owner", "second"), (relay, "third")] {
            expected.push(format!("{what}: {export} in {from} -> {import} in {to}"));
        }
    }
    expected.sort();
    let timeline = timeline(&sandbox, "shares");
    assert_eq!(timeline.sharing(role), expected);
    assert!(
        timeline.output.contains("4 processes") && timeline.output.contains("15 imports"),
        "{}",
        timeline.output
    );
    for call in ["hipMemPoolExportPointer", "hipMemExportToShareableHandle"] {
        let unwanted = timeline.all(call)[1].start;
        assert!(timeline.arrows.iter().all(|arrow| arrow.from.start != unwanted), "{call}");
    }

    // A token's secret is its bytes 40 to 56. Neither they nor their encoding as numbers may be in a file.
    let handles = fs::read(sandbox.path("handles")).unwrap();
    let secrets: Vec<_> = handles.chunks(64).flat_map(|token| token[40..56].chunks(8)).collect();
    assert_eq!(secrets.len(), 6);
    for name in sandbox.list("shares/new") {
        let bytes = fs::read(sandbox.path("shares/new").join(name)).unwrap();
        for secret in &secrets {
            let number = u64::from_le_bytes((*secret).try_into().unwrap());
            let forms = [secret.to_vec(), format!("{number}").into(), format!("{number:x}").into()];
            assert!(forms.iter().all(|form| bytes.windows(form.len()).all(|window| window != form)));
        }
    }
}

#[test]
fn work_is_on_its_stream_when_it_ran_and_calls_have_their_results() {
    let sandbox = built();
    case(&sandbox, "works").succeeds();
    let timeline = timeline(&sandbox, "works");
    let [asked, waited] = ["hipStreamQuery", "hipStreamSynchronize"].map(|name| timeline.last(name));
    let [gate, fill, kernel, graph, wait, copy] =
        ["host function", "fill", "scale", "graph", "wait for a stream", "copy device to host"]
            .map(|name| timeline.last(name));
    for (work, caller) in [
        (gate, "hipLaunchHostFunc"),
        (fill, "hipMemsetAsync"),
        (kernel, launch()),
        (graph, "hipGraphLaunch"),
        (wait, "hipStreamWaitEvent"),
        (copy, "hipMemcpyAsync"),
    ] {
        assert_eq!(timeline.caller(work), caller);
    }
    assert!([fill, kernel, graph].iter().all(|work| work.track == gate.track));
    assert!(wait.track == copy.track && copy.track != gate.track);
    assert!(timeline.tracks[&gate.track] == format!("stream 0 ({}:0)", sandbox.toolchain.backend));
    let times = [asked.end, gate.end, fill.start, kernel.start, graph.start, copy.start, waited.end];
    assert!(times.is_sorted(), "{times:?}");
    assert_eq!(kernel.arguments, json!({"grid": "1 x 1 x 1", "block": "32 x 1 x 1", "shared": 16}));
    assert_eq!((&fill.arguments["bytes"], &copy.arguments["bytes"]), (&json!(1024), &json!(512)));
    assert!(timeline.all("add").is_empty(), "captured work did not run by itself");

    let [allocation, filling, refusal] =
        ["hipMalloc", "hipMemsetAsync", "hipFree"].map(|name| &timeline.last(name).arguments);
    let stream = &timeline.slices[0].arguments["out"];
    assert_eq!(timeline.slices[0].name, "hipStreamCreateWithFlags");
    assert_eq!(*allocation, json!({"size": 4096, "result": "hipSuccess", "out": fill.arguments["to"]}));
    assert_eq!((&filling["stream"], &filling["count"]), (stream, &json!(1024)));
    assert_eq!(
        (&refusal["pointer"], &refusal["result"]),
        (&json!("0x123456789000"), &json!("hipErrorInvalidValue"))
    );
    assert!(refusal["message"].as_str().unwrap().contains("0x123456789000"), "{refusal}");
    assert_eq!(asked.arguments["result"], "hipErrorNotReady");
}

#[test]
fn a_checked_program_has_its_calls_traced_and_its_streams_left_alone() {
    let sandbox = built();
    if sandbox.toolchain.backend == "cpu" {
        let mut check = sandbox.hipshare("check -- ./traced allocates_once");
        check.env("HIPSHARE_TRACE", "checked/new").fails_with("leak");
        let timeline = timeline(&sandbox, "checked");
        assert_eq!(timeline.last(launch()).arguments["result"], "hipSuccess");
        assert!(timeline.all("stamp").is_empty());
    }
}

#[test]
fn threads_may_share_a_stream() {
    let sandbox = built();
    case(&sandbox, "shares_a_stream_among_threads").succeeds();
    let timeline = timeline(&sandbox, "shares_a_stream_among_threads");
    let kernels = timeline.all("add");
    assert_eq!(kernels.len(), 1000);
    assert!(kernels.windows(2).all(|pair| pair[0].track == pair[1].track && pair[0].end < pair[1].start));
}

#[test]
fn a_hung_process_shows_its_call_before_and_after_a_kill() {
    let sandbox = built();
    let mut child = case(&sandbox, "hangs").stdin(Stdio::null()).spawn().unwrap();
    let began = Instant::now();
    let has_hung = || {
        let merged = finish(&mut sandbox.hipshare("trace hangs/new -o -")).output;
        ["hipStreamSynchronize", "host function"]
            .iter()
            .all(|name| merged.contains(&format!("{name} (unfinished)")))
    };
    while !has_hung() && began.elapsed() < Duration::from_secs(60) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let running = std::panic::catch_unwind(|| timeline(&sandbox, "hangs"));
    child.kill().and_then(|()| child.wait()).unwrap();
    for (timeline, result) in
        [(running.unwrap(), "still in this call"), (timeline(&sandbox, "hangs"), "ended in this call")]
    {
        let call = timeline.last("hipStreamSynchronize (unfinished)");
        assert!(call.arguments["result"].as_str().unwrap().contains(result), "{call:?}");
        assert_eq!(timeline.caller(timeline.last("host function (unfinished)")), "hipLaunchHostFunc");
        assert_eq!(timeline.all("stamp").len(), 2);
        assert_eq!(
            timeline.output.contains("1 still running"),
            result.contains("still"),
            "{}",
            timeline.output
        );
        assert!(!timeline.output.contains("warning"), "{}", timeline.output);
    }
}

/// For each process of a trace, the sizes that it allocated.
fn allocations(timeline: &Timeline) -> Vec<Vec<u64>> {
    let of = |&pid| {
        let calls = timeline.all("hipMalloc").into_iter().filter(|call| call.track.0 == pid);
        calls.map(|call| call.arguments["size"].as_u64().unwrap()).collect()
    };
    let mut sizes: Vec<_> = timeline.processes.keys().map(of).collect();
    sizes.sort();
    sizes
}

#[test]
fn processes_and_runtimes_with_one_pid_stay_apart() {
    let sandbox = built();
    for (name, sizes) in [
        ("forks_and_execs", vec![vec![5], vec![6], vec![7, 9]]),
        ("loads_a_second_runtime", vec![vec![5], vec![6]]),
    ] {
        case(&sandbox, name).succeeds();
        assert_eq!(allocations(&timeline(&sandbox, name)), sizes, "{name}");
    }
    let script = r#"for _ in 1 2; do HIPSHARE_TRACE=containers/new unshare --pid --fork --mount-proc "$0" allocates_once; done"#;
    if unshared(&sandbox, script).is_some() {
        let timeline = timeline(&sandbox, "containers");
        assert_eq!(allocations(&timeline), [[5], [5]]);
        assert_eq!(Vec::from_iter(timeline.processes.values()), ["traced", "traced (pid 1)"]);
    }
}

#[test]
fn a_lack_of_room_stops_the_trace_and_not_the_program() {
    let sandbox = built();
    let check = |output: String, folder: &str, cause: &str| {
        assert!(output.matches("has stopped").count() == 1 && output.contains(cause), "{output}");
        let timeline = Timeline::of(&sandbox.path(folder));
        assert!(timeline.output.contains("recording stopped early") && timeline.output.contains(cause));
        assert!((100..5000).contains(&timeline.all("hipMallocAsync").len()), "{}", timeline.output);
    };
    let output = case(&sandbox, "allocates_often").env("HIPSHARE_TRACE_LIMIT", "100K").succeeds();
    check(output, "allocates_often/new", "raise HIPSHARE_TRACE_LIMIT");
    let file = sandbox.path("allocates_often/new").join(&sandbox.list("allocates_often/new")[0]);
    assert_eq!(file.metadata().unwrap().len(), 100 << 10);

    let output = case(&sandbox, "lowers_its_file_size_limit").succeeds();
    assert!(output.contains("has stopped") && output.contains("raise `ulimit -f`"), "{output}");

    let script = r#"mkdir small; mount -t tmpfs -o size=200k none small; export HIPSHARE_TRACE=small
        "$0" allocates_often; cp -r small full; "$0" allocates_once"#;
    if let Some(output) = unshared(&sandbox, script) {
        assert!(output.contains("nothing is traced in \"small\": No space left"), "{output}");
        check(output, "full", "No space left");
    }
}

#[test]
fn a_bad_setting_fails_the_first_call_and_no_setting_writes_nothing() {
    let sandbox = built();
    for folder in ["traced", "traced/below"] {
        let cause = format!("HIPSHARE_TRACE={folder:?} cannot be used: Not a directory");
        case(&sandbox, "allocates_once").env("HIPSHARE_TRACE", folder).fails_with(&cause);
    }
    for limit in ["lots", "100"] {
        let cause = format!("HIPSHARE_TRACE_LIMIT={limit:?} is not a size of 4K or more");
        case(&sandbox, "allocates_once").env("HIPSHARE_TRACE_LIMIT", limit).fails_with(&cause);
    }
    let empty = tempfile::tempdir().unwrap();
    case(&sandbox, "allocates_once").env("HIPSHARE_TRACE", "").current_dir(&empty).succeeds();
    assert_eq!(empty.path().read_dir().unwrap().count(), 0);
}
