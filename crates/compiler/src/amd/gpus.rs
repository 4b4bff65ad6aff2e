//! Names this machine's AMD GPUs.

use std::env;

use hipshare_backend::AmdNode;

/// Such as `gfx90a`, one for each GPU.
pub(super) fn present() -> Vec<String> {
    // With this variable AMD's runtime takes every GPU for another.
    let pretended = env::var("HSA_OVERRIDE_GFX_VERSION").ok().and_then(|text| undotted(&text));
    let versions = AmdNode::all().filter_map(|node| node.property("gfx_target_version"));
    versions.filter(|&version| version != 0).map(|own| name(pretended.unwrap_or(own))).collect()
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
        assert_eq!(name(90010), "gfx90a");
        assert_eq!(undotted("10.3.0").map(name).unwrap(), "gfx1030");
        assert_eq!(undotted("11"), None);
    }
}
