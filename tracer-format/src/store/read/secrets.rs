//! Masks, as they are read, the arguments of a trace that does not say how it kept them.

use std::any::Any;

use anyhow::Result;

use super::Files;
use super::rows::RowReader;
use crate::mask::{self, Argv};
use crate::schema::{Exec, Table};
use crate::store::settings::Settings;

/// Returns how the files keep arguments. If the settings did not say, they are changed to describe
/// the trace as it is read.
pub fn mask_settings(settings: &mut Settings) -> Option<Argv> {
    let stored = settings.argv_mode;
    if stored.is_none() {
        mask::arguments(&mut settings.command, false);
        settings.argv_mode =
            Some(if settings.argv == Some(false) { Argv::None } else { Argv::Masked });
    }
    stored
}

/// Says whether that changed it.
#[inline]
pub fn mask_row<T: Table>(row: &mut T) -> bool {
    match (row as &mut dyn Any).downcast_mut() {
        Some(Exec { argv: Some(argv), truncated, .. }) => mask::arguments(argv, *truncated),
        _ => false,
    }
}

impl Files {
    /// Whether another program would find secrets in its files that are masked here.
    pub fn hides_secrets(&self) -> Result<bool> {
        let listing = self.tables.get(Exec::INFO.name).filter(|_| self.argv.is_none());
        for exec in RowReader::<Exec>::new(listing, None) {
            if mask_row(&mut exec?) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
