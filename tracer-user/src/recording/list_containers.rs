//! `tracer list containers`: prints the running containers.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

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
        .show("ID", |one| Cell::text(one.container.short_id()))
        .show("NAME", |one| Cell::text(one.container.best_name()))
        .show("POD", |one| one.container.pod_name().map(Cell::Text))
        .sparse()
        .show("IMAGE", move |one| text(&one.container.image))
        .show("RUNTIME", |one| one.container.store.map(|at| Cell::text(at.runtime.name())))
        .done();
    let structured = running.iter().map(|Running { container, path, .. }| ContainerRow {
        container_id: &container.id,
        container: container.best_name(),
        image: container.image.as_deref(),
        pod: container.pod.as_deref(),
        namespace: container.namespace.as_deref(),
        runtime: container.store.map(|store| store.runtime.name()),
        cgroup: path,
    });
    output::print(|out| crate::rows::print_all(format, &table, structured, out))?;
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

/// A row in JSON and CSV.
#[derive(Default, Serialize)]
struct ContainerRow<'a> {
    container_id: &'a str,
    container: Name,
    image: Option<&'a str>,
    pod: Option<&'a str>,
    namespace: Option<&'a str>,
    runtime: Option<&'a str>,
    cgroup: &'a str,
}
