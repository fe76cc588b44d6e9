//! Opens a directory of parts and incidents, while its recorder adds, swaps and removes them.

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;

use super::{Files, Source, Trace};
use crate::store::directory::{Directory, show};
use crate::store::layout::{MANIFEST, Member};
use crate::store::manifest::{Manifest, TraceState};
use crate::store::role::Role;

/// Parts that were copied elsewhere may have come without the directory's manifest.
pub fn is_series(root: &Directory) -> bool {
    if root.kind(MANIFEST).is_some() {
        return Manifest::read(root).is_ok_and(|manifest| manifest.role.series.is_some());
    }
    let names = root.names().unwrap_or_default();
    let role = |name| Some(Manifest::read(&root.child(name).ok()?).ok()?.role);
    [Member::Part, Member::Incident].iter().any(|member| {
        let mut roles = member.among(&names).into_iter().filter_map(|it| role(member.name(it)));
        roles.any(|role| role.part.is_some() || role.incident.is_some())
    })
}

pub fn open(root: &Directory) -> Result<Trace> {
    // Each part is held open.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let names = root.names()?;
    let (mut parts, mut left_out) = (Vec::<Files>::new(), Vec::new());
    // The oldest first, since they are the next to go.
    let mut failure = None;
    for name in Member::Part.among(&names).into_iter().map(|number| Member::Part.name(number)) {
        match member(root, &name) {
            Ok(Some(files)) if files.manifest.role.part.is_none() => {
                left_out.push(format!("left out {name}, which was not recorded as a part"));
            }
            Ok(files) => parts.extend(files),
            Err(error) => {
                left_out.push(format!("left out {name}: {error:#}"));
                failure = Some(error);
            }
        }
    }
    let Some(last) = parts.last() else {
        failure.map_or(Ok(()), Err)?;
        for number in Member::Incident.among(&names).into_iter().rev() {
            if let Some(files) = member(root, &Member::Incident.name(number))? {
                return Ok(Trace::of_files(files));
            }
        }
        let path = show(root.path());
        bail!(
            "{path} has no part or incident; while it is recorded to, `tracer ctl {path} snapshot` makes one"
        );
    };

    // Times compare only within one boot, and ids within one series.
    let family = |files: &Files| {
        (
            files.manifest.role.part.as_ref().map(|part| part.series_id.clone()),
            files.header.boot_id.clone(),
        )
    };
    let newest = family(last);
    let strangers = parts.iter().rposition(|files| family(files) != newest).map_or(0, |at| at + 1);
    if let [first, .., last] | [first @ last] = &parts[..strangers] {
        let name = |files: &Files| show(files.root.path().file_name().unwrap_or_default().as_ref());
        let which =
            if strangers == 1 { name(last) } else { format!("{} to {}", name(first), name(last)) };
        let why = if family(last).0 == newest.0 {
            "from before the host last booted"
        } else {
            "from another directory"
        };
        left_out.push(format!(
            "left out {which}, {why}; name one, or copy some to a directory of their own"
        ));
    }
    parts.drain(..strangers);
    join(root, parts, left_out)
}

/// `None` if it has been removed meanwhile.
fn member(root: &Directory, name: &str) -> Result<Option<Files>> {
    loop {
        let directory = match root.child(name) {
            Err(_) if root.kind(name).is_none() => return Ok(None),
            directory => directory?,
        };
        // The recorder renames first and looks for a pin second.
        directory.pin();
        if root.holds(name, &directory) {
            return Files::open(directory).map(Some);
        }
    }
}

fn join(root: &Directory, parts: Vec<Files>, mut left_out: Vec<String>) -> Result<Trace> {
    let (first, last) = parts.first().zip(parts.last()).context("there are no parts")?;
    for [before, after] in parts.array_windows() {
        if after.header.ts < before.manifest.complete_until {
            let [before, after] = [before, after].map(|files| show(files.root.path()));
            bail!("{after} begins before {before} ends; move one of them out of the directory");
        }
        if before.manifest.state != TraceState::Complete && !before.live {
            left_out.push(format!(
                "the recorder of {} did not finish it; the waits and calls that were open then are missing",
                show(before.root.path())
            ));
        }
    }
    let mut manifest = Manifest {
        trace_id: last
            .manifest
            .role
            .part
            .as_ref()
            .map_or(&last.manifest.trace_id, |it| &it.series_id)
            .clone(),
        bytes: parts.iter().fold(0, |sum, files| files.manifest.bytes.saturating_add(sum)),
        files: Default::default(),
        role: Role::default(),
        ..last.manifest.clone()
    };
    // The recorders may have had different flags.
    if let Some(Value::Array(classes)) = manifest.settings.get_mut("classes") {
        for class in
            parts.iter().filter_map(|it| it.manifest.settings["classes"].as_array()).flatten()
        {
            if !classes.contains(class) {
                classes.push(class.clone());
            }
        }
    }
    if parts.iter().any(|it| it.manifest.settings["scope"]["all"] != true)
        && let Some(all) = manifest.settings.pointer_mut("/scope/all")
    {
        *all = false.into();
    }
    let (path, live, header) =
        (root.path().into(), last.live || root.is_locked(), first.header.clone());
    Ok(Trace { path, manifest, live, header, source: Source::Parts(parts), left_out })
}
