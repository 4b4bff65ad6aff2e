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
    /// The start and size of each variable that is not in the next.
    placed: Vec<(*mut u8, usize)>,
    /// A thread runs one block at a time, so all code objects have the same memory, and none leaves any behind.
    for_libraries: Chunks,
    /// The most bytes of that which any has used.
    most_for_library: usize,
}

impl Arena {
    /// So many bytes of the dynamic memory, and then the variables.
    fn pieces(&self, dynamic: usize) -> impl Iterator<Item = (*mut u8, usize)> {
        let of_libraries = self.for_libraries.0.iter().scan(self.most_for_library, |rest, chunk| {
            let size = chunk.size().min(*rest);
            *rest -= size;
            Some((chunk.start(), size))
        });
        let dynamic = self.dynamic.map(|start| (start, dynamic));
        dynamic.into_iter().chain(self.placed.iter().copied()).chain(of_libraries)
    }
}

thread_local! {
    static ARENA: RefCell<Arena> = RefCell::default();
}

fn with_arena(work: impl FnOnce(&mut Arena) -> io::Result<*mut u8>) -> io::Result<*mut u8> {
    ARENA.try_with(|arena| work(&mut arena.borrow_mut())).map_err(io::Error::other)?
}

/// Memory for a variable, which lasts as long as this thread. A code object gives the count of the bytes that it has
/// had on this thread.
pub fn place_shared(variable: SharedVariable<'_>, of_library: Option<&mut usize>) -> io::Result<*mut u8> {
    // A GPU aligns a variable to its size, up to 16 bytes, and programs carve arrays of bytes into wider types.
    let aligned = |most: usize| variable.alignment.max(variable.size.next_power_of_two().min(most));
    let guarded = hooks::place_shared(SharedVariable { alignment: aligned(16), ..variable });
    with_arena(|arena| {
        if let (None, Some(used)) = (guarded, of_library) {
            let start = arena.for_libraries.take(used, variable.size, aligned(LINE))?;
            arena.most_for_library = arena.most_for_library.max(*used);
            return Ok(start);
        }
        let start =
            guarded.map_or_else(|| arena.chunks.take(&mut arena.used, variable.size, aligned(LINE)), Ok)?;
        arena.placed.push((start, variable.size));
        Ok(start)
    })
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

/// The size of all this thread's variables.
pub(crate) fn placed_bytes() -> usize {
    ARENA.with_borrow(|arena| arena.pieces(0).map(|(_, size)| size).sum())
}

/// Copies this thread's variables and so many bytes of its dynamic memory, for another block to use them.
pub(crate) fn save(dynamic: usize, saved: &mut Vec<u8>) {
    saved.clear();
    ARENA.with_borrow(|arena| {
        for (start, size) in arena.pieces(dynamic) {
            // SAFETY: the memory is this thread's, on which no kernel is running.
            saved.extend_from_slice(unsafe { std::slice::from_raw_parts(start, size) });
        }
    });
}

/// Undoes [`save`]. Variables that were placed since then stay as they are.
pub(crate) fn restore(dynamic: usize, mut saved: &[u8]) {
    ARENA.with_borrow(|arena| {
        for (start, size) in arena.pieces(dynamic) {
            let Some(bytes) = saved.split_off(..size.min(saved.len())) else { return };
            // SAFETY: as in `save`.
            unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    });
}
