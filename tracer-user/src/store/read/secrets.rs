//! Masks, as they are read, the arguments of a trace that does not say how it kept them.

use std::any::Any;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Files;
use super::rows::RowReader;
use crate::mask::{self, Argv};
use crate::schema::{Exec, Table};

const MODE: &str = "argv_mode";

/// Returns what the settings said. If that is nothing, they now describe the trace as it is read.
pub fn mask_settings(settings: &mut Value) -> Option<Argv> {
    let stored = Argv::deserialize(&settings[MODE]).ok();
    if stored.is_none() && settings.is_object() {
        if let Ok(mut command) = Vec::<String>::deserialize(&settings["command"]) {
            mask::arguments(&mut command, false);
            settings["command"] = command.into();
        }
        settings[MODE] = json!(if settings["argv"] == false { Argv::None } else { Argv::Masked });
    }
    stored
}

/// A copy of several parts must not claim to be masked if one of them is not.
pub fn join_settings(settings: &mut Value, parts: &[Files]) {
    if settings.is_object() && parts.iter().any(|part| part.argv == Some(Argv::Full)) {
        settings[MODE] = json!(Argv::Full);
    }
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
