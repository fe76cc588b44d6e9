//! The table that only parts have.

use super::{Cells, Cursor, Table, TableInfo, Wait};

/// A wait that an edge of its part cuts, from its real beginning. Reading the parts as one trace
/// takes these in place of the pieces in `waits`.
#[derive(Clone, Debug, PartialEq)]
pub struct WholeWait(pub Wait);

impl Table for WholeWait {
    const INFO: &'static TableInfo =
        &TableInfo { name: "whole_waits", doc: Wait::INFO.doc, columns: Wait::INFO.columns };

    fn split(rows: &[Self], columns: &mut [Cells]) {
        rows.iter().for_each(|row| Wait::split(std::slice::from_ref(&row.0), columns));
    }

    fn join(columns: &mut [Cursor]) -> Option<Self> {
        Wait::join(columns).map(Self)
    }
}
