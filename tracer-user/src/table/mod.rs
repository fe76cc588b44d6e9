//! Rows, described once and printed as a table for people or as JSON or CSV for programs.

mod html;
mod json;
mod machine;
mod structured;
mod terminal;

pub use self::json::{json, json_row, write_json_document, write_json_rows};
pub use self::machine::Stream;
pub use self::structured::{Format, RowWriter, write_rows, write_rows_like};
use tracer_format::schema::Nanos;

pub enum Cell {
    Null,
    Bool(bool),
    /// An id or other number that is not a quantity.
    Int(i64),
    Count(u64),
    Dur(Nanos),
    Size(u64),
    /// A part and its whole.
    Share(i64, i64),
    Ratio(f64),
    Text(String),
    /// A function's name, which people see without its signature if it would not fit.
    Function(String),
    List(Vec<String>),
    Object(serde_json::Map<String, serde_json::Value>),
    Array(Vec<serde_json::Value>),
    /// Text that lines up with numbers.
    Figure(String),
}

impl Cell {
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(text.as_ref().to_owned())
    }

    pub fn function(name: impl AsRef<str>) -> Self {
        Self::Function(name.as_ref().to_owned())
    }

    pub fn int(number: impl Into<i64>) -> Self {
        Self::Int(number.into())
    }
}

impl From<Option<Self>> for Cell {
    fn from(cell: Option<Self>) -> Self {
        cell.unwrap_or(Self::Null)
    }
}

struct Column<'a> {
    /// Its name in JSON and CSV, which is a promise to scripts.
    key: Option<&'static str>,
    heading: Option<String>,
    sparse: bool,
    uncut: bool,
    cell: Box<dyn Fn(usize) -> Cell + 'a>,
}

/// Cells are made as they are printed, so a long table costs no more than its rows.
pub struct Table<'a> {
    columns: Vec<Column<'a>>,
    /// Each row's place in the queue for being shown.
    ranks: Vec<usize>,
    limit: usize,
}

impl<'a> Table<'a> {
    pub fn of<R>(rows: &'a [R]) -> Builder<'a, R> {
        let ranks = (0..rows.len()).collect();
        Builder { rows, table: Self { columns: Vec::new(), ranks, limit: usize::MAX } }
    }

    /// For rows that are not in order of importance: a limit keeps those ranked below it.
    pub fn ranked(self, ranks: Vec<usize>) -> Self {
        Self { ranks, ..self }
    }

    pub fn limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// How many rows there are, shown or not.
    pub fn rows(&self) -> usize {
        self.ranks.len()
    }

    pub fn shown(&self) -> impl Iterator<Item = usize> {
        (0..self.rows()).filter(|&row| self.ranks[row] < self.limit)
    }

    /// Adds to the first heading.
    pub fn subtitle(&mut self, text: &str) {
        if let Some(heading) = self.columns.iter_mut().find_map(|column| column.heading.as_mut()) {
            heading.push_str(text);
        }
    }
}

pub struct Builder<'a, R> {
    rows: &'a [R],
    table: Table<'a>,
}

impl<'a, R> Builder<'a, R> {
    /// A column in every format.
    pub fn both<C: Into<Cell>>(
        self,
        key: &'static str,
        heading: &str,
        cell: impl Fn(&'a R) -> C + 'a,
    ) -> Self {
        self.column(Some(key), Some(heading), cell)
    }

    /// A column for programs only.
    pub fn data<C: Into<Cell>>(self, key: &'static str, cell: impl Fn(&'a R) -> C + 'a) -> Self {
        self.column(Some(key), None, cell)
    }

    /// A column for people only.
    pub fn show<C: Into<Cell>>(self, heading: &str, cell: impl Fn(&'a R) -> C + 'a) -> Self {
        self.column(None, Some(heading), cell)
    }

    /// People see the last column only if some row has more than NULL or 0 in it.
    pub fn sparse(mut self) -> Self {
        self.table.columns.last_mut().into_iter().for_each(|column| column.sparse = true);
        self
    }

    /// The last column is never cut, since people copy from it.
    pub fn uncut(mut self) -> Self {
        self.table.columns.last_mut().into_iter().for_each(|column| column.uncut = true);
        self
    }

    /// People see only the columns added after this.
    pub fn hidden(mut self) -> Self {
        self.table.columns.iter_mut().for_each(|column| column.heading = None);
        self
    }

    /// People see none of the columns that `add` adds.
    pub fn for_programs(self, add: impl FnOnce(Self) -> Self) -> Self {
        let before = self.table.columns.len();
        let mut this = add(self);
        this.table.columns[before..].iter_mut().for_each(|column| column.heading = None);
        this
    }

    pub fn done(self) -> Table<'a> {
        self.table
    }

    fn column<C: Into<Cell>>(
        mut self,
        key: Option<&'static str>,
        heading: Option<&str>,
        cell: impl Fn(&'a R) -> C + 'a,
    ) -> Self {
        let rows = self.rows;
        let cell = Box::new(move |row: usize| cell(&rows[row]).into());
        self.table.columns.push(Column {
            key,
            heading: heading.map(Into::into),
            sparse: false,
            uncut: false,
            cell,
        });
        self
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};

    use super::*;

    const NAMES: [(&str, Option<Nanos>); 3] =
        [("=1+1", Some(1_500_001)), ("a,\"b\"\n\x1b[0m\u{202e}", None), ("名前", Some(0))];

    fn printed(write: impl Fn(&Table, &mut dyn Write) -> io::Result<()>) -> String {
        let table = (Table::of(&NAMES).both("name", "NAME", |row| Cell::text(row.0)))
            .both("dur", "TIME", |row| row.1.map(Cell::Dur))
            .both("lost", "LOST", |_| Cell::Count(0))
            .sparse();
        let mut out = Vec::new();
        write(&table.done(), &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_table_is_inert_aligned_and_cut_to_its_width() {
        assert_eq!(
            printed(|table, out| table.write_text(out, 0, 24)),
            concat!(
                "NAME                TIME\n",
                "=1+1              1.50ms\n",
                "a,\"b\"\\n\\x1b[0m\\…       -\n",
                "名前                   0\n",
            )
        );
    }

    #[test]
    fn rows_fit_a_log_and_a_long_function_loses_its_signature_first() {
        let long = format!("void app::draw<{}>(int)", "std::pair<int, int>, ".repeat(30));
        let rows = [long.as_str(), "app::fit(int)"];
        let table = Table::of(&rows).show("FUNCTION", Cell::function).show("TEXT", Cell::text);
        let mut out = Vec::new();
        table.done().write_text(&mut out, 0, usize::MAX).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert_eq!(text.lines().map(|line| line.chars().count()).max(), Some(200));
        let firsts = Vec::from_iter(text.lines().filter_map(|line| line.split(' ').next()));
        assert_eq!(firsts, ["FUNCTION", "app::draw", "app::fit(int)"]);
    }

    #[test]
    fn json_is_exact_and_inert() {
        let text = printed(|table, out| table.write_json(out));
        assert!(!text.contains(['\x1b', '\u{202e}']));
        let rows =
            NAMES.map(|(name, dur)| serde_json::json!({"name": name, "dur": dur, "lost": 0}));
        assert_eq!(serde_json::from_str::<Vec<serde_json::Value>>(&text).unwrap(), rows);
    }

    #[test]
    fn csv_is_quoted_and_holds_no_formula() {
        assert_eq!(
            printed(|table, out| table.write_csv(out)),
            "name,dur,lost\n'=1+1,1500001,0\n\"a,\"\"b\"\"\n\\x1b[0m\\u{202e}\",,0\n名前,0,0\n"
        );
    }
}
