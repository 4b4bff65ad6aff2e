//! The `__shared__` variables that compiled code asks for by itself, once on each host thread.
//!
//! They lie between margins, so that a kernel which overruns one reaches nothing of the runtime's.

use std::cell::RefCell;
use std::ffi::CStr;
use std::io;

use crate::padded::Padded;
use crate::{MAX_DYNAMIC_SHARED, hooks};

/// How many bytes of variables lie between one pair of margins, unless one alone is larger.
const CHUNK: usize = 1 << 20;
/// A vector that starts on a cache line reads no more lines than it must.
const LINE: usize = 64;

/// A `__shared__` variable of any size but zero.
#[derive(Clone, Copy)]
pub struct SharedVariable<'a> {
    pub name: &'a CStr,
    pub size: usize,
    pub alignment: usize,
}

/// Chunks, whose bytes are counted as if they followed each other.
#[derive(Default)]
struct Chunks(Vec<Padded>);

impl Chunks {
    /// Room beyond the first `used` bytes, which then include it.
    fn take(&mut self, used: &mut usize, size: usize, alignment: usize) -> io::Result<*mut u8> {
        let mut before = 0;
        for chunk in &self.0 {
            let start = chunk.start() as usize;
            let offset = (start + used.saturating_sub(before)).next_multiple_of(alignment) - start;
            if offset + size <= chunk.size() {
                *used = before + offset + size;
                return Ok(chunk.start().wrapping_add(offset));
            }
            before += chunk.size();
        }
        self.0.push(Padded::reserve(CHUNK.max(size + alignment))?);
        self.take(used, size, alignment)
    }
}

#[derive(Default)]
struct Arena {
    chunks: Chunks,
    used: usize,
    dynamic: Option<*mut u8>,
    /// A thread runs one block at a time, so all code objects have the same memory, and none leaves any behind.
    for_libraries: Chunks,
}

thread_local! {
    static ARENA: RefCell<Arena> = RefCell::default();
}

fn with_arena(work: impl FnOnce(&mut Arena) -> io::Result<*mut u8>) -> io::Result<*mut u8> {
    ARENA.try_with(|arena| work(&mut arena.borrow_mut())).map_err(io::Error::other)?
}

/// `take` is given the alignment, unless a checker has the memory.
fn place(
    variable: SharedVariable<'_>,
    take: impl FnOnce(&mut Arena, usize) -> io::Result<*mut u8>,
) -> io::Result<*mut u8> {
    // A GPU aligns a variable to its size, up to 16 bytes, and programs carve arrays of bytes into wider types.
    let aligned = |most: usize| variable.alignment.max(variable.size.next_power_of_two().min(most));
    match hooks::place_shared(SharedVariable { alignment: aligned(16), ..variable }) {
        Some(start) => Ok(start),
        None => with_arena(|arena| take(arena, aligned(LINE))),
    }
}

/// Memory for a variable, which lasts as long as this thread.
pub fn place_shared(variable: SharedVariable<'_>) -> io::Result<*mut u8> {
    place(variable, |arena, alignment| arena.chunks.take(&mut arena.used, variable.size, alignment))
}

/// The same for a code object, which counts the bytes that it has `used` on this thread.
pub(crate) fn place_for_library(variable: SharedVariable<'_>, used: &mut usize) -> io::Result<*mut u8> {
    place(variable, |arena, alignment| arena.for_libraries.take(used, variable.size, alignment))
}

/// This thread's memory behind `extern __shared__`, which never moves. The first call also makes room for variables.
pub fn dynamic_shared() -> io::Result<*mut u8> {
    with_arena(|arena| {
        let start = match arena.dynamic.or_else(hooks::dynamic_shared) {
            Some(start) => start,
            None => arena.chunks.take(&mut arena.used, MAX_DYNAMIC_SHARED, 4 * LINE)?,
        };
        Ok(*arena.dynamic.insert(start))
    })
}
