//! Compiles and links at run time: from the cache, or else by running the `hipshare` command.

use std::borrow::Cow::Borrowed;

use hipshare_grid::image::Level;

use crate::cache::Entry;
use crate::command::Command;
use crate::protocol::{self, Answer, Request, Task};
use crate::{Compiled, Error, Object, Program, Result, Target};

/// The most headers, options, name expressions or inputs of a link.
const MOST_ITEMS: usize = 1 << 16;
/// The most bytes of them all, with the source.
const LARGEST_REQUEST: usize = 1 << 30;

/// Is asked now and then while the compiler runs, and ends it by saying no.
pub type Wanted = fn() -> bool;

/// Compiles a program. With `-fgpu-rdc` the object is one for [`link`].
pub fn compile(program: &Program, target: &Target, is_wanted: Wanted) -> Result<Compiled> {
    check_count(program.headers.len(), "headers")?;
    check_count(program.options.len(), "options")?;
    check_count(program.name_expressions.len(), "name expressions")?;
    carry_out(&Request { target: Borrowed(target), task: Task::Compile(Borrowed(program)) }, is_wanted)
}

/// Links objects that were compiled with `-fgpu-rdc` into one that can be loaded.
pub fn link(inputs: &[Object], target: &Target) -> Result<Compiled> {
    check_count(inputs.len(), "inputs")?;
    carry_out(&Request { target: Borrowed(target), task: Task::Link(Borrowed(inputs)) }, || true)
}

fn check_count(count: usize, what: &str) -> Result<()> {
    if count > MOST_ITEMS {
        return Err(Error::Input(format!("there are {count} {what}, and the limit is {MOST_ITEMS}")));
    }
    Ok(())
}

fn carry_out(request: &Request, is_wanted: Wanted) -> Result<Compiled> {
    let command = Command::find()?;
    let question = protocol::encode(&(protocol::VERSION, processor(), &command, request));
    if question.len() > LARGEST_REQUEST {
        return Err(Error::Input(format!("the input has {} bytes, and the limit is 1 GiB", question.len())));
    }
    let entry = Entry::new(blake3::hash(&question))?;
    let stored = entry.as_ref().and_then(Entry::read).and_then(|body| postcard::from_bytes(&body).ok());
    if let Some(Answer::Compiled(compiled, Some(evidence))) = stored
        && evidence.holds()
    {
        return Ok(compiled);
    }
    let answer = command.ask(request, is_wanted)?;
    if let (Some(entry), Answer::Compiled(_, Some(_))) = (entry, &answer) {
        // A cache that cannot be written only costs time.
        let _ = entry.write(&protocol::encode(&answer));
    }
    match answer {
        Answer::Compiled(compiled, _) => Ok(compiled),
        Answer::BadOption(why) => Err(Error::Option(why)),
    }
}

/// Its level, and its model for `-march=native`. Machines may share a home folder.
fn processor() -> (u32, u32) {
    #[allow(unused_unsafe, reason = "the oldest supported Rust needs it")]
    // SAFETY: every x86-64 has this leaf.
    (Level::here() as u32, unsafe { std::arch::x86_64::__cpuid(1) }.eax)
}
