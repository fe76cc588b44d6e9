//! Iterators over the rows of a table whose type is a generic parameter.

use std::any::Any;

use anyhow::Result;

use super::rows::RowReader;
use crate::schema::Table;

/// A boxed iterator over the rows of one table.
pub(crate) type Boxed<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

/// The rows of any table. The `Direct` case saves a plain trace a dynamic call for each row.
pub(crate) enum AnyRows<'a, T> {
    Direct(RowReader<'a, T>),
    Other(Boxed<'a, T>),
}

impl<T: Table> Iterator for AnyRows<'_, T> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Result<T>> {
        match self {
            Self::Direct(rows) => rows.next(),
            Self::Other(rows) => rows.next(),
        }
    }
}

/// Converts rows of the concrete type `U` to the generic type `T`. The caller has checked, by the
/// table's name, that the two are the same type.
pub(crate) fn cast<'a, T: Table, U: Table>(
    rows: impl Iterator<Item = Result<U>> + 'a,
) -> Boxed<'a, T> {
    Box::new(rows.filter_map(|row| {
        row.map(|row| (&mut Some(row) as &mut dyn Any).downcast_mut::<Option<T>>()?.take())
            .transpose()
    }))
}
