//! The structs and constants of `include/hip/`, under HIP's own names. The headers say what they mean.

#[macro_use]
mod mirror;

mod attributes;
mod copies;
mod devices;
mod graphs;
mod launch;
mod memory;
mod sharing;
mod streams;

use std::ffi::{c_char, c_int, c_uint, c_void};

pub use self::attributes::*;
pub use self::copies::*;
pub use self::devices::*;
pub use self::graphs::*;
pub use self::launch::*;
pub use self::memory::*;
pub use self::sharing::*;
pub use self::streams::*;
use crate::status::hipError_t;

pub type hipDevice_t = c_int;
pub type hipDeviceptr_t = *mut c_void;

/// A handle has the size of a pointer, but is only a number: it is never dereferenced.
pub type Handle = *mut c_void;

pub type hipArray_t = Handle;
pub type hipCtx_t = Handle;
pub type hipEvent_t = Handle;
pub type hipFunction_t = Handle;
pub type hipGraph_t = Handle;
pub type hipGraphExec_t = Handle;
pub type hipGraphNode_t = Handle;
pub type hipKernel_t = Handle;
pub type hipLibrary_t = Handle;
pub type hipMemGenericAllocationHandle_t = Handle;
pub type hipMemPool_t = Handle;
pub type hipModule_t = Handle;
pub type hipStream_t = Handle;
pub type hipUserObject_t = Handle;

/// A C++ expression, and the value that Rust has for it.
#[cfg(test)]
pub(crate) type Fact = (String, i64);

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn sizes_offsets_and_constants_equal_the_headers() {
        let modules = [
            attributes::facts,
            copies::facts,
            devices::facts,
            graphs::facts,
            launch::facts,
            memory::facts,
            sharing::facts,
            streams::facts,
            crate::status::facts,
        ];
        let mut source = String::from(
            "#include <hip/hip_deprecated.h>\n#include <hip/hip_runtime_api.h>\n#include <hip/hiprtc.h>\n",
        );
        for (expression, value) in modules.iter().flat_map(|list| list()) {
            source += &format!("static_assert({expression} == {value});\n");
        }
        let mut compiler = Command::new("g++")
            .args(["-std=c++17", "-fsyntax-only", "-xc++", "-", "-I"])
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../include"))
            .stdin(Stdio::piped())
            .spawn()
            .expect("g++ starts");
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success(), "Rust and the headers differ; see g++'s errors");
    }
}
