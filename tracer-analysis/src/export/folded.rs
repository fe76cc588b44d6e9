//! Writes a profile as folded stacks. Each line has the frames of one stack, root first and
//! separated by `;`, and then its time in nanoseconds.

use std::io::Write;

use anyhow::Result;

use super::names::printable;
use super::profile::Profile;
use tracer_format::schema::Nanos;

pub fn folded(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    for same in profile.entries.chunk_by(|a, b| profile.compare(a, b).is_eq()) {
        let dur = same.iter().map(|entry| entry.dur).fold(0, Nanos::saturating_add);
        writeln!(out, "{}", line(profile.path(&same[0]).map(|(name, _)| name), dur))?;
    }
    Ok(())
}

pub fn line<'a>(names: impl Iterator<Item = &'a str>, dur: Nanos) -> String {
    format!("{} {dur}", names.map(frame).collect::<Vec<_>>().join(";"))
}

/// Escapes a frame's name. The format has no quoting, so each character that its readers would
/// interpret is spelled out, as in `\x3b`.
fn frame(name: &str) -> String {
    let mut name = printable(name).replace(';', r"\x3b");
    // A number after the last space would be the first count of a differential profile.
    if let Some((head, tail)) = name.rsplit_once(' ')
        && tail.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        name = format!(r"{head}\x20{tail}");
    }
    // Readers skip a line that begins with `#`, and trim leading whitespace.
    match name.chars().next() {
        None => "[unnamed]".into(),
        Some(first @ ('#' | ' ')) => format!(r"\x{:02x}{}", u32::from(first), &name[1..]),
        Some(first) if first.is_whitespace() => {
            format!("{}{}", first.escape_unicode(), &name[first.len_utf8()..])
        }
        Some(_) => name,
    }
}
