//! The vector compiler: LLVM's code for an AMD GPU in, and LLVM's code for the host out. Internal to hipshare.
//!
//! [`prepare`] makes clang's device code into that of one thread on the host, and [`analysis`] finds out how
//! its values and branches differ between lanes. Each kernel then gets two forms. In that of [`warps`], a warp
//! is a vector. That of [`threads`] is slow, and runs wherever the other cannot. `crates/grid` chooses between
//! them at each launch.

mod analysis;
mod c_library;
mod host;
mod image;
mod kernel;
mod linking;
mod llvm;
mod parts;
mod prepare;
mod primitives;
mod state;
mod threads;
mod variants;
mod warps;

use std::ops::RangeInclusive;

pub use hipshare_grid::image::Level;
pub use linking::Linkable;
pub use llvm::{load, report_passes};

use crate::analysis::calls::Calls;
use crate::analysis::{polls, signals};
use crate::llvm::{Builder, Linkage, Module, Value};

/// The major versions of LLVM that this crate works with.
pub const VERSIONS: RangeInclusive<u32> = 18..=23;

/// What the name of each function and variable of the device gains, since the host has its own.
const SUFFIX: &str = ".device";
/// With `-ffast-math` x86 would refine an estimate, which makes a NaN of `1 / inf` where a GPU gives zero.
const EXACT_RECIPROCALS: &str = "reciprocal-estimates=none";

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The source has something that cannot run. The message starts with the file and line.
    #[error("{0}")]
    Source(String),
    #[error("{0}")]
    Library(String),
    /// Inputs cannot be joined.
    #[error("{0}")]
    Link(String),
    #[error(
        "the vector compiler has failed, which is a fault in hipshare; HIPSHARE_ROUTE=portable does without it: {0}"
    )]
    Internal(String),
}

impl Error {
    /// Whether the message starts with a file and line, as a compiler's does.
    pub fn is_in_source(&self) -> bool {
        matches!(self, Self::Source(_))
    }

    fn at(place: Value, why: impl AsRef<str>) -> Self {
        Self::Source(at(place, &format!("error: {}", why.as_ref())))
    }
}

/// A message about an instruction or a function, after its file and line and before those of its callers.
fn at(place: Value, message: &str) -> String {
    let mut places = std::iter::successors(place.location(), |it| it.caller())
        .map(|it| format!("{}:{}", it.file(), it.line()));
    let first = places.next().map_or(String::new(), |place| place + ": ");
    places.fold(first + message, |text, caller| format!("{text}\n{caller}: note: called from here"))
}

fn readable(symbol: &str) -> String {
    let name = symbol.split('.').next().unwrap_or(symbol);
    // It would take a short name such as `v` for a type's.
    cpp_demangle::Symbol::new(name)
        .ok()
        .filter(|_| name.starts_with("_Z"))
        .and_then(|symbol| symbol.demangle().ok())
        .unwrap_or_else(|| name.into())
}

pub struct Options {
    /// The processors to make vector code for, the best first.
    pub levels: Vec<Level>,
    /// The lanes of a vector. Warps of this size or a smaller one fit.
    pub warp_size: u32,
    /// Whether the code has been told that size, and so is right for no other.
    pub knows_warp_size: bool,
    /// `-fgpu-rdc`: device code may refer to that of other files.
    pub separate: bool,
    /// The code is all of a code object's, and gets no host code.
    pub is_code_object: bool,
    /// Nothing is optimised or widened, so that each variable and line is there to be seen.
    pub for_debugger: bool,
    /// The functions of glibc's libmvec that programs can link.
    pub vector_maths: Vec<String>,
}

/// Fits the output of clang's host pass, on which no optimiser has run, to the device code that it will get.
pub fn adapt_host(bitcode: &[u8]) -> Result<Vec<u8>> {
    let module = Module::parse(bitcode)?;
    host::adapt(&module);
    Ok(module.bitcode())
}

/// The device code of one source file, for the host's processor.
pub struct Device {
    module: Module,
    /// For each kernel that has no vector form, why.
    pub notes: Vec<String>,
}

/// Hides the zero in `atomicAdd(flag, 0)`. LLVM would make a plain load of it, and `hipshare check` knows an
/// atomic by its instruction.
fn keep_locked(module: &Module) {
    const ZERO: &str = "__hipshare_zero";
    for atomic in module.definitions().flat_map(Value::instructions).filter(|&it| polls::adds_nothing(it)) {
        let define = || module.add_variable(ZERO, Value::i64(0)).set_linkage(Linkage::LLVMWeakAnyLinkage);
        let zero = module.variable(ZERO).unwrap_or_else(define);
        zero.hide();
        atomic.set_operand(1, Builder::before(module, atomic).load(atomic.ty(), zero));
    }
}

impl Device {
    /// Compiles the output of clang's device pass, on which no optimiser has run. [`load`] comes first.
    pub fn compile(bitcode: &[u8], options: &Options) -> Result<Self> {
        let module = prepare::prepare(bitcode, options)?;
        let shared = prepare::lay_out_shared(&module, options)?;
        let (functions, calls) =
            (module.definitions().collect::<Vec<_>>(), Calls::new(&module, options.separate));

        let stuck = prepare::mark_waiting_loops(&module, &calls, options)?;
        let (mut kernels, mut notes) = (Vec::new(), Vec::new());
        for function in kernel::kernels(&module) {
            let made =
                (!options.for_debugger).then(|| variants::make(&module, function, &calls, &stuck, options));
            let name = readable(&function.name());
            let variants = made
                .transpose()
                .map_err(|why| notes.push(format!("{why}, so {name} runs one thread at a time")));
            let shared = shared.sizes.get(&function).copied().unwrap_or(0);
            kernels.push(image::Kernel {
                function,
                shared,
                signals: signals::may_signal(function),
                polls: polls::marks(function).next().is_some(),
                variants: variants.ok().flatten().unwrap_or_default(),
            });
        }
        threads::lower(&module, &functions, &calls, &shared, options);
        state::define_faults(&module);

        functions.iter().for_each(|function| function.set_aside());
        if kernels.iter().any(|kernel| !kernel.variants.is_empty()) {
            warps::finish(&module, kernels.iter_mut().flat_map(|kernel| &mut kernel.variants))?;
        }
        prepare::shared::define_apart(&module);
        functions.iter().filter(|_| !options.for_debugger).for_each(|function| function.unmark("optnone"));

        image::define(&module, &kernels, options);
        keep_locked(&module);
        if options.is_code_object {
            state::keep_to_itself(&module);
        }
        module.definitions().for_each(Value::give_unwind_table);
        module.optimise("globaldce")?;
        module.verify()?;
        Ok(Self { module, notes })
    }

    /// Joins it to the host's code, once that has been [adapted](adapt_host) and optimised. Gives the bitcode of
    /// one module, or if it `may_split` of several, which need no more optimising.
    pub fn attach(self, host: &[u8], may_split: bool) -> Result<Vec<Vec<u8>>> {
        let host = Module::parse(host)?;
        let parts = if may_split { parts::take(&self.module, &host)? } else { Vec::new() };
        host.absorb(self.module)?;
        host.variable(host::IMAGE).expect("the device's module has one").make_local();
        Ok([host.bitcode()].into_iter().chain(parts).collect())
    }

    /// The same for a code object, which has no host code.
    pub fn into_parts(self, may_split: bool) -> Result<Vec<Vec<u8>>> {
        let parts = if may_split { parts::take(&self.module, &Module::parse(b"")?)? } else { Vec::new() };
        Ok([self.module.bitcode()].into_iter().chain(parts).collect())
    }
}
