//! Says to NVRTC what hiprtc's options say to clang.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::device_flags::{EXACT_MATHS, LOOSE_MATHS, MACROS_AND_HEADERS, NO_EFFECT_ON_RESULTS, holds};
use crate::flags::is_among;
use crate::rtc::macros::Macro;
use crate::{Error, Request, Result};

const ALWAYS: &str = "--pre-include=hip/detail/nvrtc/built_in.h --device-as-default-execution-space --device-int128 \
    --builtin-move-forward=false";
const MACROS: &str = "__HIP_PLATFORM_AMD__ __HIPSHARE_CUDA__ __HIPCC__ __HIP__ __HIPCC_RTC__ \
    __NV_NO_VECTOR_DEPRECATION_DIAG";
/// These are NVRTC's way in any case, or steer the making of host code or of messages.
const NEEDLESS: &str = "-O* -g* -w -m* -pedantic* -pthread -pipe -save-temps* --save-temps* -fPIC -fpic -fPIE -flto* \
    -fno-lto -fexceptions -fno-exceptions -frtti -fno-rtti -fstrict-aliasing -fno-strict-aliasing -fsigned-char \
    -fsigned-zeros -fmath-errno -fno-associative-math -fno-reciprocal-math -fno-rounding-math -fvisibility* \
    -fdiagnostics-* -fno-diagnostics-* -ftemplate-* -fconstexpr-* -fomit-frame-pointer -fno-omit-frame-pointer \
    -fno-threadsafe-statics -fno-builtin* -nostdinc*";
/// The warnings that NVRTC gives unasked and clang does not: clang's names for them, and NVRTC's numbers.
const WARNINGS: [(&str, &str); 5] = [
    ("all unused unused-variable unused-function unused-but-set-variable", "177,550"),
    ("all unknown-pragmas", "161"),
    ("conversion sign-conversion", "68"),
    ("type-limits", "186"),
    ("unreachable-code", "111,128"),
];

#[derive(Default)]
pub struct Options {
    /// All but the architecture and the folders.
    pub words: Vec<OsString>,
    /// Where headers are sought before ours, and after them.
    pub folders: Vec<PathBuf>,
    pub system_folders: Vec<PathBuf>,
    /// `-Werror`.
    pub fails_on_warnings: bool,
}

impl Options {
    pub fn new(request: &Request) -> Result<Self> {
        let mut request = request.clone();
        request.fit_to_nvcc()?;
        let flags = request.device_flags();
        let is_possible = |flag: &&OsString| {
            [MACROS_AND_HEADERS, LOOSE_MATHS, EXACT_MATHS, NO_EFFECT_ON_RESULTS, NEEDLESS]
                .iter()
                .any(|kind| is_among(flag, kind))
        };
        let internal = request.clang.iter().find(|flag| is_among(flag, MACROS_AND_HEADERS));
        if let Some(flag) = flags.iter().find(|flag| !is_possible(flag)).or(internal) {
            return Err(impossible(flag));
        }
        let mut options =
            Self { fails_on_warnings: holds(&flags, "-Werror", "-Wno-error"), ..Self::default() };
        options.add(ALWAYS.split(' '));
        let for_device =
            request.device_only.iter().filter(|flag| is_among(flag, MACROS_AND_HEADERS)).cloned();
        options.take_preprocessing(
            request.without_host_only(&request.preprocess).into_iter().chain(for_device),
        )?;
        options.take_warnings(&flags);
        options.add(request.nvcc_maths());

        let is_old = |name: &String| {
            ["98", "03", "0x", "11", "1y", "14", "1z", "17"].iter().any(|end| name.ends_with(end))
        };
        options.add([if request.cxx_standard.as_ref().is_none_or(is_old) {
            "-std=c++17"
        } else {
            "-std=c++20"
        }]);
        options.add(holds(&flags, "-g -g1 -g2 -g3 -ggdb* -gdwarf*", "-g0").then_some("-lineinfo"));
        options.add(request.separate_device_code.then_some("-rdc=true"));
        let most_threads =
            |flag: &OsString| flag.to_str()?.strip_prefix("--gpu-max-threads-per-block=").map(String::from);
        options.add(
            request.hip.iter().rev().find_map(most_threads).map(|most| format!("-Xptxas=--maxntid={most}")),
        );
        Ok(options)
    }

    fn add<Word: Into<OsString>>(&mut self, words: impl IntoIterator<Item = Word>) {
        self.words.extend(words.into_iter().map(Word::into));
    }

    fn take_preprocessing(&mut self, mut flags: impl Iterator<Item = OsString>) -> Result<()> {
        // NVRTC does not keep the order of -D and -U, so it gets only the last word on each macro.
        let mut macros: BTreeMap<_, OsString> =
            MACROS.split(' ').map(|name| (name.as_bytes().to_vec(), format!("-D{name}").into())).collect();
        while let Some(flag) = flags.next() {
            if let Some(it) = Macro::read(&flag, &mut flags) {
                macros.insert(it.name().to_vec(), it.flag);
                continue;
            }
            let known = ["-I", "-iquote", "-isystem", "-idirafter", "-include"];
            let Some(name) = known.into_iter().find(|name| flag.as_bytes().starts_with(name.as_bytes()))
            else {
                if is_among(&flag, NEEDLESS) {
                    continue;
                }
                return Err(impossible(&flag));
            };
            let value = match &flag.as_bytes()[name.len()..] {
                [] => flags.next().unwrap_or_default(),
                joined => OsStr::from_bytes(joined).into(),
            };
            match name {
                "-include" => self.add([joined("--pre-include=", &value)]),
                // The C library's headers are of no use to NVRTC, and must not replace ours.
                "-I" | "-iquote" if Path::new(&value) != Path::new("/usr/include") => {
                    self.folders.push(value.into())
                }
                _ => self.system_folders.push(value.into()),
            }
        }
        self.add(macros.into_values());
        Ok(())
    }

    fn take_warnings(&mut self, flags: &[OsString]) {
        self.add(flags.iter().any(|flag| flag == "-w").then_some("-w"));
        for (names, numbers) in WARNINGS {
            let each = |start: &str| {
                names.split(' ').map(|name| format!("{start}{name}")).collect::<Vec<_>>().join(" ")
            };
            let (on, off, error) = (each("-W"), each("-Wno-"), each("-Werror="));
            if holds(flags, &error, &format!("{off} {}", each("-Wno-error="))) {
                self.add([format!("--diag-error={numbers}")]);
            } else if !holds(flags, &format!("{on} {error}"), &off) {
                self.add([format!("--diag-suppress={numbers}")]);
            }
        }
    }
}

pub fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    [flag.as_ref(), value.as_ref()].join(OsStr::new(""))
}

fn impossible(flag: &OsStr) -> Error {
    Error::Refused(format!("NVRTC has nothing for {}: leave it out, or use the cpu back end", flag.display()))
}
