//! `tracer list`: chooses the listing, and prints that of events.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::output;
use crate::table::{Cell, Format, Table};
use tracer_recorder::kernel::{self, ListedEvent};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    what: Listing,
}

#[derive(clap::Subcommand)]
enum Listing {
    /// The events that -e and --counters take by name, and which of them work here
    Events {
        /// How to print
        #[arg(long, default_value = "table")]
        format: Format,
    },
    /// The containers that run on this host, by the names that --container and --pod take
    Containers {
        /// How to print
        #[arg(long, default_value = "table")]
        format: Format,
    },
    /// The functions and static probes that --probe can take from a binary, and why not the others
    Functions(super::functions::Args),
}

pub fn run(args: &Args) -> Result<ExitCode> {
    match &args.what {
        Listing::Events { format } => events(*format),
        Listing::Containers { format } => super::list_containers::run(*format),
        Listing::Functions(args) => super::functions::run(args),
    }
}

fn events(format: Format) -> Result<ExitCode> {
    let mut events = kernel::catalog();
    events.sort_by_key(|event| event.counts == Some(false));
    let answer = |works: Option<bool>| {
        Cell::text(works.map_or("?", |works| if works { "yes" } else { "no" }))
    };
    let table = Table::of::<ListedEvent>(&events)
        .show("EVENT", |event| Cell::text(&event.name))
        .show("KIND", |event| Cell::text(event.kind))
        .show("--counters", |event| answer(event.counts))
        .show("-e", |event| answer(event.samples))
        .done();
    let structured = events.iter().map(|event| EventRow {
        event: &event.name,
        kind: event.kind,
        counts: event.counts,
        samples: event.samples,
        aliases: &event.aliases,
    });
    output::print(|out| crate::rows::print_all(format, &table, structured, out))?;
    if events.iter().any(|event| event.counts.and(event.samples).is_none()) {
        output::note("this user may not try every event; run with sudo to find out about the rest");
    }
    Ok(ExitCode::SUCCESS)
}

/// A row in JSON and CSV.
#[derive(Default, Serialize)]
struct EventRow<'a> {
    event: &'a str,
    kind: &'a str,
    counts: Option<bool>,
    samples: Option<bool>,
    aliases: &'a [String],
}
