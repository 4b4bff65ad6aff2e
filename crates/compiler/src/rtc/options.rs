//! hiprtc's options, which are mostly hipcc's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::flags::{classify, is_among};
use crate::{Error, Request, Result};

pub(super) const NO_BUILTIN_HEADER: &str = "--hiprtc-no-builtin-header";

/// These ask for what is done anyway, or are not for the compiler.
const DROPPED: &str = "-hip-pch --hiprtc-no-builtin-header --cuda-device-only --offload-device-only";
/// These change the stage, write files or steer the command. A response file would be unknown to the cache.
const REFUSED: &str = "@* -E -S -c -fsyntax-only -emit-* --emit-* --genco -### -x* -o* --output* -M* -P -C -CC -dM -dD \
    -Wp,* -Xpreprocessor -save-temps* --save-temps* -dump* -print-* --print-* -fdump-* -ftime-trace* -gsplit-dwarf* \
    -fstack-usage -fsave-optimization-record* --coverage -coverage -ftest-coverage -fprofile-* -fsanitize=* \
    --backend* --sdk* --relocatable -h --help --version -v";

pub(super) fn parse(options: &[OsString]) -> Result<Request> {
    let (architectures, others) = hipshare_code::take_architectures(options);
    // The cpu back end's name for its device is no level of x86-64.
    let named = architectures
        .iter()
        .map(|name| format!("--offload-arch={}", name.replace("x86_64", "native")).into());
    let others =
        others.into_iter().flat_map(split).filter(|word| !word.is_empty() && !is_among(word, DROPPED));
    let words: Vec<OsString> = named.chain(others.map(Into::into)).collect();
    let refuse = |word: &OsStr, why: &str| Err(Error::Refused(format!("{} {why}", word.display())));
    let is_for_llvm = |index: usize| index > 0 && words[index - 1] == "-mllvm";
    if let Some(index) =
        (0..words.len()).find(|&index| is_among(&words[index], REFUSED) && !is_for_llvm(index))
    {
        return refuse(&words[index], "changes what is made or where, which hiprtc decides: leave it out");
    }
    let request = Request::parse(words)?;
    match request.inputs.first() {
        Some(input) => {
            let source = request.sources().next().map(|source| source.path.clone().into());
            refuse(&input.word().or(source).unwrap_or_default(), "is no option for compiling: leave it out")
        }
        None => Ok(request),
    }
}

/// A flag and its value may come as one option, as in "-I dir".
fn split(option: &OsStr) -> Vec<&OsStr> {
    let bytes = option.as_bytes().trim_ascii_start();
    let (flag, value) = bytes.split_at(bytes.iter().position(|&byte| byte == b' ').unwrap_or(bytes.len()));
    let [whole, flag, value] = [bytes, flag, value.trim_ascii_start()].map(OsStr::from_bytes);
    let takes_value = classify(&flag.to_string_lossy()).1 || flag == "--std";
    if takes_value { vec![flag, value] } else { vec![whole] }
}
