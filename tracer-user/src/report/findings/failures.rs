//! Routes that often answer with an error.

use anyhow::Result;

use super::Context;
use crate::report::requests::name;
use crate::units::count;
use tracer_analysis::report::{Finding, RequestRow};

pub fn find(context: &Context) -> Result<Vec<Finding>> {
    let finding = |row: &RequestRow| Finding {
        kind: "failures",
        text: format!(
            "{} of {} {} failed at {}.",
            count(row.figures.failed),
            count(row.figures.count),
            name(row),
            row.service
        ),
        command: context.command("report", "--by request"),
        dur: None,
    };
    Ok(context.summary.failing_request.iter().map(finding).collect())
}
