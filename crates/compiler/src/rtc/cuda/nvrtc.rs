//! The calls of NVRTC.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use hipshare_os::Context;

use super::library::{Handle, Library, call, check, fetch, text};
use crate::{Error, Result, files};

pub struct Nvrtc(pub Library);

/// A program that NVRTC has tried to compile.
pub struct Attempt<'a> {
    library: &'a Library,
    handle: Handle,
    pub succeeded: bool,
    pub log: String,
    /// The headers that it read.
    pub headers: Vec<PathBuf>,
}

impl Nvrtc {
    pub fn open() -> Result<Self> {
        let library = Library::open("nvrtc", "nvrtcVersion", "cuda-nvrtc")?;
        library.open_neighbours(&format!("libnvrtc-builtins.so.{}.", library.major));
        Ok(Self(library))
    }

    /// The architectures that it compiles for, such as 90.
    pub fn architectures(&self) -> Result<Vec<u32>> {
        let mut count = 0;
        // SAFETY: the first call writes a count, and the second that many numbers.
        unsafe {
            call!(self.0, "nvrtcGetNumSupportedArchs", &mut count => *mut u32);
            let mut numbers = vec![0; count as usize];
            call!(self.0, "nvrtcGetSupportedArchs", numbers.as_mut_ptr() => *mut u32);
            Ok(numbers)
        }
    }

    /// Compiles a file, and instantiates what the expressions name.
    pub fn compile(
        &self,
        source: &Path,
        options: &[OsString],
        expressions: &[String],
    ) -> Result<Attempt<'_>> {
        let (name, content) = (c_string(source)?, c_string(OsStr::from_bytes(&files::read(source)?))?);
        // With these its front end writes the path of each header to standard error, indented by its depth.
        let tracing = ["-Xcudafe", "-H"].map(OsString::from);
        let options = options.iter().chain(&tracing).map(c_string).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (library, trace) = (&self.0, source.with_extension("trace"));
        let mut handle = ptr::null_mut();
        // SAFETY: each call gets what nvrtc.h declares, and every string outlives its call.
        let status = unsafe {
            let status = call!(
                library, "nvrtcCreateProgram", &mut handle => *mut Handle, content.as_ptr() => *const c_char,
                name.as_ptr() => *const c_char, 0 => c_int, 0 => usize, 0 => usize
            );
            check(status, "nvrtcCreateProgram")?;
            for expression in expressions {
                let expression = as_address(expression)?;
                let status = call!(library, "nvrtcAddNameExpression", handle => Handle, expression.as_ptr() => *const c_char);
                check(status, "nvrtcAddNameExpression")?;
            }
            with_errors_in(&trace, || {
                Ok(call!(
                    library, "nvrtcCompileProgram", handle => Handle, options.len() as c_int => c_int,
                    options.as_ptr() => *const *const c_char
                ))
            })?
        };
        let trace = files::read(&trace)?;
        let named = trace.split(|&byte| byte == b'\n').map(|line| OsStr::from_bytes(line.trim_ascii_start()));
        let headers = named.map(PathBuf::from).filter(|path| path.is_file()).collect();
        // SAFETY: the handle is a program.
        let log = text(&unsafe { fetch(library, "nvrtcGetProgramLog", handle)? });
        Ok(Attempt { library, handle, succeeded: status == 0, log, headers })
    }
}

impl Attempt<'_> {
    /// How many there are. One that ends the compilation hides any number.
    pub fn errors(&self) -> usize {
        if self.log.contains(": catastrophic error") {
            usize::MAX
        } else {
            self.log.matches(": error").count()
        }
    }

    /// The cubin, or else PTX that ends in a NUL.
    pub fn code(&self, is_cubin: bool) -> Result<Vec<u8>> {
        // SAFETY: the handle is a program.
        unsafe { fetch(self.library, if is_cubin { "nvrtcGetCUBIN" } else { "nvrtcGetPTX" }, self.handle) }
    }

    pub fn lowered_name(&self, expression: &str) -> Result<String> {
        let (expression, mut name) = (as_address(expression)?, ptr::null());
        // SAFETY: the handle is a program, which owns the string that a successful call points to.
        unsafe {
            let status = call!(
                self.library, "nvrtcGetLoweredName", self.handle => Handle, expression.as_ptr() => *const c_char,
                &mut name => *mut *const c_char
            );
            check(status, "nvrtcGetLoweredName")?;
            Ok(CStr::from_ptr(name).to_string_lossy().into())
        }
    }
}

/// HIP takes a variable's bare name too.
fn as_address(expression: &str) -> Result<CString> {
    let is_name = expression.starts_with(|first: char| first.is_alphabetic() || "_:".contains(first));
    c_string(if is_name { format!("&{expression}") } else { expression.into() })
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| {
        Error::Refused("NVRTC takes no NUL byte in a source, an option or a name: remove it".into())
    })
}

/// Runs `work` while this process's standard error is a new file.
fn with_errors_in<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    const STEP: &str = "redirect standard error";
    let usual = io::stderr().as_fd().try_clone_to_owned().to(STEP)?;
    rustix::stdio::dup2_stderr(File::create(path).to_file("create", path)?).to(STEP)?;
    let result = work();
    rustix::stdio::dup2_stderr(usual).to(STEP)?;
    result
}
