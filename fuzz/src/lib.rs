//! Fuzz targets: each takes any bytes, and panics if hipshare misbehaves. Internal to hipshare.

mod input;
mod ledger;
mod messages;
mod modules;
mod peers;
mod tensors;
mod tokens;

/// A function to fuzz.
pub type Target = fn(&[u8]);

/// Each target, with its name.
pub const TARGETS: [(&str, Target); 6] = [
    ("tokens", tokens::run),
    ("messages", messages::run),
    ("tensors", tensors::run),
    ("ledger", ledger::run),
    ("modules", modules::run),
    ("rewriter", rewriter),
];

/// Any source is refused with a message, or keeps its lines.
fn rewriter(source: &[u8]) {
    let lines = |text: &[u8]| text.iter().filter(|&&byte| byte == b'\n').count();
    let options =
        hipshare_rewrite::Options { device_text: source.get(source.len() / 2..), ..Default::default() };
    match hipshare_rewrite::rewrite(source, options) {
        Ok(rewritten) => assert_eq!(lines(&rewritten.text), lines(source)),
        Err(error) => assert!(error.to_string().contains(": error: ")),
    }
}
