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
mod prologue;
mod rejoin;
mod tokens;
mod variable;
mod walk;

/// A construct that cannot be rewritten, at its place in the user's source.
#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}: error: {message}")]
pub struct Error {
    file: String,
    line: u64,
    message: String,
}

/// The kind of host compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Gcc,
    Clang,
}

/// What to compile the rewritten code with, before the user's own flags.
pub fn flags(family: Family) -> Vec<&'static str> {
    // A thread that overflows its stack must hit the guard page, not the next thread's stack.
    let mut flags = vec!["-fstack-clash-protection"];
    if family == Family::Gcc {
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
pub fn rewrite(preprocessed: &[u8]) -> Result<Vec<u8>, Error> {
    let tokens = tokens::Tokens::new(preprocessed)?;
    Ok(walk::rewrite(&tokens)?.apply(&tokens))
}
