//! What a command line asks of device code alone, and how much of it each way of compiling can give.

use std::ffi::{OsStr, OsString};

use hipshare_backend::Kind;

use crate::flags::is_among;
use crate::{Error, Request, Result, Route, gcc};

pub(crate) const MACROS_AND_HEADERS: &str = "-D* -U* -I* -i*";
/// These allow other results than the exact ones, so leaving them out is never wrong.
pub(crate) const LOOSE_MATHS: &str = "-ffast-math -Ofast -funsafe-math-optimizations -ffinite-math-only -fassociative-math \
    -freciprocal-math -fno-signed-zeros -fno-trapping-math -fno-math-errno -ffp-contract=fast -ffp-contract=on";
/// These take that back, so giving them to more code is never wrong.
pub(crate) const EXACT_MATHS: &str = "-fno-fast-math -fno-unsafe-math-optimizations -fno-finite-math-only -ffp-contract=off \
    -frounding-math -ftrapping-math";
pub(crate) const NO_EFFECT_ON_RESULTS: &str =
    "-W* -funroll-* -fno-unroll-* -finline* -fno-inline* -fno-stack-protector -fcf-protection*";
/// nvcc would give the device other types than the host has.
const LAYOUTS: &str = "-funsigned-char -fno-signed-char -fshort-enums -fshort-wchar -fpack-struct*";

impl Request {
    /// Refuses what would have a HIP source mean something else than it does to hipcc.
    pub(crate) fn fit_to_device(&mut self, backend: Kind, route: &Route) -> Result<()> {
        match (backend, route) {
            (Kind::Cuda, _) => self.fit_to_nvcc(),
            (_, Route::Portable(_)) => self.fit_to_one_pass(),
            (_, Route::Vector(_) | Route::Amd(_)) => Ok(()),
        }
    }

    fn fit_to_one_pass(&mut self) -> Result<()> {
        let refuse = |side: &str, flag: &OsStr| {
            Err(Error::Refused(format!(
                "-Xarch_{side} {} needs the vector route, since the portable route compiles host and device code \
                 as one: install clang, or give the flag to both",
                flag.display()
            )))
        };
        if let Some(flag) = self.host_only.iter().find(|flag| is_among(flag, "-D* -U*")) {
            return refuse("host", flag);
        }
        self.host_only.retain(|flag| is_among(flag, LOOSE_MATHS));
        self.common = self.without_host_only(&self.common);
        for flag in gcc::translate(&self.device_only) {
            if is_among(&flag, EXACT_MATHS) {
                self.common.push(flag);
            } else if !is_among(&flag, LOOSE_MATHS) && !is_among(&flag, NO_EFFECT_ON_RESULTS) {
                return refuse("device", &flag);
            }
        }
        Ok(())
    }

    pub(crate) fn fit_to_nvcc(&mut self) -> Result<()> {
        self.device_only = gcc::translate(&self.device_only);
        self.device_only.retain(|flag| !is_among(flag, NO_EFFECT_ON_RESULTS));
        let is_possible = |flag: &OsStr| {
            [MACROS_AND_HEADERS, LOOSE_MATHS, EXACT_MATHS].iter().any(|kind| is_among(flag, kind))
        };
        let layout = self.common.iter().find(|flag| is_among(flag, LAYOUTS));
        match layout.or(self.device_only.iter().find(|flag| !is_possible(flag))) {
            Some(flag) => Err(Error::Refused(format!(
                "nvcc has nothing for {} in device code: leave it out, or use the cpu back end",
                flag.display()
            ))),
            None => Ok(()),
        }
    }

    /// `flags`, less those that came after `-Xarch_host`.
    pub(crate) fn without_host_only(&self, flags: &[OsString]) -> Vec<OsString> {
        let mut flags = flags.to_vec();
        for host_only in &self.host_only {
            if let Some(index) = flags.iter().rposition(|flag| flag == host_only) {
                flags.remove(index);
            } else if let Some(index) =
                flags.windows(2).rposition(|pair| pair.join("".as_ref()) == *host_only)
            {
                flags.drain(index..index + 2);
            }
        }
        flags
    }

    /// The flags for every step that apply to device code, in g++'s words.
    pub(crate) fn device_flags(&self) -> Vec<OsString> {
        gcc::translate(&[self.without_host_only(&self.common), self.device_only.clone()].concat())
    }

    /// nvcc's flags for the arithmetic of device code.
    pub(crate) fn nvcc_maths(&self) -> Vec<&'static str> {
        let flags = self.device_flags();
        let holds = |on, off| holds(&flags, on, off);
        let wanted = [
            ("--use_fast_math", holds("-ffast-math -Ofast", "-fno-fast-math -fno-unsafe-math-optimizations")),
            ("--fmad=false", holds("-ffp-contract=off", "-ffp-contract=fast -ffp-contract=on")),
            ("--ftz=true", self.flushes_denormals),
        ];
        wanted.into_iter().filter_map(|(flag, is_wanted)| is_wanted.then_some(flag)).collect()
    }
}

/// Whether one of `on` is among `flags`, with none of `off` after it.
pub(crate) fn holds(flags: &[OsString], on: &str, off: &str) -> bool {
    flags
        .iter()
        .rfind(|flag| is_among(flag, on) || is_among(flag, off))
        .is_some_and(|last| is_among(last, on))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvcc_gets_the_arithmetic_that_the_device_was_asked_for_last() {
        for (line, expected) in [
            ("-Ofast -ffp-contract=off", "--use_fast_math --fmad=false"),
            ("-ffast-math -fno-fast-math -ffp-contract=off -ffp-contract=fast-honor-pragmas", ""),
            ("-ffast-math -ffp-model=strict", "--fmad=false"),
            ("-Xarch_host -ffast-math -Xarch_device -ffp-contract=off", "--fmad=false"),
            ("-Xarch_device -fcuda-flush-denormals-to-zero", "--ftz=true"),
        ] {
            let request = Request::parse(line.split(' ').map(OsString::from).collect()).unwrap();
            assert_eq!(request.nvcc_maths().join(" "), expected, "{line}");
        }
    }
}
