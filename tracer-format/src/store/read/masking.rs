//! Masks secrets at read time, in a trace whose manifest does not say how arguments were stored.

use std::any::Any;

use crate::mask::{self, Argv};
use crate::schema::{Exec, Table};
use crate::store::settings::Settings;

/// Returns how arguments are stored in the files. If the settings do not say, it changes them to
/// describe the masked trace that the reader returns.
pub(crate) fn mask_settings(settings: &mut Settings) -> Option<Argv> {
    let stored = settings.argv_mode;
    if stored.is_none() {
        mask::arguments(&mut settings.command, false);
        settings.argv_mode =
            Some(if settings.argv == Some(false) { Argv::None } else { Argv::Masked });
    }
    stored
}

/// Masks the arguments in a row of `execs`, and leaves other rows alone. Returns whether the row
/// changed.
#[inline]
pub(crate) fn mask_row<T: Table>(row: &mut T) -> bool {
    match (row as &mut dyn Any).downcast_mut() {
        Some(Exec { argv: Some(argv), truncated, .. }) => mask::arguments(argv, *truncated),
        _ => false,
    }
}
