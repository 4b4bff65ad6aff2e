//! Large inputs, in a process with few addresses.

use std::fs;
use std::process::Command;

use super::stored;
use crate::support::command_path;

/// Less than a tree of the values would take, or a message that quoted them.
const KIB: usize = 200_000;

#[test]
fn a_large_input_is_refused_in_bounded_memory() {
    let folder = tempfile::tempdir().unwrap();
    let (zeros, wide) = ("0,".repeat(6_000_000), "\u{7f}".repeat(12_000_000));
    let tensor = |dtype: &str, shape: &str| {
        stored(
            &format!(r#"{{"a": {{"dtype": "{dtype}", "data_offsets": [0, 0], "shape": [{shape}]}}}}"#),
            &[],
        )
    };
    let crowd = String::from_iter((0..500_001).map(|number| format!("\"{number}\": 0,")));
    let note = stored(&format!(r#"{{"__metadata__": {{"a": "{}"}}}}"#, "a".repeat(25_000_000)), &[]);
    let long = fs::File::create(folder.path().join("long.json")).unwrap();
    long.set_len(100_000_001).unwrap();
    for (name, bytes) in [
        ("data.json", format!(r#"{{"data": [{zeros}0]}}"#).into()),
        ("file.json", format!(r#"{{"weight_map": {{"a": "{wide}"}}}}"#).into()),
        ("config.json", format!(r#"{{"transformers_weights": [{zeros}0]}}"#).into()),
        ("name", stored(&format!(r#"{{"{wide}": 0}}"#), &[])),
        ("rank", tensor("U8", &format!("{zeros}0"))),
        ("shape", tensor("U8", &format!("\"{wide}\""))),
        ("dtype", tensor(&wide, "0")),
        ("crowd", stored(&format!("{{{crowd}\"\": 0}}"), &[])),
        ("note-1", note.clone()),
        ("note-2", note),
        ("words", "a ".repeat(6_000_000).into()),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    for (arguments, cause) in [
        ("serve --name x long.json", "past the limit of 100000000"),
        ("serve --name x data.json", "no weight_map"),
        ("serve --name x file.json", "not the name of a file"),
        ("serve --name x .", "must name a .safetensors"),
        ("serve --name x name", "past the limit of 65536 bytes"),
        ("serve --name x rank", "at most 16 whole numbers"),
        ("serve --name x shape", "at most 16 whole numbers"),
        ("serve --name x dtype", "has no dtype"),
        ("serve --name x crowd", "past the limit of 500000 names"),
        ("serve --name x note-1 note-2", "past the limit of 50000000 bytes"),
        ("cc @words", "1000000 arguments"),
    ] {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("ulimit -v {KIB} && exec \"$@\""), "sh"]).arg(command_path());
        let ended = command.args(arguments.split(' ')).current_dir(&folder).output().unwrap();
        let message = String::from_utf8_lossy(&ended.stderr);
        assert!(message.contains(cause) && message.len() < 1000, "{arguments}: {message:.1000}");
        assert_eq!(ended.status.code(), Some(1));
    }
}
