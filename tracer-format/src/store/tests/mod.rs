//! Tests that write traces and read them back, with this crate and with other programs. This file
//! holds the helpers that they share.

mod agreement;
mod async_waits;
mod compact;
mod damage;
mod damaged_parts;
mod destination;
mod duckdb_oracle;
mod engines;
mod history;
mod recipes;
mod restart;
mod series;
mod unfinished;
mod writing;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use proptest::prelude::{Rng, RngExt};
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;
use crate::fixtures::me;
use crate::schema::{self, *};

type Trace = super::Trace;

/// Returns whether `TRACER_TEST_FULL=1` asks for the wide form of each test.
fn is_full_run() -> bool {
    std::env::var_os("TRACER_TEST_FULL").is_some_and(|value| value == "1")
}

/// Drops from `sql` the views that answer questions, and those of the tables that are not `needed`.
/// Defining a view takes DuckDB longer than a test's query does. A full run keeps them all.
fn only_table_views(sql: &str, needed: &[&str]) -> String {
    if is_full_run() {
        return sql.into();
    }
    let unneeded = TABLES.iter().filter(|table| !needed.contains(&table.name));
    let unneeded = Vec::from_iter(unneeded.map(|table| format!(" VIEW {} AS", table.name)));
    let sql = sql.replace(views::QUESTIONS, "");
    let kept = sql.split("\n\n").filter(|text| !unneeded.iter().any(|view| text.contains(view)));
    Vec::from_iter(kept).join("\n\n") + "\n"
}

fn seeded(seed: u8) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32])
}

fn header() -> schema::Trace {
    schema::Trace {
        ts: 1000,
        recording_id: "r".into(),
        host: "h".into(),
        boot_id: None,
        kernel: "6.1".into(),
        arch: "x86_64".into(),
        cpus: 2,
        labels: BTreeMap::from([("a".into(), "b".into()), ("b".into(), String::new())]),
        tracer_version: "0".into(),
    }
}

fn create(path: &Path) -> Writer {
    Writer::create(Destination::check(path, false, me()).unwrap(), header(), Description::default())
        .unwrap()
}

/// Writes a complete trace, with a flush after each of `batches`.
fn record(path: &Path, batches: &[Rows]) {
    let mut writer = create(path);
    for batch in batches {
        writer.append(batch).unwrap();
        writer.flush(2000, &Cost::default()).unwrap();
    }
    writer.finish(3000, &Cost::default()).unwrap();
}

fn read<T: Table>(trace: &Trace) -> Result<Vec<T>> {
    trace.rows(None).collect()
}

/// Returns every file below `path`, sorted.
fn files(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    found.sort();
    found
}

fn cause<T>(result: Result<T>) -> String {
    format!("{:#}", result.err().expect("an error"))
}

/// Returns random rows of any table. Each column draws its own share of NULLs and its own spread of
/// values.
fn arbitrary<T: Table>(rng: &mut TestRng, rows: usize) -> Vec<T> {
    let column = |info: &ColumnInfo| {
        let mut cursor = Cursor::default();
        let cells = cursor.refill();
        let (nulls, shift) =
            (rng.random_range(0..4), [0, 13, 40, 54, 62, 63][rng.random_range(0..6)]);
        for _ in 0..rows {
            cells.present.push(!info.kind.nullable || rng.random_range(0..3) >= nulls);
            let length = if info.kind.shape == Shape::One { 1 } else { rng.random_range(0..4) };
            cells.lengths.push(length);
            for _ in 0..length {
                let number = rng.next_u64() as i64 >> shift;
                let number = match info.kind.scalar {
                    Scalar::Bool => number & 1,
                    Scalar::Int32 => i64::from(number as i32),
                    Scalar::Int64 | Scalar::Id(_) => number,
                    Scalar::Double => (f64::from(number as i16) / 4.0).to_bits() as i64,
                    Scalar::Text if number == 0 => cells.intern("read"),
                    Scalar::Text => cells.intern(&format!("é\n'\"{number}")),
                    Scalar::Word(set) => number.rem_euclid(set.words.len() as i64),
                };
                cells.numbers.push(number);
            }
        }
        cursor
    };
    let mut columns: Vec<_> = T::INFO.columns.iter().map(column).collect();
    (0..rows).map(|_| T::join(&mut columns).unwrap()).collect()
}

struct Arbitrary<'a>(&'a mut TestRng, usize);

impl RowSource for Arbitrary<'_> {
    fn read_rows<T: Table>(&mut self) -> Result<Vec<T>> {
        let is_header = T::INFO.name == schema::Trace::INFO.name;
        Ok(if is_header { Vec::new() } else { arbitrary(self.0, self.1) })
    }
}

/// Returns that many random rows of every table but `traces`.
fn arbitrary_rows(rng: &mut TestRng, rows: usize) -> Rows {
    Rows::from_row_source(&mut Arbitrary(rng, rows)).unwrap()
}

impl RowSource for Trace {
    fn read_rows<T: Table>(&mut self) -> Result<Vec<T>> {
        read(self)
    }
}

/// Reads every table but `traces`, as text to compare.
fn read_all(path: &Path) -> Result<String> {
    let mut trace = Trace::open(Some(path))?;
    assert_eq!(trace.header(), &header());
    Ok(format!("{:?}", Rows { traces: Vec::new(), ..Rows::from_row_source(&mut trace)? }))
}

fn joined(batches: &[Rows]) -> String {
    let mut all = Rows::default();
    batches.iter().for_each(|rows| all.append(rows.clone()));
    format!("{:?}", Rows { traces: Vec::new(), ..all })
}

fn run(ts: Nanos, dur: Nanos) -> Run {
    Run { dur, ..crate::fixtures::run(1, 0, ts, ts, State::Sleeping) }
}
