//! Flame graphs as data, for a viewer that draws them itself, such as the web page.

use anyhow::Result;
use indexmap::IndexSet;
use serde::Serialize;

use super::profile::{Kind, Profile, ProfileQuery, Time};
use super::source::Source;
use tracer_format::schema::Nanos;

/// A box narrower than one part in this many of the whole graph is left out.
const RESOLUTION: i64 = 5000;

#[derive(Serialize)]
pub struct FlameData {
    pub time: Time,
    /// The time that the whole width stands for.
    pub dur: Nanos,
    /// The time that is left out because async tasks only waited for work.
    pub idle: Nanos,
    /// Each distinct label of a box, with what it names.
    pub names: Vec<(String, Kind)>,
    /// Each box as its index in `names`, its depth, its start and its duration. A box comes before
    /// its children.
    pub boxes: Vec<(usize, usize, Nanos, Nanos)>,
}

/// Returns the graphs of CPU, waiting and wall-clock time, without those that would be empty.
pub fn flame_data(source: &Source) -> Result<Vec<FlameData>> {
    let mut graphs = Vec::new();
    for time in Time::ALL.into_iter().filter(|time| !source.selection.lacks(time.class())) {
        let profile = Profile::read(source, &ProfileQuery { time, ..ProfileQuery::default() })?;
        if profile.entries.is_empty() {
            continue;
        }
        let mut names = IndexSet::new();
        let boxes = Vec::from_iter(profile.tree(RESOLUTION).into_iter().map(|node| {
            let (name, _) = names.insert_full((node.name, node.kind));
            (name, node.depth, node.start, node.dur)
        }));
        let names = names.into_iter().map(|(name, kind)| (name.to_owned(), kind)).collect();
        graphs.push(FlameData { time, dur: profile.dur(), idle: profile.idle, names, boxes });
    }
    Ok(graphs)
}
