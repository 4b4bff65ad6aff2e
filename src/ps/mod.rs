//! `hipshare ps`: who has what, and who waits on whom. It starts no runtime of its own.

mod join;
mod listing;
mod procfs;
mod survey;
mod table;
mod text;
mod virtual_memory;
mod words;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use hipshare_compiler::{Error, Result};
use listing::Listing;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use survey::Survey;

use crate::{hangs_up_within, show};

#[derive(clap::Args)]
pub struct Options {
    /// Only these processes, and what they have a part in
    #[arg(value_name = "PID")]
    pids: Vec<u32>,
    /// Also list blocks, virtual-memory handles, events and devices, and shorten nothing
    #[arg(short, long)]
    verbose: bool,
    /// Print everything as JSON; with --watch, one line each time
    #[arg(long)]
    json: bool,
    /// Ask again and again, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// The time between two looks of --watch
    #[arg(long, value_name = "SECONDS", default_value = "1", requires = "watch", value_parser = interval)]
    interval: Duration,
}

fn interval(text: &str) -> std::result::Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give from 0.01 to 86400 seconds")
}

pub fn main(options: Options) -> Result<()> {
    // Every runtime is asked at once, with a descriptor for each.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    if options.watch {
        return options.watch();
    }
    let listing = options.look()?;
    // A script gets its JSON either way.
    let is_missing = listing.is_empty() && !options.pids.is_empty();
    if options.json || !is_missing {
        show(&options.render(&listing))?;
    }
    if is_missing { Err(Error::Refused(options.nothing())) } else { Ok(()) }
}

impl Options {
    fn look(&self) -> Result<Listing> {
        let mut listing = join::join(&Survey::take()?);
        if !self.pids.is_empty() {
            listing.narrow(&self.pids);
        }
        Ok(listing)
    }

    fn render(&self, listing: &Listing) -> String {
        match self.json {
            true => json(listing, !self.watch),
            false if listing.is_empty() => self.nothing() + "\n",
            false => text::render(listing, self.verbose),
        }
    }

    fn nothing(&self) -> String {
        let pids = words::list(self.pids.iter().map(u32::to_string), " or ");
        let which = if self.pids.is_empty() { String::new() } else { format!(" with pid {pids}") };
        let place = match hipshare_runtime::variable("HIPSHARE_DIR") {
            Some(folder) => format!("with HIPSHARE_DIR={}", words::word(&folder)),
            None => "without HIPSHARE_DIR".into(),
        };
        format!("no process of this user{which} is using hipshare {place}")
    }

    fn watch(&self) -> Result<()> {
        let redraws = !self.json && io::stdout().is_terminal();
        loop {
            let began = Instant::now();
            let text = self.render(&self.look()?);
            show(&match () {
                () if redraws => screen(&text),
                () if self.json => text,
                () => text + "\n",
            })?;
            if hangs_up_within(io::stdout(), self.interval.saturating_sub(began.elapsed())) {
                return Ok(());
            }
        }
    }
}

fn json(listing: &Listing, indented: bool) -> String {
    let written =
        if indented { serde_json::to_string_pretty(listing) } else { serde_json::to_string(listing) };
    let mut text = String::new();
    for letter in written.expect("a listing has no map").chars() {
        // JSON allows these as they are, but terminals obey them, and some readers end a line at them.
        match letter {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' => text += &format!("\\u{:04x}", u32::from(letter)),
            _ => text.push(letter),
        }
    }
    text + "\n"
}

/// Draws as much of `text` as fits over what the terminal shows.
fn screen(text: &str) -> String {
    let size =
        rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 2 && size.ws_col > 1);
    let [rows, columns] =
        size.map_or([usize::MAX; 2], |size| [size.ws_row, size.ws_col].map(|n| usize::from(n) - 1));
    let mut lines: Vec<String> = text.lines().map(|line| line.chars().take(columns).collect()).collect();
    if lines.len() > rows {
        let hidden = lines.split_off(rows - 1).len();
        lines.push(format!("and {hidden} more lines"));
    }
    format!("\x1b[H{}\x1b[K\n\x1b[J", lines.join("\x1b[K\n"))
}
