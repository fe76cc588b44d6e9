//! The hook through which a copy of a trace is changed as it is written, as `redact` does.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::schema::Table;
use crate::store::manifest::Manifest;

/// An editor is given a trace's manifest first, and then its rows in batches.
pub trait Edit {
    fn manifest(&mut self, _: &mut Value) {}

    fn rows<T: Table>(&mut self, rows: Vec<T>) -> Result<Vec<T>> {
        Ok(rows)
    }
}

/// This editor changes nothing.
impl Edit for () {}

pub(crate) fn edited(manifest: &Manifest, edit: &mut impl Edit) -> Result<Manifest> {
    let mut json = serde_json::to_value(manifest)?;
    edit.manifest(&mut json);
    serde_json::from_value(json).context("cannot edit the manifest; this is a bug")
}
