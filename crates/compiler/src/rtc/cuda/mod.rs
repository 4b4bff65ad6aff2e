//! Compiling and linking at run time for the cuda back end.

mod headers;
mod library;
mod link;
mod nvrtc;
mod options;

use hipshare_code::{Compiled, Content, Object, Program};

use self::nvrtc::Nvrtc;
use self::options::{Options, joined};
use super::{Job, Outcome, sources};
use crate::nvcc::{nearest, with_parameters};
use crate::{Error, Result};

impl Job<'_> {
    pub fn compile_for_cuda(&self, program: &Program) -> Result<Outcome> {
        let Options { mut words, mut folders, system_folders, fails_on_warnings } =
            Options::new(self.request)?;
        let nvrtc = Nvrtc::open()?;
        let architecture = choose(self.architecture(), &nvrtc)?;
        let is_linkable = self.request.separate_device_code;
        let is_cubin = architecture.starts_with("sm_") && !is_linkable;
        // What is to be linked needs no machine code yet.
        let architecture = if is_cubin { architecture } else { architecture.replace("sm_", "compute_") };
        words.push(joined("-arch=", architecture));

        let (source, in_memory) = sources::write(program, self.scratch)?;
        let (standard, toolkit) = (self.scratch.join("standard"), nvrtc.0.header_folders());
        folders.insert(0, in_memory);
        let half = headers::write_standard(&standard, &folders, &toolkit)?;
        folders.insert(0, standard.clone());
        folders.push(self.installation.root.join("include"));
        folders.extend(system_folders.into_iter().chain(toolkit));
        words.extend(folders.iter().map(|folder| joined("-I", folder)));

        let mut attempt = nvrtc.compile(&source, &words, &program.name_expressions)?;
        for (group, signs) in headers::IMPLIED {
            if attempt.succeeded || !signs.iter().any(|sign| attempt.log.contains(sign)) {
                break;
            }
            // After the built-in header, which is first, and before the program's own.
            words.splice(1..1, group.split(' ').map(|name| joined("--pre-include=", standard.join(name))));
            let next = nvrtc.compile(&source, &words, &program.name_expressions)?;
            if next.errors() < attempt.errors() {
                attempt = next;
            }
        }
        let mut compiled = Compiled { log: as_clang_writes(&attempt.log), ..Compiled::default() };
        if attempt.succeeded && fails_on_warnings && compiled.log.contains(": warning #") {
            compiled.log += "error: -Werror makes these warnings errors\n";
        } else if attempt.succeeded {
            let mut code = attempt.code(false)?;
            code.pop_if(|last| is_linkable && *last == 0);
            compiled.object = Some(match is_cubin {
                true => with_parameters(attempt.code(true)?, [&*code]),
                false => Object { content: if is_linkable { Content::Ptx } else { Content::Nvidia }, code },
            });
            let names = program.name_expressions.iter().map(|expression| attempt.lowered_name(expression));
            compiled.lowered_names = names.collect::<Result<_>>()?;
        }
        let headers = attempt.headers;
        Ok(Outcome { compiled, headers, folders, tools: nvrtc.0.tried.into_iter().chain(half).collect() })
    }

    /// Such as `90` or `90a`: the device's, unless the options name only others.
    fn architecture(&self) -> Option<&str> {
        let own = self.target.architecture.as_deref().and_then(|name| name.strip_prefix("sm_"));
        let named = || self.request.architectures.iter().map(String::as_str);
        named().find(|name| own.map(number_of) == Some(number_of(name))).or(named().next()).or(own)
    }
}

fn number_of(architecture: &str) -> u32 {
    architecture.trim_end_matches(char::is_alphabetic).parse().unwrap_or(0)
}

/// `sm_…` for machine code, which an older driver loads too. `compute_…` is PTX, for a GPU that NVRTC does not know.
fn choose(wanted: Option<&str>, nvrtc: &Nvrtc) -> Result<String> {
    let known = nvrtc.architectures()?;
    let number = wanted.map(number_of);
    let best = nearest(number.as_slice(), &known)[0];
    match wanted {
        Some(name) if !known.contains(&best) => Err(Error::Refused(format!(
            "{} does not compile for sm_{name}: install an older CUDA toolkit, and name its folder in CUDA_HOME",
            nvrtc.0.path.display()
        ))),
        Some(name) if number == Some(best) => Ok(format!("sm_{name}")),
        _ => Ok(format!("compute_{best}")),
    }
}

/// Turns each `name(line): ` into `name:line: `, which editors and programs look for.
fn as_clang_writes(log: &str) -> String {
    let respell = |line: &str| {
        let (place, message) = line.split_once("): ").filter(|_| !line.starts_with(' '))?;
        let (name, number) = place.rsplit_once('(')?;
        Some(format!("{name}:{}: {message}", number.parse::<u32>().ok()?))
    };
    // These name an option that hiprtc does not have, and a file of ours.
    let is_noise =
        |line: &str| line.starts_with("Remark: ") || line.contains(" detected in the compilation of ");
    let lines = log.split_inclusive('\n').filter(|line| !is_noise(line));
    lines.map(|line| respell(line).unwrap_or_else(|| line.into())).collect()
}
