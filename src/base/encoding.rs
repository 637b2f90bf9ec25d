//! Text as editors save it, read so that it can be written back the same.

/// What Windows-1252 has at 0x80 to 0x9f. Its five gaps map to themselves, so any bytes round-trip.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Charset {
    #[default]
    Utf8,
    Utf16Le,
    Utf16Be,
    /// The guess for bytes that are not Unicode.
    Windows1252,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Encoding {
    pub charset: Charset,
    pub byte_order_mark: bool,
}

impl Encoding {
    /// Tells the encoding from a file's first bytes. Anything unmarked is taken for UTF-8.
    pub fn sniff(bytes: &[u8]) -> Self {
        let (charset, byte_order_mark) = match bytes {
            [0xef, 0xbb, 0xbf, ..] => (Charset::Utf8, true),
            [0xff, 0xfe, ..] => (Charset::Utf16Le, true),
            [0xfe, 0xff, ..] => (Charset::Utf16Be, true),
            [1..=255, 0, 1..=255, 0, ..] => (Charset::Utf16Le, false),
            [0, 1..=255, 0, 1..=255, ..] => (Charset::Utf16Be, false),
            _ => (Charset::Utf8, false),
        };
        Self { charset, byte_order_mark }
    }

    /// The bytes of a whole file.
    pub fn encode(self, text: &str) -> Vec<u8> {
        let mark = if self.byte_order_mark { "\u{feff}" } else { "" };
        let mut bytes = self.charset.encode(mark);
        bytes.append(&mut self.charset.encode(text));
        bytes
    }
}

impl Charset {
    pub fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf8 => text.as_bytes().to_vec(),
            Self::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Windows1252 => text
                .chars()
                .map(|c| match WINDOWS_1252.chars().position(|known| known == c) {
                    Some(index) => 0x80 + index as u8,
                    None => u8::try_from(c).unwrap_or(b'?'),
                })
                .collect(),
        }
    }

    /// Decodes, putting U+FFFD for whatever is malformed.
    pub fn decode(self, bytes: &[u8]) -> String {
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
            String::from_utf16_lossy(&units)
        };
        match self {
            Self::Utf8 => String::from_utf8_lossy(bytes).into_owned(),
            Self::Utf16Le => utf16(u16::from_le_bytes),
            Self::Utf16Be => utf16(u16::from_be_bytes),
            Self::Windows1252 => bytes
                .iter()
                .map(|&byte| {
                    let special = byte.checked_sub(0x80).map(usize::from);
                    special.and_then(|at| WINDOWS_1252.chars().nth(at)).unwrap_or(char::from(byte))
                })
                .collect(),
        }
    }
}

/// Decodes a whole file, or gives `None` if it is no text that could be written back unchanged.
pub fn decode(bytes: &[u8]) -> Option<(String, Encoding)> {
    let mut encoding = Encoding::sniff(bytes);
    if encoding == Encoding::default() && str::from_utf8(bytes).is_err() {
        encoding.charset = Charset::Windows1252;
    }
    let body = &bytes[encoding.encode("").len()..];
    let text = encoding.charset.decode(body);
    let faithful = !text.contains('\u{fffd}') || encoding.charset.encode(&text) == body;
    let whole = body.len().is_multiple_of(encoding.charset.encode(" ").len());
    (faithful && whole && !text.contains('\0')).then_some((text, encoding))
}

/// The line ending that the text uses.
pub fn line_ending(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}
