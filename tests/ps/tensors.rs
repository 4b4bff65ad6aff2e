//! Programs on the Rust API: sets, channels and passed tensors.

use std::process::{Command, Stdio};

use hipshare::{Event, Receiver, Sender, Tensor, WhenFull, attach, publish};
use serde_json::{Value, json};

use crate::rig::{LONG, Line, SHORT, device, fill_later, filled, pool, role};
use crate::stage::{MIB, Stage, backend, printed, shows};
use crate::support::command_path;

const NAME: &str = "a\x1b[2J\n\u{9b}ü";
const SHOWN: &str = r#""a\u{1b}[2J\n\u{9b}ü""#;

/// A role that first says its pid.
pub fn actor(name: &str, body: impl FnOnce(&mut Line)) {
    role(name, |line| {
        line.say(&std::process::id().to_string());
        body(line);
    });
}

fn party(pid: u32, state: &str) -> Value {
    json!({"pid": pid, "state": state})
}

#[test]
fn a_set_has_its_publisher_and_whoever_is_attached() {
    actor("publisher", |line| {
        let weight = filled(&pool(), 3 * MIB, 1);
        let _set = publish(NAME, &[("weight", weight.clone()), ("tied", weight)], LONG).unwrap();
        line.hear();
    });
    actor("reader", |line| {
        let _set = attach(NAME, LONG).unwrap();
        line.pause();
    });
    let stage = Stage::new();
    let (mut early, b) = stage.cast("reader");
    stage
        .shows(json!({"sets": [], "waits": [{"waiter": {"pid": b}, "kind": "set", "name": NAME, "on": []}]}));

    let ((publisher, a), (mut late, c)) = (stage.cast("publisher"), stage.cast("reader"));
    early.line.hear();
    late.line.hear();
    late.stop();
    let attached = [party(b, "running"), party(c, "stopped")];
    let set = |publisher| {
        json!({"name": NAME, "version": 1, "tensors": 2, "bytes": 3 * MIB,
        "publisher": publisher, "attached": attached})
    };
    stage.shows(json!({"sets": [set(party(a, "running"))], "waits": []}));
    stage.has_rows("", &[format!("{SHOWN} 1 2 3.0 MiB {a}")]);
    assert!(!printed(&mut stage.ps("--json")).contains(['\x1b', '\u{9b}']));

    drop(publisher);
    stage.shows(
        json!({"sets": [set(Value::Null)], "orphans": [{"owner": party(a, "dead"), "holders": attached}]}),
    );

    drop(early);
    let (_newcomer, d) = stage.cast("reader");
    stage.shows(json!({"waits": [{"waiter": {"pid": d}, "kind": "answer", "on": [party(c, "stopped")]}]}));
}

#[test]
fn the_ends_of_a_channel_wait_on_each_other() {
    actor("sender", |line| {
        let (sender, pool) = (Sender::create(NAME, 2, WhenFull::Wait).unwrap(), pool());
        sender.wait_for_subscribers(2, LONG).unwrap();
        (0..3).for_each(|byte| _ = sender.send(&filled(&pool, MIB, byte), LONG).unwrap());
        sender.flush(LONG).unwrap();
        line.hear();
    });
    actor("quick", |line| {
        let receiver = Receiver::subscribe(NAME, LONG).unwrap();
        while receiver.receive(LONG).is_ok() {}
        line.hear();
    });
    actor("slow", |line| {
        let receiver = Receiver::subscribe(NAME, LONG).unwrap();
        loop {
            line.hear();
            receiver.receive(LONG).unwrap();
        }
    });
    let stage = Stage::new();
    let wait =
        |pid, kind, on: &[Value]| json!({"waiter": {"pid": pid}, "kind": kind, "name": NAME, "on": on});
    let (_quick, b) = stage.cast("quick");
    stage.shows(json!({"waits": [wait(b, "channel", &[])]}));

    let (sender, a) = stage.cast("sender");
    let starved = wait(b, "frame", &[party(a, "running")]);
    stage.shows(json!({"waits": [wait(a, "subscribers", &[]), starved]}));

    let (mut slow, c) = stage.cast("slow");
    stage.shows(json!({
        "channels": [{"name": NAME, "sender": {"pid": a},
            "queue": {"capacity": 2, "sent": 2, "backlog": {"count": 2, "bytes": 2 * MIB}},
            "subscribers": [{"pid": b, "behind": 0}, {"pid": c, "behind": 2}]}],
        "waits": [wait(a, "room", &[party(c, "running")]), starved],
    }));
    stage.has_rows("", &[format!("{SHOWN} {a}")]);

    slow.line.say("");
    stage.shows(json!({"waits": [wait(a, "flush", &[party(c, "running")]), starved]}));
    slow.stop();
    stage.shows(json!({"waits": [wait(a, "flush", &[party(c, "stopped")]), starved]}));
    sender.stop();
    stage.shows(json!({"waits": [wait(b, "frame", &[party(a, "stopped")])]}));
    drop(sender);
    stage.shows(json!({"channels": [{"sender": party(a, "dead"), "closed": true, "queue": null,
        "subscribers": [{"pid": b}]}], "waits": []}));
}

#[test]
fn a_passed_tensor_is_kept_until_it_is_opened_and_waits_for_its_sender() {
    actor("sender", |line| {
        let (tensor, event) = (filled(&pool(), MIB, 1), Event::shared(device()).unwrap());
        // The first hand-off pins host memory, which a driver may put off while a stream is held up.
        drop(Tensor::from_bytes(&filled(&pool(), 64 * MIB, 1).to_bytes().unwrap(), LONG));
        let stream = hipshare::Stream::new(device()).unwrap();
        let gates = (crate::rig::block(&stream), fill_later(&tensor, 2));
        event.record(&stream).unwrap();
        line.send(&tensor);
        line.send_bytes(&event.to_bytes().unwrap());
        line.hear();
        drop(gates);
        line.hear();
    });
    actor("receiver", |line| {
        let (tensor, event) =
            (line.receive_bytes(), Event::from_bytes(device(), &line.receive_bytes()).unwrap());
        std::thread::spawn(move || event.synchronize(LONG));
        let _tensor = Tensor::from_bytes(&tensor, LONG).unwrap();
        line.hear();
    });
    let stage = Stage::new();
    let ((mut sender, a), (mut receiver, b)) = (stage.cast("sender"), stage.cast("receiver"));
    let messages = [(); 2].map(|()| sender.line.hear());
    let unopened =
        |count| json!([{"pid": a, "memory": {"unopened": {"count": count, "bytes": count * MIB}}}]);
    shows(&mut stage.ps(&format!("--json {a}")), json!({"processes": unopened(1)}));

    messages.iter().for_each(|message| receiver.line.say(message));
    let wait = |kind| json!({"waiter": {"pid": b}, "kind": kind, "on": [party(a, "running")]});
    stage.shows(json!({"waits": [wait("tensor"), wait("event")]}));
    std::thread::sleep(4 * SHORT);
    let listing = stage.shows(json!({"waits": [wait("tensor"), wait("event")]}));
    let has_lasted = |wait: &Value| wait["seconds"].as_f64() >= Some(4.0 * SHORT.as_secs_f64());
    assert!(listing["waits"].as_array().unwrap().iter().all(has_lasted), "{listing:#}");

    sender.line.say("");
    shows(&mut stage.ps(&format!("--json {a}")), json!({"processes": unopened(0), "waits": []}));
}

#[test]
fn a_server_is_found_without_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (name, header) =
        (folder.path().to_str().unwrap(), r#"{"w": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}}"#);
    let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), b"1234"].concat();
    std::fs::write(folder.path().join("m.safetensors"), bytes).unwrap();
    let hipshare = |arguments: &[&str]| {
        let mut command = Command::new(command_path());
        command.args(arguments).env_remove("HIPSHARE_DIR").env("HIPSHARE_BACKEND", backend());
        command
    };
    let mut server = hipshare(&["serve", name, "--name", name]).stdout(Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(server.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let checked = std::panic::catch_unwind(|| {
        let (pid, command) = (server.id(), json!([command_path(), "serve", name, "--name", name]));
        shows(
            &mut hipshare(&["ps", "--json", &pid.to_string()]),
            json!({
                "processes": [{"pid": pid, "api": "rust", "backend": backend(), "command": command}],
                "sets": [{"name": name, "tensors": 1, "publisher": {"pid": pid}}],
            }),
        )
    });
    server.kill().and_then(|()| server.wait()).unwrap();
    checked.unwrap();
}
