//! `hipshare cc`, up to the object file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::sandbox::{Expect, SQUARE, SQUARE_MAIN, Sandbox, Toolchain, with_each_toolchain};

#[test]
fn c_and_hip_sources_build_together_without_a_warning() {
    with_each_toolchain(|sandbox| {
        sandbox.write("square.hip", SQUARE);
        sandbox.write("main.c", SQUARE_MAIN);
        let amd = "--offload-arch=gfx908:xnack+,native -munsafe-fp-atomics -mllvm -amdgpu-early-inline-all=true \
                   -fgpu-flush-denormals-to-zero -mwavefrontsize64";
        let clangs = "-gline-tables-only -Wno-error=pass-failed -Wthread-safety -ffp-model=precise -ferror-limit=3 \
                      -fno-color-diagnostics -Xclang -disable-O0-optnone --target=x86_64-linux-gnu";
        let line = format!(
            "cc -std=c++14 -D_FORTIFY_SOURCE=2 -O2 -Wall -Wextra -Wpedantic -Werror -g {amd} {clangs} \
             main.c square.hip -lamdhip64"
        );
        assert_eq!(sandbox.hipshare(&line).succeeds(), "");
        sandbox.check_square("a.out");
        assert_eq!(sandbox.list(""), ["a.out", "main.c", "square.hip"]);
        assert_eq!(sandbox.list("../tmp"), [""; 0]);
    });
}

#[test]
fn gcc_keeps_the_warnings_that_it_knows_and_refuses_what_needs_clang() {
    let sandbox = Sandbox::with(Toolchain::PORTABLE);
    sandbox.write("a.c", "int printf(const char*, ...);\nvoid f(const char* text) { printf(text); }");
    let compile = |flags: &str| sandbox.hipshare(&format!("cc -c a.c {flags}"));
    compile("-Wthread-safety -Wformat -Wmost -Werror=format-security").fails_with("a.c:2:");
    compile("-stdlib=libc++").fails_with("nothing for -stdlib=libc++");
    compile("-target aarch64-linux-gnu").fails_with("nothing for --target=aarch64");
    compile("-Xclang -include -Xclang a.h").fails_with("nothing for -Xclang -include");
}

#[test]
fn the_device_pass_has_its_macro_and_its_own_flags_or_they_are_refused() {
    with_each_toolchain(|sandbox| {
        let source = "#if defined(__HIP_DEVICE_COMPILE__) != defined(DEVICE) || defined(HOST) == defined(DEVICE)\n\
                      #error the other side's flags\n#endif\n#if defined(DEVICE) && defined(STOP)\n#error in the device pass\n#endif\n";
        sandbox.write("a.hip", source);
        let compile = |flags: &str| sandbox.hipshare(&format!("cc -c a.hip {flags}"));
        if sandbox.toolchain.route == Some("portable") {
            compile("-Xarch_device -DDEVICE").fails_with("-Xarch_device -DDEVICE needs the vector route");
            compile("-Xarch_host -DHOST").fails_with("-Xarch_host -DHOST needs the vector route");
            sandbox.write("a.hip", "#ifdef __FAST_MATH__\n#error one side would be inexact\n#endif\n");
            compile("-Xarch_host -ffast-math -Xarch_device -ffast-math").succeeds();
        } else {
            compile("-Xarch_device -DDEVICE -Xarch_host -DHOST").succeeds();
            compile("-Xarch_device -DDEVICE -Xarch_host -DHOST -DSTOP").fails_with("in the device pass");
        }
        if sandbox.toolchain.backend == "cuda" {
            compile("-fshort-enums").fails_with("nvcc has nothing for -fshort-enums");
        }
    });
}

#[test]
fn macros_tell_the_language_the_back_end_and_the_optimisation() {
    with_each_toolchain(|sandbox| {
        let backend = sandbox.toolchain.backend.to_uppercase();
        let text =
            format!("seen __HIP_PLATFORM_AMD__ __HIPSHARE_{backend}__ __HIPCC__ __HIP__ __OPTIMIZE__\n");
        sandbox.write("a.cpp", &text);
        sandbox.write("a.c", &text);
        for (arguments, expected) in [
            ("a.cpp", "seen 1 1 1 1 1"),
            ("-O0 -x hip a.c", "seen 1 1 1 1 __OPTIMIZE__"),
            ("a.c", "seen 1 1 __HIPCC__ __HIP__ __OPTIMIZE__"),
            ("-x c++ a.cpp", "seen 1 1 __HIPCC__ __HIP__ __OPTIMIZE__"),
        ] {
            let output = sandbox.hipshare(&format!("cc -E -P {arguments}")).succeeds();
            assert_eq!(output.lines().find(|line| line.starts_with("seen ")), Some(expected), "{arguments}");
        }
    });
}

#[test]
fn the_keywords_need_no_header_and_the_header_waits_for_its_include() {
    with_each_toolchain(|sandbox| {
        sandbox.write(
            "bare.hip",
            "__global__ void k(float* x) { x[threadIdx.x] = sqrtf(2); }\nvoid f() { k<<<1, 1>>>(0); }",
        );
        sandbox.write("own.cpp", "struct hipStream_t {};\n__host__ __forceinline__ int f() { return 1; }");
        let late = "#define HIP_API_PER_THREAD_DEFAULT_STREAM\n#include <hip/hip_runtime.h>\n\
                    hipError_t f() { return hipStreamSynchronize(0); }";
        sandbox.write("late.cc", late);
        sandbox.hipshare("cc -S bare.hip own.cpp late.cc").succeeds();
        assert!(sandbox.read("late.s").contains("hipStreamSynchronize_spt"));
    });
}

#[test]
fn outputs_get_their_usual_names() {
    with_each_toolchain(|sandbox| {
        sandbox.write("src/a.b.cu", "int answer() { return 42; }");
        sandbox.write("src/c.c", "int other;");
        sandbox.hipshare("cc -c src/a.b.cu src/c.c").succeeds();
        sandbox.hipshare("cc -S src/a.b.cu").succeeds();
        sandbox.hipshare("cc -fsyntax-only src/a.b.cu").succeeds();
        assert_eq!(sandbox.list(""), ["a.b.o", "a.b.s", "c.o", "src"]);
        assert!(sandbox.read("a.b.s").contains("_Z6answerv:"));
    });
}

#[test]
fn dependency_rules_name_the_real_target_and_headers() {
    with_each_toolchain(|sandbox| {
        sandbox.write("src/a.hip", "#include \"near.h\"\n#include <far.h>\n");
        sandbox.write("src/near.h", "");
        sandbox.write("include/far.h", "");
        let compile = |flags: &str| sandbox.hipshare(&format!("cc -Iinclude src/a.hip {flags}")).succeeds();
        compile("-MMD -c -o src/out.o");
        compile("-MD -MP -MT goal -MF rule -c");
        for (rule, target) in [
            (sandbox.read("src/out.d"), "src/out.o:"),
            (sandbox.read("rule"), "goal:"),
            (compile("-M"), "a.o:"),
        ] {
            let words: Vec<_> = rule.split_whitespace().filter(|word| *word != "\\").collect();
            assert_eq!(words[..2], [target, "src/a.hip"]);
            assert!(words.contains(&"src/near.h") && words.contains(&"include/far.h"), "{rule}");
            assert!(words.iter().all(|word| word.ends_with(':') || sandbox.path(word).exists()), "{rule}");
        }
    });
}

#[test]
fn names_and_flags_stay_text() {
    with_each_toolchain(|sandbox| {
        let folder = Path::new(OsStr::from_bytes(b"a b,c;$(touch run)`touch run`'\"\xff"));
        sandbox.write(folder.join("inc/far.h"), "#include <stdio.h>\n");
        sandbox.write(folder.join("$x, y.hip"), "#include <far.h>\nint main() { puts(TEXT); }\n");
        sandbox.write(folder.join("tmp/keep"), "");
        let mut command = sandbox.hipshare("cc -g -MD");
        command
            .env("TMPDIR", sandbox.path(folder.join("tmp")))
            .env("XDG_DATA_HOME", sandbox.path("da ta,'1"));
        command.arg(r#"-DTEXT="a, b $HOME `touch run` \"q\" \\""#).arg("-I").arg(folder.join("inc"));
        command.arg(folder.join("$x, y.hip")).arg("-o").arg(folder.join("o,`ut`")).succeeds();
        assert_eq!(sandbox.program(folder.join("o,`ut`")).succeeds(), "a, b $HOME `touch run` \"q\" \\\n");
        assert_eq!(sandbox.list("").len(), 2, "a shell ran the text");
    });
}

#[test]
fn diagnostics_name_the_users_file_and_line() {
    with_each_toolchain(|sandbox| {
        sandbox
            .write("src/bad.hip", "__global__ void\nk() {\n}\nvoid f() { k<<<1,\n1>>>();\n  missing();\n}\n");
        let place = if sandbox.toolchain.backend == "cuda" { "src/bad.hip(6)" } else { "src/bad.hip:6:" };
        sandbox.hipshare("cc -c src/bad.hip").fails_with(place);
        assert_eq!((sandbox.list(""), sandbox.list("../tmp").len()), (vec!["src".into()], 0));
    });
}

#[test]
fn a_source_may_come_from_standard_input_and_arguments_from_files() {
    with_each_toolchain(|sandbox| {
        sandbox.write("square", SQUARE);
        sandbox.write("main program.c", SQUARE_MAIN);
        sandbox.write("outer", "'main program.c' @inner");
        // So many that the host compiler gets a response file too.
        sandbox.write("inner", format!("-o\nmy\\ program{}", " -Wl,-O1".repeat(9000)));
        sandbox.shell(r#"cat square | "$0" cc @outer -x hip -"#).succeeds();
        sandbox.check_square("my program");
    });
}

#[test]
fn amds_headers_do_not_hide_ours() {
    let sandbox = Sandbox::new();
    sandbox.write("rocm/hip/amd_detail/amd_hip_runtime.h", "");
    sandbox.write("rocm/hip/hip_runtime.h", "#error AMD's");
    sandbox.write("rocm/other.h", "");
    sandbox.write("a.cc", "#include <hip/hip_runtime.h>\n#include <other.h>\nhipStream_t stream;");
    sandbox.hipshare("cc -Irocm -c a.cc").succeeds();
}

#[test]
fn a_named_nvidia_architecture_is_compiled_for() {
    with_each_toolchain(|sandbox| {
        sandbox.write(
            "a.hip",
            "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 800\n#error another GPU\n#endif\n",
        );
        sandbox.hipshare("cc --offload-arch=sm_80 -c a.hip").succeeds();
        if sandbox.toolchain.backend == "cuda" {
            sandbox.hipshare("cc --offload-arch=sm_80,sm_90 -c a.hip").fails_with("another GPU");
        }
    });
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("a.hip", "int main() {}");
    sandbox.hipshare("cc").fails_with("no input files");
    sandbox.hipshare("cc absent.hip").fails_with("cannot read absent.hip");
    sandbox.hipshare("cc a.hip").env("HIPSHARE_BACKEND", "rocm").fails_with("HIPSHARE_BACKEND");
    sandbox.hipshare("cc a.hip -o ./a.hip").fails_with("is an input too");
    assert_eq!(sandbox.read("a.hip"), "int main() {}");
}

#[test]
fn a_missing_compiler_is_named() {
    let sandbox = Sandbox::with(Toolchain::PORTABLE);
    sandbox.write("a.hip", "");
    sandbox.hipshare("cc -c a.hip").env_remove("HIPSHARE_CXX").env("PATH", "/nowhere").fails_with("g++");
    sandbox.hipshare("cc -c a.hip").env("HIPSHARE_CXX", "no-such-c++").fails_with("no-such-c++");
    sandbox.hipshare("cc --backend cuda -c a.hip").env("HIPSHARE_NVCC", "/no/nvcc").fails_with("/no/nvcc");
    let info = sandbox.hipshare("info").env("HIPSHARE_NVCC", "/no/nvcc").succeeds();
    assert!(
        info.contains("unavailable: HIPSHARE_NVCC") && info.contains("device 0") && info.contains("g++"),
        "{info}"
    );
}

#[test]
fn questions_need_no_file() {
    let sandbox = Sandbox::new();
    assert!(sandbox.hipshare("cc --version").succeeds().starts_with("HIP version: 7."));
    assert!(sandbox.hipshare("cc --help").succeeds().contains("--relocatable"));
    assert!(sandbox.hipshare("cc -dumpmachine").succeeds().contains("linux"));
}
