//! The directory that `-o` names: one trace, or what holds the parts and incidents.

use anyhow::Result;

use super::{Output, Standing};
use crate::excerpt::{Catalog, Cut};
use crate::record::Progress;
use crate::record::settings::Settings;
use crate::schema::{Nanos, Rows};
use crate::store::{Series, Writer};

pub struct Plain {
    pub writer: Writer,
    pub settings: Settings,
}

impl Output for Plain {
    fn take(&mut self, rows: &Rows, _: Nanos, _: &Catalog) -> Result<()> {
        self.writer.append(rows)
    }

    fn flush(&mut self, until: Nanos, standing: &Standing) -> Result<()> {
        self.writer.set_settings(self.settings.of(standing.classes));
        self.writer.flush(until, &standing.cost)
    }

    fn finish(&mut self, end: &Cut, _: &Catalog, standing: &Standing) -> Result<()> {
        self.writer.set_settings(self.settings.of(standing.classes));
        self.writer.finish(end.ts, &standing.cost)
    }

    fn fail(&mut self, cause: &str) {
        self.writer.fail(cause);
    }

    fn discard(self: Box<Self>) {
        self.writer.discard();
    }

    fn report(&self, progress: &mut Progress) {
        progress.bytes = self.writer.bytes();
    }
}

pub struct Directory {
    pub series: Series,
    pub settings: Settings,
}

impl Output for Directory {
    fn take(&mut self, _: &Rows, _: Nanos, _: &Catalog) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self, until: Nanos, standing: &Standing) -> Result<()> {
        self.series.writer.set_settings(self.settings.of(standing.classes));
        self.series.flush(until, &standing.cost, standing.last_id)
    }

    fn finish(&mut self, end: &Cut, _: &Catalog, standing: &Standing) -> Result<()> {
        self.series.writer.set_settings(self.settings.of(standing.classes));
        self.series.finish(end.ts, &standing.cost, standing.last_id)
    }

    fn fail(&mut self, cause: &str) {
        self.series.writer.fail(cause);
    }

    fn discard(self: Box<Self>) {
        self.series.discard();
    }
}
