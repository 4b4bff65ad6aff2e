//! `hipshare sdk`, with real build systems.

use std::fs;
use std::process::Command;

use hipshare_testing::has;

use crate::sandbox::{Expect, FIRST_CALL, SQUARE, SQUARE_MAIN, Sandbox, Toolchain, with_each_toolchain};

/// Writes an sdk with a copy of the command, deletes the copy, and moves the sdk to `the sdk`.
fn prepare(sandbox: &Sandbox) {
    sandbox.shell(r#"cp "$0" copy; ./copy sdk made; rm copy; mv made 'the sdk'"#).succeeds();
    sandbox.write("square.cpp", SQUARE);
    sandbox.write("main.c", SQUARE_MAIN);
    sandbox.write("first.c", FIRST_CALL);
}

/// A script that has the sdk on its path and in `ROCM_PATH`, and no other hint.
fn using_sdk(sandbox: &Sandbox, script: &str) -> Command {
    let mut command = sandbox.shell(&format!("PATH=$ROCM_PATH/bin:$PATH; {script}"));
    command.env("ROCM_PATH", sandbox.path("the sdk")).env_remove("HIPSHARE_BACKEND");
    command
}

fn build_with_cmake(sandbox: &Sandbox, project: &str, options: &str) {
    sandbox.write("CMakeLists.txt", format!("cmake_minimum_required(VERSION 3.21)\n{project}"));
    using_sdk(sandbox, &format!("cmake -B build {options}; cmake --build build")).succeeds();
}

#[test]
fn a_makefile_builds_and_then_has_nothing_to_do() {
    if !has("make") {
        return;
    }
    with_each_toolchain(|sandbox| {
        prepare(sandbox);
        let makefile = "app: main.o square.o\n\t$(CXX) $^ -o $@\n\
                        CXX = hipcc\nCXXFLAGS = --offload-arch=gfx942,native -MD $(addprefix -DON_,$(shell hipconfig --platform))\n\
                        -include square.d\n";
        sandbox.write("Makefile", makefile);
        assert!(using_sdk(sandbox, "make; make --question").succeeds().contains("-DON_amd"));
        sandbox.check_square("app");
        assert!(!sandbox.path("../data").exists(), "the sdk stands alone");
    });
}

#[test]
fn cmake_finds_the_package_with_hipcc_as_its_compiler() {
    if !has("cmake") {
        return;
    }
    with_each_toolchain(|sandbox| {
        prepare(sandbox);
        let project = "project(app C CXX)\nfind_package(hip 6.0 REQUIRED)\nfind_package(hiprtc REQUIRED)\n\
                       add_executable(app main.c square.cpp)\ntarget_link_libraries(app hip::device hiprtc::hiprtc)\n";
        build_with_cmake(sandbox, project, "-DCMAKE_CXX_COMPILER=hipcc");
        sandbox.check_square("build/app");
    });
}

#[test]
fn cmake_enables_the_hip_language() {
    if !has("cmake") {
        return;
    }
    with_each_toolchain(|sandbox| {
        prepare(sandbox);
        let project = "project(app C)\nenable_language(HIP)\nset(CMAKE_HIP_STANDARD 17)\n\
                       if(NOT hip-lang_VERSION VERSION_GREATER 6)\nmessage(FATAL_ERROR version)\nendif()\n\
                       set_source_files_properties(square.cpp PROPERTIES LANGUAGE HIP)\n\
                       add_library(square SHARED square.cpp)\n\
                       add_executable(app main.c)\ntarget_link_libraries(app square)\n";
        build_with_cmake(sandbox, project, "-DCMAKE_BUILD_TYPE=Debug");
        sandbox.check_square("build/app");
        assert!(!using_sdk(sandbox, "cmake --build build").succeeds().contains("Building"));
    });
}

#[test]
fn cmakes_module_has_hipcc_compile_the_marked_sources_with_their_targets_flags() {
    if !has("cmake") {
        return;
    }
    let sandbox = Sandbox::with(Toolchain::under_test());
    prepare(&sandbox);
    sandbox.write(
        "the headers/flags.h",
        "#if !(OF_FOLDER && OF_TARGET && OF_VARIABLE && OF_CALL) || OTHER\n#error\n#endif\n",
    );
    sandbox.write("lib/square.cpp", format!("#include <flags.h>\n{SQUARE}"));
    let library = "set_source_files_properties(square.cpp PROPERTIES HIP_SOURCE_PROPERTY_FORMAT 1)\n\
                   add_definitions(-DOF_FOLDER)\nset(HIP_HIPCC_FLAGS \"-O1 -DOF_VARIABLE\")\n\
                   hip_add_library(square SHARED square.cpp HIPCC_OPTIONS DEBUG -DOF_CALL RELEASE -DOTHER NVCC_OPTIONS -DOTHER)\n\
                   target_compile_definitions(square PRIVATE OF_TARGET)\n\
                   target_include_directories(square PRIVATE \"../the headers\")\n\
                   target_link_libraries(square hip::host)\n";
    sandbox.write("lib/CMakeLists.txt", library);
    sandbox.write("main.cu", SQUARE_MAIN);
    let project = "project(app CXX)\nlist(APPEND CMAKE_MODULE_PATH \"$ENV{ROCM_PATH}/cmake\")\n\
                   find_package(HIP 6 MODULE REQUIRED)\n\
                   if(NOT (EXISTS \"${HIP_HIPCC_EXECUTABLE}\" AND HIP_VERSION_MAJOR EQUAL 7 AND TARGET Threads::Threads))\n\
                   message(FATAL_ERROR variables)\nendif()\n\
                   add_subdirectory(lib)\nhip_add_executable(app main.cu)\ntarget_link_libraries(app square)\n";
    build_with_cmake(&sandbox, project, "-DCMAKE_BUILD_TYPE=Debug");
    sandbox.check_square("build/app");
    assert!(!using_sdk(&sandbox, "cmake --build build").succeeds().contains("Building"));
    sandbox.write("the headers/flags.h", "#error it has changed\n");
    using_sdk(&sandbox, "cmake --build build").fails_with("it has changed");
}

#[test]
fn a_host_program_needs_only_its_own_compiler() {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    if has("cmake") {
        sandbox
            .write("host.cpp", "#include <hip/hip_runtime.h>\n__host__ __device__ int both() { return 1; }");
        let project = "project(app C CXX)\nfind_package(HIP REQUIRED)\n\
                       add_executable(first first.c host.cpp)\ntarget_link_libraries(first hip::host)\n";
        build_with_cmake(&sandbox, project, "");
        assert_eq!(sandbox.program("build/first").succeeds(), "hipSuccess\n");
    }
    if has("pkg-config") {
        let script =
            r#"eval "cc first.c $(PKG_CONFIG_PATH=$ROCM_PATH/lib/pkgconfig pkg-config --cflags --libs hip)""#;
        using_sdk(&sandbox, script).succeeds();
        assert_eq!(sandbox.program("a.out").succeeds(), "hipSuccess\n");
    }
}

#[test]
fn hipcc_works_through_a_link_and_never_calls_itself() {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    using_sdk(&sandbox, r#"ln -s "$ROCM_PATH/bin/hipcc" linked; ./linked -c first.c"#).succeeds();
    using_sdk(&sandbox, "HIPSHARE_CXX=hipcc hipcc -c first.c").fails_with("hipshare itself");
}

#[test]
fn foreign_files_are_never_replaced() {
    let sandbox = Sandbox::new();
    sandbox.write("rocm/bin/hipcc", "AMD's");
    sandbox.hipshare("sdk rocm").fails_with("rocm/bin/hipcc exists");
    assert_eq!((sandbox.read("rocm/bin/hipcc"), sandbox.list("rocm")), ("AMD's".into(), vec!["bin".into()]));
}

#[test]
fn an_sdk_is_replaced_whole_and_its_neighbours_stay() {
    let sandbox = Sandbox::new();
    sandbox.write("prefix/bin/other", "kept");
    sandbox.hipshare("sdk prefix").succeeds();
    fs::remove_file(sandbox.path("prefix/bin/hipconfig")).unwrap();
    sandbox.hipshare("sdk prefix --backend cuda").succeeds();
    assert!(sandbox.program("prefix/bin/hipconfig").succeeds().contains("back end: cuda"));
    assert_eq!(
        (sandbox.list("prefix/lib/hipshare"), sandbox.read("prefix/bin/other")),
        (vec!["cuda.o".into()], "kept".into())
    );
}
