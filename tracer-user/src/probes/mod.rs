//! Finds where a function can be probed safely.
//!
//! A call is timed from a probe at its entry to one at the instruction by which it leaves; the
//! stack pointer is the same at both. A breakpoint in the wrong place corrupts the program and a
//! missed exit is a wrong answer, so a function that is in any doubt is refused.

mod arm64;
mod body;
mod image;
mod instruction;
mod lookup;
mod resolve;
mod sites;
mod spec;
#[cfg(test)]
mod tests;
mod x86;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use tracer_common::probes::Operand;

use crate::schema::Name;
use crate::symbols::{FileOffset, Pid};
use crate::text;
use image::Image;
pub use spec::Spec;

#[derive(Debug, Default)]
pub struct Plan {
    pub functions: Vec<Function>,
    pub files: Vec<ProbedFile>,
    /// What was left out, and why.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub name: Name,
    /// The binary's path, as the traced processes see it.
    pub module: Name,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Native,
    /// It uses Go's register convention. `goid_offset` is where a goroutine keeps its number.
    Go {
        goid_offset: Option<u32>,
    },
    /// A static probe; each of its sites is an entry.
    Mark,
    /// A pair of static probes, matched by thread or by their first argument.
    Span {
        by_id: bool,
    },
}

#[derive(Debug)]
pub struct ProbedFile {
    /// The file that was decoded. Attach through it: `path` may be in another root.
    pub file: File,
    pub path: PathBuf,
    /// In order, one for each instruction.
    pub sites: Vec<Site>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub offset: FileOffset,
    /// An index into [`Plan::functions`].
    pub function: u32,
    pub entry: bool,
    pub exit: Option<Exit>,
    /// Of a static probe: the counter that tells the program that someone listens.
    pub semaphore: Option<FileOffset>,
    /// Of a static probe.
    pub arguments: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Return,
    TailCall,
    /// A conditional jump out of the function, with its x86 condition code: 0 is `jo`, 15 is `jg`.
    TailCallIf(u8),
    /// On an entry: the kernel is to catch the return.
    Uretprobe,
}

/// Where to probe for `specs`. Binaries are looked up as the `roots` processes see them.
pub fn plan(specs: &[Spec], roots: &[Pid]) -> Result<Plan> {
    let mut binaries = BTreeMap::new();
    let mut files = BTreeMap::<_, (resolve::Binary, Vec<&Spec>)>::new();
    for spec in specs {
        if !binaries.contains_key(&spec.binary) {
            let found = resolve::binaries(&spec.binary, roots)
                .with_context(|| format!("cannot probe {spec}"))?;
            binaries.insert(
                &spec.binary,
                found.iter().map(|binary| binary.identity).collect::<Vec<_>>(),
            );
            for binary in found {
                files.entry(binary.identity).or_insert((binary, Vec::new()));
            }
        }
        for identity in binaries.get(&spec.binary).into_iter().flatten() {
            files.entry(*identity).and_modify(|(_, wanted)| wanted.push(spec));
        }
    }
    let mut plan = Plan::default();
    for (binary, wanted) in files.into_values() {
        plan.add_file(binary, &wanted)?;
    }
    Ok(plan)
}

impl Plan {
    fn add_file(&mut self, binary: resolve::Binary, wanted: &[&Spec]) -> Result<()> {
        let module: Name = text::from_bytes(binary.path.as_os_str().as_bytes()).into();
        let image = Image::read(&binary.file)
            .with_context(|| format!("cannot probe {}", module.escape_debug()))?;
        let mut sites = BTreeMap::new();
        let mut starts = Vec::new();
        for spec in wanted {
            let mut add = || -> Result<()> {
                for (name, extent) in lookup::functions(&image, &spec.function)? {
                    if starts.contains(&extent.start) {
                        continue;
                    }
                    starts.push(extent.start);
                    for site in sites::find(&image, extent, self.functions.len().try_into()?)? {
                        let other = sites.insert(site.offset, site);
                        if let Some(other) =
                            other.and_then(|other| self.functions.get(other.function as usize))
                        {
                            bail!(
                                "it shares code with {}; probe only one of the two",
                                other.name.escape_debug()
                            );
                        }
                    }
                    self.functions.push(Function {
                        name: name.into(),
                        module: module.clone(),
                        kind: Kind::Native,
                    });
                }
                Ok(())
            };
            add().with_context(|| {
                format!("cannot probe {} in {}", spec.function, module.escape_debug())
            })?;
        }
        self.files.push(ProbedFile {
            file: binary.file,
            path: binary.path,
            sites: sites.into_values().collect(),
        });
        Ok(())
    }
}
