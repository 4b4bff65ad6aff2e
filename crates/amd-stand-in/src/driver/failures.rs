//! Makes the calls fail that `AMD_STAND_IN_FAIL` names.

use std::sync::Mutex;
use std::{env, str::FromStr};

use rustix::io::{Errno, Result};

use crate::{lock, quit};

const VARIABLE: &str = "AMD_STAND_IN_FAIL";
const CALLS: [&str; 8] = ["open", "vram", "gtt", "userptr", "map", "export", "import", "queue"];
const ERRORS: [(&str, Errno); 9] = [
    ("EACCES", Errno::ACCESS),
    ("EBUSY", Errno::BUSY),
    ("EFAULT", Errno::FAULT),
    ("EINVAL", Errno::INVAL),
    ("EIO", Errno::IO),
    ("EMFILE", Errno::MFILE),
    ("ENODEV", Errno::NODEV),
    ("ENOMEM", Errno::NOMEM),
    ("EPERM", Errno::PERM),
];

/// `CALL:N:ERROR` or `CALL:N+:ERROR`.
struct Rule {
    call: &'static str,
    first: u64,
    last: u64,
    error: Errno,
    seen: u64,
}

impl FromStr for Rule {
    type Err = ();

    fn from_str(text: &str) -> std::result::Result<Self, ()> {
        let [call, nth, error] = text.split(':').collect::<Vec<_>>()[..] else { return Err(()) };
        let first = nth.strip_suffix('+').unwrap_or(nth).parse().ok().filter(|&first| first > 0).ok_or(())?;
        Ok(Self {
            call: CALLS.into_iter().find(|&known| known == call).ok_or(())?,
            first,
            last: if nth.ends_with('+') { u64::MAX } else { first },
            error: ERRORS.into_iter().find(|known| known.0 == error).ok_or(())?.1,
            seen: 0,
        })
    }
}

/// Counts one call. The counts start again when a call finds that the process has changed the variable.
pub fn check(call: &str) -> Result<()> {
    static RULES: Mutex<(String, Vec<Rule>)> = Mutex::new((String::new(), Vec::new()));
    let text = env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
    let (known, rules) = &mut *lock(&RULES);
    if *known != text {
        let parsed = text.split_terminator(',').map(str::parse).collect();
        let Ok(parsed) = parsed else {
            let (calls, errors) = (CALLS.join("|"), ERRORS.map(|error| error.0).join("|"));
            quit(2, &format!("{VARIABLE} is {text:?}, and must be a list of {calls}:N[+]:{errors}"))
        };
        (*known, *rules) = (text, parsed);
    }
    let mut result = Ok(());
    for rule in rules.iter_mut().filter(|rule| rule.call == call) {
        rule.seen += 1;
        if (rule.first..=rule.last).contains(&rule.seen) {
            result = Err(rule.error);
        }
    }
    result
}
