//! Reading text in the encodings that editors save, so that it can be written back unchanged.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Charset {
    #[default]
    Utf8,
    Utf16Le,
    Utf16Be,
    /// The guess for bytes that are not Unicode.
    Windows1252,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Encoding {
    pub charset: Charset,
    pub byte_order_mark: bool,
}

impl Encoding {
    /// Tells the encoding from a file's first bytes. Anything unmarked is taken for UTF-8.
    ///
    /// The manual promises that UTF-16 opens without a mark too, and encoding_rs does not recognise that.
    pub fn sniff(bytes: &[u8]) -> Self {
        let marked = encoding_rs::Encoding::for_bom(bytes).map(|(codec, _)| codec);
        let charset = match (marked, bytes) {
            (Some(codec), _) if codec == UTF_16LE => Charset::Utf16Le,
            (Some(codec), _) if codec == UTF_16BE => Charset::Utf16Be,
            (None, [1..=255, 0, 1..=255, 0, ..]) => Charset::Utf16Le,
            (None, [0, 1..=255, 0, 1..=255, ..]) => Charset::Utf16Be,
            _ => Charset::Utf8,
        };
        Self { charset, byte_order_mark: marked.is_some() }
    }

    /// Encodes the text as a whole file, with its byte order mark if it has one.
    pub fn encode(self, text: &str) -> Vec<u8> {
        let mark = if self.byte_order_mark { "\u{feff}" } else { "" };
        let mut bytes = self.charset.encode(mark);
        bytes.append(&mut self.charset.encode(text));
        bytes
    }
}

impl Charset {
    /// The text's bytes. A character that Windows-1252 lacks is written by its number, as in `&#10003;`.
    pub fn encode(self, text: &str) -> Vec<u8> {
        match self {
            // encoding_rs reads UTF-16, but does not write it.
            Self::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Utf8 | Self::Windows1252 => self.codec().encode(text).0.into_owned(),
        }
    }

    /// Decodes a piece of a log, whatever is in it.
    ///
    /// Many tools append to one log, so a line that is not UTF-8 is read as Windows-1252 on its own.
    pub fn decode_log(self, bytes: &[u8]) -> String {
        if self != Self::Utf8 || str::from_utf8(bytes).is_ok() {
            return self.codec().decode_with_bom_removal(bytes).0.into_owned();
        }
        let lines = bytes.split_inclusive(|byte| *byte == b'\n');
        lines.map(|line| self.or_legacy(line).codec().decode_with_bom_removal(line).0).collect()
    }

    /// The charset in which to add to a log that has these bytes.
    ///
    /// It is Windows-1252 only if there are bytes beyond ASCII, and none of them make a UTF-8 character.
    pub fn for_appending(self, log: &[u8]) -> Self {
        if log.utf8_chunks().all(|chunk| chunk.valid().is_ascii()) { self.or_legacy(log) } else { self }
    }

    /// Windows-1252 in place of UTF-8, if the bytes are not UTF-8 after all.
    fn or_legacy(self, bytes: &[u8]) -> Self {
        if self == Self::Utf8 && str::from_utf8(bytes).is_err() { Self::Windows1252 } else { self }
    }

    fn codec(self) -> &'static encoding_rs::Encoding {
        match self {
            Self::Utf8 => UTF_8,
            Self::Utf16Le => UTF_16LE,
            Self::Utf16Be => UTF_16BE,
            Self::Windows1252 => WINDOWS_1252,
        }
    }
}

/// Decodes a whole file, or gives `None` if it is no text that could be written back unchanged.
pub fn decode(bytes: &[u8]) -> Option<(String, Encoding)> {
    let mut encoding = Encoding::sniff(bytes);
    if !encoding.byte_order_mark {
        encoding.charset = encoding.charset.or_legacy(bytes);
    }
    let body = bytes.get(encoding.encode("").len()..)?;
    let text = encoding.charset.codec().decode_without_bom_handling_and_without_replacement(body)?;
    (!text.contains('\0')).then(|| (text.into_owned(), encoding))
}

/// The line ending that the text uses.
pub fn line_ending(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_legacy_byte_is_written_back_as_it_came() {
        let bytes: Vec<u8> = (1..=255).collect();
        let (text, encoding) = decode(&bytes).unwrap();
        assert!(text.contains('€') && encoding.encode(&text) == bytes);
    }

    #[test]
    fn damaged_text_is_refused() {
        for bytes in [&b"\xef\xbb\xbfa\xff"[..], b"\xff\xfea\0b", b"\xff\xfe\0\xd8a\0", b"abc\0"] {
            assert_eq!(decode(bytes), None, "{bytes:?}");
        }
    }

    #[test]
    fn each_line_of_a_log_has_its_own_charset() {
        assert_eq!(Charset::Utf8.decode_log(b"\xef\xbb\xbf\xc3\xa9\n\xe9\n"), "é\né\n");
    }
}
