//! What a binary offers to probe, and what would be refused.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use object::elf::STT_GNU_IFUNC;

use super::function::Timer;
use super::image::Named;
use super::lookup::Index;
use super::{processes, resolve, usdt};
use crate::FileOffset;
use crate::demangle::demangle;
use crate::untrusted::Pid;
use tracer_format::schema::Name;
use tracer_format::text;
use tracer_format::text::Pattern;

#[derive(Default)]
pub struct Listing {
    pub rows: Vec<Listed>,
    pub notes: Vec<String>,
}

pub struct Listed {
    /// As a trace would have it.
    pub name: String,
    /// `function`, `go`, `ifunc` or `usdt`.
    pub kind: &'static str,
    pub module: Name,
    /// The raw name, and the versions that it is exported with.
    pub symbol: Option<String>,
    pub versions: Vec<String>,
    pub offset: Option<FileOffset>,
    pub size: Option<u32>,
    /// Of a static probe: how many can be read at each of its sites.
    pub arguments: Option<usize>,
    /// How many instructions would be probed, or why none would.
    pub sites: Result<usize, String>,
}

/// The functions and then the static probes of `binary` that `wanted` means, each by name.
pub fn list(binary: &str, wanted: Option<&str>, roots: &[Pid]) -> Result<Listing> {
    let views = processes::views(roots).context("cannot see the files of those processes")?;
    let mut listing = Listing::default();
    let mut failure = None;
    let binaries = resolve::binaries(binary, &views, &mut listing.notes)?;
    for binary in &binaries {
        let module: Name = binary.module().into();
        let image = match binary.image().with_context(|| format!("cannot read {module}")) {
            Ok(image) => image,
            Err(error) => {
                failure = Some(error);
                continue;
            }
        };
        let timer = Timer { image: &image, uretprobe: false, users: &|| binary.users(&views) };
        let index = Index::new(&image);
        let mut rows = functions(
            &timer,
            &module,
            wanted.map_or(index.all().to_vec(), |wanted| index.every(wanted)),
        );
        rows.extend(static_probes(&timer, &module, wanted));
        match wanted {
            Some(wanted) if rows.is_empty() => {
                listing
                    .notes
                    .push(format!("{wanted} in {module}: {}", index.explain_absence(wanted)));
            }
            None if image.is_stripped => listing.notes.push(format!(
                "{module} is stripped, so only the functions that it exports have names"
            )),
            _ => {}
        }
        listing.rows.append(&mut rows);
    }
    match failure {
        Some(error) if listing.rows.is_empty() => return Err(error),
        _ => listing.notes.extend(failure.map(|error| format!("{error:#}"))),
    }
    Ok(listing)
}

fn functions(timer: &Timer, module: &Name, symbols: Vec<&Named>) -> Vec<Listed> {
    let image = timer.image;
    let (mut rows, mut verdicts) = (BTreeMap::new(), HashMap::new());
    for named @ (symbol, raw) in symbols {
        let verdict =
            verdicts.entry((symbol.address, symbol.size, symbol.kind)).or_insert_with(|| {
                let (timed, _) = timer.symbol(named).map_err(|error| format!("{error:#}"))?;
                Ok(timed.iter().map(|timed| timed.sites.len()).sum())
            });
        let name = demangle(raw);
        // An exported function is in two tables, and has its versions in one.
        let row = rows.entry((name.clone(), symbol.address)).or_insert_with(|| Listed {
            name,
            kind: match symbol.kind {
                STT_GNU_IFUNC => "ifunc",
                _ if image.go_function(symbol.address).is_some() => "go",
                _ => "function",
            },
            module: module.clone(),
            symbol: Some(text::from_bytes(raw)),
            versions: Vec::new(),
            offset: image.code_offset(&symbol.extent()).ok(),
            size: Some(symbol.size).filter(|&size| size > 0),
            arguments: None,
            sites: verdict.clone(),
        });
        if row.versions.is_empty() {
            row.versions = image.versions(symbol).to_vec();
        }
    }
    rows.into_values().collect()
}

fn static_probes(timer: &Timer, module: &Name, wanted: Option<&str>) -> Vec<Listed> {
    let pattern = Pattern::new(wanted.unwrap_or("*"));
    let mut probes = BTreeMap::<_, Vec<_>>::new();
    for note in usdt::notes(timer.image) {
        let name = note.full_name();
        if [&name, &note.name, &format!("usdt:{name}")].iter().any(|name| pattern.matches(name)) {
            probes.entry(name).or_default().push(note);
        }
    }
    let row = |(name, notes): (String, Vec<usdt::Note>)| {
        let sites = notes.iter().map(|note| Ok(note.site(timer.image)?.0));
        let sites = sites.collect::<Result<Vec<_>>>().map_err(|error| format!("{error:#}"));
        Listed {
            name,
            kind: "usdt",
            module: module.clone(),
            symbol: None,
            versions: Vec::new(),
            offset: sites.iter().flatten().map(|site| site.offset).min(),
            size: None,
            arguments: sites.iter().flatten().map(|site| site.arguments.len()).min(),
            sites: sites.map(|sites| sites.len()),
        }
    };
    probes.into_iter().map(row).collect()
}
