//! The keys that a `press` step can name.

use serde_json::{Value, json};

/// Each key's name, its Windows key code, and the text that it types.
const NAMED: &[(&str, u8, &str)] = &[
    ("Backspace", 8, ""),
    ("Tab", 9, ""),
    ("Enter", 13, "\r"),
    ("Escape", 27, ""),
    ("Space", 32, " "),
    ("PageUp", 33, ""),
    ("PageDown", 34, ""),
    ("End", 35, ""),
    ("Home", 36, ""),
    ("ArrowLeft", 37, ""),
    ("ArrowUp", 38, ""),
    ("ArrowRight", 39, ""),
    ("ArrowDown", 40, ""),
    ("Delete", 46, ""),
];
const SHIFT: u8 = 8;
const MODIFIERS: &[(&str, u8)] =
    &[("alt+", 1), ("control+", 2), ("ctrl+", 2), ("meta+", 4), ("shift+", SHIFT)];

/// The events of pressing and releasing a key such as `Enter`, `a` or `Control+k`.
pub(super) fn events(mut name: &str) -> Result<[Value; 2], String> {
    let mut modifiers = 0;
    while let Some((prefix, bit)) =
        MODIFIERS.iter().find(|(prefix, _)| name.to_ascii_lowercase().starts_with(prefix))
    {
        modifiers |= bit;
        name = &name[prefix.len()..];
    }
    let named = NAMED.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
    let (key, code, number, text) = match (named, name.as_bytes()) {
        (Some((key, number, text)), _) => {
            (if *text == " " { " " } else { *key }, key.to_string(), *number, *text)
        }
        (None, [byte]) if byte.is_ascii_alphanumeric() => {
            let kind = if byte.is_ascii_digit() { "Digit" } else { "Key" };
            (name, format!("{kind}{}", name.to_uppercase()), byte.to_ascii_uppercase(), name)
        }
        (None, _) if name.chars().count() == 1 => (name, String::new(), 0, name),
        (None, _) => {
            let names: Vec<&str> = NAMED.iter().map(|(name, ..)| *name).collect();
            return Err(format!("there is no such key; name one character, or {}", names.join(", ")));
        }
    };
    // A shortcut types nothing.
    let text = if modifiers & !SHIFT == 0 { text } else { "" };
    let event = |kind: &str, text: &str| json!({"type": kind, "key": key, "code": code, "windowsVirtualKeyCode": number, "text": text, "modifiers": modifiers});
    Ok([event(if text.is_empty() { "rawKeyDown" } else { "keyDown" }, text), event("keyUp", "")])
}
