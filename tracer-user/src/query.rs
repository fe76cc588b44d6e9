//! `tracer query` runs SQL over a trace with the `duckdb` program, and prints its rows with control
//! characters escaped.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, Write};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, bail};
use unicode_width::UnicodeWidthStr;

use super::select::{SelectArgs, why_empty};
use super::table::Format;
use super::{output, warnings};
use tracer_analysis::Selection;
use tracer_format::schema::Class;
use tracer_format::store::{narrowing, views_of};
use tracer_format::text::{escape_controls, escape_csv_cell, escape_json_controls, escape_lines};

/// DuckDB is told to print NULL as this string, which a trace is very unlikely to hold.
const NULL: &str = "\u{10fffd}null";
/// The widths of the columns are measured on this many rows. The rest are printed as they arrive.
const MEASURED_ROWS: usize = 1000;
const MAX_PADDING: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The SQL, such as 'FROM cpu_by_process LIMIT 10'; 'SHOW TABLES' lists the views
    #[arg(allow_hyphen_values = true)]
    sql: String,
    #[command(flatten)]
    select: SelectArgs,
    /// How to print the rows; json takes a single SELECT
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let selection = args.select.open()?;
    let trace = &selection.trace;
    let mut duckdb = Command::new("duckdb");
    // A ~/.duckdbrc could change the output that is parsed here.
    duckdb.args(["-init", "/dev/null", "-batch", "-bail"]);
    // DuckDB's own tables fail on some control characters, and its JSON mode quotes sums.
    let sql = if args.format == Format::Json {
        duckdb.args(["-list", "-noheader"]);
        format!(
            "SELECT to_json(tracer_row) FROM query('{}') tracer_row",
            args.sql.replace('\'', "''")
        )
    } else {
        duckdb.args(["-csv", "-header", "-nullvalue", NULL]);
        args.sql.clone()
    };
    duckdb.args(["-c", ".read /dev/stdin", "-c", &sql]);
    let views = views(views_of(trace)?, &selection, args.select.has_window());
    let views = views.context("cannot pass the views on")?;
    let mut child = match duckdb.stdin(views).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "there is no `duckdb` program on PATH; install it with `pip install duckdb-cli` \
             or from https://duckdb.org/install"
        ),
        child => child.context("cannot run duckdb")?,
    };
    let (rows, mut errors) =
        child.stdout.take().zip(child.stderr.take()).context("cannot read from duckdb")?;
    let errors = std::thread::spawn(move || {
        let mut text = Vec::new();
        let _ = errors.read_to_end(&mut text);
        String::from_utf8_lossy(&text).into_owned()
    });
    let printed = output::print(|out| match args.format {
        Format::Table => print_table(rows, out),
        Format::Json => print_json(rows, out),
        Format::Csv => print_csv(rows, out),
    });
    if !matches!(printed, Ok(Some(_))) {
        let _ = child.kill();
    }
    let status = child.wait()?;
    // This is `None` if the reader of our output closed it early. The rows that it saw still need
    // the warnings.
    let printed = printed?;
    if printed.is_some() && !status.success() {
        let _ = write!(io::stderr(), "{}", escape_lines(&errors.join().unwrap_or_default()));
        bail!("duckdb failed ({status})");
    }
    if args.format == Format::Json
        && let Some(has_rows) = printed
    {
        // The array is closed only here, so that a query that failed does not leave well-formed
        // JSON.
        output::print(|out| Ok(writeln!(out, "{}", if has_rows { "\n]" } else { "[]" })?))?;
    }
    let Selection { window, filter, tasks, .. } = &selection;
    let no_task = !filter.is_empty() && !tasks.all().iter().any(|task| task.chosen);
    if no_task || (args.select.has_window() && window.dur() == 0) {
        output::note(&why_empty(&selection, Class::Lifecycle));
    }
    warnings::warn(trace, &tracer_analysis::losses(trace, window)?);
    Ok(ExitCode::SUCCESS)
}

/// Returns a file with the views in `sql`, followed by the SQL that applies the filters. The text
/// can be too long to pass as an argument.
fn views(mut sql: String, selection: &Selection, has_window: bool) -> io::Result<File> {
    let chosen = selection.tasks.all().iter().filter(|task| task.chosen).map(|task| task.task_id);
    let tasks = (!selection.filter.is_empty()).then(|| Vec::from_iter(chosen));
    sql += &narrowing(tasks.as_deref(), has_window.then_some(&selection.window.bounds));
    let mut file = anonymous_file()?;
    file.write_all(sql.as_bytes())?;
    file.rewind()?;
    Ok(file)
}

/// On Linux the file is in memory, so that a query needs no writable temporary directory.
#[cfg(target_os = "linux")]
fn anonymous_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("views", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn anonymous_file() -> io::Result<File> {
    tempfile::tempfile()
}

/// Quotes blank lines. DuckDB prints a row of one empty string as a blank line, which a CSV reader
/// would skip.
struct KeepBlankRows<R> {
    csv: BufReader<R>,
    line: io::Cursor<Vec<u8>>,
    in_quotes: bool,
}

impl<R: Read> Read for KeepBlankRows<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if self.line.fill_buf()?.is_empty() {
            let mut line = Vec::new();
            self.csv.read_until(b'\n', &mut line)?;
            if !self.in_quotes && matches!(&line[..], b"\n" | b"\r\n") {
                line = b"\"\"\n".into();
            }
            self.in_quotes ^= line.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
            self.line = io::Cursor::new(line);
        }
        self.line.read(to)
    }
}

fn records(csv: impl Read, cell: fn(&str) -> String) -> impl Iterator<Item = Result<Vec<String>>> {
    let csv =
        KeepBlankRows { csv: BufReader::new(csv), line: Default::default(), in_quotes: false };
    let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(csv);
    reader.into_records().map(move |record| {
        Ok(record.context("cannot read from duckdb")?.iter().map(cell).collect())
    })
}

fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok()
}

/// Prints DuckDB's CSV as an aligned table. Returns whether it printed anything.
fn print_table(csv: impl Read, out: &mut dyn Write) -> Result<bool> {
    let mut records =
        records(
            csv,
            |cell| if cell == NULL { "NULL".into() } else { escape_controls(cell).into() },
        );
    let first: Vec<_> = records.by_ref().take(MEASURED_ROWS).collect::<Result<_>>()?;
    let layout = |column| {
        let cells =
            first.iter().filter_map(move |row: &Vec<String>| row.get(column)).map(String::as_str);
        let width =
            cells.clone().map(|cell: &str| cell.width()).max().unwrap_or(0).min(MAX_PADDING);
        (width, cells.skip(1).all(|cell| cell == "NULL" || is_number(cell)))
    };
    let layouts: Vec<_> = (0..first.iter().map(Vec::len).max().unwrap_or(0)).map(layout).collect();
    for row in first.into_iter().map(Ok).chain(records) {
        let mut line = String::new();
        for (column, cell) in row?.iter().enumerate() {
            let (width, numeric) = layouts.get(column).copied().unwrap_or_default();
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            line.extend(if numeric { [&padding, cell, "  "] } else { [cell, &padding, "  "] });
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(!layouts.is_empty())
}

/// Prints DuckDB's CSV with each cell escaped. Returns whether it printed anything.
fn print_csv(csv: impl Read, out: &mut dyn Write) -> Result<bool> {
    let cell = |cell: &str| match cell {
        NULL => String::new(),
        _ if is_number(cell) => escape_lines(cell),
        _ => escape_csv_cell(cell),
    };
    // The `csv` crate's own conversion hides a closed pipe behind `ErrorKind::Other`.
    let to_io = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(out);
    let mut any = false;
    for row in records(csv, cell) {
        writer.write_record(row?).map_err(to_io)?;
        any = true;
    }
    writer.flush()?;
    Ok(any)
}

/// Prints one JSON object per line as the items of an array, which the caller must close. Returns
/// whether it printed anything.
fn print_json(objects: impl Read, out: &mut dyn Write) -> Result<bool> {
    let mut any = false;
    for object in BufReader::new(objects).lines() {
        let mut object = object.context("cannot read from duckdb")?;
        if object.contains("NaN") || object.contains("Infinity") {
            object = null_non_finite(&object);
        }
        write!(out, "{}\n  {}", if any { "," } else { "[" }, escape_json_controls(object))?;
        any = true;
    }
    Ok(any)
}

/// Replaces NaN and the infinities, which DuckDB writes but JSON does not have, with `null`.
fn null_non_finite(json: &str) -> String {
    let mut result = String::new();
    let mut rest = json;
    let mut in_string = false;
    let mut escaped = false;
    while let Some(next) = rest.chars().next() {
        let mut words = ["NaN", "-NaN", "Infinity", "-Infinity"].into_iter().filter(|_| !in_string);
        if let Some(after) = words.find_map(|word| rest.strip_prefix(word)) {
            result += "null";
            rest = after;
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        result.push(next);
        rest = &rest[next.len_utf8()..];
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_string_is_a_row() {
        let rows = records("x\n\n\"a\n\nb\"\n".as_bytes(), str::to_owned).map(Result::unwrap);
        assert_eq!(rows.collect::<Vec<_>>(), [["x"], [""], ["a\n\nb"]]);
    }

    #[test]
    fn a_number_that_json_lacks_is_null() {
        assert_eq!(
            null_non_finite(r#"{"NaN":NaN,"é\\":[-Infinity,Infinity,-1],"c":"\"NaN"}"#),
            r#"{"NaN":null,"é\\":[null,null,-1],"c":"\"NaN"}"#
        );
    }

    #[test]
    fn every_format_escapes_control_characters() {
        let csv = format!("comm,dur\n\"\x1b[2J\n\",-5\n=1+1,{NULL}\n");
        let mut out = Vec::new();
        print_table(csv.as_bytes(), &mut out).unwrap();
        assert_eq!(
            str::from_utf8(&out).unwrap(),
            "comm        dur\n\\x1b[2J\\n    -5\n=1+1       NULL\n"
        );
        out.clear();
        print_csv(csv.as_bytes(), &mut out).unwrap();
        assert_eq!(str::from_utf8(&out).unwrap(), "comm,dur\n\"\\x1b[2J\n\",-5\n'=1+1,\n");
        out.clear();
        print_json("{\"a\":\"\u{9b}\"}\n{\"a\":1}\n".as_bytes(), &mut out).unwrap();
        assert_eq!(str::from_utf8(&out).unwrap(), "[\n  {\"a\":\"\\u009b\"},\n  {\"a\":1}");
    }
}
