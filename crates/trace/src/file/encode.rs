//! Turns a record into bytes.

use std::fmt::Display;
use std::io::Write;

use super::{ADDRESS, Head, LONGEST_TEXT, NUMBER, RECORD_HEAD, SIGNED, TEXT};

/// Takes the named values of a record.
pub struct Fields<'a>(&'a mut Vec<u8>);

impl Fields<'_> {
    /// Adds a count or a size.
    pub fn number(&mut self, name: &str, value: u64) -> &mut Self {
        self.put_name(name).put_byte(NUMBER).put_number(value)
    }

    /// Adds a number that may be negative.
    pub fn signed(&mut self, name: &str, value: i64) -> &mut Self {
        self.put_name(name).put_byte(SIGNED).put_number(value as u64)
    }

    /// Adds a pointer or a handle.
    pub fn address(&mut self, name: &str, value: usize) -> &mut Self {
        self.put_name(name).put_byte(ADDRESS).put_number(value as u64)
    }

    /// Adds a text, of which 8 KiB are kept.
    pub fn text(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.put_name(name).put_byte(TEXT).put_text(|out| drop(write!(out, "{value}")))
    }

    /// Adds the three sizes of a grid, a block or a box.
    pub fn sizes(&mut self, name: &str, [x, y, z]: [impl Display; 3]) -> &mut Self {
        self.text(name, format_args!("{x} x {y} x {z}"))
    }

    fn put_byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    fn put_number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.put_byte(number as u8)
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
pub(crate) fn encode(out: &mut Vec<u8>, head: Head<'_>, thread: u32, fill: &dyn Fn(&mut Fields<'_>)) {
    let start = out.len();
    out.extend_from_slice(&[0; RECORD_HEAD]);
    let mut body = Fields(out);
    body.put_byte(head.kind as u8).put_number(head.time).put_number(thread.into()).put_number(head.subject);
    fill(body.put_name(head.name));
    let (frame, body) = out[start..].split_at_mut(RECORD_HEAD);
    frame[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
    frame[4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
}
