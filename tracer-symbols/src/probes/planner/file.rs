//! Adds the functions and static probes of one file to a plan, each once.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail, ensure};

use super::function::{FunctionPlanner, PlannedCode};
use super::lookup::FunctionIndex;
use crate::address::FileOffset;
use crate::binary::demangle::demangle;
use crate::probes::flow::go_panics;
use crate::probes::hazards::coroutines::MAYBE_ASYNC;
use crate::probes::image::symbols::NamedSymbol;
use crate::probes::plan::{Function, Plan};
use crate::probes::site::{Exit, Kind, Site};
use crate::probes::spec::{SpanSpec, Target};
use crate::probes::usdt::{self, Note};
use tracer_format::schema::Name;
use tracer_format::text::functions;

/// A warning names at most this many functions.
const MAX_NAMED: usize = 5;

pub(crate) struct FilePlan<'a> {
    pub sites: Vec<Site>,
    plan: &'a mut Plan,
    planner: FunctionPlanner<'a>,
    module: Name,
    index: OnceCell<FunctionIndex<'a>>,
    /// The name of the function that starts at each address.
    starts: HashMap<u64, Name>,
    /// The name of the function that has a site at each offset.
    owners: HashMap<FileOffset, Name>,
    /// The marks and spans that have been added.
    statics: HashSet<String>,
    watches_panics: bool,
}

impl<'a> FilePlan<'a> {
    pub(crate) fn new(planner: FunctionPlanner<'a>, module: Name, plan: &'a mut Plan) -> Self {
        let (sites, index, starts, owners, statics) = Default::default();
        Self { sites, plan, planner, module, index, starts, owners, statics, watches_panics: false }
    }

    pub(crate) fn add(&mut self, target: &Target) -> Result<()> {
        match target {
            Target::Function(name) => self.add_functions(name),
            Target::Static { provider, name } => self.add_marks(provider, name),
            &Target::Offset(offset) => {
                let (planned, name) = self.planner.offset(offset)?;
                // An unnamed function is called `FILE+OFFSET`, as a frame without a name is.
                let file = self.module.rsplit('/').next().unwrap_or_default();
                let name = name.unwrap_or_else(|| format!("{file}+{offset:#x}"));
                self.add_planned(&name.into(), vec![planned], true)
            }
        }
    }

    fn add_functions(&mut self, wanted: &str) -> Result<()> {
        let found =
            self.index.get_or_init(|| FunctionIndex::new(self.planner.image)).find(wanted)?;
        let mut refused = Vec::new();
        let mut maybe_async = Vec::new();
        for &named in &found.functions {
            let name: Name = demangle(&named.1).into();
            match self.add_symbol(named, &name, (!found.by_glob).then_some(wanted)) {
                Err(error) => refused.push((name, error)),
                Ok(Some(warning)) if !found.by_glob => self.warn(wanted, &warning),
                Ok(Some(warning)) if warning == MAYBE_ASYNC => maybe_async.push(name),
                Ok(_) => {}
            }
        }
        let count = refused.len();
        let all = found.functions.len();
        if count == all {
            let (name, error) = refused.swap_remove(0);
            return Err(match all {
                1 if !found.by_glob => error,
                1 => error.context(format!("it matches only {name}")),
                _ => error.context(format!("all {all} that it means are refused, such as {name}")),
            });
        }
        if let [(name, error)] = &refused[..] {
            self.warn(wanted, &format!("1 of {all} functions is left out: {name}: {error:#}"));
        } else if count > 0 {
            let names = first_of(refused.iter().map(|(name, _)| name));
            let why = "`tracer list functions` says why";
            self.warn(wanted, &format!("{count} of {all} functions are left out: {names}; {why}"));
        }
        if !maybe_async.is_empty() {
            let count = maybe_async.len();
            let names = first_of(maybe_async.iter());
            self.warn(wanted, &format!("for {count} of {all} functions ({names}): {MAYBE_ASYNC}"));
        }
        Ok(())
    }

    /// Adds one symbol's code, and returns the planner's warning if it has one. `typed` is the name
    /// that the user asked for, unless that was a glob.
    fn add_symbol(
        &mut self,
        named: &NamedSymbol,
        name: &Name,
        typed: Option<&str>,
    ) -> Result<Option<String>> {
        let (planned, warning) = self.planner.symbol(named)?;
        self.add_planned(name, planned, typed.is_some())?;
        let Some(typed) = typed else { return Ok(warning) };
        let original = functions::strip_clone_suffix(&named.1);
        if demangle(original) != **name && typed != &**name && typed.as_bytes() != named.1 {
            let copy = "is probed under that name, and its arguments may differ";
            self.warn(typed, &format!("the compiler's copy {name} {copy}"));
        }
        Ok(warning)
    }

    fn add_planned(&mut self, name: &Name, mut all: Vec<PlannedCode>, by_name: bool) -> Result<()> {
        let mut known = all.iter().filter_map(|planned| self.starts.get(&planned.start));
        if let Some(other) = known.find(|&other| by_name && other != name).cloned() {
            self.warn(name, &format!("it is the same code as {other}, and is recorded as that"));
        }
        all.retain(|planned| !self.starts.contains_key(&planned.start));
        let mut offsets = HashSet::new();
        for site in all.iter().flat_map(|planned| &planned.sites) {
            if let Some(other) = self.owners.get(&site.offset) {
                bail!("it shares code with {other}; probe only one of the two");
            }
            ensure!(offsets.insert(site.offset), "its implementations share code");
        }
        let Some(kind) = all.first().map(|planned| planned.kind) else { return Ok(()) };
        self.starts.extend(all.iter().map(|planned| (planned.start, name.clone())));
        self.owners.extend(offsets.into_iter().map(|offset| (offset, name.clone())));
        self.push(name.clone(), kind, all.into_iter().flat_map(|planned| planned.sites).collect())
    }

    fn add_marks(&mut self, provider: &str, name: &str) -> Result<()> {
        let notes = usdt::notes(self.planner.image);
        let mut marks = BTreeMap::<_, Vec<_>>::new();
        for note in usdt::find(&notes, provider, name)? {
            marks.entry(note.full_name()).or_default().push(note);
        }
        let all = marks.len();
        let mut refused = Vec::new();
        for (name, notes) in marks {
            match self.static_sites(&notes) {
                Ok(_) if !self.statics.insert(name.clone()) => {}
                Ok(sites) => self.push(name.into(), Kind::Mark, sites)?,
                Err(error) => refused.push((name, error)),
            }
        }
        if refused.len() == all {
            return Err(refused.swap_remove(0).1);
        }
        for (name, error) in refused {
            self.warn(&name, &format!("it is left out: {error:#}"));
        }
        Ok(())
    }

    /// Adds a span, which takes the name of the static probe that begins it.
    pub(crate) fn add_span(&mut self, span: &SpanSpec) -> Result<()> {
        let notes = usdt::notes(self.planner.image);
        let find = |name| usdt::find(&notes, &span.provider, name).with_context(|| name.to_owned());
        let begins = find(&span.begin)?;
        let ends = find(&span.end)?;
        let name = begins[0].full_name();
        if let Some(other) = begins.iter().map(|note| note.full_name()).find(|other| *other != name)
        {
            bail!("both {name} and {other} would begin it; give each a --span of its own");
        }
        ensure!(ends.iter().all(|end| end.full_name() != name), "{name} would also end it");
        let mut sites = self.static_sites(&begins)?;
        let ending = |site| Site { entry: false, exit: Some(Exit::Return), ..site };
        sites.extend(self.static_sites(&ends)?.into_iter().map(ending));
        ensure!(
            !span.by_id || sites.iter().all(|site| !site.arguments.is_empty()),
            "to be matched by id, both probes need a first argument that can be read; \
             without :id they are matched by thread"
        );
        let mut places: Vec<_> = sites.iter().map(|site| site.offset).collect();
        places.sort_unstable();
        match self.statics.insert(format!("{name} {places:?} {}", span.by_id)) {
            true => self.push(name.into(), Kind::Span { by_id: span.by_id }, sites),
            false => Ok(()),
        }
    }

    fn static_sites(&mut self, notes: &[&Note]) -> Result<Vec<Site>> {
        let image = self.planner.image;
        let mut sites = BTreeMap::new();
        for note in notes {
            let (site, unread) = note.site(image)?;
            if let Some(text) = unread {
                let number = site.arguments.len() + 1;
                let warning = format!(
                    "argument {number} ({text}) cannot be read, so its list ends before it"
                );
                self.warn(&note.full_name(), &warning);
            }
            if site.semaphore.is_some_and(|semaphore| usdt::is_shadowed(image, semaphore)) {
                self.warn(
                    &note.full_name(),
                    "its semaphore shares a page of the file with another segment, so it may stay \
                     silent in a process that starts from now on; link with \
                     -Wl,-z,separate-loadable-segments",
                );
            }
            // A linker that folds identical functions keeps the notes of each.
            sites.entry(site.offset).or_insert(site);
        }
        Ok(sites.into_values().collect())
    }

    fn push(&mut self, name: Name, kind: Kind, mut sites: Vec<Site>) -> Result<()> {
        let function = self.plan.functions.len().try_into()?;
        let image = self.planner.image;
        let inode = if kind == Kind::Native { image.file.metadata()?.ino() as u32 } else { 0 };
        // One set of sites in the Go runtime serves all the functions of the file.
        let watches_panics = matches!(kind, Kind::Go { .. }) && !self.watches_panics;
        if watches_panics {
            sites.extend(go_panics::unwinding_sites(image)?);
            self.watches_panics = true;
        }
        self.plan.functions.push(Function {
            name,
            module: self.module.clone(),
            kind,
            inode,
            watches_panics,
        });
        self.sites.extend(sites.into_iter().map(|site| Site { function, ..site }));
        Ok(())
    }

    fn warn(&mut self, subject: &str, text: &str) {
        self.plan.warnings.push(format!("{subject} in {}: {text}", self.module));
    }
}

fn first_of<'a>(names: impl ExactSizeIterator<Item = &'a Name>) -> String {
    let more = if names.len() > MAX_NAMED { ", ..." } else { "" };
    Vec::from_iter(names.take(MAX_NAMED).map(|name| &**name)).join(", ") + more
}
