//! Finds the functions that a name means, or says what was probably meant.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use object::elf::STT_GNU_IFUNC;

use super::body::cold_owner;
use super::image::Image;
use crate::symbols::demangle::demangle;
use crate::symbols::elf::Symbol;

/// The name and extent of each function called `wanted`, raw or demangled. Static functions,
/// overloads and symbol versions can share a name.
pub fn functions(image: &Image, wanted: &str) -> Result<Vec<(String, Range<u64>)>> {
    let defined = || image.symbols.iter().filter(|(symbol, _)| symbol.defined);
    let mut found: Vec<_> = defined().filter(|(_, raw)| raw == wanted.as_bytes()).collect();
    if found.is_empty() {
        found.extend(
            defined().filter(|(_, raw)| cold_owner(raw).is_none() && demangles_to(raw, wanted)),
        );
    }
    if found.is_empty() {
        bail!(explain_absence(image, wanted));
    }
    found.into_iter().map(function).collect()
}

/// The name and extent of a symbol, if calls to it can be timed.
pub fn function((symbol, raw): &(Symbol, Vec<u8>)) -> Result<(String, Range<u64>)> {
    ensure!(
        symbol.kind != STT_GNU_IFUNC,
        "it is an IFUNC, which only chooses an implementation when the program loads; probe that by its own name"
    );
    ensure!(
        cold_owner(raw).is_none(),
        "it is a part of another function, and is never called; probe that one"
    );
    ensure!(
        symbol.size > 0,
        "its symbol has no size, so its end is unknown; in assembly, add a .size directive"
    );
    Ok((demangle(raw), symbol.extent()))
}

/// With or without its parameters.
fn demangles_to(raw: &[u8], wanted: &str) -> bool {
    (raw.starts_with(b"_Z") || raw.starts_with(b"_R"))
        && demangle(raw).strip_prefix(wanted).is_some_and(|rest| {
            rest.is_empty()
                || (rest.starts_with('(') && !rest.contains(")::") && !rest.contains("[clone"))
        })
}

fn explain_absence(image: &Image, wanted: &str) -> String {
    if image.symbols.iter().any(|(_, raw)| raw == wanted.as_bytes() || demangles_to(raw, wanted)) {
        return "it is only imported there; probe it in the library that defines it, which ldd lists".into();
    }
    let mut reason = String::from(if image.is_stripped() {
        "there is no such function; the binary is stripped, so only those that it exports have names"
    } else {
        "there is no such function; if the name is right, it may have been inlined, which `noinline` prevents"
    });
    let names =
        image.symbols.iter().filter(|(symbol, raw)| symbol.defined && cold_owner(raw).is_none());
    let mut near: Vec<_> = names
        .map(|(_, raw)| demangle(raw))
        .filter_map(|name| Some((distance(&name, wanted)?, name)))
        .collect();
    near.sort_unstable();
    near.dedup();
    if !near.is_empty() {
        let near: Vec<_> =
            near.iter().take(5).map(|(_, name)| name.escape_debug().to_string()).collect();
        reason += &format!(". Nearest names: {}", near.join(", "));
    }
    reason
}

/// How far `name` is from `wanted`, if it is near at all.
fn distance(name: &str, wanted: &str) -> Option<usize> {
    // Without parameters, and without the suffix of a specialised copy such as `f.constprop.0`.
    let stem = name.split(['(', '.']).next().unwrap_or(name);
    let allowed = wanted.len().div_ceil(3);
    let extra = stem.len().abs_diff(wanted.len());
    let edits = (extra <= allowed)
        .then(|| strsim::osa_distance(stem, wanted))
        .filter(|&edits| edits <= allowed);
    edits.or_else(|| stem.contains(wanted).then_some(allowed + extra))
}
