//! `tracer list containers`: prints the running containers.

use std::process::ExitCode;

use anyhow::Result;

use crate::table::{Cell, Format, Table};
use crate::{output, units};
use tracer_format::schema::Name;
use tracer_recorder::containers::HOST_ROOT;
use tracer_recorder::record::{self, Running};

pub fn run(format: Format) -> Result<ExitCode> {
    let mut running = record::running_containers()?;
    running.sort_by_cached_key(|one| (one.container.pod_name(), one.container.best_name()));
    let text = |name: &Option<Name>| name.as_ref().map(Cell::text);
    let table = Table::of::<Running>(&running)
        .data("container_id", |one| Cell::text(&one.container.id))
        .show("ID", |one| Cell::text(one.container.short_id()))
        .both("container", "NAME", |one| Cell::text(one.container.best_name()))
        .show("POD", |one| one.container.pod_name().map(Cell::Text))
        .sparse()
        .both("image", "IMAGE", move |one| text(&one.container.image))
        .data("pod", move |one| text(&one.container.pod))
        .data("namespace", move |one| text(&one.container.namespace))
        .both("runtime", "RUNTIME", |one| {
            one.container.store.map(|at| Cell::text(at.runtime.name()))
        })
        .data("cgroup", |one| Cell::text(&one.path))
        .done();
    output::print(|out| Ok(table.write(format, out, usize::MAX)?))?;
    match running.iter().filter(|one| one.container.store.is_none()).count() {
        0 if running.is_empty() => output::note("no container is running"),
        0 => {}
        nameless => output::note(&format!(
            "no runtime's state could be read for {}; run with sudo, and in a container mount \
             that state at its usual path, or below {HOST_ROOT}",
            units::quantity(nameless as u64, "container", "containers"),
        )),
    }
    Ok(ExitCode::SUCCESS)
}
