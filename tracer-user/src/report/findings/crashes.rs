//! Processes that crashed.

use anyhow::Result;

use super::Context;
use crate::report::tree::signal_name;
use tracer_analysis::report::{Crash, Finding, crashes};

pub fn find(context: &Context) -> Result<Vec<Finding>> {
    let finding = |Crash { task, signal, ts, count }: Crash| {
        let (signal, when) = (signal_name(signal), context.when(ts));
        let text = match count {
            1 => format!("{} died of {signal}, {when}.", task.label()),
            _ => format!(
                "{} died of {signal} {count} times, first {when}.",
                task.label_without_ids()
            ),
        };
        Finding { kind: "crash", text, command: context.command("report", "--by tree"), dur: None }
    };
    Ok(crashes(context.selection)?.into_iter().map(finding).collect())
}
