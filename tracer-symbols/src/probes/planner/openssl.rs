//! Finds the files that have OpenSSL in them, and the sites at which its plaintext can be seen.
//!
//! Nobody has asked for these probes by name, so a file is taken only if all of its reads and writes
//! can be followed.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use tracer_common::openssl::operation::{COUNT_SHIFT, FREE, READ, WRITE};

use super::function::FunctionPlanner;
use crate::binary::elf::{Elf, read_at};
use crate::live::maps;
use crate::probes::files::resolve;
use crate::probes::image::Image;
use crate::probes::site::{Exit, Site};

/// Each function, with what it does. The `_ex` forms give their count through an argument.
const FUNCTIONS: [(&str, u8); 6] = [
    ("SSL_read", READ),
    ("SSL_write", WRITE),
    ("SSL_free", FREE),
    ("SSL_read_ex", READ | 3 << COUNT_SHIFT),
    ("SSL_write_ex", WRITE | 3 << COUNT_SHIFT),
    ("SSL_write_ex2", WRITE | 4 << COUNT_SHIFT),
];
/// So many of the first of those are in every version.
const REQUIRED: usize = 3;
const MAX_STRING_TABLE: u64 = 64 << 20;

/// Returns whether files of this name usually have OpenSSL in them.
pub fn is_likely(path: &Path) -> bool {
    let name = maps::undeleted(path).file_name().unwrap_or_default().as_bytes();
    [&b"libssl"[..], b"libnode", b"_ssl."].iter().any(|prefix| name.starts_with(prefix))
        || matches!(name, b"node" | b"nodejs")
}

/// Finds the sites, if the file has OpenSSL in it. The `function` of each is one of
/// [`tracer_common::openssl::operation`].
pub fn plan(file: &File) -> Result<Option<Vec<Site>>> {
    if !has_openssl(file) {
        return Ok(None);
    }
    let mut sites = sites(&Image::read(file, |_| None)?)?;
    sites.sort_by_key(|site| site.offset);
    let is_shared = sites.windows(2).any(|pair| pair[0].offset == pair[1].offset);
    ensure!(!is_shared, "its functions share code");
    Ok(Some(sites))
}

/// Returns whether the file defines `SSL_write`. That takes much less than planning it.
fn has_openssl(file: &File) -> bool {
    let Some(elf) = Elf::read(file).filter(|it| it.machine == resolve::MACHINE) else {
        return false;
    };
    elf.symbol_tables().any(|(table, names)| {
        let text = read_at(file, names.offset, names.size.min(MAX_STRING_TABLE));
        let places = memmem::find_iter(text.as_deref().unwrap_or_default(), b"SSL_write\0");
        let places = HashSet::<u64>::from_iter(places.map(|at| names.offset + at as u64));
        let mut is_defined = false;
        if !places.is_empty() {
            elf.symbols_of(file, table, names, &mut |symbol| {
                is_defined |= symbol.is_code() && places.contains(&symbol.name);
            });
        }
        is_defined
    })
}

fn sites(image: &Image) -> Result<Vec<Site>> {
    let planner = FunctionPlanner::new(image, false, &Vec::new);
    let find = |name: &str| {
        image.symbols.iter().find(|(symbol, raw)| symbol.is_code() && raw == name.as_bytes())
    };
    let mut sites = Vec::new();
    for (index, (name, operation)) in FUNCTIONS.into_iter().enumerate() {
        let Some((symbol, _)) = find(name) else {
            ensure!(index >= REQUIRED, "it lacks {name}");
            continue;
        };
        // The planner's advice is for a function that the user has named.
        let planned =
            planner.extent(symbol.extent()).ok().with_context(|| format!("{name} is refused"))?;
        // A tail call returns unseen, which only does no harm if its target has probes too.
        let may_jump =
            operation == FREE || name == "SSL_write_ex" && find("SSL_write_ex2").is_some();
        for site in planned.sites {
            let returns = site.exit == Some(Exit::Return);
            ensure!(may_jump || returns || site.exit.is_none(), "{name} ends in a tail call");
            let exit = site.exit.filter(|_| returns && operation != FREE && !site.entry);
            if site.entry || exit.is_some() {
                sites.push(Site { function: operation.into(), exit, ..site });
            }
        }
    }
    Ok(sites)
}
