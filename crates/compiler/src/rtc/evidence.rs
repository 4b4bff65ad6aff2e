//! Lists what must stay as it is for a result to be used again.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hipshare_code::Program;
use hipshare_code::protocol::{Evidence, Gaps, Stamp};
use memchr::memmem::{find, find_iter};
use rustix::time::{ClockId, clock_gettime};

/// These read the clock, or files that no compiler lists.
const UNREPEATABLE: [&str; 5] = ["__DATE__", "__TIME__", "__TIMESTAMP__", "__has_embed", ".incbin"];

/// The time that a file would get if it were written now.
pub(super) fn now() -> (i64, i64) {
    let time = clock_gettime(ClockId::RealtimeCoarse);
    (time.tv_sec, time.tv_nsec)
}

/// `None` if the result depends on the time, or on a file that may have changed since the compiler `began`.
pub(super) fn gather(
    program: Option<&Program>,
    headers: &[PathBuf],
    mut folders: Vec<PathBuf>,
    tools: Vec<PathBuf>,
    scratch: &Path,
    began: (i64, i64),
) -> Option<Evidence> {
    let mut paths: BTreeSet<_> = headers.iter().cloned().chain(tools).collect();
    let mut names = BTreeSet::new();
    let mut scan = |text: &[u8], folder: Option<&Path>| {
        for name in includes(text) {
            // A name may be sought beside its file first. Where a macro gives it, it may be any.
            match (name, folder) {
                (Some(name), Some(folder)) => drop(paths.insert(folder.join(name))),
                (None, Some(folder)) => folders.push(folder.into()),
                (_, None) => {}
            }
            names.extend(name.map(Path::to_path_buf));
        }
        let embeds = find_iter(text, "embed").any(|start| text[..start].trim_ascii_end().ends_with(b"#"));
        (!embeds && UNREPEATABLE.iter().all(|name| find(text, name.as_bytes()).is_none())).then_some(())
    };
    for header in headers.iter().filter(|path| !path.starts_with(scratch) && path.exists()) {
        scan(&header.is_file().then(|| fs::read(header))?.ok()?, header.parent())?;
    }
    if let Some(program) = program {
        program.headers.iter().chain([&program.source]).try_for_each(|it| scan(&it.text, None))?;
        program.options.iter().try_for_each(|option| scan(option.as_bytes(), None))?;
        program.name_expressions.iter().try_for_each(|expression| scan(expression.as_bytes(), None))?;
        // Such as a plug-in.
        let values =
            program.options.iter().filter_map(|it| it.as_bytes().rsplit(|&byte| byte == b'=').next());
        paths.extend(
            values.map(|value| PathBuf::from(OsStr::from_bytes(value))).filter(|path| path.is_file()),
        );
    }

    // A header may have been found by any of these names, and a new file in any of the folders could hide it.
    let folders: BTreeSet<_> = folders.into_iter().collect();
    for folder in &folders {
        names.extend(headers.iter().filter_map(|header| header.strip_prefix(folder).ok().map(PathBuf::from)));
    }
    // `-include` looks in the current folder first.
    let forced = program.iter().flat_map(|it| &it.options).any(|it| it.as_bytes().starts_with(b"-i"));
    for folder in folders.iter().map(PathBuf::as_path).chain(forced.then_some(Path::new("."))) {
        paths.extend(names.iter().map(|name| folder.join(name)));
    }

    stamp(
        paths.iter().filter(|path| !path.starts_with(scratch)).map(|path| first_missing(path)).collect(),
        began,
    )
}

fn stamp(paths: BTreeSet<&Path>, began: (i64, i64)) -> Option<Evidence> {
    let is_settled = |stamp: &Stamp| is_before(stamp.changed, began);
    // A link or a folder on the way may have been put in another's place. A folder whose contents changed last has
    // equal times.
    let has_moved = |step: &Path| {
        step.symlink_metadata().is_ok_and(|facts| {
            let stamp = Stamp::from(&facts);
            !is_settled(&stamp) && (facts.is_symlink() || stamp.changed != stamp.modified)
        })
    };
    let steps: BTreeSet<_> = paths.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    if steps.into_iter().any(has_moved) {
        return None;
    }
    let own = std::env::current_exe().ok()?;
    let mut evidence =
        Evidence { command: Stamp::of_command(&own).map(|it| (own.into(), it)), ..Evidence::default() };
    for path in paths {
        let link = path.symlink_metadata().ok().filter(|facts| facts.is_symlink()).as_ref().map(Stamp::from);
        if path.exists() {
            let stamp = Stamp::of(path);
            stamp.iter().chain(&link).all(is_settled).then_some(())?;
            evidence.files.push((path.into(), stamp));
            continue;
        }
        // A link's folder does not change when its target appears.
        let (folder, name) = match path.parent().zip(path.file_name()) {
            Some(parts) if link.is_none() => parts,
            _ => (Path::new(""), path.as_os_str()),
        };
        let new = || Gaps {
            stamp: folder.metadata().ok().as_ref().map(Stamp::from).filter(is_settled),
            names: Vec::new(),
        };
        evidence.gaps.entry(folder.into()).or_insert_with(new).names.push(name.into());
    }
    Some(evidence)
}

/// A file that changed within the tick of its clock could change again, and keep its stamp.
fn is_before(changed: (i64, i64), began: (i64, i64)) -> bool {
    let has_whole_seconds = changed.1 == 0;
    if has_whole_seconds { changed.0 + 2 < began.0 } else { changed < began }
}

/// One missing folder stands for all that might be in it.
fn first_missing(path: &Path) -> &Path {
    let missing = path.ancestors().take_while(|part| !part.as_os_str().is_empty() && !part.exists());
    missing.last().unwrap_or(path)
}

/// The operand of each `#include` and `__has_include`. `None` stands for a macro.
fn includes(text: &[u8]) -> impl Iterator<Item = Option<&Path>> {
    find_iter(text, "include").filter_map(|start| {
        let before = text[..start].trim_ascii_end();
        let is_test = before.ends_with(b"__has_");
        let rest = &text[start + "include".len()..];
        let rest = rest.strip_prefix(b"_next").unwrap_or(rest).trim_ascii_start();
        let rest = rest.strip_prefix(b"(").unwrap_or(rest).trim_ascii_start();
        match rest.split_first().filter(|_| is_test || before.ends_with(b"#"))? {
            (b'<' | b'"', rest) => {
                let name = rest.split(|byte| b"\">\n".contains(byte)).next()?;
                Some(Some(Path::new(OsStr::from_bytes(name))))
            }
            _ => Some(None),
        }
    })
}
