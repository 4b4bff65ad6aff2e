//! Lets a source declare names that the C and C++ libraries have.
//!
//! AMD's built-in header includes neither library, so sources define their own `int64_t` or `std::is_same`, and call
//! a kernel `div`. Ours needs both. So after such a clash the source is compiled again, with the library's out of the way.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Clone, Default, PartialEq)]
pub(super) struct OwnNames {
    /// Types and variables, and functions, of the global namespace.
    others: BTreeSet<String>,
    functions: BTreeSet<String>,
    /// Whether the source defines things in `std`.
    has_std: bool,
}

impl OwnNames {
    /// Adds those for which a log points at an earlier declaration in a header of the system. Returns whether any is new.
    pub fn learn(&mut self, log: &str, folders: &[PathBuf]) -> bool {
        let known = self.clone();
        for (note, quoted) in log.lines().zip(log.lines().skip(1)) {
            let Some((place, _)) = note.split_once(": note: previous").or(note.split_once(": note: old"))
            else {
                continue;
            };
            if !folders.iter().any(|folder| Path::new(place).starts_with(folder)) {
                continue;
            }
            match quoted.split_once('|').and_then(|(_, line)| declared(line)) {
                _ if place.contains("/c++/") => self.has_std = true,
                Some((name, '(')) => drop(self.functions.insert(name.into())),
                Some((name, _)) => drop(self.others.insert(name.into())),
                None => {}
            }
        }
        *self != known
    }

    /// What is read before any header. The C++ library undefines some functions' macros and then names them, so
    /// each has a class for a stand-in, which the source's function or variable will hide.
    pub fn before(&self) -> String {
        let stand_in = |name| format!("struct {name};\n");
        let rename = |name| format!("#define {name} __hiprtc_{name}\n");
        self.functions.iter().map(stand_in).chain(self.all().map(rename)).collect()
    }

    /// What is read after the built-in one. What the source's `std` lacks is still found in the real one.
    pub fn after(&self) -> String {
        let own_std = "namespace __hiprtc_std { using namespace ::std; }\n#define std __hiprtc_std\n";
        self.all()
            .map(|name| format!("#undef {name}\n"))
            .chain(self.has_std.then(|| own_std.into()))
            .collect()
    }

    fn all(&self) -> impl Iterator<Item = &String> {
        self.functions.union(&self.others)
    }
}

/// The name that a line of a C header declares, and the sign after it.
fn declared(line: &str) -> Option<(&str, char)> {
    line.split_inclusive([';', '(', ',', '[', '{']).find_map(|part| {
        let sign = part.chars().next_back()?;
        let name =
            part.trim_end_matches([';', '(', ',', '[', '{', ' ', '\t']).rsplit([' ', '\t', '*']).next()?;
        let is_name =
            name.starts_with(char::is_alphabetic) && name.chars().all(|it| it.is_alphanumeric() || it == '_');
        is_name.then_some((name, sign))
    })
}
