//! Copies a trace through an [`Edit`], which can change every row and manifest. The copy of a
//! series is a series.

use anyhow::Result;

use super::{FileLayout, Writer};
use crate::store::directory::Directory;
use crate::store::layout::SeriesMember;
use crate::store::manifest::Manifest;
use crate::store::read::Trace;
use crate::store::role::Role;
use crate::store::views::views_of_parts;
use crate::store::write::destination::Destination;
use crate::store::write::edit::{Edit, edited};
use crate::store::write::entries::clear_series;
use crate::store::write::output_dir::OutputDir;

impl Writer {
    /// Writes the edited copy. Returns a message for each damaged file or member, whose rows the
    /// copy lacks.
    pub fn rewrite(trace: &Trace, to: Destination, edit: &mut impl Edit) -> Result<Vec<String>> {
        let Some(path) = trace.directory() else {
            Self::copy_as(FileLayout::Compact, trace, to, &Default::default(), edit)?;
            return Ok(trace.damage());
        };
        let root = Directory::open(path)?;
        let stored = Manifest::read(&root).ok().filter(|it| it.role.series.is_some());
        let manifest = stored.unwrap_or_else(|| Manifest {
            role: Role { series: Some(Default::default()), ..Role::default() },
            ..trace.manifest().clone()
        });
        let manifest = edited(&manifest, edit)?;
        let views = views_of_parts(&manifest.trace_id);
        let until = manifest.complete_until;
        let cost = manifest.cost;
        let mut writer =
            Self::without_tables(OutputDir::claim(to)?, manifest, FileLayout::Rolling)?;
        let copied = writer.write_reserve_and_views(&views).and_then(|()| {
            let damage = writer.rewrite_members(&root, edit)?;
            writer.seal(until, &cost).map(|()| damage)
        });
        if copied.is_err() {
            let _ = clear_series(writer.output_dir.root());
            writer.discard();
        }
        copied
    }

    fn rewrite_members(&self, root: &Directory, edit: &mut impl Edit) -> Result<Vec<String>> {
        let names = root.names()?;
        let mut damage = Vec::new();
        for member in [SeriesMember::Part, SeriesMember::Incident] {
            for name in member.numbers_in(&names).into_iter().map(|number| member.name(number)) {
                let to = Destination {
                    overwrite: false,
                    resume: false,
                    owner: self.output_dir.owner(),
                    base: self.output_dir.root().reopen()?,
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
