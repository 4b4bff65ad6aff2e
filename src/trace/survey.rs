//! The first reading: which processes there are, the time that they cover, and every export.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hipshare_trace::{Kind, Reader, Record};

use super::json::{Place, Track};
use super::warn;

/// Nanoseconds since 1970.
pub type Time = u64;

/// Linux gives no id this large.
const FIRST_INVENTED: u64 = 1 << 22;

pub struct Process {
    pub path: PathBuf,
    pub name: String,
    /// Its id in the timeline.
    pub id: u64,
    pub is_live: bool,
    /// How many records follow the first. Those that it writes from now on are left out.
    pub records: usize,
    /// When its record ends, if that is early and the process went on.
    pub cut_off: Option<Time>,
    /// The track and the name of each thread that made a call, by its id.
    pub threads: HashMap<u64, (Track, String)>,
    /// The same for each stream, by its number.
    pub streams: HashMap<u64, (Track, String)>,
    /// What to add to its times, with wrapping.
    offset: u64,
}

impl Process {
    pub fn time(&self, recorded: u64) -> Time {
        // Within this, a damaged time cannot make a later sum overflow.
        recorded.wrapping_add(self.offset).min(i64::MAX as u64)
    }
}

#[derive(Default)]
pub struct Survey {
    /// In the order of their starts.
    pub processes: Vec<Process>,
    pub start: Time,
    pub end: Time,
    /// Where each thing was exported, in the order of time.
    exports: HashMap<u64, Vec<Place>>,
    /// The offset of each clock. Files share it, so that a change of the date cannot part them.
    clocks: HashMap<u64, u64>,
    process_ids: Ids,
    track_ids: Ids,
}

/// Keeps the system's ids unless they repeat, as they do among containers and after an exec.
#[derive(Default)]
struct Ids(HashSet<u64>);

impl Ids {
    fn take(&mut self, wanted: u64) -> u64 {
        let is_free = (1..FIRST_INVENTED).contains(&wanted) && !self.0.contains(&wanted);
        let id = if is_free { wanted } else { FIRST_INVENTED + self.0.len() as u64 };
        self.0.insert(id);
        id
    }
}

impl Survey {
    /// Reads what it can, and warns of the rest.
    pub fn of(paths: Vec<PathBuf>) -> Self {
        let mut survey = Self { start: Time::MAX, ..Self::default() };
        let mut started = Vec::new();
        for path in paths {
            match survey.read(&path) {
                Ok(process) => started.push(process),
                Err(problem) => warn(&path, format_args!("skipped: {problem}")),
            }
        }
        started.sort_by_key(|(start, _)| *start);
        survey.processes = started.into_iter().map(|(_, process)| process).collect();
        survey.exports.values_mut().for_each(|places| places.sort_by_key(|place| place.time));
        if survey.processes.iter().any(|process| process.is_live) {
            survey.cover(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64);
        }
        survey
    }

    /// The latest export of something before `time`. Nothing shows which of several an importer was given.
    pub fn export_before(&self, subject: u64, time: Time) -> Option<Place> {
        let places = self.exports.get(&subject)?;
        places[..places.partition_point(|place| place.time < time)].last().copied()
    }

    fn cover(&mut self, time: Time) {
        (self.start, self.end) = (self.start.min(time), self.end.max(time));
    }

    fn read(&mut self, path: &Path) -> Result<(Time, Process), Box<dyn std::error::Error>> {
        let mut reader = Reader::open(path)?;
        let first = reader.read()?.filter(|record| record.kind == Kind::Process);
        let mut first = first.ok_or("it does not say whose it is")?;
        let [wall, clock] = ["wall", "clock"].map(|name| first.take_number(name).unwrap_or(0));
        let id = self.process_ids.take(first.subject);
        let mut process = Process {
            path: path.into(),
            name: if id == first.subject {
                first.name
            } else {
                format!("{} (pid {})", first.name, first.subject)
            },
            id,
            is_live: reader.is_live(),
            records: 0,
            cut_off: None,
            threads: HashMap::new(),
            streams: HashMap::new(),
            offset: *self.clocks.entry(clock).or_insert(wall.wrapping_sub(first.time)),
        };
        let start = process.time(first.time);
        self.cover(start);
        let (mut open, mut latest) = (HashMap::new(), start);
        loop {
            match reader.read() {
                Ok(Some(record)) => {
                    latest = latest.max(process.time(record.time));
                    self.note(&mut process, &mut open, record);
                }
                Ok(None) => break,
                Err(flaw) => {
                    warn(path, format_args!("{flaw}; what comes before is shown"));
                    process.cut_off = Some(latest);
                    break;
                }
            }
        }
        process.threads.retain(|thread, _| open.contains_key(thread));
        Ok((start, process))
    }

    /// `open` has, for each thread, when the calls that it is in began.
    fn note(&mut self, process: &mut Process, open: &mut HashMap<u64, Vec<Time>>, record: Record) {
        let (time, id) = (process.time(record.time), process.id);
        self.cover(time);
        process.records += 1;
        let mut track = |wanted| Track { process: id, id: self.track_ids.take(wanted) };
        match record.kind {
            Kind::Thread => {
                _ = process
                    .threads
                    .entry(record.thread)
                    .or_insert_with(|| (track(record.thread), record.name))
            }
            Kind::Stream => _ = process.streams.insert(record.subject, (track(0), record.name)),
            Kind::Enter => open.entry(record.thread).or_default().push(time),
            Kind::Leave => {
                let (began, calls) = (process.time(record.subject), open.entry(record.thread).or_default());
                while calls.pop_if(|call| *call >= began).is_some() {}
            }
            Kind::Export => {
                // The start of the call, since an importer may have it before the call has returned.
                let began = open.get(&record.thread).and_then(|calls| calls.last());
                if let Some((began, &(track, _))) = began.zip(process.threads.get(&record.thread)) {
                    self.exports.entry(record.subject).or_default().push(Place { track, time: began + 1 });
                }
            }
            Kind::Stopped => {
                warn(&process.path, format_args!("recording stopped early: {}", record.name.escape_debug()));
                process.cut_off = Some(time);
            }
            _ => {}
        }
    }
}
