//! The tables that only parts and unfinished traces have. Each has the columns of another.

use std::ops::Range;

use super::{Call, Cells, Cursor, Nanos, Table, TableInfo, Wait};

macro_rules! like {
    ($($(#[doc = $doc:literal])+ $table:ident: $Row:ident($Like:ident), $classes:expr;)+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Debug, PartialEq)]
        pub struct $Row(pub $Like);

        impl Table for $Row {
            const INFO: &'static TableInfo = &TableInfo { name: stringify!($table), classes: $classes, ..*$Like::INFO };

            fn split(rows: &[Self], columns: &mut [Cells]) {
                rows.iter().for_each(|row| $Like::split(std::slice::from_ref(&row.0), columns));
            }

            fn join(columns: &mut [Cursor]) -> Option<Self> {
                $Like::join(columns).map(Self)
            }

            fn each_integer(&self, visit: impl FnMut(usize, i64)) {
                self.0.each_integer(visit);
            }

            fn clip(self, time: &Range<Nanos>) -> Option<Self> {
                self.0.clip(time).map(Self)
            }
        }
    )+};
}

like! {
    /// A wait that an edge of its part cuts, from its real beginning. Reading the parts as one trace
    /// takes these in place of the pieces in `waits`.
    /// No class needs these rows, since their pieces in `waits` stand in for them.
    whole_waits: WholeWait(Wait), &[];

    /// A wait as the first flush found it that it was open at. The row comes again once it is not.
    open_waits: OpenWait(Wait), Wait::INFO.classes;

    /// The same for a call.
    open_calls: OpenCall(Call), Call::INFO.classes;
}
