//! The standard headers, which NVRTC lacks.

use std::fs;
use std::path::{Path, PathBuf};

use hipshare_os::Context;

use crate::{Result, files};

/// The headers for which `include/hip/detail/nvrtc` has a file.
const OURS: [(&str, &str); 5] = [
    ("float.h", "cfloat float.h"),
    ("complex.h", "complex"),
    ("bindings.h", "hipshare_bindings.h"),
    ("assert.h", "assert.h cassert"),
    ("c_library.h", "cmath cstddef cstdio cstdlib cstring math.h stddef.h stdio.h stdlib.h string.h"),
];
/// Those that the toolkit's libcu++ has, in a namespace of its own. `name=other` is one that it calls otherwise.
const LIBCUDACXX: &str = "algorithm=__algorithm_ array bit climits concepts cstdint \
    functional iterator limits limits.h=climits memory numbers numeric optional ratio span stdint.h=cstdint tuple \
    type_traits utility variant version";
/// NVRTC has the first two built in. Our headers name the others, and use them only on the host.
const EMPTY: &str = "initializer_list new iosfwd ostream thread";

/// What NVRTC says of a name that is missing from the global namespace, and from `std`.
const UNDEFINED: &str = "\" is undefined";
const NOT_IN_STD: &str = "\"std\" has no member";
/// What `hip_runtime.h` brings to other compilers, and the errors that call for it. A source is given one group more
/// at a time, since the last is slow to read, and the source may define some of their names itself.
pub const IMPLIED: [(&str, [&str; 2]); 3] = [
    ("cmath", [UNDEFINED, NOT_IN_STD]),
    ("cstdint climits cfloat", [UNDEFINED, NOT_IN_STD]),
    (
        "type_traits utility limits array functional hipshare_bindings.h",
        [NOT_IN_STD, "no components to bind to"],
    ),
];

/// Writes them to a new folder, which is to be searched first. Each is empty while the built-in header is read, and
/// afterwards yields to one of its name in the program's `own` folders. Returns the toolkit's files that it looked for.
pub fn write_standard(folder: &Path, own: &[PathBuf], toolkit: &[PathBuf]) -> Result<Vec<PathBuf>> {
    fs::create_dir(folder).to_file("create", folder)?;
    let write = |name: &str, ours: &str| {
        let is_replaced = own.iter().any(|folder| folder.join(name).is_file());
        let body = if is_replaced { &format!("#include_next <{name}>") } else { ours };
        files::write(&folder.join(name), format!("#ifndef HIPSHARE_BUILT_IN_\n{body}\n#endif\n"))
    };
    for (file, names) in OURS {
        for name in names.split(' ') {
            write(name, &format!("#include <hip/detail/nvrtc/{file}>"))?;
        }
    }
    for entry in LIBCUDACXX.split(' ') {
        let (name, theirs) = entry.split_once('=').unwrap_or((entry, entry));
        let body = format!(
            "#define HIPSHARE_WANTED_ \"cuda/std/{theirs}\"\n#include <hip/detail/nvrtc/libcudacxx.h>"
        );
        write(name, &body)?;
    }
    for name in EMPTY.split(' ') {
        write(name, "")?;
    }
    // hip/detail/cuda/half.h has the reason.
    let places: Vec<_> = toolkit.iter().map(|folder| folder.join("cuda_fp16.h")).collect();
    if let Some(half) = places.iter().find_map(|place| fs::read(place).ok()) {
        let renamed = String::from_utf8_lossy(&half).replacen("} __half2_raw;", "} __cuda_half2_raw;", 1);
        files::write(&folder.join("cuda_fp16.h"), renamed)?;
    }
    Ok(places)
}
