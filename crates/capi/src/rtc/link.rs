//! The linker, behind hipLink* and hiprtcLink*. Errors have the codes of the first, which the second translates.

use std::ffi::{OsStr, c_uint, c_void};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use hipshare_code::{Object, Refusal};
use hipshare_os::MemoryReader;
use hipshare_runtime::Code;

use super::*;
use crate::jit_options::JitOptions;
use crate::pointers::{In, text};

static LINKS: Table<Link> = Table::new("link state");

#[derive(Default)]
struct Link {
    inputs: Vec<Object>,
    options: JitOptions,
    /// What each completion made, which lasts as long as the state.
    outputs: Vec<Vec<u8>>,
}

fn create(options: JitOptions, out: Out<Handle>) -> Result<()> {
    out.require()?;
    for option in [hipJitOptionInfoLogBuffer, hipJitOptionErrorLogBuffer, hipJitOptionIRtoISAOptExt] {
        ensure!(
            options.0.get(&option) != Some(&0),
            InvalidConfiguration,
            "the value of option {option} is null"
        );
    }
    let link = Link { options, ..Link::default() };
    out.fill_handle(|| Ok(LINKS.insert(link)))
}

fn add(
    state: Handle,
    kind: hipJitInputType,
    name: &CStr,
    read: impl FnOnce() -> std::result::Result<Object, Refusal>,
) -> Result<()> {
    ensure!(
        (hipJitInputLLVMBitcode..=hipJitInputSpirv).contains(&kind),
        InvalidValue,
        "inputs of type {kind} cannot be linked; pass what hiprtcGetBitcode gives, as LLVM bitcode"
    );
    let link = LINKS.get(state)?;
    let mut link = link.lock();
    let cause = match read() {
        Ok(object) if !object.content.is_linked() => {
            link.inputs.push(object);
            return Ok(());
        }
        Ok(_) => "it is linked already; compile it with -fgpu-rdc".into(),
        Err(refusal) => refusal.to_string(),
    };
    let error = error!(InvalidConfiguration, "cannot link {name:?}: {cause}");
    link.options.write_log(true, &error.to_string());
    Err(error)
}

/// # Safety
/// `name` is null or a C string.
unsafe fn add_data(
    state: Handle,
    kind: hipJitInputType,
    image: *const c_void,
    size: usize,
    name: *const c_char,
) -> Result<()> {
    ensure!(!image.is_null() && size > 0, InvalidImage, "the image is null or empty");
    // SAFETY: the caller's promise.
    let name = unsafe { text(name, "") }.unwrap_or(c"the image");
    add(state, kind, name, || Object::read(MemoryReader::new(image.addr())?.take(size as u64)))
}

/// # Safety
/// `path` is null or a C string.
unsafe fn add_file(state: Handle, kind: hipJitInputType, path: *const c_char) -> Result<()> {
    ensure!(!state.is_null(), InvalidHandle, "the link state is null");
    // SAFETY: the caller's promise.
    let path = unsafe { text(path, "the file's name")? };
    add(state, kind, path, || Object::read_file(OsStr::from_bytes(path.to_bytes()).as_ref()))
}

fn complete(state: Handle, out: Out<*mut c_void>, size: Out<usize>) -> Result<()> {
    out.require().and(size.require())?;
    let link = LINKS.get(state)?;
    let mut link = link.lock();
    let backend =
        link.inputs.first().and_then(|first| first.content.backend().parse().ok()).unwrap_or(Kind::Cpu);
    // Inputs for an AMD GPU say which it is.
    let target = target(backend, backend == Kind::Cuda);
    let (object, log) = match hipshare_code::link(&link.inputs, &target) {
        Ok(linked) => (linked.object, linked.log),
        Err(error) => (None, error.to_string()),
    };
    link.options.write_log(object.is_none(), &log);
    let mut image = object.ok_or_else(|| error!(InvalidConfiguration, "{}", log.trim_end()))?.encode();
    out.offer(image.as_mut_ptr().cast());
    size.offer(image.len());
    link.outputs.push(image);
    Ok(())
}

/// `code` is what this call of hiprtc's gives when it has failed though its arguments are sound.
fn translate(code: hiprtcResult, outcome: Result<()>) -> Outcome {
    outcome.map_err(|error| {
        if error.code() == Code::InvalidConfiguration { Failure(code, error) } else { error.into() }
    })
}

// The options of an input steer nothing, as in HIP, so they are not declared.
entry! {
    "hip_6.4" unsafe fn hipLinkCreate(count: c_uint, names: In<hipJitOption>, values: In<usize>, out: Out<Handle>) {
        // SAFETY: HIP's callers pass as many as they say.
        let options = unsafe { JitOptions::read(count, names, values)? };
        if let Some(option) = options.0.keys().find(|&&option| option <= hipJitOptionNumOptions) {
            bail!(InvalidValue, "HIP refuses option {option} here, as one of CUDA's; hiprtcLinkCreate takes it");
        }
        create(options, out)
    }

    "hip_6.4" unsafe fn hipLinkAddData(
        state: Handle, kind: hipJitInputType, image: *const c_void, size: usize, name: *const c_char,
    ) {
        // SAFETY: HIP's callers pass a C string.
        let added = unsafe { add_data(state, kind, image, size, name) };
        let is_stale = kind >= hipJitInputLLVMBitcode && LINKS.get(state).is_err();
        added.map_err(|error| if is_stale { error.recode(Code::InvalidValue, Code::InvalidHandle) } else { error })
    }

    "hip_6.4" unsafe fn hipLinkAddFile(state: Handle, kind: hipJitInputType, path: *const c_char) {
        // SAFETY: HIP's callers pass a C string.
        unsafe { add_file(state, kind, path) }
    }

    "hip_6.4" fn hipLinkComplete(state: Handle, out: Out<*mut c_void>, size: Out<usize>) { complete(state, out, size) }
    "hip_6.4" fn hipLinkDestroy(state: Handle) { LINKS.remove(state) }
}

rtc_entry! {
    "hip_4.2" unsafe fn hiprtcLinkCreate(count: c_uint, names: In<hipJitOption>, values: In<usize>, out: Out<Handle>) {
        // SAFETY: HIP's callers pass as many as they say.
        translate(HIPRTC_ERROR_INVALID_OPTION, create(unsafe { JitOptions::read(count, names, values)? }, out))
    }

    "hip_4.2" unsafe fn hiprtcLinkAddData(
        state: Handle, kind: hipJitInputType, image: *const c_void, size: usize, name: *const c_char,
    ) {
        // SAFETY: HIP's callers pass a C string.
        translate(HIPRTC_ERROR_PROGRAM_CREATION_FAILURE, unsafe { add_data(state, kind, image, size, name) })
    }

    "hip_4.2" unsafe fn hiprtcLinkAddFile(state: Handle, kind: hipJitInputType, path: *const c_char) {
        // SAFETY: HIP's callers pass a C string.
        translate(HIPRTC_ERROR_PROGRAM_CREATION_FAILURE, unsafe { add_file(state, kind, path) })
    }

    "hip_4.2" unsafe fn hiprtcLinkComplete(state: Handle, out: Out<*mut c_void>, size: Out<usize>) {
        translate(HIPRTC_ERROR_LINKING, complete(state, out, size))
    }

    "hip_4.2" unsafe fn hiprtcLinkDestroy(state: Handle) { Ok(LINKS.remove(state)?) }
}
