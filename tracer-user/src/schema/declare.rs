//! The macros that tables, ids and sets of words are declared with.

macro_rules! tables {
    ($(
        $(#[doc = $doc:literal])+
        $table:ident: $Row:ident {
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
                    columns: &[$($crate::schema::ColumnInfo {
                        name: stringify!($column),
                        doc: concat!($($column_doc),+).trim_ascii(),
                        kind: <$type as $crate::schema::Value>::KIND,
                        pattern: $crate::schema::declare::pattern!($($pattern)?),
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
            }
        )+

        /// Every table, in the order declared.
        pub const TABLES: &[&$crate::schema::TableInfo] = &[$(<$Row as $crate::schema::Table>::INFO,)+];

        /// Finished rows on their way to the store.
        #[derive(Clone, Debug, Default)]
        pub struct Rows {
            $(pub $table: Vec<$Row>,)+
        }

        impl Rows {
            /// Shows every table to `sink`, even one without rows.
            pub fn show_to(&self, sink: &mut impl $crate::schema::Sink) -> anyhow::Result<()> {
                $(sink.accept(&self.$table)?;)+
                Ok(())
            }

            /// Asks for the tables in the order in which [`Self::show_to`] shows them.
            pub fn supplied_by(supply: &mut impl $crate::schema::Supply) -> anyhow::Result<Self> {
                Ok(Self { $($table: supply.supply()?,)+ })
            }

            pub fn of<T: $crate::schema::Table>(&self) -> &[T] {
                let tables = [$(&self.$table as &dyn std::any::Any),+];
                tables.into_iter().find_map(|rows| rows.downcast_ref::<Vec<T>>()).map_or(&[], Vec::as_slice)
            }

            /// Of all tables together.
            pub fn count(&self) -> usize {
                [$(self.$table.len()),+].into_iter().sum()
            }

            pub fn append(&mut self, mut more: Self) {
                $(self.$table.append(&mut more.$table);)+
            }

            /// The vectors keep their capacity.
            pub fn clear(&mut self) {
                $(self.$table.clear();)+
            }
        }
    };
}

macro_rules! pattern {
    () => {
        $crate::schema::Pattern::Repeating
    };
    ($pattern:ident) => {
        $crate::schema::Pattern::$pattern
    };
}

macro_rules! ids {
    ($($(#[doc = $doc:literal])+ $Id:ident in $table:ident;)+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $Id(pub i64);

        impl $crate::schema::Value for $Id {
            const KIND: $crate::schema::Kind = $crate::schema::Kind::of($crate::schema::Scalar::Id(stringify!($table)));

            #[inline]
            fn put(&self, cells: &mut $crate::schema::Cells) {
                cells.numbers.push(self.0);
            }

            #[inline]
            fn put_all<'a>(values: impl Iterator<Item = &'a Self> + Clone, cells: &mut $crate::schema::Cells) {
                cells.numbers.extend(values.map(|value| value.0));
            }

            #[inline]
            fn take(cursor: &mut $crate::schema::Cursor) -> Option<Self> {
                cursor.number().map(Self)
            }
        }
    )+};
}

macro_rules! words {
    ($(
        $(#[doc = $doc:literal])+
        $Set:ident { $($(#[doc = $word_doc:literal])+ $Word:ident = $text:literal,)+ }
    )+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $Set {
            $($(#[doc = $word_doc])+ $Word,)+
            /// A word from a later version. The recorder never writes it.
            Unrecognized,
        }

        impl $Set {
            #[allow(dead_code, reason = "not every set of words is typed")]
            pub const ALL: &[Self] = &[$(Self::$Word),+];

            #[allow(dead_code, reason = "not every set of words is printed")]
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$Word => $text,)+
                    Self::Unrecognized => $crate::schema::UNRECOGNIZED,
                }
            }
        }

        impl $crate::schema::Value for $Set {
            const KIND: $crate::schema::Kind = $crate::schema::Kind::of($crate::schema::Scalar::Word(&$crate::schema::WordSet {
                name: stringify!($Set),
                doc: concat!($($doc),+).trim_ascii(),
                words: &[$(($text, concat!($($word_doc),+).trim_ascii()),)+],
            }));

            #[inline]
            fn put(&self, cells: &mut $crate::schema::Cells) {
                cells.numbers.push(*self as i64);
            }

            #[inline]
            fn put_all<'a>(values: impl Iterator<Item = &'a Self> + Clone, cells: &mut $crate::schema::Cells) {
                cells.numbers.extend(values.map(|value| *value as i64));
            }

            #[inline]
            fn take(cursor: &mut $crate::schema::Cursor) -> Option<Self> {
                let word = Self::ALL.get(cursor.number()? as usize).copied();
                Some(word.unwrap_or(Self::Unrecognized))
            }
        }
    )+};
}

pub(super) use {ids, pattern, tables, words};
