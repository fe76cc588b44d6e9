//! The macros that tables, ids and sets of words are declared with.

macro_rules! tables {
    ($(
        $(#[doc = $doc:literal])+
        $table:ident: $Row:ident {
            $($(#[doc = $column_doc:literal])+ $column:ident: $type:ty,)+
        }
    )+) => {
        $(
            $(#[doc = $doc])+
            #[derive(Clone, Debug, PartialEq)]
            pub struct $Row {
                $($(#[doc = $column_doc])+ pub $column: $type,)+
            }
        )+

        /// Finished rows on their way to the store.
        #[derive(Clone, Debug, Default)]
        pub struct Rows {
            $(pub $table: Vec<$Row>,)+
        }
    };
}

macro_rules! ids {
    ($($(#[doc = $doc:literal])+ $Id:ident;)+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $Id(pub i64);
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
        }

        impl $Set {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$Word => $text,)+
                }
            }
        }
    )+};
}

pub(super) use {ids, tables, words};
