//! The macros that ids and sets of words are declared with.

/// Each line names the column that defines the id, and adds `shared` if many rows there have the same one.
macro_rules! ids {
    ($($(#[doc = $doc:literal])+ $Id:ident in $table:ident.$column:ident $(, $shared:ident)?;)+) => {
        /// A kind of id.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Key { $($Id,)+ }

        impl Key {
            pub const ALL: &[Self] = &[$(Self::$Id),+];

            /// The table and the column that define ids of this kind.
            pub fn home(self) -> (&'static str, &'static str) {
                match self { $(Self::$Id => (stringify!($table), stringify!($column)),)+ }
            }

            /// Whether only one row may define each id.
            pub fn is_unique(self) -> bool {
                match self { $(Self::$Id => stringify!($($shared)?).is_empty(),)+ }
            }
        }
    $(
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $Id(pub i64);

        impl $crate::schema::Value for $Id {
            const KIND: $crate::schema::Kind = $crate::schema::Kind::of($crate::schema::Scalar::Id(Key::$Id));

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

            #[inline]
            fn each_integer(&self, visit: &mut impl FnMut(i64)) {
                visit(self.0);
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
            pub const ALL: &[Self] = &[$(Self::$Word),+];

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

pub(super) use {ids, words};
