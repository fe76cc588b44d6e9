//! Quotes the words of a suggested command, so that it can be pasted into a shell.

use std::path::Path;

pub fn path(path: &Path) -> String {
    let word = path.to_string_lossy();
    if word.starts_with('-') { self::word(&format!("./{word}")) } else { self::word(&word) }
}

pub fn word(word: &str) -> String {
    let plain = word.chars().all(|c| c.is_alphanumeric() || "-_./=:+,@".contains(c));
    if plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
