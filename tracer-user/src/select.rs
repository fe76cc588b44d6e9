//! The flags with which every reader chooses a trace, a window and tasks.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::error::ErrorKind;

use super::moment::parse_moment;
use super::units;
use tracer_analysis::{Filter, Moment, Selection, WhyEmpty, Window};
use tracer_format::pods::PodName;
use tracer_format::schema::Class;
use tracer_format::store::Trace;

#[derive(clap::Args)]
pub struct SelectArgs {
    /// The trace [default: the newest in the current directory]
    trace: Option<PathBuf>,

    #[command(flatten)]
    filters: FilterArgs,
}

#[derive(clap::Args)]
pub struct FilterArgs {
    /// Start here: 1.5s from the start, -5m from the end, 14:03:05 local time, or as a log writes it
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_moment)]
    from: Option<Moment>,

    /// Stop here, given as for --from
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_moment)]
    to: Option<Moment>,

    /// Only these processes
    #[arg(long, value_name = "PID,...", value_delimiter = ',')]
    pid: Vec<i32>,

    /// Only processes and threads with this name; repeatable
    #[arg(long, value_name = "NAME")]
    comm: Vec<String>,

    /// Only containers with this name, or the one whose id begins so; repeatable
    #[arg(long, value_name = "NAME_OR_ID", value_parser = NonEmptyStringValueParser::new())]
    container: Vec<String>,

    /// Only this pod; repeatable
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pod: Vec<PodName>,
}

impl SelectArgs {
    pub fn has_window(&self) -> bool {
        self.filters.from.or(self.filters.to).is_some()
    }

    pub fn open(&self) -> Result<Selection> {
        self.filters.apply(Trace::open(self.trace.as_deref())?)
    }
}

impl FilterArgs {
    pub fn apply(&self, trace: Trace) -> Result<Selection> {
        let Some(window) = Window::new(&trace, self.from, self.to)? else {
            let message = "--to must be later than --from\n";
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message).into());
        };
        let filter = Filter {
            pids: self.pid.clone(),
            comms: self.comm.clone(),
            containers: self.container.clone(),
            pods: self.pod.iter().map(PodName::to_string).collect(),
        };
        Selection::new(trace, window, filter)
    }
}

/// Explains why a question about rows of `class` has no answer.
pub fn why_empty(selection: &Selection, class: Class) -> String {
    let Selection { window, filter, .. } = selection;
    match WhyEmpty::find(selection, class) {
        WhyEmpty::NotRecorded => match class {
            Class::Counters => "nothing was counted; record with --counters LIST".into(),
            Class::Calls => "no calls were recorded; record with --probe BINARY:FUNCTION".into(),
            Class::Requests => "no requests were recorded; record with --requests".into(),
            Class::Async => "no async tasks were recorded; record with --async".into(),
            _ => format!("the class {} was not recorded; add it to --classes", class.as_str()),
        },
        WhyEmpty::EmptyTrace => "the trace covers no time yet".into(),
        WhyEmpty::EmptyWindow => {
            let dur = units::duration(window.trace_dur());
            format!("--from and --to choose nothing of the trace, which lasts {dur}")
        }
        WhyEmpty::UnknownPid { thread } => {
            let pids = Vec::from_iter(filter.pids.iter().map(i32::to_string)).join(" or ");
            let hint = thread.map(|(tid, pid)| format!("; {tid} is a thread of pid {pid}"));
            format!("the trace has no pid {pids}{}", hint.unwrap_or_default())
        }
        WhyEmpty::DisjointFilters => "no task passes all of the filters at once".into(),
        WhyEmpty::UnknownName { nearest } => {
            let hint = nearest.map(|comm| format!("; the nearest name is '{comm}'"));
            let with_pid = if filter.pids.is_empty() { "" } else { " with that pid" };
            let names = filter.comms.join("' or '");
            format!("the trace has no task{with_pid} named '{names}'{}", hint.unwrap_or_default())
        }
        WhyEmpty::NoRows => no_rows(selection, class),
    }
}

fn no_rows(Selection { window, filter, .. }: &Selection, class: Class) -> String {
    let what = match class {
        Class::Calls => "probed calls",
        Class::Requests => "requests",
        Class::Async => "waits of async tasks",
        Class::Disk => "disk requests",
        Class::Samples => "samples",
        Class::Lifecycle => "processes",
        Class::Counters => "counts",
        _ => "runs or waits",
    };
    let whose = if filter.is_empty() { "" } else { " of the chosen tasks" };
    let when = if window.is_whole_trace() { "the trace" } else { "this window" };
    let hint = match class {
        Class::Calls if filter.is_empty() && window.is_whole_trace() => {
            "; either nothing was given to --probe, or it was never called"
        }
        Class::Samples => "; a short or idle program needs a higher -F",
        Class::Sched if !filter.is_empty() && window.is_whole_trace() => {
            ": they were outside the recorded scope"
        }
        _ => "",
    };
    format!("{when} has no {what}{whose}{hint}")
}
