//! Goes through what was asked, file by file, and gathers the plan.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::file::FilePlan;
use super::function::Timer;
use super::processes::{self, View};
use super::resolve::{self, Binary};
use super::{Identity, Plan, ProbeRequest, ProbedFile, SpanSpec, Spec, WatchedPaths, watched};
use crate::untrusted::Pid;
use tracer_format::schema::Name;

#[derive(Clone, Copy)]
enum Request<'a> {
    Probe(&'a Spec),
    Span(&'a SpanSpec),
}

/// Where to probe. Binaries are looked up as the `roots` processes see them, or as we do if there
/// are none. A request fails if nothing of it can be probed; what is left out of others is a warning.
pub fn plan(wanted: &ProbeRequest, roots: &[Pid]) -> Result<Plan> {
    let views = processes::views(roots).context("cannot see the files of the traced processes")?;
    let find = |binary: &str, warnings: &mut _| resolve::binaries(binary, &views, warnings);
    let (plan, mut unmet) = gather(wanted, &views, find)?;
    if unmet.is_empty() { Ok(plan) } else { Err(unmet.swap_remove(0)) }
}

/// The same for a recording that is under way, of the files that are new to it. The names are also
/// looked for where they were found before. Nothing fails: it is a warning.
pub fn plan_new(
    wanted: &ProbeRequest,
    roots: &[Pid],
    watched: &[WatchedPaths],
    only_ours: bool,
    mut is_new: impl FnMut(&File, &Identity) -> bool,
) -> Result<Plan> {
    let (views, own) = (processes::views(roots)?, [View::default()]);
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
    let (mut plan, unmet) = gather(wanted, &views, find)?;
    plan.warnings.extend(unmet.iter().map(|error| format!("{error:#}")));
    Ok(plan)
}

/// With an error for each request that has files, and nothing to probe in any.
fn gather<'a>(
    wanted: &ProbeRequest,
    views: &'a [View],
    mut find: impl FnMut(&str, &mut Vec<String>) -> Result<Vec<Binary<'a>>>,
) -> Result<(Plan, Vec<Error>)> {
    let probes = wanted.probes.iter().map(Request::Probe);
    let requests: Vec<_> = probes.chain(wanted.spans.iter().map(Request::Span)).collect();
    let mut plan = Plan::default();
    // Each file, and the requests that mean it.
    let mut files: Vec<(Binary, Vec<usize>)> = Vec::new();
    let mut meanings = HashMap::new();
    for (number, request) in requests.iter().enumerate() {
        if !meanings.contains_key(request.binary()) {
            let found = find(request.binary(), &mut plan.warnings)
                .with_context(|| format!("cannot probe {}", request.text()))?;
            let mut places = Vec::new();
            for binary in found {
                let watched = WatchedPaths::new(request.binary(), &binary.path);
                plan.watched.extend((!plan.watched.contains(&watched)).then_some(watched));
                let known = files.iter().position(|(known, _)| known.identity.is(&binary.identity));
                places.push(known.unwrap_or(files.len()));
                files.extend(known.is_none().then(|| (binary, Vec::new())));
            }
            places.sort_unstable();
            places.dedup();
            meanings.insert(request.binary(), places);
        }
        meanings[request.binary()].iter().for_each(|&place| files[place].1.push(number));
    }

    let (mut met, mut failures) = (HashSet::new(), BTreeMap::<usize, Vec<Error>>::new());
    for (binary, numbers) in files {
        let module: Name = binary.module().into();
        let image = binary.image().and_then(|image| {
            ensure!(image.elf.machine == resolve::MACHINE, "it is built for another processor");
            Ok(image)
        });
        let users = || binary.users(views);
        let mut planner = image.as_ref().map(|image| {
            let timer = Timer { image, uretprobe: wanted.uretprobe, users: &users };
            FilePlan::new(timer, module.clone(), &mut plan)
        });
        for number in numbers {
            let request = requests[number];
            let result = match (&mut planner, request) {
                (Ok(planner), Request::Probe(spec)) => planner.add(&spec.target),
                (Ok(planner), Request::Span(span)) => planner.add_span(span),
                (Err(error), _) => Err(anyhow!("{error:#}")),
            };
            match result.with_context(|| format!("cannot probe {} in {module}", request.target())) {
                Ok(()) => drop(met.insert(number)),
                Err(error) => failures.entry(number).or_default().push(error),
            }
        }
        let mut sites = planner.map(|planner| planner.sites).unwrap_or_default();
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
    let mut said = HashSet::new();
    plan.warnings.retain(|warning| said.insert(warning.clone()));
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
