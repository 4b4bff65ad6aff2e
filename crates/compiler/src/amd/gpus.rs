//! Names this machine's AMD GPUs from the kernel driver's files, which is far quicker than starting AMD's runtime.

use std::{env, fs, io};

const NODES: &str = "/sys/devices/virtual/kfd/kfd/topology/nodes";

/// Such as `gfx90a`, one for each GPU.
pub(super) fn present() -> Vec<String> {
    let nodes = (0..).map(|node| fs::read_to_string(format!("{NODES}/{node}/properties")));
    // A container is denied the GPUs that it was not given.
    let nodes =
        nodes.take(1024).take_while(|node| !matches!(node, Err(e) if e.kind() == io::ErrorKind::NotFound));
    // With this variable AMD's runtime takes every GPU for another.
    let pretended = env::var("HSA_OVERRIDE_GFX_VERSION").ok().and_then(|text| undotted(&text));
    nodes.flatten().filter_map(|node| version(&node)).map(|own| name(pretended.unwrap_or(own))).collect()
}

/// Such as 90010. The host's processors have none.
fn version(properties: &str) -> Option<u32> {
    let number = properties.lines().find_map(|line| line.strip_prefix("gfx_target_version "))?;
    number.trim().parse().ok().filter(|&number| number != 0)
}

fn undotted(text: &str) -> Option<u32> {
    let parts: Vec<u8> = text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    (parts.len() == 3).then(|| parts.iter().fold(0, |number, &part| number * 100 + u32::from(part)))
}

fn name(version: u32) -> String {
    format!("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_become_the_compilers_names() {
        assert_eq!(version("simd_count 416\ngfx_target_version 90010\n").map(name).unwrap(), "gfx90a");
        assert_eq!(version("gfx_target_version 0\n"), None);
        assert_eq!(undotted("10.3.0").map(name).unwrap(), "gfx1030");
        assert_eq!(undotted("11"), None);
    }
}
