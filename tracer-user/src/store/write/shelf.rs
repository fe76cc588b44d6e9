//! Adding, replacing and removing the parts and incidents of a directory, each in one step.
//!
//! One is made under a hidden name, and given another before it is removed. Any thread may do so.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use rustix::fs::{self, AtFlags, FileType, Mode, Stat};

use super::entries::{first_foreign, remove_member};
use super::{Destination, Writer, random_id};
use crate::store::Trace;
use crate::store::directory::{Directory, Owner};
use crate::store::layout::{DRAFT, Member, TRASH};
use crate::store::manifest::Manifest;
use crate::store::role::SeriesState;

/// How long a reader can keep what is due for removal.
const READERS_GRACE: Duration = Duration::from_secs(600);

pub struct Shelf {
    root: Directory,
    owner: Owner,
    pub series_id: String,
    /// By [`Member`]: the highest number that has been given out.
    last: [AtomicU64; 2],
    emptying: Mutex<()>,
}

/// A part or an incident, as it is on disk.
pub struct Stored {
    /// The blocks that it takes.
    pub bytes: u64,
    /// `None` if that is damaged.
    pub manifest: Option<Manifest>,
    pub modified: SystemTime,
}

impl Shelf {
    pub(super) fn open(
        root: Directory,
        owner: Owner,
        series_id: String,
        state: SeriesState,
    ) -> Result<Self> {
        let names = root.names()?;
        let last = [(Member::Part, state.last_part), (Member::Incident, state.last_incident)].map(
            |(member, said)| member.among(&names).pop().unwrap_or(0).max(said.min(1 << 31)).into(),
        );
        for name in
            names.iter().filter(|name| name.as_encoded_bytes().starts_with(DRAFT.as_bytes()))
        {
            remove_member(&root, name)?;
        }
        Ok(Self { root: root.refusing_links(), owner, series_id, last, emptying: Mutex::new(()) })
    }

    pub fn last(&self, member: Member) -> u64 {
        self.last[member as usize].load(Relaxed)
    }

    pub fn next_number(&self, member: Member) -> u64 {
        self.last[member as usize].fetch_add(1, Relaxed) + 1
    }

    /// Oldest first.
    pub fn numbers(&self, member: Member) -> Result<Vec<u64>> {
        Ok(member.among(&self.root.names()?))
    }

    /// Where to write what [`Self::publish`] then gives that name.
    pub fn draft(&self, name: &str) -> Result<Destination> {
        let base =
            self.root.create_child(format!("{DRAFT}{name}").as_ref(), Mode::RWXU, self.owner)?;
        let base = base.shown_as(self.root.path().join(name));
        Ok(Destination {
            overwrite: false,
            resume: false,
            owner: self.owner,
            base,
            missing: Vec::new(),
        })
    }

    pub fn publish(&self, name: &str) -> Result<()> {
        self.root.rename(&format!("{DRAFT}{name}"), name)
    }

    /// Waits until the draft would survive a power failure.
    pub fn sync_draft(&self, name: &str) -> Result<()> {
        let draft = self.root.child(format!("{DRAFT}{name}"))?;
        walk(&draft, 2, &mut |directory, name, stat| {
            match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => directory.open_file(name)?.sync_all()?,
                _ => drop(fs::fsync(directory.child(name)?)),
            }
            Ok(())
        })
    }

    pub fn drop_draft(&self, name: &str) {
        let _ = remove_member(&self.root, format!("{DRAFT}{name}").as_ref());
    }

    pub fn inspect(&self, name: &str) -> Result<Stored> {
        let member = self.root.child(name)?;
        let own = fs::fstat(&member)?;
        let mut bytes = own.st_blocks as u64 * 512;
        walk(&member, 2, &mut |_, _, stat| {
            bytes += (stat.st_blocks as u64 * 512).max(stat.st_size as u64);
            Ok(())
        })?;
        let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(own.st_mtime.max(0) as u64);
        Ok(Stored { bytes, manifest: Manifest::read(&member).ok(), modified })
    }

    /// Swaps it for a copy with one file a table.
    pub fn compact(&self, name: &str) -> Result<()> {
        let (original, draft) = (self.root.child(name)?, format!("{DRAFT}{name}"));
        if let Some(foreign) = first_foreign(&original, false)? {
            bail!("{foreign} is not part of a trace");
        }
        let trace = Trace::open_directory(original)?;
        let swapped = Writer::compact(&trace, self.draft(name)?)
            .and_then(|()| self.sync_draft(name))
            .and_then(|()| self.root.exchange(&draft, name));
        swapped.inspect_err(|_| self.drop_draft(name))?;
        self.retire(&draft)
    }

    /// Hides it, for [`Self::empty_trash`] to remove.
    pub fn retire(&self, name: &str) -> Result<()> {
        self.root.rename(name, &format!("{TRASH}{}", random_id()?))
    }

    /// Says whether readers are holding on to some of it.
    pub fn empty_trash(&self) -> Result<bool> {
        let _alone = self.emptying.lock();
        let (mut names, mut is_held) = (self.root.names()?, false);
        names.retain(|name| name.as_encoded_bytes().starts_with(TRASH.as_bytes()));
        for name in names {
            let Ok(trash) = self.root.child(&name) else { continue };
            // Renaming it has set this time.
            let retired = Duration::from_secs(fs::fstat(&trash)?.st_ctime.max(0) as u64);
            let age = (SystemTime::UNIX_EPOCH + retired).elapsed();
            if crate::store::pins::is_pinned(&self.root, &trash)
                && !age.is_ok_and(|age| age > READERS_GRACE)
            {
                is_held = true;
            } else if let Err(error) = remove_member(&self.root, &name) {
                // Somebody has put a file of their own in it.
                let kept = name.to_string_lossy().replace(TRASH, "kept-");
                self.root.rename(&name.to_string_lossy(), &kept)?;
                return Err(error.context(format!("what is left is in {}", self.root.show(kept))));
            }
        }
        Ok(is_held)
    }
}

type Visit<'a> = dyn FnMut(&Directory, &std::ffi::OsStr, &Stat) -> Result<()> + 'a;

/// A directory comes after what it holds.
fn walk(directory: &Directory, depth: u32, visit: &mut Visit) -> Result<()> {
    for name in directory.names()? {
        let stat = fs::statat(directory, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        if depth > 1 && FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            walk(&directory.child(&name)?, depth - 1, visit)?;
        }
        visit(directory, &name, &stat)?;
    }
    Ok(())
}
