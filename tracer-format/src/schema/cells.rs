//! One column of many rows, in a form that is the same for every type.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Id, Kind, Name, Scalar, Shape, Syscall, syscall};

/// The values of a column, flattened.
#[derive(Debug, Default)]
pub struct Cells {
    /// For a nullable column, whether each row has a value.
    pub present: Vec<bool>,
    /// The length of each list or map. A map's keys and values alternate in `numbers`.
    pub lengths: Vec<usize>,
    /// Integers as they are, doubles as their bits, words by their index in their set, and strings
    /// by their index in [`Self::texts`].
    pub numbers: Vec<i64>,
    texts: Vec<Name>,
    indexes: FxHashMap<Name, i64>,
    text_bytes: usize,
}

impl Cells {
    /// Takes the values out, and leaves room for as many again.
    pub fn take_leaving_room(&mut self) -> Self {
        let present = self.present.len();
        let numbers = self.numbers.len();
        let present = Vec::with_capacity(present);
        let numbers = Vec::with_capacity(numbers);
        std::mem::replace(self, Self { present, numbers, ..Self::default() })
    }

    /// The distinct strings.
    pub fn texts(&self) -> &[Name] {
        &self.texts
    }

    /// Returns the index of `text` in [`Self::texts`], where it is added if it is new.
    pub fn intern(&mut self, text: &str) -> i64 {
        // With only a few strings, comparing is quicker than hashing.
        if self.texts.len() <= 4
            && let Some(index) = self.texts.iter().position(|known| **known == *text)
        {
            return index as i64;
        }
        if let Some(&index) = self.indexes.get(text) {
            return index;
        }
        let index = self.texts.len() as i64;
        let text = Name::from(text);
        self.text_bytes += text.len();
        self.indexes.insert(text.clone(), index);
        self.texts.push(text);
        index
    }

    /// Roughly the memory in use.
    pub fn bytes(&self) -> usize {
        self.present.len()
            + 8 * (self.lengths.len() + self.numbers.len())
            + 80 * self.texts.len()
            + self.text_bytes
    }

    pub fn clear(&mut self) {
        self.present.clear();
        self.lengths.clear();
        self.numbers.clear();
        self.texts.clear();
        self.indexes.clear();
        self.text_bytes = 0;
    }
}

/// Takes values out of [`Cells`], in order.
#[derive(Debug, Default)]
pub struct Cursor {
    cells: Cells,
    present: usize,
    lengths: usize,
    numbers: usize,
    /// `cells.texts` as static names, so that reading a wait allocates nothing.
    syscalls: Vec<Syscall>,
}

impl Cursor {
    /// Empties the cells, to be filled with the next rows.
    pub fn refill(&mut self) -> &mut Cells {
        (self.present, self.lengths, self.numbers) = (0, 0, 0);
        self.syscalls.clear();
        self.cells.clear();
        &mut self.cells
    }

    #[inline]
    pub(super) fn number(&mut self) -> Option<i64> {
        next(&self.cells.numbers, &mut self.numbers)
    }

    fn text(&mut self) -> Option<&Name> {
        let index = self.number()?;
        self.cells.texts.get(index as usize)
    }
}

#[inline]
fn next<T: Copy>(values: &[T], position: &mut usize) -> Option<T> {
    let value = *values.get(*position)?;
    *position += 1;
    Some(value)
}

/// A type that a column can have.
pub trait Value: Sized + 'static {
    const KIND: Kind;
    fn put(&self, cells: &mut Cells);
    fn take(cursor: &mut Cursor) -> Option<Self>;

    #[inline]
    fn put_all<'a>(values: impl Iterator<Item = &'a Self> + Clone, cells: &mut Cells) {
        values.for_each(|value| value.put(cells));
    }

    /// Calls `visit` with each id or 64-bit integer that the value holds.
    #[inline]
    fn each_integer(&self, _visit: &mut impl FnMut(i64)) {}
}

macro_rules! scalars {
    ($($type:ty: $scalar:ident, |$value:ident, $cells:pat_param| $put:expr, |$cursor:ident| $take:expr $(, $integer:ident)?;)+) => {$(
        impl Value for $type {
            const KIND: Kind = Kind::of(Scalar::$scalar);

            #[inline]
            fn put(&self, cells: &mut Cells) {
                let ($value, $cells) = (self, &mut *cells);
                let number = $put;
                cells.numbers.push(number);
            }

            #[inline]
            fn put_all<'a>(values: impl Iterator<Item = &'a Self> + Clone, cells: &mut Cells) {
                let mut numbers = std::mem::take(&mut cells.numbers);
                numbers.extend(values.map(|$value| {
                    let $cells = &mut *cells;
                    $put
                }));
                cells.numbers = numbers;
            }

            #[inline]
            fn take($cursor: &mut Cursor) -> Option<Self> {
                $take
            }

            $(#[inline]
            fn each_integer(&self, $integer: &mut impl FnMut(i64)) {
                $integer(*self);
            })?
        }
    )+};
}

scalars! {
    bool: Bool, |value, _| i64::from(*value), |cursor| Some(cursor.number()? != 0);
    i32: Int32, |value, _| i64::from(*value), |cursor| cursor.number()?.try_into().ok();
    i64: Int64, |value, _| *value, |cursor| cursor.number(), visit;
    f64: Double, |value, _| value.to_bits() as i64, |cursor| Some(f64::from_bits(cursor.number()? as u64));
    Name: Text, |value, cells| cells.intern(value), |cursor| cursor.text().cloned();
    String: Text, |value, cells| cells.intern(value), |cursor| Some(cursor.text()?.to_string());
    Syscall: Text, |value, cells| cells.intern(value), |cursor| take_syscall(cursor);
}

fn take_syscall(cursor: &mut Cursor) -> Option<Syscall> {
    if cursor.syscalls.is_empty() {
        cursor.syscalls.extend(cursor.cells.texts.iter().map(|name| syscall::intern(name)));
    }
    let index = cursor.number()?;
    cursor.syscalls.get(index as usize).cloned()
}

impl<T: Id> Value for T {
    const KIND: Kind = Kind::of(Scalar::Id(T::KEY));

    #[inline]
    fn put(&self, cells: &mut Cells) {
        cells.numbers.push(self.number());
    }

    #[inline]
    fn put_all<'a>(values: impl Iterator<Item = &'a Self> + Clone, cells: &mut Cells) {
        cells.numbers.extend(values.map(|id| id.number()));
    }

    #[inline]
    fn take(cursor: &mut Cursor) -> Option<Self> {
        cursor.number().map(T::new)
    }

    #[inline]
    fn each_integer(&self, visit: &mut impl FnMut(i64)) {
        visit(self.number());
    }
}

impl<T: Value> Value for Option<T> {
    const KIND: Kind = Kind { nullable: true, ..T::KIND };

    #[inline]
    fn put(&self, cells: &mut Cells) {
        cells.present.push(self.is_some());
        if let Some(value) = self {
            value.put(cells);
        }
    }

    #[inline]
    fn put_all<'a>(values: impl Iterator<Item = &'a Self> + Clone, cells: &mut Cells) {
        cells.present.extend(values.clone().map(Option::is_some));
        T::put_all(values.filter_map(Option::as_ref), cells);
    }

    #[inline]
    fn take(cursor: &mut Cursor) -> Option<Self> {
        if next(&cursor.cells.present, &mut cursor.present)? {
            T::take(cursor).map(Some)
        } else {
            Some(None)
        }
    }

    #[inline]
    fn each_integer(&self, visit: &mut impl FnMut(i64)) {
        self.iter().for_each(|item| item.each_integer(visit));
    }
}

impl<T: Value> Value for Vec<T> {
    const KIND: Kind = Kind { shape: Shape::List, ..T::KIND };

    fn put(&self, cells: &mut Cells) {
        cells.lengths.push(self.len());
        self.iter().for_each(|item| item.put(cells));
    }

    fn take(cursor: &mut Cursor) -> Option<Self> {
        (0..next(&cursor.cells.lengths, &mut cursor.lengths)?).map(|_| T::take(cursor)).collect()
    }

    #[inline]
    fn each_integer(&self, visit: &mut impl FnMut(i64)) {
        self.iter().for_each(|item| item.each_integer(visit));
    }
}

impl Value for BTreeMap<String, String> {
    const KIND: Kind = Kind { shape: Shape::Map, ..String::KIND };

    fn put(&self, cells: &mut Cells) {
        cells.lengths.push(self.len());
        for (key, value) in self {
            key.put(cells);
            value.put(cells);
        }
    }

    fn take(cursor: &mut Cursor) -> Option<Self> {
        let length = next(&cursor.cells.lengths, &mut cursor.lengths)?;
        (0..length).map(|_| Some((String::take(cursor)?, String::take(cursor)?))).collect()
    }
}
