//! Lists the ways in which people spell a function's name, and suggests names for a misspelt one.

use crate::binary::demangle::{self, demangle};
use tracer_format::text;
use tracer_format::text::functions::{inherent_method_name, strip_clone_suffix, without_arguments};

const MAX_NEAREST: usize = 5;

/// Returns the name as traces show it, followed by ever shorter spellings: without parameters, and
/// without generic arguments.
pub(crate) fn spellings(raw: &[u8]) -> Vec<String> {
    let original = strip_clone_suffix(raw);
    let mut all = vec![demangle(raw)];
    if original != raw {
        all.push(demangle(original));
    }
    // A part that the compiler split off a function must not match the function's own name.
    if memchr::memmem::find(raw, b".part.").is_none() {
        all.extend(demangle::with_hash(original));
        let bare = demangle::bare(original).unwrap_or_else(|| text::from_bytes(original));
        let bare = inherent_method_name(&bare).unwrap_or(bare);
        let general = without_arguments(&bare);
        all.extend([bare, general]);
    }
    all.dedup();
    all
}

/// Returns a sentence with the names that are most like `wanted`, or an empty string. Each of
/// `names` is a pair of the name to compare and the name to show.
pub fn nearest(wanted: &str, names: impl Iterator<Item = (String, String)>) -> String {
    let wanted = wanted.replace(['*', '?'], "").to_lowercase();
    let rate = |(short, shown): (String, String)| {
        Some((distance(&short.replace('*', "").to_lowercase(), &wanted)?, shown))
    };
    let mut near: Vec<_> = names.filter_map(rate).collect();
    near.sort_unstable();
    near.dedup();
    let near: Vec<_> = near.into_iter().take(MAX_NEAREST).map(|(_, name)| name).collect();
    if near.is_empty() { String::new() } else { format!(". Nearest names: {}", near.join(", ")) }
}

/// Returns how far `name` is from `wanted`, if it is near at all.
fn distance(name: &str, wanted: &str) -> Option<usize> {
    // Parameters are dropped. Parentheses after a dot hold the receiver of a Go method, and stay.
    let wanted = match wanted.split_once('(') {
        Some((stem, _)) if !stem.is_empty() && !stem.ends_with('.') => stem,
        _ => wanted,
    };
    let allowed = wanted.len().div_ceil(3);
    let edits = |name: &str| {
        let comparable = name.len().abs_diff(wanted.len()) <= allowed;
        comparable.then(|| strsim::osa_distance(name, wanted)).filter(|&edits| edits <= allowed)
    };
    let unqualified = name.rsplit([':', '.']).next().and_then(edits).map(|edits| edits + 1);
    let within = || name.contains(wanted).then(|| allowed + name.len() - wanted.len());
    edits(name).into_iter().chain(unqualified).min().or_else(within)
}
