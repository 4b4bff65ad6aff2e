//! Which step of a compilation each of hipcc's flags belongs to.

use std::ffi::OsStr;

/// Where a flag goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The preprocessor alone.
    Preprocess,
    /// The preprocessor, for the list of a source's dependencies.
    Depend,
    /// The linker alone, in order with the input files.
    Link,
    /// Every step.
    Common,
    /// Every step, if the host compiler is clang.
    Clang,
    /// clang's two passes over a HIP source.
    Hip,
    /// The making of AMD GPU code, and so nowhere on the other back ends.
    Amd,
    /// Nowhere: it is about what this driver decides, or only AMD's own clang knows it.
    Ignored,
    /// It asks for a kind of output that no back end makes.
    Impossible,
}

/// A flag's name stands for itself. With `*` it is a prefix. With `:` a value follows, joined or as the
/// next argument, and with `+` as the next argument only. The first match decides.
const TABLE: &[(Class, &str)] = &[
    (Class::Impossible, "-emit-llvm --hipstdpar* -fopenmp-targets=*"),
    (
        Class::Hip,
        "-fgpu-defer-diag -fgpu-exclude-wrong-side-overloads -foffload-implicit-host-device-templates \
         --gpu-max-threads-per-block=*",
    ),
    (
        Class::Amd,
        "-mllvm: -Xarch_* -Xoffload-* --no-offload-arch=* --offload-compress* --no-offload-compress \
         --hip-device-lib* --rocm-device-lib-path=* --gpu-instrument-lib=* -fgpu-* -fno-gpu-* -fhip-* -fno-hip-* -fcuda-* \
         -fno-cuda-* -foffload-* -fno-offload-* -fatomic-* -fno-atomic-* -mamdgpu-* -mno-amdgpu-* \
         -munsafe-fp-atomics -mno-unsafe-fp-atomics -mwavefrontsize* -mno-wavefrontsize* -mcumode \
         -mno-cumode -mxnack -mno-xnack -msram-ecc -mno-sram-ecc -mtgsplit -mno-tgsplit -mcode-object-* \
         -mprintf-kind=* -nogpulib",
    ),
    (
        Class::Ignored,
        "-Xcuda-* --no-offload-* --offload-* --no-cuda-* --cuda-* --hip-* --rocm-* --gpu-* --no-gpu-* --amdgpu-* \
         -nogpuinc -no-hip-rt -parallel-jobs=* -cuid=* -fuse-cuid=* -use_fast_math \
         --rtlib=* -rtlib=* --unwindlib=* -unwindlib=* --driver-mode=* -print-targets \
         -nohipwrapperinc",
    ),
    (
        Class::Clang,
        "-Xclang+ -target+ --target=* --gcc-toolchain=* --gcc-install-dir=* -stdlib=* -Qunused-arguments -R* \
         -ferror-limit=* -fansi-escape-codes -fdeclspec -fbracket-depth=* -fconstexpr-steps=* \
         -fmacro-backtrace-limit=* -fconstexpr-backtrace-limit=* -fdiagnostics-absolute-paths -fcaret-diagnostics \
         -fno-caret-diagnostics -fcrash-diagnostics* -fno-crash-diagnostics -fno-spell-checking -fshow-overloads=* \
         -fdenormal-fp-math* -fvectorize -fno-vectorize -fslp-vectorize -fno-slp-vectorize -fveclib=* \
         -fstrict-vtable-pointers -foptimization-record-* -ftime-trace* -fstandalone-debug -fno-standalone-debug \
         -flimit-debug-info -fno-limit-debug-info -fdebug-macro -fdebug-info-for-profiling \
         -fdebug-default-version=* -fprofile-instr-* -fcoverage-mapping -shared-libsan -shared-libasan \
         -fclang-abi-compat=* -frelaxed-template-template-args -fno-delayed-template-parsing -faddrsig -fno-addrsig \
         -fintegrated-as -fno-integrated-as -fno-pch-timestamp -fpch-instantiate-templates",
    ),
    (Class::Depend, "-M -MM -MD -MMD -MP -MG -MF: -MT: -MQ:"),
    (
        Class::Preprocess,
        "-D: -U: -I: -include: -imacros: -isystem: -iquote: -idirafter: -iprefix: -iwithprefixbefore: \
         -iwithprefix: -isysroot: -Xpreprocessor+ -Wp,* -nostdinc* -undef -H -P -C -CC -dM -dD",
    ),
    (
        Class::Link,
        "-l: -L: -Wl,* -Xlinker+ -T: -u: -z: -e+ -rpath+ -shared -shared-* -static -static-* -rdynamic -pie \
         -no-pie -s -r -nostdlib* -nostartfiles -nodefaultlibs -fuse-ld=* --ld-path=*",
    ),
    (Class::Common, "-B: -Xassembler+ --param+ --sysroot+ -dumpbase+ -dumpdir+ -dumpbase-ext+"),
];

/// A flag's class, and whether the next argument is its value.
pub fn classify(flag: &str) -> (Class, bool) {
    let find = |(class, patterns): &(Class, &str)| Some((*class, find_in(patterns, flag)?));
    TABLE.iter().find_map(find).unwrap_or((Class::Common, false))
}

/// Whether `flag` fits one of `patterns`, which are written as in [`TABLE`].
pub(crate) fn is_among(flag: &OsStr, patterns: &str) -> bool {
    find_in(patterns, &flag.to_string_lossy()).is_some()
}

/// If a pattern fits `flag`, whether the next argument is its value.
fn find_in(patterns: &str, flag: &str) -> Option<bool> {
    patterns.split(' ').find_map(|pattern| match pattern.split_at(pattern.len() - 1) {
        (name, "*") => flag.starts_with(name).then_some(name.starts_with("-X")),
        (name, ":") => flag.starts_with(name).then_some(flag == name),
        (name, "+") => (flag == name).then_some(true),
        _ => (flag == pattern).then_some(false),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_told_from_others_that_start_alike() {
        for (flag, class, takes_value) in [
            ("-MF", Class::Depend, true),
            ("-MFfile", Class::Depend, false),
            ("-undef", Class::Preprocess, false),
            ("-u", Class::Link, true),
            ("-unwindlib=libgcc", Class::Ignored, false),
            ("-Xarch_device", Class::Amd, true),
            ("-mllvm", Class::Amd, true),
            ("-shared-libsan", Class::Clang, false),
            ("-shared-libgcc", Class::Link, false),
            ("-save-temps", Class::Common, false),
            ("-Wall", Class::Common, false),
        ] {
            assert_eq!(classify(flag), (class, takes_value), "{flag}");
        }
    }
}
