//! Code objects that are damaged, or whose header is forged with a good checksum, given to the loader.
//!
//! Code that passes its own checksum is run, as any library's is, so that checksum is never forged.

use std::sync::LazyLock;

use hipshare_code::Object;
use hipshare_runtime::Registry;

use crate::input::Input;
use crate::peers::Peer;

const GENUINE: [&[u8]; 3] = [
    include_bytes!("../../tests/command/modules/version-1/vector.code"),
    include_bytes!("../../tests/command/modules/version-1/portable.code"),
    include_bytes!("../../tests/command/modules/version-1/cuda.code"),
];
/// The header's size, and where its own checksum starts.
const HEADER: usize = 32;
const HEADER_SUM: usize = 28;

static RIG: LazyLock<(Peer, Registry)> = LazyLock::new(|| (Peer::start(), Registry::default()));

pub fn run(input: &[u8]) {
    read(input);
    let input = &mut Input(input);
    let (header, code) = input.pick(&GENUINE).split_at(HEADER);
    let mut header = input.damage(header);
    if input.below(4) > 0 && header.len() >= HEADER {
        let sum = crc32fast::hash(&header[..HEADER_SUM]);
        header[HEADER_SUM..HEADER].copy_from_slice(&sum.to_le_bytes());
    }
    let bytes = [header, if input.below(2) == 0 { code.into() } else { input.damage(code) }].concat();
    let Some(object) = read(&bytes) else { return };
    assert!(object.code == code || object.code.is_empty(), "damaged code was accepted");

    let (Peer { runtime, .. }, registry) = &*RIG;
    // SAFETY: the code is genuine, or there is none.
    let Ok(module) = (unsafe { registry.load_module(runtime.kernels, 0, object) }) else { return };
    let name = std::ffi::CString::new(input.0).unwrap_or_else(|_| c"launches".into());
    let _ = registry.function(module, &name);
    let _ = registry.module_variable(runtime.kernels, module, 0, &name);
    for (_, function) in registry.functions(module).unwrap() {
        registry.kernel(runtime.kernels, function.0 as usize, 0).unwrap();
    }
    registry.unload_module(runtime.kernels, module).unwrap();
}

/// What is accepted is the start of the bytes, and reads the same from an address.
fn read(bytes: &[u8]) -> Option<Object> {
    let object = Object::read(bytes).inspect_err(|refusal| assert!(!refusal.to_string().is_empty())).ok()?;
    // AMD's own forms have no header of ours.
    assert!(bytes.starts_with(&object.encode()) || bytes.starts_with(&object.code));
    assert_eq!(Object::read_memory(bytes.as_ptr().addr()).unwrap(), object);
    Some(object)
}
