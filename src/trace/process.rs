//! The second reading: turns each process's records into slices and arrows.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use hipshare_trace::{Kind, Reader, Record, Value};

use super::json::{Json, Place, Track};
use super::survey::{Process, Survey, Time};
use super::warn;

/// No slice is shorter, so that an arrow's end fits inside each.
const SHORTEST: Time = 2;
/// An unfinished slice runs this far past the last record, so that it can be seen.
const OVERHANG: Time = 1000;
/// Streams are ranked after threads, whose rank is their id.
const FIRST_STREAM_RANK: u64 = 1 << 23;

#[derive(Default)]
pub struct Totals {
    pub calls: usize,
    pub unfinished: usize,
    pub work: usize,
    pub untimed: usize,
    pub imports: usize,
    pub unmatched: usize,
}

pub struct Timeline<'a, W> {
    survey: &'a Survey,
    json: Json<W>,
    totals: Totals,
    processes: u64,
}

/// What is under way at one point of a process's file.
#[derive(Default)]
struct Open {
    /// Each thread's calls, the innermost last.
    calls: BTreeMap<u64, Vec<Call>>,
    work: BTreeMap<u64, Work>,
    kernels: HashMap<u64, String>,
    /// When the last slice on each stream's track ended.
    free_from: HashMap<u64, Time>,
}

struct Call {
    start: Place,
    entry: Record,
}

struct Work {
    track: Track,
    queued: Record,
    queued_at: Time,
    /// The thread that queued it, if that was in a call.
    caller: Option<Track>,
    began: Option<Time>,
}

impl<'a, W: Write> Timeline<'a, W> {
    pub fn begin(survey: &'a Survey, out: W) -> io::Result<Self> {
        Ok(Self { survey, json: Json::begin(out, survey.start)?, totals: Totals::default(), processes: 0 })
    }

    pub fn finish(self) -> io::Result<Totals> {
        self.json.finish().map(|()| self.totals)
    }

    pub fn add(&mut self, process: &Process) -> io::Result<()> {
        self.label(process)?;
        let mut open = Open::default();
        let read = |mut reader: Reader| std::iter::from_fn(move || reader.read().ok().flatten());
        let mut left = process.records;
        for record in Reader::open(&process.path).into_iter().flat_map(read).skip(1).take(left) {
            self.take(process, &mut open, record)?;
            left -= 1;
        }
        if left > 0 {
            warn(&process.path, "it changed while it was read, and its end is missing");
        }
        self.add_unfinished(process, open)
    }

    fn label(&mut self, process: &Process) -> io::Result<()> {
        let mut tracks: Vec<_> = (process
            .threads
            .iter()
            .map(|(&id, track)| (id.min(FIRST_STREAM_RANK), track)))
        .chain(
            process.streams.iter().map(|(&number, track)| (number.saturating_add(FIRST_STREAM_RANK), track)),
        )
        .collect();
        tracks.sort_by_key(|(rank, _)| *rank);
        self.processes += 1;
        let any =
            tracks.first().map_or(Track { process: process.id, id: process.id }, |(_, (track, _))| *track);
        self.json.label(any, "process", &process.name, self.processes)?;
        (0..)
            .zip(tracks)
            .try_for_each(|(rank, (_, (track, name)))| self.json.label(*track, "thread", name, rank))
    }

    fn take(&mut self, process: &Process, open: &mut Open, mut record: Record) -> io::Result<()> {
        let time = process.time(record.time);
        let calls = open.calls.entry(record.thread).or_default();
        let caller = calls.last().map(|call| call.start.track);
        match record.kind {
            Kind::Enter => {
                let start = process.threads.get(&record.thread).map(|&(track, _)| Place { track, time });
                calls.extend(start.map(|start| Call { start, entry: record }));
            }
            Kind::Leave => {
                // Calls inside it that a panic has left end here too.
                let began = process.time(record.subject);
                while let Some(call) = calls.pop_if(|call| call.start.time >= began) {
                    match call.start.time == began {
                        true => {
                            self.add_call(call, time, &record.name, std::mem::take(&mut record.fields))?
                        }
                        false => self.add_call(call, time.saturating_sub(1), "abandoned", Vec::new())?,
                    }
                }
            }
            Kind::Import => match self.survey.export_before(record.subject, time).zip(caller) {
                Some((export, track)) => {
                    self.totals.imports += 1;
                    self.json.arrow(("sharing", &record.name), export, Place { track, time })?;
                }
                None => self.totals.unmatched += 1,
            },
            Kind::Kernel => _ = open.kernels.insert(record.subject, crate::names::readable(record.name)),
            Kind::Queued => {
                if let Some(name) = record.take_number("kernel").and_then(|kernel| open.kernels.get(&kernel))
                {
                    record.name.clone_from(name);
                }
                if let Some(&(track, _)) =
                    record.take_number("stream").and_then(|number| process.streams.get(&number))
                {
                    open.work.insert(
                        record.subject,
                        Work { track, queued: record, queued_at: time, caller, began: None },
                    );
                }
            }
            Kind::Began => _ = open.work.entry(record.subject).and_modify(|work| work.began = Some(time)),
            Kind::Ended => {
                if let Some(work) = open.work.remove(&record.subject) {
                    self.add_work(work, time, &mut open.free_from)?;
                }
            }
            Kind::Withdrawn => _ = open.work.remove(&record.subject),
            _ => {}
        }
        Ok(())
    }

    fn add_call(
        &mut self,
        call: Call,
        end: Time,
        result: &str,
        outputs: Vec<(String, Value)>,
    ) -> io::Result<()> {
        let Call { start, entry: Record { name, mut fields, .. } } = call;
        fields.push(("result".into(), Value::Text(result.into())));
        fields.extend(outputs.into_iter().filter(|(_, value)| *value != Value::Text(String::new())));
        self.totals.calls += 1;
        self.json.slice((start, end.max(start.time + SHORTEST)), ("call", &name), &fields)
    }

    fn add_work(&mut self, work: Work, end: Time, free_from: &mut HashMap<u64, Time>) -> io::Result<()> {
        let Work { track, queued, queued_at, caller, began } = work;
        let Some(began) = began else {
            self.totals.untimed += 1;
            return Ok(());
        };
        // A stream runs one thing at a time, but the fences of threads that share one can interleave.
        let free_from = free_from.entry(track.id).or_default();
        let time = began.max(queued_at).max(*free_from);
        let end = end.max(time + SHORTEST);
        *free_from = end + 1;
        self.totals.work += 1;
        self.json.slice((Place { track, time }, end), ("work", &queued.name), &queued.fields)?;
        let Some(caller) = caller else { return Ok(()) };
        self.json.arrow(
            ("queued", "queued"),
            Place { track: caller, time: queued_at },
            Place { track, time: time + 1 },
        )
    }

    /// Nothing says when a process died, so what it was doing lasts until the timeline's end.
    fn add_unfinished(&mut self, process: &Process, mut open: Open) -> io::Result<()> {
        let end = process.cut_off.unwrap_or(self.survey.end) + OVERHANG;
        let result = match process {
            Process { cut_off: Some(_), .. } => "unknown: the record ends here",
            Process { is_live: true, .. } => "none yet: the process is still in this call",
            _ => "none: the process ended in this call",
        };
        for calls in open.calls.into_values() {
            // Each ends a little before the one around it.
            for (margin, mut call) in (0..).zip(calls.into_iter().rev()) {
                call.entry.name += " (unfinished)";
                self.totals.unfinished += 1;
                self.add_call(call, end + margin, result, Vec::new())?;
            }
        }
        open.work.into_values().try_for_each(|mut work| {
            work.queued.name += " (unfinished)";
            self.add_work(work, end, &mut open.free_from)
        })
    }
}
