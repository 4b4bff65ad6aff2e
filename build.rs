//! Builds the C library, and lists it and the headers for the command to embed.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    for input in ["Cargo.toml", "Cargo.lock", "crates", "include"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let library = out.join("libamdhip64.so");
    // Clippy compiles this script apart from a real build, and makes no program of what it embeds.
    if cfg!(clippy) {
        fs::write(&library, "").expect("OUT_DIR is writable");
    } else {
        fs::copy(build_library(&out), &library).expect("the nested build made the library");
    }

    let mut headers = Vec::new();
    list_files(Path::new("include"), &mut headers);
    headers.sort();
    let mut hash = DefaultHasher::new();
    fs::read(&library).expect("the library was just written").hash(&mut hash);
    let mut code = String::from("static HEADERS: &[(&str, &[u8])] = &[\n");
    for header in headers {
        (&header, fs::read(&header).expect("the header was just listed")).hash(&mut hash);
        let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {header:?})");
        writeln!(code, "({header:?}, include_bytes!({path})),").expect("a string takes any text");
    }
    writeln!(code, "];\nconst HASH: &str = \"{:016x}\";", hash.finish()).expect("a string takes any text");
    fs::write(out.join("embedded.rs"), code).expect("OUT_DIR is writable");
}

/// Runs cargo again, in a target folder of its own since this build has locked the usual one.
fn build_library(out: &Path) -> PathBuf {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    // OUT_DIR changes with features and versions. The profile's folder above it keeps the compiled crates.
    let profile_folder = out.ancestors().find(|folder| folder.ends_with("build")).and_then(Path::parent);
    let mut folder = profile_folder.unwrap_or(out).join("embedded-library");

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--locked", "--package", "hipshare-capi", "--target-dir"]).arg(&folder);
    cargo.env("CARGO_BUILD_BUILD_DIR", &folder).env_remove("CARGO_FEATURE_FAILPOINTS");
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    if cfg!(feature = "failpoints") || profile == "debug" {
        cargo.args(["--features", "failpoints"]);
    }
    if profile == "release" {
        cargo.arg("--release");
    }
    cargo.args(["--target", &target]);
    folder.extend([&target, &profile, "libamdhip64.so"]);
    assert!(cargo.status().expect("cargo starts").success(), "the C library did not build");
    folder
}

fn list_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).expect("the checkout has its headers") {
        let path = entry.expect("the checkout is readable").path();
        if path.is_dir() {
            list_files(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "h" || extension == "hpp") {
            found.push(path);
        }
    }
}
