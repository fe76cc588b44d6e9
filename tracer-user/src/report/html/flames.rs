//! The data of the flame graphs, which `page.js` draws.

use std::io::Write;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde_json::json;

use crate::table;
use tracer_analysis::export::{Profile, ProfileQuery, Source, Time};
use tracer_format::schema::Class;
use tracer_format::text::escape_controls;

/// The narrowest box is this part of the whole.
const FINEST: i64 = 5000;

const TIMES: [(Time, Class, &str); 3] = [
    (Time::Cpu, Class::Samples, "CPU"),
    (Time::Wait, Class::Sched, "Waiting"),
    (Time::Wall, Class::Sched, "Wall clock"),
];

pub fn write(source: &Source, out: &mut dyn Write) -> Result<()> {
    let mut graphs = Vec::new();
    for (time, _, title) in TIMES.into_iter().filter(|it| !source.selection.lacks(it.1)) {
        let profile = Profile::read(source, &ProfileQuery { time, ..ProfileQuery::default() })?;
        let (mut names, mut indexes) = (Vec::new(), FxHashMap::default());
        let boxes = Vec::from_iter(profile.tree(FINEST).into_iter().map(|node| {
            let name = *indexes.entry((node.name, node.kind)).or_insert_with(|| {
                names.push((escape_controls(node.name), node.kind));
                names.len() - 1
            });
            (name, node.depth, node.start, node.dur)
        }));
        if !profile.entries.is_empty() {
            graphs.push(
                json!({"title": title, "dur": profile.dur(), "names": names, "boxes": boxes}),
            );
        }
    }
    if graphs.is_empty() {
        return Ok(());
    }
    // Only `<` can end a script element, or begin a comment in it.
    let data = table::json(&graphs.into()).replace('<', r"\u003c");
    Ok(writeln!(
        out,
        "<section id=flames><header><h2>Flame graph</h2><span id=tabs></span>\
         <input id=search type=search placeholder=Search aria-label=Search></header>\
         <div id=flame></div><p id=detail></p><noscript>It needs JavaScript.</noscript>\
         <script id=graphs type=application/json>{data}</script></section>"
    )?)
}
