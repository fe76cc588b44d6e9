//! The parts of the page that are mostly tables.

use std::ops::Range;

use anyhow::Result;

use super::Page;
use crate::explain::Story;
use crate::report::calls;
use crate::report::summary::Sections;
use crate::report::unusual::Unusual;
use crate::table::escape;
use crate::{neighbors, units};
use tracer_analysis::explain::Comparison;
use tracer_analysis::{CallStats, Unit};
use tracer_format::schema::Nanos;

impl Page<'_> {
    /// Writes nothing if it has no rows. Calls have a section of their own.
    pub(super) fn summary(&mut self, mut sections: Sections) -> Result<()> {
        sections.retain(|(key, table)| *key != "calls" && table.rows() > 0);
        if sections.is_empty() {
            return Ok(());
        }
        writeln!(self.out, "<section id=summary><h2>Summary</h2><div class=\"grid wide\">")?;
        for (key, table) in sections {
            self.top(table, !matches!(key, "cpu" | "runq"))?;
        }
        Ok(writeln!(self.out, "</div></section>")?)
    }

    pub(super) fn calls(&mut self) -> Result<()> {
        let mut rows = tracer_analysis::calls(self.selection)?;
        if rows.is_empty() {
            return Ok(());
        }
        tracer_analysis::count_calls(self.selection, &mut rows)?;
        writeln!(self.out, "<section id=calls><h2>Probed calls</h2>")?;
        let table = calls::table(&rows, "FUNCTION", &self.selection.window);
        self.top(calls::with_counters(table, &rows, &self.selection.window), true)?;
        let (shown, window) = (rows.iter().take(self.rows), &self.selection.window);
        shown
            .filter_map(|row| calls::doubt(row, window))
            .try_for_each(|doubt| self.note(&doubt))?;
        write!(self.out, "<div class=grid>")?;
        for row in rows.iter().take(self.rows).filter(|row| !row.slowest.is_empty()) {
            self.histogram(row)?;
        }
        Ok(writeln!(self.out, "</div></section>")?)
    }

    fn histogram(&mut self, row: &CallStats) -> Result<()> {
        let most = row.histogram().map(|(.., calls)| calls).max().unwrap_or(0).max(1);
        let name = escape(&row.function);
        write!(self.out, "<figure><figcaption>{name}</figcaption><div class=bars>")?;
        for (from, to, calls) in row.histogram() {
            let (from, to) = (units::duration(from), units::duration(to));
            let (width, calls) = ((100 * calls).div_ceil(most), units::count(calls));
            let bar = format_args!("<i style=\"width:{width}%\"></i>");
            writeln!(self.out, "<span>{from} – {to}</span>{bar}<span>{calls}</span>")?;
        }
        Ok(writeln!(self.out, "</div></figure>")?)
    }

    pub(super) fn unusual(&mut self, Unusual { story, findings }: &Unusual) -> Result<()> {
        writeln!(self.out, "<section id=unusual><h2>What stood out</h2>")?;
        self.story(story)?;
        findings.iter().try_for_each(|it| self.table(it.table(1, self.rows), true))?;
        Ok(writeln!(self.out, "</section>")?)
    }

    /// The critical path of the slowest call of any function, unless that time has been `told` of.
    pub(super) fn slowest_call(&mut self, told: Option<Range<Nanos>>) -> Result<()> {
        let Some(calls) = Comparison::of(self.selection, None)? else { return Ok(()) };
        let slowest = calls.slow.first().filter(|call| Some(&call.time) != told.as_ref());
        let Some(slowest) = slowest else { return Ok(()) };
        writeln!(self.out, "<section id=slowest><h2>The slowest call</h2>")?;
        self.story(&Story::of(self.selection, slowest, Some(&calls))?)?;
        Ok(writeln!(self.out, "</section>")?)
    }

    fn story(&mut self, story: &Story) -> Result<()> {
        writeln!(self.out, "<p>{}</p>", escape(&story.sentences.join(" ")))?;
        self.table(story.table(None), true)?;
        story.advice.iter().try_for_each(|advice| self.note(advice))
    }

    pub(super) fn neighbors(&mut self) -> Result<()> {
        let mut found = tracer_analysis::neighbors(self.selection, Unit::Container)?;
        found.charges.retain(|charge| charge.dur > 0);
        if found.charges.is_empty() {
            return Ok(());
        }
        writeln!(self.out, "<section id=neighbors><h2>Neighbors</h2>")?;
        self.top(neighbors::victims(&found.victims), true)?;
        self.top(neighbors::charges(&found), true)?;
        neighbors::doubts(&found, self.selection).iter().try_for_each(|doubt| self.note(doubt))?;
        Ok(writeln!(self.out, "</section>")?)
    }
}
