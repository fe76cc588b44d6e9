//! The text tables of `tracer neighbors`, and the notes that go with them.

use crate::table::{Cell, Table};
use crate::{titles, units};
use tracer_analysis::neighbors::{
    BlameGroup, Cause, Caveat, MAX_CULPRITS, NeighborsView, NoCulprit, Victim,
};
use tracer_analysis::{Quota, Selection};

pub fn victims<'a>(view: &'a NeighborsView<'a>) -> Table<'a> {
    let lost_to = |cause| move |row: &Victim| Cell::Dur(row.lost_to(cause));
    Table::of(view.victims())
        .show("VICTIM", |row| Cell::Text(label(&row.group)))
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
        .out_of(view.total_victims())
}

/// Says what slowed a victim.
fn verdict(victim: &Victim) -> String {
    let words = victim.main_causes().into_iter().map(|cause| match (cause, &victim.worst) {
        (Cause::Neighbor, Some((worst, dur))) if *dur > victim.lost_to(cause) / 2 => {
            format!("a neighbor ({})", label(worst))
        }
        (Cause::Neighbor, _) => "neighbors".into(),
        (Cause::Throttled, _) => {
            let own = victim.group.process.and_then(|task| task.container_label());
            let quotas = Quota::list(&victim.quotas, own.or(Some(victim.group.name)));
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

pub fn charges<'a>(view: &'a NeighborsView<'a>) -> Table<'a> {
    Table::of(view.charges())
        .show("VICTIM", |charge| Cell::Text(label(&view.victim_of(charge).group)))
        .show("WAITED FOR", |charge| match (charge.cause, &charge.culprit) {
            (Cause::Own, _) => Cell::text("itself"),
            (_, Some(culprit)) => Cell::Text(label(culprit)),
            (_, None) => Cell::text(view.row(charge).culprit),
        })
        .show("TIME", |charge| Cell::Dur(charge.dur))
        .show("SHARE", |charge| Cell::Share(charge.dur, view.victim_of(charge).waited()))
        .show("HANDOVERS", |charge| view.row(charge).handovers.map(Cell::Count))
        .show("COMMAND", |charge| {
            let row = view.row(charge);
            titles::cell(row.culprit_title, row.culprit)
        })
        .sparse()
        .done()
        .out_of(view.total_charges())
}

/// Returns a label such as `web`, `make 4021` or `nginx 4022 in web`.
pub fn label(group: &BlameGroup) -> String {
    let pid = group.process.and_then(|task| task.pid).map(|pid| format!(" {pid}"));
    let place = group.process.map(|task| task.place());
    format!("{}{}{}", group.name, pid.unwrap_or_default(), place.unwrap_or_default())
}

/// Explains why time is `[unknown]` or `[others]`, or may be charged to the wrong culprit.
pub fn caveats(view: &NeighborsView, selection: &Selection) -> Vec<String> {
    let describe = |caveat| match caveat {
        Caveat::Unknown { why, dur } => {
            format!("{} is [unknown]: {}", units::duration(dur), why_unknown(why, selection))
        }
        Caveat::HiddenThrottling { dur } => format!(
            "the trace does not show throttling for {} of waiting: any time that a quota took \
             there is charged to whoever had the CPU",
            units::duration(dur)
        ),
        Caveat::UnnamedCulprits => format!(
            "too many waited at once to list every pair: [others] is the neighbors that each took \
             at most 1/{MAX_CULPRITS} of a wait; choose a victim with --pid or --container to name them all"
        ),
    };
    view.caveats().into_iter().map(describe).collect()
}

fn why_unknown(why: NoCulprit, selection: &Selection) -> &'static str {
    match why {
        NoCulprit::Scope if selection.has_all_in_scope() => {
            "the trace cannot tell an idle CPU from a task that is outside the recorder's PID \
             namespace, or that the kernel hides"
        }
        NoCulprit::Scope => {
            "a task outside the scope is timed only when it hands the CPU to one inside; \
             record with -a to see the others"
        }
        NoCulprit::Gap => "switches were lost",
        NoCulprit::Moved => "a thread may have changed CPUs while it waited, at an unknown time",
        NoCulprit::Throttling => {
            "a quota or a real-time limit may have held the thread, and the trace does not say when"
        }
        NoCulprit::Forgotten => "a wait lasted for millions of switches",
    }
}
