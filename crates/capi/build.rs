//! Gives the library its soname and its symbol versions.

use std::path::PathBuf;
use std::{env, fs, io};

/// Every version that a program may ask for: one that is missing stops it from starting. `hipshare_1` is for
/// what hipshare adds to HIP.
const VERSIONS: &str = "hip_4.2 hip_4.3 hip_4.4 hip_4.5 hip_5.0 hip_5.1 hip_5.2 hip_5.3 hip_5.5 hip_5.6 \
    hip_6.0 hip_6.1 hip_6.2 hip_6.3 hip_6.4 hip_6.5 hip_7.1 hip_7.2 hip_7.14 hip_7.15 hip_7.16 \
    hip_7.17 hip_7.18 hipshare_1";

fn main() -> io::Result<()> {
    // The nodes are empty, since `entry!` puts each function in its own. rustc passes a script too, and only
    // lld, its default linker on x86-64 Linux, takes both.
    let script = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("versions.map");
    fs::write(&script, VERSIONS.split(' ').map(|version| format!("{version} {{}};\n")).collect::<String>())?;

    // The runtime's threads outlive a `dlclose`, so the library is never unloaded.
    let script = format!("--version-script={}", script.display());
    // glibc takes the loader's lock to note a thread-local's destructor, so our threads would stand still
    // while a library's constructor or destructor waits for them. Without that function, Rust keeps the
    // destructors under a pthread key, which is safe in a library that stays loaded.
    let no_loader_lock = "--wrap=__cxa_thread_atexit_impl";
    for argument in [&script, "--soname=libamdhip64.so.7", "-znodelete", no_loader_lock] {
        // Unlike -Wl, this does not split a path at its commas.
        println!("cargo::rustc-cdylib-link-arg=-Xlinker");
        println!("cargo::rustc-cdylib-link-arg={argument}");
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
