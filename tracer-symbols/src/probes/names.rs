//! The ways in which people write the name of a function.

use crate::demangle::{self, demangle};
use tracer_format::text;
use tracer_format::text::functions::{inherent_method_name, original, without_arguments};

const MAX_NEAREST: usize = 5;

/// The name as traces show it, and then ever shorter ones: without parameters, without generic
/// arguments.
pub fn spellings(raw: &[u8]) -> Vec<String> {
    let original = original(raw);
    let mut all = vec![demangle(raw)];
    if original != raw {
        all.push(demangle(original));
    }
    // A piece split off a function does not answer to the function's name.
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

/// A sentence with the names that are most like `wanted`, or nothing. Each of `names` is what to
/// compare and what to show.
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

/// How far `name` is from `wanted`, if it is near at all.
fn distance(name: &str, wanted: &str) -> Option<usize> {
    // Without parameters; a Go method has its receiver in parentheses.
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
