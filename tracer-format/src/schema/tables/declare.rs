//! The macro that tables are declared with.

/// Declares each table's row type, and `Rows`, which holds rows of them all.
///
/// ```text
/// /// What a row is.
/// table: Row, class(CLASS, ...), time(RULE), lost(FUNCTION) {
///     /// What the column holds.
///     column: Type = Pattern,
/// }
/// ```
///
/// - `class` names the classes whose answers need the table. The first is the class of its rows.
/// - `time` is a [`TimeRule`](crate::schema::TimeRule) in lower case. `stretch`, `whole` and `dictionary`
///   can be followed by `by FUNCTION`, which then takes the place of [`Table::clip`](crate::schema::Table::clip).
/// - `lost` is optional, and takes the place of [`Table::as_loss`](crate::schema::Table::as_loss).
/// - A column whose type is an id is a foreign key, unless it is the column that defines that id.
macro_rules! tables {
    ($(
        $(#[doc = $doc:literal])+
        $table:ident: $Row:ident, class($($class:ident),*), time($rule:ident $(by $clip:path)?)
        $(, lost($as_loss:path))? {
            $($(#[doc = $column_doc:literal])+ $column:ident: $type:ty $(= $pattern:ident)?,)+
        }
    )+) => {
        $(
            $(#[doc = $doc])+
            #[derive(Clone, Debug, PartialEq)]
            pub struct $Row {
                $($(#[doc = $column_doc])+ pub $column: $type,)+
            }

            impl $crate::schema::Table for $Row {
                const INFO: &'static $crate::schema::TableInfo = &$crate::schema::TableInfo {
                    name: stringify!($table),
                    doc: concat!($($doc),+).trim_ascii(),
                    classes: declare::classes!($($class),*),
                    time: declare::time_rule!($rule),
                    columns: &[$($crate::schema::ColumnInfo {
                        name: stringify!($column),
                        doc: concat!($($column_doc),+).trim_ascii(),
                        kind: <$type as $crate::schema::Value>::KIND,
                        pattern: declare::pattern!($($pattern)?),
                    },)+],
                };

                fn split(rows: &[Self], columns: &mut [$crate::schema::Cells]) {
                    if let [$($column),+] = columns {
                        $($crate::schema::Value::put_all(rows.iter().map(|row| &row.$column), $column);)+
                    }
                }

                #[inline]
                fn join(columns: &mut [$crate::schema::Cursor]) -> Option<Self> {
                    let [$($column),+] = columns else { return None };
                    Some(Self { $($column: $crate::schema::Value::take($column)?,)+ })
                }

                #[inline]
                fn each_integer(&self, mut visit: impl FnMut(usize, i64)) {
                    let mut columns = 0;
                    $(
                        columns += 1;
                        $crate::schema::Value::each_integer(&self.$column, &mut |it| visit(columns - 1, it));
                    )+
                }

                #[inline]
                fn clip(self, time: &std::ops::Range<$crate::schema::Nanos>) -> Option<Self> {
                    declare::clip!(self, time, $rule $($clip)?)
                }

                $(fn as_loss(&self) -> Option<($crate::schema::Class, u64)> {
                    Some($as_loss(self))
                })?
            }
        )+

        /// Every table, in the order declared.
        pub const TABLES: &[&$crate::schema::TableInfo] = &[$(<$Row as $crate::schema::Table>::INFO,)+];

        /// Some rows of each table.
        #[derive(Clone, Debug, Default)]
        pub struct Rows {
            $(pub $table: Vec<$Row>,)+
        }

        impl Rows {
            /// Passes every table to `sink`, even one without rows.
            pub fn write_to(&self, sink: &mut impl $crate::schema::Sink) -> anyhow::Result<()> {
                $(sink.accept(&self.$table)?;)+
                Ok(())
            }

            /// Asks for the tables in the order in which [`Self::write_to`] passes them.
            pub fn from_row_source(read_rows: &mut impl $crate::schema::RowSource) -> anyhow::Result<Self> {
                Ok(Self { $($table: read_rows.read_rows()?,)+ })
            }

            /// A copy of the tables that are `wanted`. The others are empty.
            pub fn only(&self, wanted: impl Fn(&$crate::schema::TableInfo) -> bool) -> Self {
                let mut copy = Self::default();
                $(if wanted(<$Row as $crate::schema::Table>::INFO) {
                    copy.$table.clone_from(&self.$table);
                })+
                copy
            }

            pub fn append(&mut self, mut more: Self) {
                $(self.$table.append(&mut more.$table);)+
            }

            pub(super) fn tables(&self) -> [&dyn $crate::schema::any_table::AnyTable; TABLES.len()] {
                [$(&self.$table),+]
            }

            pub(super) fn tables_mut(&mut self) -> [&mut dyn $crate::schema::any_table::AnyTable; TABLES.len()] {
                [$(&mut self.$table),+]
            }
        }
    };
}

macro_rules! classes {
    (all) => { $crate::schema::Class::ALL };
    ($($class:ident),*) => { &[$($crate::schema::Class::$class),*] };
}

macro_rules! time_rule {
    (instant) => {
        $crate::schema::TimeRule::Instant
    };
    (stretch) => {
        $crate::schema::TimeRule::Stretch
    };
    (whole) => {
        $crate::schema::TimeRule::Whole
    };
    (since) => {
        $crate::schema::TimeRule::Since
    };
    (dictionary) => {
        $crate::schema::TimeRule::Dictionary
    };
}

macro_rules! clip {
    ($row:ident, $time:ident, $rule:ident $clip:path) => {
        $clip($row, $time)
    };
    ($row:ident, $time:ident, instant) => {
        ($time.start..=$time.end).contains(&$row.ts).then_some($row)
    };
    ($row:ident, $time:ident, stretch) => {
        $crate::schema::info::inside($row.ts, $row.dur, $time).map(|(ts, dur)| Self {
            ts,
            dur,
            ..$row
        })
    };
    ($row:ident, $time:ident, since) => {
        ($row.ts <= $time.end).then_some($row)
    };
    ($row:ident, $time:ident, $timeless:ident) => {{
        let _ = $time;
        Some($row)
    }};
}

macro_rules! pattern {
    () => {
        $crate::schema::Pattern::Repeating
    };
    ($pattern:ident) => {
        $crate::schema::Pattern::$pattern
    };
}

pub(super) use {classes, clip, pattern, tables, time_rule};
