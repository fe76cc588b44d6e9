//! `tracer list functions` prints the functions and static probes of a binary, and why any cannot
//! be probed.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::output;
use crate::table::{Cell, Format, Table};
use tracer_symbols::probes::{self, Listed};
use tracer_symbols::untrusted::Pid;

#[derive(clap::Args)]
pub struct Args {
    /// A path, or the bare name of a program or library, such as nginx or libc
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    binary: String,
    /// A name, raw or demangled, or a glob such as 'ngx_http_*'; 'usdt:*' is the static probes
    glob: Option<String>,
    /// Look for BINARY as these processes see it, in their containers if they have any
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    pid: Vec<u32>,
    /// How to print
    #[arg(long, default_value = "table")]
    format: Format,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    for pid in &args.pid {
        ensure!(std::fs::exists(format!("/proc/{pid}"))?, "there is no process {pid}");
    }
    let roots = Vec::from_iter(args.pid.iter().copied().map(Pid).map(Pid::live_thread));
    let listing = probes::list(&args.binary, args.glob.as_deref().map(str::trim), &roots)?;
    let rows = &listing.rows;
    let count = |count: usize| Cell::Int(count as i64);
    let several = rows.iter().any(|row| row.module != rows[0].module);
    let table = Table::of::<Listed>(rows)
        .show("KIND", |row| Cell::text(row.kind))
        .show("OFFSET", |row| row.offset.map(|offset| Cell::Figure(format!("{:#x}", offset.0))))
        .show("SITES", |row| row.sites.as_ref().ok().copied().map(count))
        .show("MODULE", |row| several.then(|| Cell::text(&row.module)))
        .sparse()
        // The name and its remarks share the last column, since a name may be any length.
        .show("NAME", |row| Cell::Text(describe(row, rows)))
        .uncut()
        .done();
    let structured = rows.iter().map(|row| FunctionRow {
        function: &row.name,
        kind: row.kind,
        module: &row.module,
        symbol: row.symbol.as_deref(),
        versions: &row.versions,
        offset: row.offset.map(|offset| offset.0),
        size: row.size,
        arguments: row.arguments,
        probeable: row.sites.is_ok(),
        sites: row.sites.as_ref().ok().copied(),
        reason: row.sites.as_ref().err(),
    });
    output::print(|out| crate::rows::print_all(args.format, &table, structured, out))?;
    listing.notes.iter().for_each(|note| output::note(note));
    Ok(ExitCode::SUCCESS)
}

/// Returns the row's name, followed by its version if another row has the same name, and by its
/// refusal or its number of arguments.
fn describe(row: &Listed, rows: &[Listed]) -> String {
    let at = rows.element_offset(row).unwrap_or(0);
    let neighbours = [at.wrapping_sub(1), at + 1].into_iter().filter_map(|at| rows.get(at));
    let namesakes = neighbours.filter(|other| other.name == row.name && other.module == row.module);
    let version = row.versions.first().filter(|_| namesakes.count() > 0);
    let version = version.map(|version| format!("@{version}")).unwrap_or_default();
    let remark = match (&row.sites, row.arguments) {
        (Err(reason), _) => format!("  (refused: {reason})"),
        (_, Some(1)) => "  (1 argument)".into(),
        (_, Some(count @ 2..)) => format!("  ({count} arguments)"),
        _ => String::new(),
    };
    format!("{}{version}{remark}", row.name)
}

/// A row in JSON and CSV.
#[derive(Default, Serialize)]
struct FunctionRow<'a> {
    function: &'a str,
    kind: &'a str,
    module: &'a str,
    symbol: Option<&'a str>,
    versions: &'a [String],
    offset: Option<u64>,
    size: Option<u32>,
    arguments: Option<usize>,
    probeable: bool,
    sites: Option<usize>,
    reason: Option<&'a String>,
}
