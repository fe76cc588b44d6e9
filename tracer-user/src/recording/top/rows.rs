//! Computes the rows that `top` shows for one interval, with the same analyses as `report` and
//! `neighbors`.

use std::cmp::Ordering;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;

use super::requests::{self, RequestDetails};
use crate::table::{Cell, Table};
use crate::{units, warnings};
use tracer_analysis::neighbors::{Cause, Charge, Unit, neighbors};
use tracer_analysis::{
    Filter, Group, Grouping, Selection, UNNAMED, UsageByTask, WallClock, Window,
};
use tracer_format::schema::{Class, Name, Nanos, ProcessId};
use tracer_format::store::Trace;

/// The name of the row for the tasks that are in no container.
const HOST: &str = "[host]";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Level {
    Container,
    Process,
    Thread,
    /// It needs --requests
    Request,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Sort {
    /// For requests, their total time
    Cpu,
    Runq,
    Throttled,
    Name,
    /// Of requests
    Rate,
    /// Of requests
    Failed,
    /// Of requests
    P99,
}

impl Level {
    /// Returns the columns that the level can be sorted by, in the order in which `s` takes them.
    pub fn sorts(self) -> &'static [Sort] {
        match self {
            Self::Request => &[Sort::Cpu, Sort::Rate, Sort::Failed, Sort::P99, Sort::Name],
            _ => &[Sort::Cpu, Sort::Runq, Sort::Throttled, Sort::Name],
        }
    }
}

/// The identity of a row, which stays the same from one interval to the next.
#[derive(Clone, Debug, PartialEq)]
pub enum Key {
    Container(Option<Name>),
    Process(ProcessId),
    Thread(i64),
    /// The name, the side, the service, and whether it is open-ended.
    Request(Name, &'static str, String, bool),
}

pub struct Row {
    pub key: Key,
    pub name: Name,
    /// The pid of a process, or the tid of a thread.
    pub id: Option<i32>,
    pub process: Option<ProcessId>,
    pub container: Option<Name>,
    pub threads: u64,
    pub cpu: Nanos,
    pub runq: Nanos,
    pub throttled: Option<Nanos>,
    /// What kept the row's tasks waiting for a CPU, with the longest time first.
    pub culprits: Vec<(String, Nanos)>,
    /// The functions in which samples fell, with the largest share first.
    pub functions: Vec<(String, f64)>,
    /// This is set at the level of requests, where the figures above are empty.
    pub request: Option<RequestDetails>,
}

/// The trace of one interval, from which the rows of any level can be computed.
pub struct IntervalView {
    selection: Selection,
    pub heading: String,
    pub warnings: Vec<String>,
}

impl IntervalView {
    pub fn new(trace: Trace) -> Result<Self> {
        let window = Window::new(&trace, None, None)?.context("the interval is empty")?;
        let losses = tracer_analysis::losses(&trace, &window)?;
        let time = WallClock::read(&trace)?.time(window.end());
        let time =
            time.map(|time| TimeZone::system().to_datetime(time).strftime("%H:%M:%S").to_string());
        let cpus = units::quantity(trace.header().cpus.unsigned_abs().into(), "CPU", "CPUs");
        let heading = format!(
            "{} on {}, {cpus}: the last {}",
            time.unwrap_or_default(),
            trace.header().host,
            units::duration(window.dur())
        );
        let warnings = warnings::describe_all(losses.iter()).collect();
        Ok(Self { selection: Selection::new(trace, window, Filter::default())?, heading, warnings })
    }

    pub fn dur(&self) -> Nanos {
        self.selection.window.dur()
    }

    pub fn has_containers(&self) -> bool {
        self.selection.tasks.all().iter().any(|task| task.container.is_some())
    }

    pub fn has_requests(&self) -> bool {
        !self.selection.lacks(Class::Requests)
    }

    pub fn rows(&self, level: Level) -> Result<Vec<Row>> {
        let (grouping, unit) = match level {
            Level::Container => (Grouping::Container, Unit::Container),
            Level::Process => (Grouping::Process, Unit::Process),
            Level::Thread => (Grouping::Thread, Unit::Thread),
            Level::Request => {
                return Ok(requests::read(&self.selection)?
                    .into_iter()
                    .map(Row::of_request)
                    .collect());
            }
        };
        let selection = &self.selection;
        let groups = UsageByTask::read(selection)?.grouped(grouping).into_iter();
        let mut rows = FxHashMap::from_iter(groups.map(|(group, usage)| {
            let off = usage.off_cpu;
            (
                group.position,
                Row {
                    cpu: usage.cpu,
                    runq: off.runq,
                    throttled: off.throttled,
                    ..Row::of(&group, level)
                },
            )
        }));

        let found = neighbors(selection, unit)?;
        let leaders = selection.tasks.leaders(grouping);
        let mut blamed = FxHashMap::<_, Nanos>::default();
        for charge in found.charges.iter().filter(|charge| charge.dur > 0) {
            let victim = leaders[found.victims[charge.victim].group.position];
            *blamed.entry((victim, culprit(charge, level))).or_default() += charge.dur;
        }
        for ((victim, culprit), dur) in blamed {
            rows.entry(victim).and_modify(|row| row.culprits.push((culprit, dur)));
        }
        for cost in tracer_analysis::functions_by(selection, grouping)?
            .into_iter()
            .filter(|it| it.own.samples > 0)
        {
            let file = cost.module.as_deref().and_then(|module| module.rsplit('/').next());
            let name = match (&*cost.function, file) {
                (UNNAMED, Some(file)) => format!("[{file}]"),
                (function, _) => function.into(),
            };
            let share = cost.self_share();
            rows.entry(cost.group).and_modify(|row| row.functions.push((name, share)));
        }
        let mut rows = Vec::from_iter(rows.into_values());
        rows.iter_mut().for_each(|row| row.culprits.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0))));
        Ok(rows)
    }
}

fn culprit(charge: &Charge, level: Level) -> String {
    let group = match (charge.cause, &charge.culprit) {
        (Cause::Neighbor, Some(group)) => group,
        (Cause::Own, Some(group)) if level == Level::Container && group.process.is_some() => group,
        (Cause::Own, _) => return "itself".into(),
        (Cause::Throttled, _) => return "[throttled]".into(),
        (Cause::Idle, _) => return "[idle]".into(),
        _ => return "[unknown]".into(),
    };
    let id =
        group.process.and_then(|task| if level == Level::Thread { task.tid } else { task.pid });
    let place = group.process.and_then(|task| task.container_label()).map(|it| format!(" in {it}"));
    format!(
        "{}{}{}",
        group.name,
        id.map(|id| format!(" {id}")).unwrap_or_default(),
        place.unwrap_or_default()
    )
}

impl Row {
    fn of(group: &Group, level: Level) -> Self {
        let task = group.leader;
        let container = group.leader.container_label().cloned();
        let (key, name, id) = match level {
            Level::Container => {
                (Key::Container(container.clone()), container.clone().unwrap_or(HOST.into()), None)
            }
            Level::Process => (Key::Process(task.process_id), task.comm.clone(), task.pid),
            _ => (Key::Thread(task.thread_id.0), task.comm.clone(), task.tid),
        };
        let process = Some(task.process_id);
        Self { id, process, container, threads: group.threads, ..Self::empty(key, name) }
    }

    fn of_request(request: RequestDetails) -> Self {
        let row = &request.row;
        let name = Name::from(crate::report::requests::name(row));
        let key = Key::Request(name.clone(), row.side, row.service.clone(), row.open_ended);
        // The filter looks here for the service's name too.
        let container = Some(row.service.as_str().into());
        Self { container, request: Some(request), ..Self::empty(key, name) }
    }

    fn empty(key: Key, name: Name) -> Self {
        let (id, process, container, threads, request) = Default::default();
        let (cpu, runq, throttled, culprits, functions) = Default::default();
        Self {
            key,
            name,
            id,
            process,
            container,
            threads,
            cpu,
            runq,
            throttled,
            culprits,
            functions,
            request,
        }
    }

    pub fn is_within(&self, outer: &Key) -> bool {
        match outer {
            Key::Container(container) => self.container == *container,
            Key::Process(process) => self.process == Some(*process),
            Key::Thread(_) | Key::Request(..) => self.key == *outer,
        }
    }

    /// Returns whether the row matches the filter, ignoring case.
    pub fn matches(&self, filter: &str) -> bool {
        let filter = filter.to_lowercase();
        let has = |text: &Name| text.to_lowercase().contains(&filter);
        has(&self.name)
            || self.container.as_ref().is_some_and(has)
            || self.id.is_some_and(|id| id.to_string() == filter)
    }

    /// Orders names ascending and times descending.
    pub fn compare(&self, other: &Self, sort: Sort) -> Ordering {
        if let Some((own, others)) = self.request.as_ref().zip(other.request.as_ref()) {
            return own.compare(others, sort);
        }
        let first = match sort {
            Sort::Cpu | Sort::Rate | Sort::Failed | Sort::P99 => other.cpu.cmp(&self.cpu),
            Sort::Runq => other.runq.cmp(&self.runq),
            Sort::Throttled => other.throttled.cmp(&self.throttled),
            Sort::Name => self.name.cmp(&other.name),
        };
        first.then((other.cpu, &self.name, self.id).cmp(&(self.cpu, &other.name, other.id)))
    }

    pub fn waited(&self) -> Nanos {
        self.runq + self.throttled.unwrap_or(0)
    }
}

/// `dur` is the length of the interval. `marker` is appended to the heading of the column that the
/// rows are sorted by.
pub fn table<'a>(
    rows: &'a [&Row],
    level: Level,
    dur: Nanos,
    (sort, marker): (Sort, &str),
) -> Table<'a> {
    let heading =
        |column, text: &str| format!("{text}{}", if column == sort { marker } else { "" });
    if level == Level::Request {
        return requests::table(rows, heading);
    }
    let name = heading(Sort::Name, ["CONTAINER", "PROCESS", "THREAD"][level as usize]);
    let mut table = Table::of(rows).show(&name, |row| Cell::text(&row.name));
    if level != Level::Container {
        table = (table
            .show(if level == Level::Thread { "TID" } else { "PID" }, |row| row.id.map(Cell::int)))
        .show("CONTAINER", |row| row.container.as_ref().map(Cell::text))
        .sparse();
    }
    if level != Level::Thread {
        table = table.show("THREADS", |row| Cell::Count(row.threads));
    }
    // Everything waits a little, and a culprit for that would be noise.
    let culprit = move |row: &&Row| {
        row.culprits.first().filter(|_| row.waited() >= dur / 100).map(|it| Cell::text(&it.0))
    };
    let function =
        |(name, share): &(String, f64)| Cell::Text(format!("{:.0}% {name}", 100.0 * share));
    (table.show(&heading(Sort::Cpu, "CPU"), move |row| Cell::Share(row.cpu, dur)))
        .show(&heading(Sort::Runq, "RUNQ"), |row| Cell::Dur(row.runq))
        .show(&heading(Sort::Throttled, "THROTTLED"), |row| row.throttled.map(Cell::Dur))
        .show("CULPRIT", move |row| culprit(row).unwrap_or(Cell::text("-")))
        .show("HOT FUNCTION", move |row| row.functions.first().map_or(Cell::text("-"), function))
        .done()
}
