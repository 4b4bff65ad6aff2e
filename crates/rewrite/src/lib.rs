//! Turns preprocessed HIP C++ into plain C++ for the cpu back end. Internal to hipshare.
//!
//! It works on tokens, and adds and removes no line, so the compiler's diagnostics and debug
//! information name the user's own files and lines. The code that it writes uses the headers in
//! `include/hip/detail/cpu`.

mod declarator;
mod device_code;
mod edits;
mod guard;
mod kernel;
mod launch;
mod lexer;
mod linkage;
mod lockstep;
mod merged;
mod passes;
mod prologue;
mod refusal;
mod rejoin;
mod shared;
mod signals;
mod statement;
mod tokens;
mod variable;
mod walk;

pub use lexer::files_read;
pub use refusal::message as refusal_message;

/// A construct that cannot be rewritten, at its place in the user's source.
#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}: error: {message}")]
pub struct Error {
    file: String,
    line: u64,
    message: String,
}

/// The kind of host compiler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Family {
    #[default]
    Gcc,
    Clang,
}

/// How a source is compiled.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub family: Family,
    /// Whether files share device functions and variables, as with `-fgpu-rdc`.
    pub shares_device_code: bool,
    /// Whether it becomes a code object, which lists its kernels and variables and registers none.
    pub is_code_object: bool,
    /// The source as it is preprocessed with [`DEVICE_MACROS`] defined, if that may differ.
    pub device_text: Option<&'a [u8]>,
}

/// What tells a source that it is compiled for an AMD GPU. Messages name the first for all.
pub const DEVICE_MACROS: [&str; 3] = ["__HIP_DEVICE_COMPILE__", "__AMDGCN__", "__AMDGPU__"];

/// Plain C++.
#[derive(Debug)]
pub struct Rewritten {
    pub text: Vec<u8>,
    /// What to compile it with, before the user's own flags.
    pub flags: Vec<&'static str>,
}

fn flags(family: Family, casts_pointers: bool) -> Vec<&'static str> {
    // A thread that overflows its stack must hit the guard page, not the next thread's stack.
    let mut flags = vec!["-fstack-clash-protection"];
    // Not for every file, since only types tell a store from one to `threadIdx` when a row is vectorised.
    flags.extend(casts_pointers.then_some("-fno-strict-aliasing"));
    if family == Family::Gcc {
        // A division that it can see to be by zero stays a division, which the runtime finishes.
        flags.push("-fno-isolate-erroneous-paths-dereference");
        // At -O2 these let it vectorise the loop over a block's threads, `if (i < n)` included.
        flags.extend(["-ftree-vectorize", "-fsplit-loops", "-fvect-cost-model=dynamic"]);
        // Unrolls the short loops over a tile, for which a GPU compiler obeys `#pragma unroll`.
        flags.push("-fpeel-loops");
        // The comments that excuse a fall-through are gone after preprocessing.
        flags.push("-Wno-implicit-fallthrough");
        // Notes on how GCC 4.6 changed the passing of aligned types concern no kernel.
        flags.push("-Wno-psabi");
    }
    flags
}

/// Rewrites the output of `c++ -E`, in time linear in its size. The limit is 4 GiB.
pub fn rewrite(preprocessed: &[u8], options: Options) -> Result<Rewritten, Error> {
    let tokens = tokens::Tokens::new(preprocessed)?;
    let walk::Outcome { mut edits, casts_pointers } = walk::rewrite(&tokens, options)?;
    if let Some(text) = options.device_text {
        passes::refuse_differences(&tokens, &tokens::Tokens::new(text)?, options.family, &mut edits)?;
    }
    Ok(Rewritten { text: edits.apply(&tokens), flags: flags(options.family, casts_pointers) })
}
