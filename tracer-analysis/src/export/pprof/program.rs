//! Chooses the program that a profile is of.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::export::profile::Profile;
use crate::{Selection, add};
use tracer_format::schema::{Name, Nanos, Task};

/// Returns the path and the build id of the program whose threads have the most time in the profile.
/// The stacks cannot tell, since they may begin in the loader, in libc or in generated code.
pub(super) fn main_program(
    selection: &Selection,
    profile: &Profile,
) -> Result<Option<(Name, Option<Name>)>> {
    let mut programs = FxHashMap::default();
    for task in selection.trace.rows::<Task>(None) {
        let task = task?;
        programs.extend(task.exe.map(|exe| (task.task_id, exe)));
    }
    let mut time = BTreeMap::<&Name, Nanos>::new();
    for entry in &profile.entries {
        if let Some(program) = programs.get(&entry.task.task_id) {
            add(time.entry(program).or_default(), entry.dur);
        }
    }
    let Some((path, _)) = time.into_iter().max_by_key(|&(_, dur)| dur) else { return Ok(None) };

    // Containers can have different files at one path, so only these threads' frames are asked.
    let own = profile.entries.iter().filter(|it| programs.get(&it.task.task_id) == Some(path));
    let locations = own.flat_map(|entry| entry.stack.iter());
    let mut frames = locations.filter_map(|&at| profile.locations[at as usize].frame.as_ref());
    let frame = frames.find(|frame| frame.module.as_ref() == Some(path));
    Ok(Some((path.clone(), frame.and_then(|frame| frame.build_id.clone()))))
}
