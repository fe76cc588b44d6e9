//! Lists a binary's functions and static probes, and says why any of them would be refused.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use object::elf::STT_GNU_IFUNC;

use super::function::FunctionPlanner;
use super::lookup::FunctionIndex;
use crate::address::FileOffset;
use crate::binary::demangle::demangle;
use crate::probes::files::{processes, resolve};
use crate::probes::image::symbols::NamedSymbol;
use crate::probes::usdt;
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
    /// The name as a trace would show it.
    pub name: String,
    /// This is `function`, `go`, `ifunc` or `usdt`.
    pub kind: &'static str,
    pub module: Name,
    /// The mangled name.
    pub symbol: Option<String>,
    /// The versions that the symbol is exported with.
    pub versions: Vec<String>,
    pub offset: Option<FileOffset>,
    pub size: Option<u32>,
    /// How many of a static probe's arguments can be read at every one of its sites.
    pub arguments: Option<usize>,
    /// How many instructions would be probed, or why none would.
    pub sites: Result<usize, String>,
}

/// Lists the functions of `binary` that match `wanted`, and then its static probes, each sorted by
/// name.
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
        let mapped_by = || binary.mapped_by(&views);
        let planner = FunctionPlanner::new(&image, false, &mapped_by);
        let index = FunctionIndex::new(&image);
        let mut rows = functions(
            &planner,
            &module,
            wanted.map_or(index.all().to_vec(), |wanted| index.every(wanted)),
        );
        rows.extend(static_probes(&planner, &module, wanted));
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

fn functions(planner: &FunctionPlanner, module: &Name, symbols: Vec<&NamedSymbol>) -> Vec<Listed> {
    let image = planner.image;
    let mut rows = BTreeMap::new();
    let mut verdicts = HashMap::new();
    for named @ (symbol, raw) in symbols {
        let verdict =
            verdicts.entry((symbol.address, symbol.size, symbol.kind)).or_insert_with(|| {
                let (planned, _) = planner.symbol(named).map_err(|error| format!("{error:#}"))?;
                Ok(planned.iter().map(|planned| planned.sites.len()).sum())
            });
        let name = demangle(raw);
        // An exported function is in both `.dynsym` and `.symtab`, and only the first has its
        // versions.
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

fn static_probes(planner: &FunctionPlanner, module: &Name, wanted: Option<&str>) -> Vec<Listed> {
    let pattern = Pattern::new(wanted.unwrap_or("*"));
    let mut probes = BTreeMap::<_, Vec<_>>::new();
    for note in usdt::notes(planner.image) {
        let name = note.full_name();
        if [&name, &note.name, &format!("usdt:{name}")].iter().any(|name| pattern.matches(name)) {
            probes.entry(name).or_default().push(note);
        }
    }
    let row = |(name, notes): (String, Vec<usdt::Note>)| {
        let sites = notes.iter().map(|note| Ok(note.site(planner.image)?.0));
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
