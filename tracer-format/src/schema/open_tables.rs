//! The tables that only parts and unfinished traces have. Each has the columns of another.

use std::ops::Range;

use super::{AsyncWait, Call, Cells, Cursor, Nanos, Request, Table, TableInfo, Wait};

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
    /// The whole of a wait that crosses an edge of its part. A reader of several parts takes it in
    /// place of its pieces in `waits`. If it is lost the pieces remain, so no class needs it.
    whole_waits: WholeWait(Wait), &[];

    /// A wait that was open at a flush. Its row is written at the first such flush, and again at
    /// the first flush after its end.
    open_waits: OpenWait(Wait), Wait::INFO.classes;

    /// A call that was open at a flush, written as an open wait is.
    open_calls: OpenCall(Call), Call::INFO.classes;

    /// A request that was open at a flush, written as an open wait is.
    open_requests: OpenRequest(Request), Request::INFO.classes;

    /// An async task's wait that was open at a flush, written as a thread's is. The name does not
    /// begin with `open_`, so that a pattern of paths can tell it from the tables of threads' waits.
    async_open_waits: AsyncOpenWait(AsyncWait), AsyncWait::INFO.classes;
}
