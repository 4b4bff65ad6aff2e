//! Which back end a process gets when it names none, with mocks in the place of NVIDIA's driver.

use std::process::Command;

use crate::sandbox::{Expect, Sandbox, Toolchain};

/// Prints the name of the first device, or why there is none.
const FIRST_DEVICE: &str = r#"
#include <hip/hip_runtime_api.h>
#include <hip/hipshare.h>
#include <stdio.h>
int main(void) {
  hipDeviceProp_t device;
  const hipError_t status = hipGetDeviceProperties(&device, 0);
  puts(status ? hipshareGetLastErrorMessage() : device.name);
  return status != hipSuccess;
}
"#;
const REMEDY: &str = "set HIPSHARE_BACKEND=cpu";

/// A sandbox with a program that was built for no particular back end.
fn with_program() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("first.c", FIRST_DEVICE);
    let script = r#""$0" sdk sdk; cc first.c -Isdk/include -Lsdk/lib -lamdhip64 -Wl,-rpath,sdk/lib"#;
    sandbox.shell(script).succeeds();
    sandbox
}

/// Builds a driver of some version, whose every other function gives `status`.
fn mock_driver(sandbox: &Sandbox, version: u32, status: u32) {
    let table = include_str!("../../crates/backend/src/cuda/sys.rs");
    let words = table.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let is_function =
        |word: &&str| word.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    let mut source = format!("int cuDriverGetVersion(int* version) {{ *version = {version}; return 0; }}\n");
    for name in std::collections::BTreeSet::from_iter(words.filter(is_function)) {
        source += &format!("int {name}(void) {{ return {status}; }}\n");
    }
    sandbox.write("mock/driver.c", source);
    sandbox.shell("cc -shared -fPIC mock/driver.c -o mock/libcuda.so.1").succeeds();
}

fn with_mock(sandbox: &Sandbox, mut command: Command) -> Command {
    for variable in
        ["HIPSHARE_BACKEND", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]
    {
        command.env_remove(variable);
    }
    command.env("LD_LIBRARY_PATH", sandbox.path("mock"));
    command
}

/// The first device where NVIDIA has none.
fn next_choice(sandbox: &Sandbox) -> String {
    let backend = if Toolchain::AMD.has_device() { "amd" } else { "cpu" };
    with_mock(sandbox, sandbox.program("a.out")).env("HIPSHARE_BACKEND", backend).succeeds()
}

#[test]
fn a_gpu_that_cannot_be_used_is_an_error_unless_it_is_hidden_or_not_wanted() {
    let sandbox = with_program();
    let program = || with_mock(&sandbox, sandbox.program("a.out"));
    for (version, status, cause) in
        [(13000, 803, "error 803"), (13000, 3, "forked"), (13000, 999, "error 999"), (11080, 0, "too old")]
    {
        mock_driver(&sandbox, version, status);
        program().fails_with(cause);
        program().env("CUDA_VISIBLE_DEVICES", "0").fails_with(REMEDY);
        with_mock(&sandbox, sandbox.hipshare("bench")).fails_with(REMEDY);
        for (variable, value) in
            [("HIPSHARE_BACKEND", "cpu"), ("CUDA_VISIBLE_DEVICES", ""), ("CUDA_VISIBLE_DEVICES", "-1")]
        {
            assert_eq!(program().env(variable, value).succeeds(), "hipshare CPU device\n");
        }
    }
}

#[test]
fn a_driver_that_sees_no_gpu_is_passed_over_however_old_it_is() {
    let sandbox = with_program();
    for version in [13000, 11080] {
        mock_driver(&sandbox, version, 100);
        assert_eq!(with_mock(&sandbox, sandbox.program("a.out")).succeeds(), next_choice(&sandbox));
    }
}

#[test]
fn a_library_that_is_no_driver_is_an_error_only_beside_a_gpu() {
    let sandbox = with_program();
    sandbox.write("mock/libcuda.so.1", "");
    let mut program = with_mock(&sandbox, sandbox.program("a.out"));
    if std::path::Path::new("/dev/nvidiactl").exists() {
        program.fails_with(REMEDY);
    } else {
        assert_eq!(program.succeeds(), next_choice(&sandbox));
    }
}
