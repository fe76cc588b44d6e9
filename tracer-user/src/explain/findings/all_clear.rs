//! What is said when nothing stands out.

use std::io::Write;

use anyhow::Result;

use super::Findings;
use crate::explain::words::{time_of_day, who};
use crate::units::{duration, quantity};
use tracer_analysis::explain::Subject;
use tracer_analysis::stalls::Stalls;
use tracer_format::schema::Call;
use tracer_format::text::escape_controls;

impl Findings<'_> {
    /// `shown` is what will be explained all the same.
    pub fn write_all_clear(&self, out: &mut dyn Write, shown: Option<&Subject>) -> Result<()> {
        let Stalls { threads, silent, pause, unseen, .. } = &self.stalls;
        let dur = duration(self.time.end.saturating_sub(self.time.start));
        let from = time_of_day(self.selection, self.time.start)?.map(|it| format!(" from {it}"));
        let (time, all) = (
            format!("the {dur}{}", from.unwrap_or_default()),
            quantity(*threads as u64, "thread", "threads"),
        );
        if *unseen >= self.time.end.saturating_sub(self.time.start) / 2 {
            let unseen = duration(*unseen);
            return Ok(writeln!(
                out,
                "The trace cannot tell what was unusual in {time}, as records are missing for {unseen} of it; `tracer report` says why."
            )?);
        }
        if silent == threads && *threads > 0 {
            let remedy = "`tracer report --by wait` shows where they wait";
            return Ok(writeln!(
                out,
                "The trace cannot tell idle from stuck: of {all}, none ran in {time}. {remedy}."
            )?);
        }
        let mut text = format!(
            "Nothing stands out in {time}: of {all}, none was stopped or starved of CPU, or waited far longer than it usually does.\n"
        );
        if let Some(pause) = pause {
            let (thread, dur) = (who(self.task(pause), true), duration(pause.subject.dur()));
            let middle = pause.subject.time.start.midpoint(pause.subject.time.end);
            let at = duration(middle.saturating_sub(self.selection.window.trace.start));
            let next = if shown.is_some() {
                "This is its path:".into()
            } else {
                format!("`--at {at}` shows its path.")
            };
            text += &format!(
                "{thread} was quiet for {dur}, which is long for it, but may only have had no work. {next}\n"
            );
        }
        let call = self.selection.rows::<Call>().next().transpose()?;
        const UNSEEN: &str = "What is always slow, was stuck before the trace, or waits inside a runtime such as Go's may not stand out";
        text += &match (shown, call) {
            (Some(_), _) if pause.is_some() => String::new(),
            (Some(Subject { call: Some(_), .. }), _) => "This was the longest call then:\n".into(),
            (Some(_), _) => "This thread waited longest for a CPU or a disk, or failing that ran longest; --tid chooses another:\n".into(),
            (None, Some(call)) => format!("{UNSEEN}: try `tracer explain --slowest '{}'`.", call.function),
            (None, None) => format!("{UNSEEN}: `tracer report` shows where the time goes, and `tracer record --probe` times a function."),
        };
        Ok(text.split('\n').try_for_each(|line| writeln!(out, "{}", escape_controls(line)))?)
    }
}
