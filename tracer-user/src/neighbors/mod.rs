//! `tracer neighbors`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::rows::RowsArgs;
use super::select::{SelectArgs, why_empty};
use super::table::{Builder, Cell, Format, Table};
use super::titles::Titles;
use super::{output, units, warnings};
use tracer_analysis::{
    self, Cause, Charge, MAX_CULPRITS, Neighbors, Party, Quota, Selection, Unit, Victim, Why,
};
use tracer_format::schema::{Class, Nanos};

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    /// Containers, and each process that is in none
    Container,
    /// Pods, and each container or process that is in none
    Pod,
    /// Cgroups, each apart from those below it
    Cgroup,
    /// Processes
    Process,
}

#[derive(clap::Args)]
pub struct Args {
    /// What counts as one victim or culprit
    #[arg(long, value_name = "UNIT", default_value = "container")]
    by: By,

    #[command(flatten)]
    select: SelectArgs,

    #[command(flatten)]
    rows: RowsArgs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let selection = args.select.open()?;
    let mut losses = tracer_analysis::losses(&selection.trace, &selection.window)?;
    let used = [Class::Sched, Class::Wakeups, Class::Throttles, Class::Lifecycle];
    losses.retain(|loss| used.contains(&loss.class));
    let notes = output::print(|out| write(args, &selection, out))?;
    notes.iter().flatten().for_each(|note| output::note(note));
    warnings::warn(&selection.trace, &losses);
    Ok(ExitCode::SUCCESS)
}

/// Returns what is left to say on standard error.
fn write(args: &Args, selection: &Selection, out: &mut dyn Write) -> Result<Vec<String>> {
    let unit = match args.by {
        By::Container => Unit::Container,
        By::Pod => Unit::Pod,
        By::Cgroup => Unit::Cgroup,
        By::Process => Unit::Process,
    };
    let mut found = tracer_analysis::neighbors(selection, unit)?;
    if args.rows.format == Format::Table {
        if args.rows.limit().is_none() {
            let Neighbors { charges, victims, .. } = &mut found;
            charges.retain(|it| it.dur > 0 || it.handovers >= victims[it.victim].handovers / 10);
        }
        args.rows.print(victims(&found.victims), out)?;
        if !found.charges.is_empty() {
            writeln!(out)?;
        }
    }
    let culprits = found.charges.iter().filter_map(|charge| charge.culprit?.process);
    let (titles, keys) =
        (Titles::read(selection, culprits)?, ["culprit_title", "culprit_title_kind"]);
    let table = titles.add_to(charge_columns(&found), keys, |charge| charge.culprit?.process);
    let mut notes = Vec::from_iter(args.rows.print(table.done(), out)?);
    if found.victims.is_empty() {
        notes.push(why_empty(selection, Class::Sched));
    } else if found.charges.is_empty() {
        notes.push("nothing waited for a CPU".into());
    }
    notes.extend(doubts(&found, selection));
    Ok(notes)
}

pub fn victims<'a>(rows: &'a [Victim<'a>]) -> Table<'a> {
    let lost_to = |cause| move |row: &Victim| Cell::Dur(row.lost_to(cause));
    Table::of(rows)
        .show("VICTIM", |row| Cell::Text(label(&row.party)))
        .show("RAN", |row| Cell::Dur(row.cpu))
        .show("WAITED", |row| Cell::Dur(row.waited()))
        .show("NEIGHBORS", lost_to(Cause::Neighbor))
        .show("QUOTA", lost_to(Cause::Throttled))
        .show("ITSELF", lost_to(Cause::Own))
        .sparse()
        .show("IDLE", lost_to(Cause::Idle))
        .sparse()
        .show("UNKNOWN", lost_to(Cause::Unknown))
        .sparse()
        .show("SLOWED BY", |row| Cell::Text(verdict(row)))
        .done()
}

fn verdict(victim: &Victim) -> String {
    let words = victim.main_causes().into_iter().map(|cause| match (cause, &victim.worst) {
        (Cause::Neighbor, Some((worst, dur))) if *dur > victim.lost_to(cause) / 2 => {
            format!("a neighbor ({})", label(worst))
        }
        (Cause::Neighbor, _) => "neighbors".into(),
        (Cause::Throttled, _) => {
            let own = victim.party.process.and_then(|task| task.container_label());
            let quotas = Quota::list(&victim.quotas, own.or(Some(victim.party.name)));
            quotas.map_or("its quota".into(), |quotas| format!("its quota ({quotas})"))
        }
        (Cause::Own, _) => "its own threads".into(),
        (Cause::Idle, _) => "an idle CPU's wakeup".into(),
        (Cause::Unknown, _) => "[unknown]".into(),
    });
    match Vec::from_iter(words).join(" and ") {
        words if words.is_empty() => "its own code".into(),
        words => words,
    }
}

pub fn charges<'a>(found: &'a Neighbors<'a>) -> Table<'a> {
    charge_columns(found).done()
}

fn charge_columns<'a>(found: &'a Neighbors<'a>) -> Builder<'a, Charge<'a>> {
    let victim = |row: &Charge| &found.victims[row.victim];
    let culprit = |row: &Charge, name: fn(&Party) -> String| match (&row.culprit, row.cause) {
        (Some(party), _) => Cell::Text(name(party)),
        (None, Cause::Neighbor) => Cell::text("[others]"),
        (None, Cause::Throttled) => Cell::text("[throttled]"),
        (None, Cause::Idle) => Cell::text("[idle]"),
        (None, _) => Cell::text("[unknown]"),
    };
    let pid = |party: &Party| party.process?.pid.map(Cell::int);
    let container = |party: &Party| party.process?.container_label().map(Cell::text);
    Table::of(&found.charges)
        .data("victim", move |row| Cell::text(victim(row).party.name))
        .data("culprit", move |row| culprit(row, |party| party.name.to_string()))
        .show("VICTIM", move |row| Cell::Text(label(&victim(row).party)))
        .show("WAITED FOR", move |row| match row.cause {
            Cause::Own => Cell::text("itself"),
            _ => culprit(row, label),
        })
        .both("dur", "TIME", |row| Cell::Dur(row.dur))
        .show("SHARE", move |row| Cell::Share(row.dur, victim(row).waited()))
        .data("cause", |row| Cell::text(cause(row.cause)))
        .both("handovers", "HANDOVERS", |row| {
            row.blames_tasks().then_some(Cell::Count(row.handovers))
        })
        .data("victim_pid", move |row| pid(&victim(row).party))
        .data("culprit_pid", move |row| pid(row.culprit.as_ref()?))
        .data("victim_container", move |row| container(&victim(row).party))
        .data("culprit_container", move |row| container(row.culprit.as_ref()?))
}

fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Neighbor => "neighbor",
        Cause::Throttled => "throttled",
        Cause::Own => "own",
        Cause::Idle => "idle",
        Cause::Unknown => "unknown",
    }
}

/// `web`, `make 4021` or `nginx 4022 in web`.
fn label(party: &Party) -> String {
    let pid = party.process.and_then(|task| task.pid).map(|pid| format!(" {pid}"));
    let place = party.process.map(|task| task.place());
    format!("{}{}{}", party.name, pid.unwrap_or_default(), place.unwrap_or_default())
}

/// Why time is `[unknown]` or `[others]`, or may be charged wrongly.
pub fn doubts(found: &Neighbors, selection: &Selection) -> Vec<String> {
    let waited = found.victims.iter().map(Victim::waited).fold(0, Nanos::saturating_add);
    let matters = |&(_, &dur): &(&Why, &Nanos)| dur >= waited / 100;
    let unknown = found.unknown.iter().filter(matters).map(|(why, &dur)| {
        let why = match why {
            Why::Scope if selection.has_all_in_scope() => {
                "the trace cannot tell an idle CPU from a task that is outside the recorder's PID \
                 namespace, or that the kernel hides"
            }
            Why::Scope => {
                "a task outside the scope is timed only when it hands the CPU to one inside; \
                 record with -a to see the others"
            }
            Why::Gap => "switches were lost",
            Why::Moved => "a thread may have changed CPUs while it waited, at an unknown time",
            Why::Throttling => {
                "a quota or a real-time limit may have held the thread, and the trace does not say when"
            },
            Why::Forgotten => "a wait lasted for millions of switches",
        };
        format!("{} is [unknown]: {why}", units::duration(dur))
    });
    let unshown = (found.maybe_throttled > waited / 100).then(|| {
        format!(
            "the trace does not show throttling for {} of waiting: any time that a quota took \
             there is charged to whoever had the CPU",
            units::duration(found.maybe_throttled)
        )
    });
    let is_others = |charge: &Charge| charge.cause == Cause::Neighbor && charge.culprit.is_none();
    let crowded = found.charges.iter().any(is_others).then(|| {
        format!(
            "too many waited at once to list every pair: [others] is the neighbors that each took \
             at most 1/{MAX_CULPRITS} of a wait; choose a victim with --pid or --container to name them all"
        )
    });
    unknown.chain(unshown).chain(crowded).collect()
}

#[cfg(test)]
mod tests;
