//! Quotes the words of a suggested command, so that it can be pasted into a shell.

use std::path::Path;

pub fn path(path: &Path) -> String {
    let word = path.to_string_lossy();
    let word = if word.starts_with('-') { format!("./{word}") } else { word.into() };
    let plain = word.chars().all(|c| c.is_alphanumeric() || "-_./=:+,@".contains(c));
    if plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
