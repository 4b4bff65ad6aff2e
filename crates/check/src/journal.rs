//! Appends records to the file that the command reads. It keeps no descriptor, for the program to close.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::sync::LazyLock;

use hipshare_os::sync::Mutex;
use hipshare_os::{file_size, stdio};

use crate::record::{Entry, Finding, Kind, Record};
use crate::site::Site;
use crate::{Options, looks_for, options};

/// How many different mistakes a process reports.
const MAX_MISTAKES: usize = 1000;

static PROCESS: LazyLock<u64> = LazyLock::new(|| hipshare_os::random().map_or(0, u64::from_ne_bytes));

pub(crate) fn append(options: &Options, record: &Record) -> io::Result<()> {
    let mut line = serde_json::to_vec(&Entry { pid: std::process::id(), process: *PROCESS, record })?;
    line.push(b'\n');
    // One write, so that processes' lines do not mix.
    let write = || File::options().append(true).open(options.journal())?.write_all(&line);
    let written = stdio::keeping_clear(|| file_size::within_limit(write));
    if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::FileTooLarge) {
        let _ = File::create(options.overflow_mark());
    }
    written
}

pub(crate) fn complain(line: impl Display) {
    stdio::complain(format_args!("hipshare check: {line}"));
}

pub(crate) fn send(record: &Record) {
    if let (Err(error), Record::Mistake(kind, finding)) = (append(options(), record), record) {
        complain(format_args!("{}: {} (the report is lost: {error})", kind.name(), finding.summary));
    }
}

/// Puts a finding's places in terms that outlast the process.
pub(crate) fn resolve(Finding { summary, places }: Finding<Site>) -> Finding {
    Finding { summary, places: places.into_iter().map(|(label, site)| (label, site.stack())).collect() }
}

/// Reports a mistake, unless it is allowed, or one of its kind has been made at these same places.
pub(crate) fn report(kind: Kind, finding: Finding<Site>) {
    if looks_for(kind) {
        report_anyway(kind, finding);
    }
}

/// [`report`], even if the kind is allowed.
pub(crate) fn report_anyway(kind: Kind, finding: Finding<Site>) {
    static SEEN: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
    let mut key = DefaultHasher::new();
    (kind, &finding.places).hash(&mut key);
    // Held to the end, so that a thread with the same fatal mistake does not end the process too soon.
    let mut seen = SEEN.lock();
    if seen.len() < MAX_MISTAKES && seen.insert(key.finish()) {
        send(&Record::Mistake(kind, resolve(finding)));
        if seen.len() == MAX_MISTAKES {
            send(&Record::Limited { why: format!("it reports no more than {MAX_MISTAKES} mistakes") });
        }
    }
}
