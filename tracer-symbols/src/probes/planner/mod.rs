//! Turns the user's requests into a plan, or into a listing for `tracer list functions`.
//!
//! This file groups the requests by the files that they name. For each file, `lookup` matches names
//! to symbols, `function` finds each symbol's sites or the reason to refuse it, and `file` adds
//! them to the plan. Nothing here attaches a probe.

pub(super) mod candidates;
mod file;
pub(super) mod function;
mod ifunc;
pub(super) mod listing;
pub(super) mod lookup;
pub mod openssl;
pub mod runtimes;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;

use anyhow::{Context, Error, Result, anyhow, ensure};

use self::file::FilePlan;
use self::function::FunctionPlanner;
use super::files::identity::InodeIdentity;
use super::files::processes::{self, MountView};
use super::files::resolve::{self, Binary};
use super::files::watched::{self, WatchedPaths};
use super::plan::{Plan, ProbedFile};
use super::spec::{ProbeRequest, SpanSpec, Spec};
use crate::untrusted::Pid;
use tracer_format::schema::Name;

#[derive(Clone, Copy)]
enum Request<'a> {
    Probe(&'a Spec),
    Span(&'a SpanSpec),
}

/// Plans the probes. Binaries are looked up as the `roots` processes see them, or as we do if there
/// are none. It fails if nothing can be probed of some request. A request that is only partly met
/// gives a warning.
pub fn plan(wanted: &ProbeRequest, roots: &[Pid]) -> Result<Plan> {
    let views = processes::views(roots).context("cannot see the files of the traced processes")?;
    let find = |binary: &str, warnings: &mut _| resolve::binaries(binary, &views, warnings);
    let exists = |binary: &str| resolve::binaries(binary, &views, &mut Vec::new()).is_ok();
    let probes = Vec::from_iter(wanted.probes.iter().map(|spec| spec.with_binary(exists)));
    let (plan, mut unmet) = gather(&ProbeRequest { probes: &probes, ..*wanted }, &views, find)?;
    if unmet.is_empty() { Ok(plan) } else { Err(unmet.swap_remove(0)) }
}

/// Plans the probes of the files that are new to a recording under way. A binary is also looked for
/// at the `watched` paths, where it was found before. A request that cannot be met gives only a
/// warning.
pub fn plan_new(
    wanted: &ProbeRequest,
    roots: &[Pid],
    watched: &[WatchedPaths],
    only_ours: bool,
    mut is_new: impl FnMut(&File, &InodeIdentity) -> bool,
) -> Result<Plan> {
    let views = processes::views(roots)?;
    let own = [MountView::default()];
    let find = |binary: &str, _: &mut _| {
        let is_ours = watched::is_ours(binary);
        let paths = watched.iter().filter(|it| it.binary == binary);
        let bare = Some(binary).filter(|name| !name.contains('/'));
        let names = bare.into_iter().chain(paths.filter_map(|it| it.path.to_str()));
        let views = if is_ours { &own[..] } else { &views };
        let found = names
            .filter(|_| is_ours || !only_ours)
            .flat_map(|name| resolve::binaries(name, views, &mut Vec::new()))
            .flatten();
        Ok(found.filter(|found| is_new(&found.file, &found.identity)).collect())
    };
    let existed = |binary: &str| watched.iter().any(|it| it.binary == binary);
    let probes = Vec::from_iter(wanted.probes.iter().map(|spec| spec.with_binary(existed)));
    let (mut plan, unmet) = gather(&ProbeRequest { probes: &probes, ..*wanted }, &views, find)?;
    plan.warnings.extend(unmet.iter().map(|error| format!("{error:#}")));
    Ok(plan)
}

/// Returns the plan, and an error for each request that names files but has nothing to probe in any
/// of them.
fn gather<'a>(
    wanted: &ProbeRequest,
    views: &'a [MountView],
    mut find: impl FnMut(&str, &mut Vec<String>) -> Result<Vec<Binary<'a>>>,
) -> Result<(Plan, Vec<Error>)> {
    let probes = wanted.probes.iter().map(Request::Probe);
    let requests: Vec<_> = probes.chain(wanted.spans.iter().map(Request::Span)).collect();
    let mut plan = Plan::default();
    // Each file is listed with the indexes of the requests that name it.
    let mut files: Vec<(Binary, Vec<usize>)> = Vec::new();
    let mut files_by_binary = HashMap::new();
    for (number, request) in requests.iter().enumerate() {
        if !files_by_binary.contains_key(request.binary()) {
            let found = find(request.binary(), &mut plan.warnings)
                .with_context(|| format!("cannot probe {}", request.text()))?;
            let mut indexes = Vec::new();
            for binary in found {
                let watched = WatchedPaths::new(request.binary(), &binary.path);
                plan.watched.extend((!plan.watched.contains(&watched)).then_some(watched));
                let known = files.iter().position(|(known, _)| known.identity.is(&binary.identity));
                indexes.push(known.unwrap_or(files.len()));
                files.extend(known.is_none().then(|| (binary, Vec::new())));
            }
            indexes.sort_unstable();
            indexes.dedup();
            files_by_binary.insert(request.binary(), indexes);
        }
        files_by_binary[request.binary()].iter().for_each(|&index| files[index].1.push(number));
    }

    let (mut met, mut failures) = (HashSet::new(), BTreeMap::<usize, Vec<Error>>::new());
    for (binary, numbers) in files {
        let module: Name = binary.module().into();
        let image = binary.image().and_then(|image| {
            ensure!(image.elf.machine == resolve::MACHINE, "it is built for another processor");
            Ok(image)
        });
        let mapped_by = || binary.mapped_by(views);
        let mut file_plan = image.as_ref().map(|image| {
            let planner = FunctionPlanner::new(image, wanted.uretprobe, &mapped_by);
            FilePlan::new(planner, module.clone(), &mut plan)
        });
        for number in numbers {
            let request = requests[number];
            let result = match (&mut file_plan, request) {
                (Ok(file_plan), Request::Probe(spec)) => file_plan.add(&spec.target),
                (Ok(file_plan), Request::Span(span)) => file_plan.add_span(span),
                (Err(error), _) => Err(anyhow!("{error:#}")),
            };
            match result.with_context(|| format!("cannot probe {} in {module}", request.target())) {
                Ok(()) => drop(met.insert(number)),
                Err(error) => failures.entry(number).or_default().push(error),
            }
        }
        let mut sites = file_plan.map(|file_plan| file_plan.sites).unwrap_or_default();
        sites.sort_by_key(|site| site.offset);
        drop(image);
        let Binary { file, path, identity, .. } = binary;
        match sites.is_empty() {
            true => plan.left_out.push(identity),
            false => plan.files.push(ProbedFile { file, path, identity, sites }),
        }
    }
    let mut unmet = Vec::new();
    for (number, mut errors) in failures {
        unmet.extend((!met.contains(&number)).then(|| errors.remove(0)));
        plan.warnings.extend(errors.iter().map(|error| format!("{error:#}")));
    }
    let mut seen = HashSet::new();
    plan.warnings.retain(|warning| seen.insert(warning.clone()));
    Ok((plan, unmet))
}

impl<'a> Request<'a> {
    fn binary(self) -> &'a str {
        match self {
            Self::Probe(spec) => &spec.binary,
            Self::Span(span) => &span.binary,
        }
    }

    fn text(self) -> String {
        match self {
            Self::Probe(spec) => spec.to_string(),
            Self::Span(span) => span.to_string(),
        }
    }

    fn target(self) -> String {
        match self {
            Self::Probe(spec) => spec.target.to_string(),
            Self::Span(span) => format!("{}:{},{}", span.provider, span.begin, span.end),
        }
    }
}
