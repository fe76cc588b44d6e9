//! Goes through what was asked, file by file, and gathers the plan.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::file::FilePlan;
use super::function::Timer;
use super::resolve::{self, Binary};
use super::{Plan, ProbedFile, SpanSpec, Spec, Wanted, processes};
use crate::foreign::Pid;
use crate::schema::Name;

#[derive(Clone, Copy)]
enum Request<'a> {
    Probe(&'a Spec),
    Span(&'a SpanSpec),
}

/// Where to probe. Binaries are looked up as the `roots` processes see them, or as we do if there
/// are none. A request fails if nothing of it can be probed; what is left out of others is a warning.
pub fn plan(wanted: &Wanted, roots: &[Pid]) -> Result<Plan> {
    let probes = wanted.probes.iter().map(Request::Probe);
    let requests: Vec<_> = probes.chain(wanted.spans.iter().map(Request::Span)).collect();
    let views = processes::views(roots).context("cannot see the files of the traced processes")?;
    let mut plan = Plan::default();
    // Each file, and the requests that mean it.
    let mut files: Vec<(Binary, Vec<usize>)> = Vec::new();
    let mut meanings = HashMap::new();
    for (number, request) in requests.iter().enumerate() {
        if !meanings.contains_key(request.binary()) {
            let found = resolve::binaries(request.binary(), &views, &mut plan.warnings)
                .with_context(|| format!("cannot probe {}", request.text()))?;
            let mut places = Vec::new();
            for binary in found {
                let known = files.iter().position(|(known, _)| known.identity.is(&binary.identity));
                places.push(known.unwrap_or(files.len()));
                files.extend(known.is_none().then(|| (binary, Vec::new())));
            }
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
        let users = || binary.users(&views);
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
        if !sites.is_empty() {
            plan.files.push(ProbedFile { file: binary.file, path: binary.path, sites });
        }
    }
    for (number, mut errors) in failures {
        if !met.contains(&number) {
            return Err(errors.swap_remove(0));
        }
        plan.warnings.extend(errors.iter().map(|error| format!("{error:#}")));
    }
    let mut said = HashSet::new();
    plan.warnings.retain(|warning| said.insert(warning.clone()));
    Ok(plan)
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
