//! HIP source text, and the code that it compiles to.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;

use hipshare_code::{Compiled, Object, Program, Target, Text};

use crate::process::runtime;
use crate::wait::check_interruption;
use crate::{Device, Error, ErrorKind, Result};

/// HIP C++ with kernels in it, as hiprtc takes it. It needs no `#include` for the kernel language.
#[derive(Clone, Debug)]
pub struct Source(Program);

impl Source {
    /// `name` is what the compiler's messages call it.
    pub fn new(name: &str, text: impl Into<Vec<u8>>) -> Self {
        Self(Program { source: Text { name: name.into(), text: text.into() }, ..Program::default() })
    }

    /// Adds a header, which `#include` finds by this name.
    #[must_use]
    pub fn header(mut self, name: &str, text: impl Into<Vec<u8>>) -> Self {
        self.0.headers.push(Text { name: name.into(), text: text.into() });
        self
    }

    /// Adds one of hiprtc's options, such as `-DWIDTH=8` or `-ffast-math`.
    #[must_use]
    pub fn option(mut self, option: impl Into<OsString>) -> Self {
        self.0.options.push(option.into());
        self
    }

    /// Makes a kernel or a variable known by a C++ name, such as `blur::rows` or `scale<float>`. A template is
    /// instantiated.
    #[must_use]
    pub fn export(mut self, name: &str) -> Self {
        self.0.name_expressions.push(name.into());
        self
    }

    /// Compiles it for a device, or takes the result from the cache on disk.
    ///
    /// That takes the `hipshare` command, and a C++ compiler or NVRTC. An error in the source fails as
    /// [`Invalid`](ErrorKind::Invalid), with the compiler's messages.
    pub fn compile(&self, device: Device) -> Result<CodeObject> {
        let name = &*self.0.source.name.to_string_lossy();
        traced!("Source::compile", [name], {
            let architecture = Some(runtime()?.devices.info(device.0).architecture.clone());
            let target = Target { backend: device.backend().name().into(), architecture };
            let compiled = hipshare_code::compile(&self.0, &target, || check_interruption().is_ok());
            check_interruption()?;
            let Compiled { object, log, lowered_names } = compiled.map_err(refused)?;
            let object =
                object.ok_or_else(|| error!(Invalid, "{name} does not compile:\n{}", log.trim_end()))?;
            let symbols = self.0.name_expressions.iter().cloned().zip(lowered_names).collect();
            Ok(CodeObject { object, log, symbols })
        })
    }
}

fn refused(error: hipshare_code::Error) -> Error {
    match error {
        hipshare_code::Error::System(error) => error.into(),
        hipshare_code::Error::Command(_) => Error::new(ErrorKind::Unavailable, error),
        _ => Error::new(ErrorKind::Invalid, error),
    }
}

/// What a [`Source`] compiles to. Store it to load it later, with no compiler.
#[derive(Clone)]
pub struct CodeObject {
    pub(super) object: Object,
    log: String,
    pub(super) symbols: BTreeMap<String, String>,
}

impl CodeObject {
    /// For [`Module::from_bytes`](super::Module::from_bytes), and for `hipModuleLoadData`.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.object.encode()
    }

    /// The compiler's warnings.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The linker's name for what was given to [`Source::export`]. A module that is loaded from bytes knows no other.
    pub fn linker_name(&self, exported: &str) -> Option<&str> {
        self.symbols.get(exported).map(String::as_str)
    }
}

#[doc(hidden)]
impl From<Object> for CodeObject {
    fn from(object: Object) -> Self {
        Self { object, log: String::new(), symbols: BTreeMap::new() }
    }
}

impl fmt::Debug for CodeObject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "CodeObject {{ {}, {} bytes }}", self.object.content.backend(), self.object.code.len())
    }
}
