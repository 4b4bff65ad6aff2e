//! hiprtc for the cuda back end, as far as it needs no GPU.

use std::process::Command;

use hipshare_code::{Content, Object};
use hipshare_testing::skip_without;

use crate::sandbox::{Expect, Sandbox};
use crate::support::finish;

/// The program of nvrtc.c.
struct Client(Sandbox);

impl Client {
    /// `None` without NVRTC, and the test counts as skipped.
    fn new() -> Option<Self> {
        let client = Self(Sandbox::new());
        client.0.write("nvrtc.c", include_str!("nvrtc.c"));
        client.0.hipshare("cc nvrtc.c -o nvrtc").succeeds();
        if finish(&mut client.compile("int x;", "")).output.contains("found no libnvrtc") {
            skip_without("NVRTC");
            return None;
        }
        Some(client)
    }

    fn compile(&self, source: &str, line: &str) -> Command {
        self.0.write("mine.hip", source);
        let mut command = self.0.program("nvrtc");
        command.args(line.split_whitespace()).arg("mine.hip");
        command
    }

    /// Whether the last result is a cubin that has `text`.
    fn made(&self, text: &str) -> bool {
        let Object { content, code } = Object::read_file(&self.0.path("code")).unwrap();
        content == Content::Nvidia
            && code.starts_with(b"\x7fELF")
            && String::from_utf8_lossy(&code).contains(text)
    }
}

#[test]
fn a_source_has_the_device_library_and_the_standard_names() {
    let Some(client) = Client::new() else { return };
    assert_eq!(client.compile(include_str!("nvrtc.hip"), "-DIN_HEADER=1").succeeds(), "");
    assert!(client.made("library"));
    // The name by which the cuda back end tells a grid of its team.
    assert!(client.made("_ZZN10__hipshare4teamEvE3own"));
    let unasked = "__global__ void k(uint64_t* a, int2 v) { const auto [x, y] = v;\n\
                   *a = std::is_same<int, int>::value + std::sqrt(M_PI) + x + y; }";
    assert_eq!(client.compile(unasked, "").succeeds(), "");
    let own = "typedef unsigned long uint64_t; namespace std { template <class T> struct is_same { T a; }; }\n\
               __global__ void k(std::is_same<uint64_t>* it, __half h) { it->a = float(h) < INFINITY; }";
    assert_eq!(client.compile(own, "").succeeds(), "");
    // A header of the program's replaces a standard one, though the result without it is in the cache.
    let replaced = "#include <math.h>\nstatic_assert(M_PI > 3);";
    client.compile(replaced, "-I/usr/include -Iown").succeeds();
    client.0.write("own/math.h", "#define M_PI 3\n");
    client.compile(replaced, "-I/usr/include -Iown").fails_with("mine.hip:2: error: static assertion");
}

#[test]
fn options_reach_nvrtc_or_are_refused_and_the_log_has_the_users_lines() {
    let Some(client) = Client::new() else { return };
    let faulty = "#include <in/memory.h>\n__global__ void k() { second; }";
    client.compile(faulty, "").fails_with("in/memory.h:3: error: identifier \"IN_HEADER\"");
    client.compile(faulty, "-DIN_HEADER").fails_with("mine.hip:2: error: identifier \"second\"");
    client.compile(faulty, "-fwrapv").fails_with("NVRTC has nothing for -fwrapv");

    client.0.write("a folder/forced.h", "#define FORCED 3\n");
    let source = "#if defined GONE || FORCED != 3 || __cplusplus < 202002\n#error\n#endif\n\
                  constexpr int both[] = {BACK};\nstatic_assert(both[1] == 2);\n\
                  __global__ void k() { unsigned unused = -1; }";
    let with = |line: &str| {
        let mut command = client.0.program("nvrtc");
        command.args([
            "-Ia folder",
            "-includeforced.h",
            "-DGONE",
            "-UGONE",
            "-UBACK",
            "-DBACK=1, 2",
            "-std=c++20",
        ]);
        command.args(client.compile(source, line).get_args());
        command
    };
    assert_eq!(
        with("-O2 -g -Werror -ffast-math -munsafe-fp-atomics --gpu-max-threads-per-block=64").succeeds(),
        ""
    );
    assert!(with("-Wconversion").succeeds().contains("mine.hip:6: warning"));
    with("-Wall -Werror").fails_with("never referenced");
    // The first of these is in the cache.
    with("").succeeds();
    client.0.write("a folder/forced.h", "#define FORCED 4\n");
    with("").fails_with("mine.hip:2");
}

#[test]
fn parts_are_linked_and_templates_are_named() {
    let Some(client) = Client::new() else { return };
    let template = "template <class T> __global__ void fill(T* out) { *out = T(1); }";
    let name = client.compile(template, "=fill<float2>").succeeds();
    assert_eq!(name, "_Z4fillI15HIP_vector_typeIfLj2EEEvPT_\n");
    assert!(client.made(name.trim()));
    client.compile(template, "=absent<int>").fails_with("absent");

    client.0.write("part.hip", "__device__ int part() { return 1; }");
    let caller =
        "__device__ int part();\n__global__ void caller(int* out) { *out = part(); printf(\"\\n\"); }";
    client.compile(caller, "").fails_with("part");
    client.compile(caller, "-fgpu-rdc").fails_with("'_Z4partv' in 'input 1'");
    client.compile(caller, "-fgpu-rdc part.hip").succeeds();
    assert!(client.made("caller"));
}
