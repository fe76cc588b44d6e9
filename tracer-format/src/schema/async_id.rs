//! The id of a goroutine or of another async task.

use super::{Cells, Cursor, Kind, MAX_EXACT, Scalar, Value};

/// A task of one process image. It is computed and has no table, so it costs the recorder no memory.
/// In decimal, its last eleven digits are the runtime's own number for the task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AsyncId(pub i64);

const NUMBERS: u64 = 100_000_000_000;

impl AsyncId {
    /// The highest serial number of an image. The lowest is 1.
    pub const MAX_IMAGE: u32 = (MAX_EXACT / NUMBERS - 1) as u32;

    pub fn new(image: u32, number: u64) -> Self {
        Self((u64::from(image) * NUMBERS + number % NUMBERS) as i64)
    }

    /// Returns the serial number of the process image.
    pub fn image(self) -> i64 {
        self.0 / NUMBERS as i64
    }

    /// Returns the runtime's own number, such as the one in a dump of goroutines.
    pub fn number(self) -> i64 {
        self.0 % NUMBERS as i64
    }
}

impl Value for AsyncId {
    const KIND: Kind = Kind::of(Scalar::Int64);

    #[inline]
    fn put(&self, cells: &mut Cells) {
        cells.numbers.push(self.0);
    }

    #[inline]
    fn take(cursor: &mut Cursor) -> Option<Self> {
        cursor.number().map(Self)
    }
}
