//! `hipshare trace`: merges the files that `HIPSHARE_TRACE` left in a folder into one timeline.
//!
//! The files are read twice and never held: first for their exports and times, then to write the events.

mod json;
mod process;
mod survey;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use hipshare_compiler::{Error, Result};
use hipshare_os::Context;
use hipshare_trace::EXTENSION;
use process::Timeline;
use survey::Survey;

use crate::counted;

#[derive(clap::Args)]
pub struct Options {
    /// The folder that HIPSHARE_TRACE named
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The JSON file to write, or - for standard output [default: DIR/trace.json]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(Options { folder, output }: Options) -> Result<()> {
    let output = output.unwrap_or_else(|| folder.join("trace.json"));
    if is_trace_file(&output) {
        return Err(Error::Refused(format!(
            "{output:?} is named like a process's own file; end it with .json"
        )));
    }
    let survey = Survey::of(list(&folder)?);
    if survey.processes.is_empty() {
        return Err(Error::Refused(format!(
            "{folder:?} has no trace that can be read; run a program with HIPSHARE_TRACE set to that folder"
        )));
    }
    if output == Path::new("-") {
        return match merge(&survey, io::stdout().lock()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            merged => Ok(merged.map(|summary| eprintln!("{summary}")).to("write standard output")?),
        };
    }
    let summary = File::create(&output).and_then(|file| merge(&survey, file));
    let summary = summary.to_file("write", &output)?;
    crate::show(&format!("Wrote {output:?}, which Perfetto or chrome://tracing opens.\n{summary}\n"))
}

fn is_trace_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == EXTENSION)
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = entries.to_file("read the folder", folder)?;
    paths.retain(|path| is_trace_file(path));
    paths.sort();
    Ok(paths)
}

/// Writes the timeline, and returns its summary.
fn merge(survey: &Survey, out: impl Write) -> io::Result<String> {
    let mut timeline = Timeline::begin(survey, BufWriter::with_capacity(1 << 16, out))?;
    survey.processes.iter().try_for_each(|process| timeline.add(process))?;
    let totals = timeline.finish()?;
    let aside =
        |number: usize, what: &str| if number == 0 { String::new() } else { format!(" ({number} {what})") };
    let running = survey.processes.iter().filter(|process| process.is_live).count();
    Ok(format!(
        "{}{} over {:.3} s: {}{}, {} of stream work{}, {} linked to an export{}.",
        counted(survey.processes.len(), "process"),
        aside(running, "still running"),
        (survey.end - survey.start) as f64 / 1e9,
        counted(totals.calls, "call"),
        aside(totals.unfinished, "unfinished"),
        counted(totals.work, "piece"),
        aside(totals.untimed, "more not seen to run"),
        counted(totals.imports, "import"),
        aside(totals.unmatched, "more with none recorded"),
    ))
}

fn warn(path: &Path, problem: impl std::fmt::Display) {
    eprintln!("hipshare: warning: {path:?}: {problem}");
}
