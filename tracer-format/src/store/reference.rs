//! Generates `docs/trace-format.md` from `reference.md` and the schema.

use std::fmt::Write;

use super::directory::MAX_ENTRIES;
use super::manifest::{FORMAT_VERSION, MAX_MANIFEST_BYTES};
use super::read::limits;
use super::{views, write};
use crate::fixtures::{assert_fresh, assert_kept};
use crate::schema::{ColumnInfo, Pattern, Scalar, Shape, TABLES, WordSet};

fn type_name(column: &ColumnInfo) -> String {
    let scalar = match column.kind.scalar {
        Scalar::Bool => "boolean".into(),
        Scalar::Int32 => "int32".into(),
        Scalar::Int64 => "int64".into(),
        Scalar::Double => "double".into(),
        Scalar::Text => "string".into(),
        Scalar::Id(key) => format!("[id](#{})", key.home().0),
        Scalar::Word(set) => format!("[word](#{})", set.name.to_lowercase()),
    };
    let shape = match column.kind.shape {
        Shape::One => "",
        Shape::List => "list of ",
        Shape::Map => "map of ",
    };
    format!("{shape}{scalar}{}", if column.kind.nullable { "?" } else { "" })
}

fn tables() -> String {
    let mut text = String::new();
    for table in TABLES {
        write!(
            text,
            "### {}\n\n{}\n\n| Column | Type | Meaning |\n|---|---|---|\n",
            table.name, table.doc
        )
        .unwrap();
        for column in table.columns {
            writeln!(text, "| `{}` | {} | {} |", column.name, type_name(column), column.doc)
                .unwrap();
        }
        text.push('\n');
    }
    text
}

fn words() -> String {
    let mut sets: Vec<(&WordSet, Vec<String>)> = Vec::new();
    for (table, column) in
        TABLES.iter().flat_map(|table| table.columns.iter().map(move |column| (table, column)))
    {
        let Scalar::Word(set) = column.kind.scalar else { continue };
        let user = format!("`{}.{}`", table.name, column.name);
        match sets.iter_mut().find(|(known, _)| known.name == set.name) {
            Some((_, users)) => users.push(user),
            None => sets.push((set, vec![user])),
        }
    }
    let mut text = String::new();
    for (set, users) in sets {
        write!(
            text,
            "### {}\n\n{} In {}.\n\n| Word | Meaning |\n|---|---|\n",
            set.name,
            set.doc,
            users.join(" and ")
        )
        .unwrap();
        set.words.iter().for_each(|(word, doc)| writeln!(text, "| `{word}` | {doc} |").unwrap());
        text.push('\n');
    }
    text
}

fn questions() -> String {
    let row = |view: &str| {
        let (doc, rest) =
            view.strip_prefix("-- ").unwrap().split_once("\nCREATE OR REPLACE VIEW ").unwrap();
        format!("| `{}` | {doc} |\n", rest.split(' ').next().unwrap())
    };
    views::QUESTIONS.split("\n\n").map(row).collect()
}

fn columns_that_are(pattern: Pattern) -> String {
    let columns =
        TABLES.iter().flat_map(|table| table.columns).filter(|column| column.pattern == pattern);
    let names: std::collections::BTreeSet<_> =
        columns.map(|column| format!("`{}`", column.name)).collect();
    Vec::from_iter(names).join(", ")
}

fn page() -> String {
    let mebibytes = |bytes: u64| format!("{} MiB", bytes >> 20);
    let parts = [
        ("TABLES", tables()),
        ("WORDS", words()),
        ("QUESTIONS", questions()),
        ("RISING", columns_that_are(Pattern::Rising)),
        ("FORMAT_VERSION", FORMAT_VERSION.to_string()),
        ("FILE_BYTES", mebibytes(write::FILE_BYTES)),
        ("FILE_GROUPS", write::FILE_GROUPS.to_string()),
        ("GROUP_ROWS", write::GROUP_ROWS.to_string()),
        ("MAX_ENTRIES", MAX_ENTRIES.to_string()),
        ("MAX_MANIFEST_BYTES", mebibytes(MAX_MANIFEST_BYTES)),
        ("MAX_FOOTER_BYTES", mebibytes(limits::MAX_FOOTER_BYTES as u64)),
        ("MAX_PAGE_BYTES", mebibytes(limits::MAX_PAGE_BYTES as u64)),
        ("MAX_SCHEMA_NODES", limits::MAX_SCHEMA_NODES.to_string()),
        ("MAX_LIST_ITEMS", limits::MAX_LIST_ITEMS.to_string()),
        ("MAX_DICTIONARY_ENTRIES", limits::MAX_DICTIONARY_ENTRIES.to_string()),
        ("MAX_ROWS_PER_BYTE", limits::MAX_ROWS_PER_BYTE.to_string()),
    ];
    let fill = |page: String, (name, text): &(&str, String)| {
        page.replace(&format!("{{{name}}}"), text.trim_end())
    };
    parts.iter().fold(include_str!("reference.md").into(), fill)
}

#[test]
fn generated_docs_describe_the_trace_format() {
    assert_fresh("docs/trace-format.md", &page());
}

#[test]
fn generated_docs_keep_every_column() {
    let mut lines = Vec::new();
    for table in super::layout::all_tables() {
        for column in table.columns {
            let name = format!("{}.{}", table.name, column.name);
            lines.push(format!("{name}: {}", write::field(column)));
            if let Scalar::Word(set) = column.kind.scalar {
                lines.extend(set.words.iter().map(|(word, _)| format!("{name}: can be {word}")));
            }
        }
    }
    assert_kept("tracer-user/tests/promises/columns.txt", lines);
}
