//! How objects and programs record their back end.

use std::path::{Path, PathBuf};

use hipshare_backend::Kind;

use crate::{Host, Result, files, process};

/// The linker's "multiple definition of" this symbol is the message for mixed objects.
const CLASH: &str =
    "hipshare: objects for different back ends are mixed; compile and link with one --backend";

/// C++ that tells the library the back end before any of the user's constructors run. With a `weak`
/// reference, an object that makes no HIP call links without the library.
fn constructor(backend: Kind, weak: bool) -> String {
    let (binding, guard) = if weak { (", weak", "if (__hipshareRecord) ") } else { ("", "") };
    format!(
        r#"extern "C" void __hipshareRecord(const char*) __asm__("__hipshareRequireBackend")
    __attribute__((visibility("default"){binding}));
__attribute__((constructor(101), no_profile_instrument_function)) static void __hipshareRecordBackend() {{
  {guard}__hipshareRecord("{backend}");
}}
"#
    )
}

/// C++ that defines [`CLASH`] in a section group named for the back end. A linker keeps one group of each
/// name, so the symbol is defined twice only if two back ends meet. The name is a symbol that is not local, or llvm-objcopy,
/// which clang runs for `-fgpu-rdc`, would make the group an ordinary one.
fn clash(backend: Kind) -> String {
    format!(
        r#"__asm__(".pushsection .rodata.hipshare,\"aG\",%progbits,hipshare.{backend},comdat\n"
".weak hipshare.{backend}\n.hidden hipshare.{backend}\nhipshare.{backend}:\n"
".globl \"{CLASH}\"\n.hidden \"{CLASH}\"\n\"{CLASH}\":\n.byte 0\n.popsection");
"#
    )
}

/// The C++ that goes into the object of each HIP source, since any linker may be the one to link it.
/// Link-time optimisation merges section groups into one file, so it must do without the clash.
pub(crate) fn mark(backend: Kind, link_time_optimised: bool) -> String {
    constructor(backend, true) + &if link_time_optimised { String::new() } else { clash(backend) }
}

/// Where, within an sdk, the result of [`compile_record`] lies.
pub fn record_path(backend: Kind) -> PathBuf {
    format!("lib/hipshare/{backend}.o").into()
}

/// Compiles, in the folder `scratch`, an object that records the back end in whatever links it.
pub fn compile_record(host: &Host, backend: Kind, scratch: &Path) -> Result<PathBuf> {
    let (source, object) = (scratch.join("hipshare-backend.cc"), scratch.join("hipshare-backend.o"));
    files::write(&source, constructor(backend, false) + &clash(backend))?;
    let mut command = host.command();
    process::run(command.args(["-c", "-fPIC", "-fno-exceptions"]).arg(&source).arg("-o").arg(&object))?;
    Ok(object)
}
