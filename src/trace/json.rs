//! Writes Chrome's trace-event format, one event at a time.
//!
//! Viewers ask that the slices of a track nest or lie apart, and tie each end of an arrow to the innermost
//! slice around it. So an arrow's ends are strictly inside their slices, and each arrow has an id of its own.

use std::fmt;
use std::io::{self, Write};

use hipshare_trace::Value;

use super::survey::Time;

/// The largest integer that JavaScript keeps exactly.
const LARGEST_EXACT: u64 = 1 << 53;

/// A row of the timeline: a thread or a stream.
#[derive(Clone, Copy)]
pub struct Track {
    pub process: u64,
    pub id: u64,
}

/// A moment on a track.
#[derive(Clone, Copy)]
pub struct Place {
    pub track: Track,
    pub time: Time,
}

pub struct Json<W> {
    out: W,
    /// The time that is written as 0.
    origin: Time,
    separator: &'static str,
    arrows: u64,
}

/// Nanoseconds, written as microseconds.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl<W: Write> Json<W> {
    pub fn begin(mut out: W, origin: Time) -> io::Result<Self> {
        out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
        Ok(Self { out, origin, separator: "\n", arrows: 0 })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(b"\n]}\n").and_then(|()| self.out.flush())
    }

    /// Names a track's `process`, or the `thread` that the track is, and gives it its rank among the others.
    pub fn label(&mut self, track: Track, what: &str, name: &str, rank: u64) -> io::Result<()> {
        let labels = [("name", Value::Text(name.into())), ("sort_index", Value::Number(rank))];
        labels.into_iter().try_for_each(|(key, value)| {
            self.open('M', track, &format!("{what}_{key}"))?;
            self.close_with(&[(key.into(), value)])
        })
    }

    pub fn slice(
        &mut self,
        (start, end): (Place, Time),
        (category, name): (&str, &str),
        arguments: &[(String, Value)],
    ) -> io::Result<()> {
        self.open('X', start.track, name)?;
        let (at, length) = (self.at(start), Micros(end.saturating_sub(start.time)));
        write!(self.out, r#","cat":"{category}","ts":{at},"dur":{length}"#)?;
        self.close_with(arguments)
    }

    pub fn arrow(&mut self, (category, name): (&str, &str), from: Place, to: Place) -> io::Result<()> {
        self.arrows += 1;
        for (phase, place, binding) in [('s', from, ""), ('f', to, r#","bp":"e""#)] {
            self.open(phase, place.track, name)?;
            let (at, id) = (self.at(place), self.arrows);
            write!(self.out, r#","cat":"{category}","ts":{at},"id":{id}{binding}}}"#)?;
        }
        Ok(())
    }

    fn at(&self, place: Place) -> Micros {
        Micros(place.time.saturating_sub(self.origin))
    }

    fn open(&mut self, phase: char, Track { process, id }: Track, name: &str) -> io::Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",\n");
        write!(self.out, r#"{separator}{{"ph":"{phase}","pid":{process},"tid":{id},"name":"#)?;
        self.text(name)
    }

    fn close_with(&mut self, arguments: &[(String, Value)]) -> io::Result<()> {
        self.out.write_all(br#","args":{"#)?;
        for (index, (name, value)) in arguments.iter().enumerate() {
            self.out.write_all(if index == 0 { b"" } else { b"," })?;
            self.text(name)?;
            self.out.write_all(b":")?;
            match value {
                Value::Number(number @ ..=LARGEST_EXACT) => write!(self.out, "{number}")?,
                Value::Number(number) => write!(self.out, "\"{number}\"")?,
                Value::Signed(number) => write!(self.out, "{number}")?,
                Value::Address(address) => write!(self.out, "\"{address:#x}\"")?,
                Value::Text(text) => self.text(text)?,
            }
        }
        self.out.write_all(b"}}")
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        Ok(serde_json::to_writer(&mut self.out, text)?)
    }
}
