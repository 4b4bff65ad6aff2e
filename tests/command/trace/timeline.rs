//! Reads a merged trace as a viewer does, and checks what viewers rely on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::sandbox::Expect;
use crate::support::command_path;

/// A pid and a tid.
pub type Track = (u64, u64);

#[derive(Clone, Debug)]
pub struct Slice {
    pub name: String,
    pub track: Track,
    /// In nanoseconds.
    pub start: u64,
    pub end: u64,
    pub arguments: Value,
}

#[derive(Debug)]
pub struct Arrow {
    pub name: String,
    pub from: Slice,
    pub to: Slice,
}

pub struct Timeline {
    /// What the command printed.
    pub output: String,
    pub processes: BTreeMap<u64, String>,
    pub tracks: BTreeMap<Track, String>,
    /// In the order of their starts.
    pub slices: Vec<Slice>,
    pub arrows: Vec<Arrow>,
}

fn nanoseconds(value: &Value) -> u64 {
    (value.as_f64().unwrap() * 1000.0).round() as u64
}

fn track(event: &Value) -> Track {
    (event["pid"].as_u64().unwrap(), event["tid"].as_u64().unwrap())
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

impl Timeline {
    pub fn of(folder: &Path) -> Self {
        let output = Command::new(command_path()).arg("trace").arg(folder).succeeds();
        let json: Value = serde_json::from_slice(&std::fs::read(folder.join("trace.json")).unwrap()).unwrap();
        let events = json["traceEvents"].as_array().unwrap();
        let having =
            |key: &'static str, value: &'static str| events.iter().filter(move |event| event[key] == value);
        let label = |event: &Value| text(&event["args"]["name"]);
        let slice = |event: &Value| Slice {
            name: text(&event["name"]),
            track: track(event),
            start: nanoseconds(&event["ts"]),
            end: nanoseconds(&event["ts"]) + nanoseconds(&event["dur"]),
            arguments: event["args"].clone(),
        };
        let mut timeline = Self {
            output,
            processes: having("name", "process_name").map(|event| (track(event).0, label(event))).collect(),
            tracks: having("name", "thread_name").map(|event| (track(event), label(event))).collect(),
            slices: having("ph", "X").map(slice).collect(),
            arrows: Vec::new(),
        };
        timeline.slices.sort_by_key(|slice| slice.start);
        timeline.check_nesting();
        let mut ids = BTreeSet::new();
        for (from, to) in having("ph", "s").zip(having("ph", "f")) {
            assert!(from["id"] == to["id"] && ids.insert(from["id"].as_u64()), "{from} {to}");
            assert!(nanoseconds(&from["ts"]) <= nanoseconds(&to["ts"]), "{from} {to}");
            let arrow =
                Arrow { name: text(&from["name"]), from: timeline.around(from), to: timeline.around(to) };
            timeline.arrows.push(arrow);
        }
        timeline
    }

    fn check_nesting(&self) {
        let mut open = BTreeMap::<Track, Vec<&Slice>>::new();
        for slice in &self.slices {
            assert!(self.tracks.contains_key(&slice.track) && self.processes.contains_key(&slice.track.0));
            let stack = open.entry(slice.track).or_default();
            stack.retain(|outer| outer.end > slice.start);
            assert!(stack.iter().all(|outer| outer.end >= slice.end), "{slice:?} overlaps {stack:?}");
            stack.push(slice);
        }
    }

    /// The innermost slice around an arrow's end.
    fn around(&self, end: &Value) -> Slice {
        let (track, time) = (track(end), nanoseconds(&end["ts"]));
        let found =
            self.slices.iter().rfind(|slice| slice.track == track && slice.start < time && time < slice.end);
        found.unwrap_or_else(|| panic!("{end} is in no slice")).clone()
    }

    /// The slices with this name. On cuda a kernel's has its namespace and template arguments too.
    pub fn all(&self, name: &str) -> Vec<&Slice> {
        let is_it =
            |full: &str| full.split('<').next().unwrap().strip_prefix("math::").unwrap_or(full) == name;
        self.slices.iter().filter(|slice| is_it(&slice.name)).collect()
    }

    #[track_caller]
    pub fn last(&self, name: &str) -> &Slice {
        self.all(name).pop().unwrap_or_else(|| panic!("no {name} among {:#?}", self.slices))
    }

    /// The name of the call that queued some work.
    #[track_caller]
    pub fn caller(&self, work: &Slice) -> &str {
        let is_it = |arrow: &&Arrow| (arrow.to.track, arrow.to.start) == (work.track, work.start);
        &self.arrows.iter().find(is_it).unwrap().from.name
    }

    /// The arrows from exports to imports, each as `what: call in process -> call in process`, sorted.
    pub fn sharing(&self, name_of: impl Fn(u64) -> String) -> Vec<String> {
        let end = |slice: &Slice| format!("{} in {}", slice.name, name_of(slice.track.0));
        let arrows = self.arrows.iter().filter(|arrow| arrow.name != "queued");
        let mut lines: Vec<_> = arrows
            .map(|arrow| format!("{}: {} -> {}", arrow.name, end(&arrow.from), end(&arrow.to)))
            .collect();
        lines.sort();
        lines
    }
}
