//! The host API's headers compile cleanly, and agree with the library about which functions exist.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

const HEADERS: &str = "channel_descriptor driver_types hip_common hip_deprecated hip_ext hip_runtime_api \
    hip_texture_types hip_version hiprtc hipshare library_types surface_types texture_types";

/// Exports that only compilers' output, tools and programs built against older headers call.
const UNDECLARED_PREFIXES: [&str; 3] = ["__hip", "_Z", "amd_dbgapi_"];
const UNDECLARED: &str = "hipChooseDevice hipGetDeviceProperties hipGetCmdName hipRegisterTracerCallback \
    hipGLGetDevices hipGraphicsGLRegisterBuffer hipGraphicsGLRegisterImage";

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A command that reads `headers` and nothing else.
fn compile<'a>(command_line: &str, headers: impl IntoIterator<Item = &'a str>) -> Command {
    let mut words = command_line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg("-I").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../include"));
    for header in headers {
        command.arg("-include").arg(format!("hip/{header}.h"));
    }
    command.arg("/dev/null");
    command
}

/// Builds the library, which `cargo test` does not do for a cdylib.
fn library() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--package=hipshare-capi"]).args((!cfg!(debug_assertions)).then_some("--release"));
    output_of(&mut cargo);
    let this_test = std::env::current_exe().unwrap();
    this_test.parent().and_then(Path::parent).unwrap().join("libamdhip64.so")
}

/// The version of each exported function, which is empty if it has none.
fn exports() -> BTreeMap<String, String> {
    let symbols = output_of(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library()));
    let functions = symbols.lines().filter_map(|line| Some(line.split_once(" T ")?.1));
    functions
        .map(|symbol| symbol.split_once("@@").unwrap_or((symbol, "")))
        .map(|(name, version)| (name.to_owned(), version.to_owned()))
        .collect()
}

fn declared() -> BTreeSet<String> {
    let source = output_of(&mut compile("gcc -xc -E -P", HEADERS.split(' ')));
    // Only a function's declaration has one of our names right before a parenthesis.
    let before_parentheses = source.split('(').filter_map(|text| text.rsplit([' ', '\n', '*']).next());
    before_parentheses
        .filter(|word| word.trim_start_matches('_').starts_with("hip") && !word.ends_with(')'))
        .map(String::from)
        .collect()
}

#[test]
fn headers_compile_without_warnings_as_c99_and_cxx11() {
    let has_clang = Command::new("clang").arg("--version").output().is_ok();
    for compiler in ["gcc"].into_iter().chain(has_clang.then_some("clang")) {
        for language in ["-xc -std=c99", "-xc++ -std=c++11"] {
            let strict = format!("{compiler} {language} -Wall -Wextra -pedantic -Werror -fsyntax-only");
            // An empty file is not valid C, so the headers that hold only macros get company.
            for header in HEADERS.split(' ') {
                output_of(&mut compile(&strict, [header, "hipshare"]));
            }
            output_of(compile(&strict, HEADERS.split(' ')).arg("-DHIP_API_PER_THREAD_DEFAULT_STREAM"));
        }
    }
}

#[test]
fn declared_functions_are_the_exported_ones() {
    let (declared, exports) = (declared(), exports());
    assert!(declared.contains("hipMalloc") && declared.contains("hipGetErrorName"));
    let missing: Vec<_> = declared.iter().filter(|name| !exports.contains_key(*name)).collect();
    assert!(missing.is_empty(), "declared but not exported: {missing:?}");

    let excused = |name: &str| {
        UNDECLARED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || UNDECLARED.split(' ').any(|other| other == name)
    };
    let extra: Vec<_> = exports.keys().filter(|name| !declared.contains(*name) && !excused(name)).collect();
    assert!(extra.is_empty(), "exported but not declared: {extra:?}");
}

#[test]
fn library_has_hips_soname_and_symbol_versions() {
    let dynamic = output_of(Command::new("readelf").arg("--dynamic").arg(library()));
    assert!(dynamic.contains("[libamdhip64.so.7]") && dynamic.contains("NODELETE"), "{dynamic}");

    let exports = exports();
    let unversioned: Vec<_> = exports.iter().filter(|(_, version)| version.is_empty()).collect();
    assert!(unversioned.is_empty(), "{unversioned:?}");
    for (name, version) in [
        ("hipIpcGetMemHandle", "hip_4.2"),
        ("hipStreamBeginCapture", "hip_4.3"),
        ("hipMemCreate", "hip_5.1"),
        ("hipGetDevicePropertiesR0600", "hip_6.0"),
        ("hipshareGetLastErrorMessage", "hipshare_1"),
    ] {
        assert_eq!(exports[name], version, "{name}");
    }
}

#[test]
fn the_compatibility_page_lists_exactly_the_supported_calls() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let words = |text: &str| -> BTreeSet<String> {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').map(String::from).collect()
    };
    let refusals = std::fs::read_dir(root.join("src/unsupported")).unwrap();
    let refusals: String =
        refusals.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let refused = words(&refusals);
    let supported: BTreeSet<String> = exports()
        .into_keys()
        .filter(|name| name.starts_with("hip") && !refused.contains(name))
        .map(|name| name.trim_end_matches("_spt").trim_end_matches("R0000").trim_end_matches("R0600").into())
        .collect();

    let page = std::fs::read_to_string(root.join("../../docs/compatibility.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Supported calls")).unwrap();
    let table = section.lines().filter(|line| line.starts_with('|'));
    let mut listed = words(&table.collect::<String>());
    listed.retain(|word| word.starts_with("hip"));
    let wrong: Vec<_> = supported.symmetric_difference(&listed).collect();
    assert!(wrong.is_empty(), "the page and the library disagree about {wrong:?}");
}
