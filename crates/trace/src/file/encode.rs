//! Turns a record into bytes.

use std::fmt::Display;
use std::io::Write;

use hipshare_runtime::observer::{Describe, Fields};

use super::{ADDRESS, Head, LONGEST_TEXT, NUMBER, RECORD_HEAD, SIGNED, TEXT};

/// Writes the parts of a record.
struct Encoder<'a>(&'a mut Vec<u8>);

impl Fields for Encoder<'_> {
    fn number(&mut self, name: &str, value: u64) {
        self.put_name(name).put_byte(NUMBER).put_number(value);
    }

    fn signed(&mut self, name: &str, value: i64) {
        self.put_name(name).put_byte(SIGNED).put_number(value as u64);
    }

    fn address(&mut self, name: &str, value: usize) {
        self.put_name(name).put_byte(ADDRESS).put_number(value as u64);
    }

    /// 8 KiB of it are kept.
    fn text(&mut self, name: &str, value: &dyn Display) {
        self.put_name(name).put_byte(TEXT).put_text(|out| drop(write!(out, "{value}")));
    }
}

impl Encoder<'_> {
    fn put_byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    fn put_number(&mut self, number: u64) -> &mut Self {
        leb128::write::unsigned(self.0, number).expect("a vector takes every write");
        self
    }

    fn put_name(&mut self, name: &str) -> &mut Self {
        self.put_text(|out| out.extend_from_slice(name.as_bytes()))
    }

    fn put_text(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> &mut Self {
        self.0.extend_from_slice(&[0; 2]);
        let start = self.0.len();
        write(self.0);
        self.0.truncate(start + LONGEST_TEXT);
        let length = (self.0.len() - start) as u16;
        self.0[start - 2..start].copy_from_slice(&length.to_le_bytes());
        self
    }
}

/// Adds a whole record to `out`.
pub(crate) fn encode(out: &mut Vec<u8>, head: Head<'_>, thread: u32, fill: Describe<'_>) {
    let start = out.len();
    out.extend_from_slice(&[0; RECORD_HEAD]);
    let mut body = Encoder(out);
    body.put_byte(head.kind as u8).put_number(head.time).put_number(thread.into()).put_number(head.subject);
    fill(body.put_name(head.name));
    let (frame, body) = out[start..].split_at_mut(RECORD_HEAD);
    frame[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
    frame[4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
}
