//! The data folder, into which the command unpacks the library and the headers.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::sandbox::{Expect, FIRST_CALL, Sandbox};

fn with_program() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("first.c", FIRST_CALL);
    sandbox
}

#[test]
fn first_uses_may_race() {
    let sandbox = with_program();
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert_eq!(sandbox.hipshare("run first.c").succeeds(), "hipSuccess\n"));
        }
    });
    let [folder] = &sandbox.list("../data/hipshare")[..] else { panic!("there is not one folder") };
    assert_eq!(
        sandbox.list(&format!("../data/hipshare/{folder}/lib")),
        ["libamdhip64.so", "libamdhip64.so.6", "libamdhip64.so.7", "libhiprtc.so", "libhiprtc.so.7"]
    );
}

#[test]
fn a_damaged_folder_is_mended() {
    let sandbox = with_program();
    sandbox.hipshare("cc first.c").succeeds();
    let damage = "cd ../data/hipshare/*; rm -r include/hip/api; : >include/hip/hip_runtime_api.h
                  printf XXXX | dd of=lib/libamdhip64.so.7 conv=notrunc";
    sandbox.shell(damage).succeeds();
    sandbox.hipshare("cc -c first.c").succeeds();
    assert_eq!(sandbox.program("a.out").succeeds(), "hipSuccess\n");
}

#[test]
fn the_folder_is_under_home_by_default() {
    let sandbox = with_program();
    sandbox
        .hipshare("cc first.c")
        .env("XDG_DATA_HOME", "relative")
        .env("HOME", sandbox.path("home"))
        .succeeds();
    assert_eq!(sandbox.list("home/.local/share/hipshare").len(), 1);
}

#[test]
fn with_no_private_folder_the_library_goes_beside_the_program() {
    for home in [None, Some("first.c/cannot-be-made"), Some("open")] {
        let sandbox = with_program();
        fs::create_dir(sandbox.path("open")).unwrap();
        fs::set_permissions(sandbox.path("open"), Permissions::from_mode(0o777)).unwrap();
        let homeless = |line| {
            let mut command = sandbox.hipshare(line);
            command
                .env_remove("XDG_DATA_HOME")
                .env_remove("HOME")
                .envs(home.map(|home| ("HOME", sandbox.path(home))));
            command.succeeds()
        };
        assert_eq!(homeless("run first.c"), "hipSuccess\n");
        assert!(homeless("cc -MD first.c -o first").contains("XDG_DATA_HOME"));
        assert_eq!(sandbox.program("first").succeeds(), "hipSuccess\n");
        assert_eq!(sandbox.read("first.d"), "first: first.c\n");
        assert_eq!(sandbox.list(""), ["first", "first.c", "first.d", "libamdhip64.so.7", "open"]);
        assert_eq!(sandbox.list("open").len() + sandbox.list("../tmp").len(), 0);
    }
}

#[test]
fn a_limit_on_file_sizes_is_an_error_that_names_it() {
    Sandbox::new().shell(r#"ulimit -f 64; "$0" sdk sdk"#).fails_with("raise `ulimit -f`");
}
