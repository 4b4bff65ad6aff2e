//! `hipshare sdk`: a prefix shaped like ROCm's. No file in it holds its path, so it can be moved.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use hipshare_backend::Kind;
use hipshare_compiler::{Error, Host, Result, compile_record, files, record_path};
use hipshare_os::Context;

use crate::bundle::{self, Content, Entry};
use crate::{choose_backend, show};

/// Lists the files that are ours to replace.
const MANIFEST: &str = "share/hipshare/manifest";
const MANIFEST_HEADING: &str = "# The files that `hipshare sdk` wrote, and may replace.";

macro_rules! templates {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../sdk/", $path)))),*] };
}

const TEMPLATES: &[(&str, &str)] = templates![
    ".info/version",
    "bin/hipcc",
    "bin/hipconfig",
    "bin/rocm_agent_enumerator",
    "cmake/FindHIP.cmake",
    "lib/cmake/hip/FindHIP.cmake",
    "lib/cmake/hip/hip-config.cmake",
    "lib/cmake/hip/hip-config-version.cmake",
    "lib/cmake/hip-lang/hip-lang-config.cmake",
    "lib/cmake/hip-lang/hip-lang-config-version.cmake",
    "lib/cmake/hiprtc/hiprtc-config.cmake",
    "lib/cmake/hiprtc/hiprtc-config-version.cmake",
    "lib/pkgconfig/hip.pc",
    "llvm/bin/clang++",
];

pub fn main(prefix: &Path, backend: Option<Kind>) -> Result<()> {
    let backend = choose_backend(backend)?;
    let entries = entries(backend)?;
    let new: BTreeSet<_> = entries.iter().map(|entry| entry.path.clone()).collect();
    let old = read_manifest(prefix)?;
    if let Some(path) =
        new.difference(&old).map(|path| prefix.join(path)).find(|path| path.symlink_metadata().is_ok())
    {
        return Err(foreign(&path));
    }

    // The list grows first and shrinks last, so a run that is cut short can be repeated.
    write_manifest(prefix, new.union(&old))?;
    entries.iter().try_for_each(|entry| entry.install(prefix))?;
    for stale in
        old.difference(&new).map(|path| prefix.join(path)).filter(|path| path.symlink_metadata().is_ok())
    {
        fs::remove_file(&stale).to_file("remove", &stale)?;
    }
    write_manifest(prefix, &new)?;
    show(&format!(
        "Wrote an sdk for the {backend} back end to {}. Set ROCM_PATH to it, and put its bin folder on PATH.\n",
        prefix.display()
    ))
}

fn entries(backend: Kind) -> Result<Vec<Entry>> {
    let read = |path: &Path| fs::read(path).to_file("read", path);
    let scratch = files::scratch()?;
    let record = read(&compile_record(&Host::find()?, backend, scratch.path())?)?;
    let mut entries = bundle::entries();
    entries.extend([
        Entry::new(record_path(backend), Content::Data(record.into())),
        Entry::new(hipshare_code::IN_PREFIX, Content::Program(read(Path::new("/proc/self/exe"))?.into())),
    ]);

    let version = bundle::hip_version();
    entries.extend(TEMPLATES.iter().map(|&(path, template)| {
        let text = template.replace("@backend@", backend.name()).replace("@version@", &version);
        let kind = if template.starts_with("#!") { Content::Program } else { Content::Data };
        Entry::new(path, kind(text.into_bytes().into()))
    }));
    Ok(entries)
}

fn read_manifest(prefix: &Path) -> Result<BTreeSet<PathBuf>> {
    let path = prefix.join(MANIFEST);
    if path.symlink_metadata().is_err() {
        return Ok(BTreeSet::new());
    }
    let text = fs::read_to_string(&path).to_file("read", &path)?;
    let listed = text.strip_prefix(MANIFEST_HEADING).ok_or_else(|| foreign(&path))?;
    let inside = |path: &PathBuf| path.components().all(|part| matches!(part, Component::Normal(_)));
    Ok(listed.split_whitespace().map(PathBuf::from).filter(inside).collect())
}

fn write_manifest<'a>(prefix: &Path, paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let lines: Vec<_> = paths.into_iter().map(|path| path.to_string_lossy()).collect();
    files::install(
        &prefix.join(MANIFEST),
        format!("{MANIFEST_HEADING}\n{}\n", lines.join("\n")).as_bytes(),
        false,
    )
}

fn foreign(path: &Path) -> Error {
    Error::Refused(format!(
        "{} exists and is not from `hipshare sdk`, so nothing was written: choose another folder",
        path.display()
    ))
}
