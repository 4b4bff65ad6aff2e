//! How objects and programs record their back end.

use std::path::{Path, PathBuf};

use hipshare_backend::Kind;

use crate::{Host, Result, files, process};

/// The linker's "multiple definition of" this symbol is the message for mixed objects.
const CLASH: &str =
    "hipshare: objects for the cpu and cuda back ends are mixed; compile and link with one --backend";

/// C++ that defines [`CLASH`] in a section group named for the back end. A linker keeps one group of each
/// name, so the symbol is defined twice only if two back ends meet.
pub(crate) fn mark(backend: Kind) -> String {
    format!(
        r#"__asm__(".pushsection .rodata.hipshare,\"aG\",%progbits,hipshare.{backend},comdat\n"
".globl \"{CLASH}\"\n.hidden \"{CLASH}\"\n\"{CLASH}\":\n.byte 0\n.popsection");
"#
    )
}

/// Where, within an sdk, the result of [`compile_record`] lies.
pub fn record_path(backend: Kind) -> PathBuf {
    format!("lib/hipshare/{backend}.o").into()
}

/// Compiles, in the folder `scratch`, an object that tells the library the back end before any of the
/// user's constructors run.
pub fn compile_record(host: &Host, backend: Kind, scratch: &Path) -> Result<PathBuf> {
    let (source, object) = (scratch.join("hipshare-backend.cc"), scratch.join("hipshare-backend.o"));
    let constructor = format!(
        r#"extern "C" void __hipshareRequireBackend(const char*);
__attribute__((constructor(101))) static void record() {{ __hipshareRequireBackend("{backend}"); }}
"#
    );
    files::write(&source, constructor + &mark(backend))?;
    process::run(
        host.command().args(["-c", "-fPIC", "-fno-exceptions"]).arg(&source).arg("-o").arg(&object),
    )?;
    Ok(object)
}
