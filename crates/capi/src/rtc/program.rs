//! hiprtc's programs.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use hipshare_code::{self as code, Compiled, Program, Text};

use super::*;
use crate::pointers::{In, text};

static PROGRAMS: Table<State> = Table::new("program");

#[derive(Default)]
struct State {
    program: Program,
    /// The rest is of the last compilation. This ends with a null byte, unless it is empty.
    log: Vec<u8>,
    code: Vec<u8>,
    bitcode: Vec<u8>,
    /// By [`bare`] expression.
    lowered: BTreeMap<String, Arc<CStr>>,
    /// Every name that was given out, since those last as long as the program.
    given: BTreeSet<Arc<CStr>>,
}

impl State {
    fn compile(&mut self) -> Outcome {
        let target = target_of(&self.program.options);
        let (compiled, code) = match target.map(|target| code::compile(&self.program, &target, || true)) {
            Ok(Ok(compiled)) => (compiled, HIPRTC_ERROR_COMPILATION),
            Ok(Err(error @ code::Error::Option(_))) => (refusal(error), HIPRTC_ERROR_INVALID_OPTION),
            Ok(Err(error @ code::Error::Input(_))) => (refusal(error), HIPRTC_ERROR_INVALID_INPUT),
            // Programs print the log after this code, if after any.
            Ok(Err(error)) => (refusal(error), HIPRTC_ERROR_COMPILATION),
            Err(error) => (refusal(error), HIPRTC_ERROR_COMPILATION),
        };
        let Compiled { object, log, lowered_names } = compiled;
        self.log = if log.is_empty() { Vec::new() } else { (log.replace('\0', " ") + "\0").into() };
        let expressions = self.program.name_expressions.iter().map(|expression| bare(expression).into());
        let names = lowered_names.into_iter().map(|name| CString::new(name).unwrap_or_default().into());
        self.lowered = expressions.zip(names).collect();
        (self.code, self.bitcode) = Default::default();
        let Some(object) = object else {
            let first = log.lines().find(|line| line.contains("error")).unwrap_or_default();
            return Err(Failure(
                code,
                error!(InvalidValue, "{first}; hiprtcGetProgramLog has the whole log"),
            ));
        };
        *if object.content.is_linked() { &mut self.code } else { &mut self.bitcode } = object.encode();
        Ok(())
    }
}

fn refusal(cause: impl std::fmt::Display) -> Compiled {
    Compiled { log: format!("error: {cause}\n"), ..Compiled::default() }
}

/// An architecture that is named alone chooses its back end, and then no runtime is started. AMD's do not, since
/// programs name those whatever they run on.
fn target_of(options: &[OsString]) -> Result<Target> {
    let (names, _) = code::take_architectures(options);
    let gpus = names.iter().filter(|name| name.starts_with("sm_")).count();
    let backend = match (gpus > 0, names.iter().any(|name| name.starts_with("x86")), process::backend()) {
        (true, false, _) => Kind::Cuda,
        (false, true, _) => Kind::Cpu,
        (_, _, Some(own)) => own,
        (_, _, None) => process::runtime()?.backend().kind(),
    };
    // Of several of NVIDIA's, the device's is taken.
    let is_named =
        if backend == Kind::Amd { names.iter().any(|name| name.starts_with("gfx")) } else { gpus == 1 };
    Ok(target(backend, !is_named))
}

/// HIP takes `&name` and `name` for the same expression.
fn bare(expression: &str) -> &str {
    expression.strip_prefix('&').unwrap_or(expression)
}

fn with(program: Handle, action: impl FnOnce(&mut State) -> Outcome) -> Outcome {
    let state = PROGRAMS.get(program).map_err(|error| Failure(HIPRTC_ERROR_INVALID_PROGRAM, error))?;
    action(&mut state.lock())
}

/// # Safety
/// `list` is null or has `count` elements, each null or a C string.
unsafe fn texts(list: In<*const c_char>, count: c_int, what: &str) -> Result<Vec<OsString>> {
    let count =
        usize::try_from(count).map_err(|_| error!(InvalidValue, "the number of {what} is {count}"))?;
    let one = format!("one of the {what}");
    // SAFETY: the caller's promise.
    unsafe {
        list.list(count, what)?.map(|it| Ok(OsStr::from_bytes(text(it, &one)?.to_bytes()).into())).collect()
    }
}

type Part = fn(&State) -> std::result::Result<&[u8], Failure>;

const LOG: Part = |state| Ok(&state.log);
const CODE: Part = |state| Ok(&state.code);
const BITCODE: Part = |state| match &state.bitcode[..] {
    [] => Err(Failure(HIPRTC_ERROR_INVALID_PROGRAM, error!(InvalidValue, "compile it with -fgpu-rdc first"))),
    bitcode => Ok(bitcode),
};

fn measure(program: Handle, part: Part, size: Out<usize>) -> Outcome {
    size.require()?;
    with(program, |state| Ok(size.set(part(state)?.len())?))
}

/// # Safety
/// `buffer` is null, or has the size that [`measure`] gives.
unsafe fn copy(program: Handle, part: Part, buffer: *mut c_char) -> Outcome {
    if buffer.is_null() {
        return Err(error!(InvalidValue, "the buffer is null").into());
    }
    with(program, |state| {
        // SAFETY: the caller's promise.
        part(state).map(|bytes| unsafe { buffer.copy_from(bytes.as_ptr().cast(), bytes.len()) })
    })
}

rtc_entry! {
    "hip_4.2" unsafe fn hiprtcCreateProgram(
        out: Out<Handle>, source: *const c_char, name: *const c_char, headers: c_int, contents: In<*const c_char>,
        names: In<*const c_char>,
    ) {
        out.require().map_err(|error| Failure(HIPRTC_ERROR_INVALID_PROGRAM, error))?;
        // SAFETY: HIP's callers pass C strings, and as many as they say.
        let (source, name, contents, names) = unsafe {
            let name = text(name, "").ok().filter(|name| !name.is_empty()).unwrap_or(c"program");
            (text(source, "the source")?, name, texts(contents, headers, "headers")?, texts(names, headers, "names")?)
        };
        if source.is_empty() || names.iter().any(|name| name.is_empty()) {
            return Err(error!(InvalidValue, "the source, or the name of a header, is empty").into());
        }
        let source = Text { name: OsStr::from_bytes(name.to_bytes()).into(), text: source.to_bytes().into() };
        let headers = names.into_iter().zip(contents).map(|(name, it)| Text { name, text: it.into_encoded_bytes() });
        let program = Program { source, headers: headers.collect(), ..Program::default() };
        Ok(out.fill_handle(|| Ok(PROGRAMS.insert(State { program, ..State::default() })))?)
    }

    "hip_4.2" unsafe fn hiprtcDestroyProgram(program: In<Handle>) {
        match program.get("the program")? {
            program if program.is_null() => Ok(()),
            program => PROGRAMS.remove(program).map_err(|error| Failure(HIPRTC_ERROR_INVALID_PROGRAM, error)),
        }
    }

    "hip_4.2" unsafe fn hiprtcCompileProgram(program: Handle, count: c_int, options: In<*const c_char>) {
        with(program, |state| {
            // SAFETY: HIP's callers pass C strings, and as many as they say.
            state.program.options = unsafe { texts(options, count, "options")? };
            let appended = hipshare_runtime::variable("HIPRTC_COMPILE_OPTIONS_APPEND").unwrap_or_default();
            state.program.options.splice(..0, appended.split_whitespace().map(OsString::from));
            state.compile()
        })
    }

    "hip_4.2" unsafe fn hiprtcAddNameExpression(program: Handle, expression: *const c_char) {
        // SAFETY: HIP's callers pass a C string.
        let expression = unsafe { text(expression, "the expression")? }.to_string_lossy();
        if expression.is_empty() {
            return Err(error!(InvalidValue, "the expression is empty").into());
        }
        with(program, |state| {
            state.program.name_expressions.push(expression.into());
            Ok(())
        })
    }

    "hip_4.2" unsafe fn hiprtcGetLoweredName(program: Handle, expression: *const c_char, name: Out<*const c_char>) {
        // SAFETY: HIP's callers pass a C string.
        let expression = unsafe { text(expression, "the expression")? }.to_string_lossy();
        name.require()?;
        with(program, |state| {
            let Some(found) = state.lowered.get(bare(&expression)) else {
                let cause = error!(NotFound, "{expression:?} was not added before a compilation that succeeded");
                return Err(Failure(HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID, cause));
            };
            state.given.insert(Arc::clone(found));
            Ok(name.set(state.given.get(found).unwrap_or(found).as_ptr())?)
        })
    }

    "hip_4.2" unsafe fn hiprtcGetProgramLogSize(program: Handle, size: Out<usize>) { measure(program, LOG, size) }
    "hip_4.2" unsafe fn hiprtcGetCodeSize(program: Handle, size: Out<usize>) { measure(program, CODE, size) }
    "hip_5.3" unsafe fn hiprtcGetBitcodeSize(program: Handle, size: Out<usize>) { measure(program, BITCODE, size) }

    "hip_4.2" unsafe fn hiprtcGetProgramLog(program: Handle, buffer: *mut c_char) {
        // SAFETY: HIP's callers ask for the size first.
        unsafe { copy(program, LOG, buffer) }
    }

    "hip_4.2" unsafe fn hiprtcGetCode(program: Handle, buffer: *mut c_char) {
        // SAFETY: HIP's callers ask for the size first.
        unsafe { copy(program, CODE, buffer) }
    }

    "hip_5.3" unsafe fn hiprtcGetBitcode(program: Handle, buffer: *mut c_char) {
        // SAFETY: HIP's callers ask for the size first.
        unsafe { copy(program, BITCODE, buffer) }
    }
}
