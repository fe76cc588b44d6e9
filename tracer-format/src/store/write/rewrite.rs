//! A copy in which every row and manifest has been edited. A directory of parts stays one.

use anyhow::{Context, Result};
use serde_json::Value;

use super::entries::clear_series;
use super::site::Site;
use super::{Destination, Files, Writer};
use crate::schema::Table;
use crate::store::Trace;
use crate::store::directory::Directory;
use crate::store::layout::SeriesMember;
use crate::store::manifest::Manifest;
use crate::store::role::Role;
use crate::store::views::views_of_parts;

/// Is shown a trace's manifest, and then its rows in batches.
pub trait Edit {
    fn manifest(&mut self, _: &mut Value) {}

    fn rows<T: Table>(&mut self, rows: Vec<T>) -> Result<Vec<T>> {
        Ok(rows)
    }
}

/// It changes nothing.
impl Edit for () {}

pub(super) fn edited(manifest: &Manifest, edit: &mut impl Edit) -> Result<Manifest> {
    let mut json = serde_json::to_value(manifest)?;
    edit.manifest(&mut json);
    serde_json::from_value(json).context("cannot edit the manifest; this is a bug")
}

impl Writer {
    /// Returns the damage that the copy lacks rows for.
    pub fn rewrite(trace: &Trace, to: Destination, edit: &mut impl Edit) -> Result<Vec<String>> {
        let Some(path) = trace.directory() else {
            Self::copy_as(Files::Compact, trace, to, &Default::default(), edit)?;
            return Ok(trace.damage());
        };
        let root = Directory::open(path)?;
        let stored = Manifest::read(&root).ok().filter(|it| it.role.series.is_some());
        let manifest = stored.unwrap_or_else(|| Manifest {
            role: Role { series: Some(Default::default()), ..Role::default() },
            ..trace.manifest().clone()
        });
        let manifest = edited(&manifest, edit)?;
        let (views, until, cost) =
            (views_of_parts(&manifest.trace_id), manifest.complete_until, manifest.cost);
        let mut writer = Self::without_tables(Site::claim(to)?, manifest, Files::Rolling)?;
        let copied = writer.write_reserve_and_views(&views).and_then(|()| {
            let damage = writer.rewrite_members(&root, edit)?;
            writer.seal(until, &cost).map(|()| damage)
        });
        if copied.is_err() {
            let _ = clear_series(writer.site.root());
            writer.discard();
        }
        copied
    }

    fn rewrite_members(&self, root: &Directory, edit: &mut impl Edit) -> Result<Vec<String>> {
        let (names, mut damage) = (root.names()?, Vec::new());
        for member in [SeriesMember::Part, SeriesMember::Incident] {
            for name in member.among(&names).into_iter().map(|number| member.name(number)) {
                let to = Destination {
                    overwrite: false,
                    resume: false,
                    owner: self.site.owner(),
                    base: self.site.root().reopen()?,
                    missing: vec![name.clone().into()],
                };
                match Trace::open(Some(&root.path().join(&name))) {
                    Ok(trace) => damage.extend(Self::rewrite(&trace, to, edit)?),
                    Err(error) => damage.push(format!("left out {name}: {error:#}")),
                }
            }
        }
        Ok(damage)
    }
}
