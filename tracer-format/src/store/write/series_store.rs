//! Adds, replaces and removes the parts and incidents of a series, each atomically.
//!
//! A member is written as a *draft* under a hidden name, and then published by a rename. Before it
//! is removed it is renamed into the *trash*, where it stays while readers have pinned it. Any
//! thread may call these methods.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use rustix::fs::{self, AtFlags, FileType, Mode, Stat};

use super::destination::Destination;
use super::entries::{first_unknown_entry, remove_member};
use super::space::{Space, Usage, is_disk_full};
use super::sync::{MAX_FSYNCS, sync_all, sync_file_system, sync_one};
use super::writer::Writer;
use crate::store::directory::{Directory, Owner};
use crate::store::layout::{DRAFT, SeriesMember, TRASH};
use crate::store::manifest::{Manifest, random_id};
use crate::store::pins::is_pinned;
use crate::store::read::Trace;
use crate::store::role::SeriesState;

/// A reader can delay the removal of a member for at most this long.
const READER_GRACE_PERIOD: Duration = Duration::from_secs(600);

pub struct SeriesStore {
    root: Directory,
    owner: Owner,
    pub series_id: String,
    /// The highest number that has been given out, indexed by [`SeriesMember`].
    last: [AtomicU64; 2],
    /// The names of the members in the trash. They are kept here because listing the directory
    /// takes longer with each part.
    trash: Mutex<Vec<String>>,
}

/// A part or an incident, as it is on disk.
pub struct StoredMember {
    pub usage: Usage,
    /// Whether most of its bytes have other hard links, so that removing it would free little
    /// space.
    pub is_linked: bool,
    /// This is `None` if the manifest is damaged.
    pub manifest: Option<Manifest>,
    pub modified: SystemTime,
}

impl SeriesStore {
    pub(super) fn open(
        root: Directory,
        owner: Owner,
        series_id: String,
        state: SeriesState,
    ) -> Result<Self> {
        let names = root.names()?;
        let last =
            [(SeriesMember::Part, state.last_part), (SeriesMember::Incident, state.last_incident)]
                .map(|(member, in_manifest)| {
                    member
                        .numbers_in(&names)
                        .pop()
                        .unwrap_or(0)
                        .max(in_manifest.min(1 << 31))
                        .into()
                });
        let names = names.into_iter().filter_map(|name| name.into_string().ok());
        let (trash, others): (Vec<_>, Vec<_>) = names.partition(|name| name.starts_with(TRASH));
        let series_store = Self { root, owner, series_id, last, trash: Mutex::new(trash) };
        for draft in others.iter().filter(|name| name.starts_with(DRAFT)) {
            remove_member(&series_store.root, draft.as_ref())
                .or_else(|_| series_store.move_to_trash(draft))?;
        }
        Ok(series_store)
    }

    /// Returns the highest number that a member of that kind has been given.
    pub fn last(&self, member: SeriesMember) -> u64 {
        self.last[member as usize].load(Relaxed)
    }

    pub fn next_number(&self, member: SeriesMember) -> u64 {
        self.last[member as usize].fetch_add(1, Relaxed) + 1
    }

    /// Returns the numbers of the members of that kind, oldest first.
    pub fn numbers(&self, member: SeriesMember) -> Result<Vec<u64>> {
        Ok(member.numbers_in(&self.root.names()?))
    }

    /// Creates the hidden directory in which to write the member `name`. [`Self::publish`] then
    /// gives it that name.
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

    pub fn space(&self) -> Space {
        Space::of(&self.root)
    }

    /// Waits until these parts, and the names of all members, would survive a power failure.
    pub fn sync(&self, parts: impl IntoIterator<Item = u64>) -> Result<()> {
        let mut paths = Vec::new();
        for name in parts.into_iter().map(|number| SeriesMember::Part.name(number)) {
            // The user may have moved the part elsewhere.
            let Ok(part) = self.root.child(&name) else { continue };
            walk(&part, name.as_ref(), 2, &mut |path, stat| {
                let kind = FileType::from_raw_mode(stat.st_mode);
                paths.extend(
                    matches!(kind, FileType::RegularFile | FileType::Directory).then_some(path),
                );
            })?;
            paths.push(name.into());
            if paths.len() > MAX_FSYNCS {
                return sync_file_system(&self.root);
            }
        }
        sync_all(&self.root, &paths).and_then(|()| sync_one(&self.root, "."))
    }

    pub fn drop_draft(&self, name: &str) {
        let _ = remove_member(&self.root, format!("{DRAFT}{name}").as_ref());
    }

    pub fn inspect(&self, name: &str) -> Result<StoredMember> {
        let member = self.root.child(name)?;
        let own = fs::fstat(&member)?;
        let mut usage = Usage { bytes: own.st_blocks as u64 * 512, inodes: 1 };
        let mut linked = 0;
        let mut unlinked = 0;
        walk(&member, name.as_ref(), 2, &mut |_, stat| {
            let bytes = (stat.st_blocks as u64 * 512).max(stat.st_size as u64);
            usage = usage + Usage { bytes, inodes: 1 };
            if FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile {
                *(if stat.st_nlink > 1 { &mut linked } else { &mut unlinked }) += bytes;
            }
        })?;
        let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(own.st_mtime.max(0) as u64);
        Ok(StoredMember {
            usage,
            is_linked: linked > unlinked,
            manifest: Manifest::read(&member).ok(),
            modified,
        })
    }

    pub fn holds(&self, name: &str) -> bool {
        self.root.kind(name) == Some(FileType::Directory)
    }

    /// Returns whether a recorder is still writing the member.
    pub fn is_recording(&self, name: &str) -> bool {
        self.root.child(name).is_ok_and(|member| member.is_locked())
    }

    /// Returns whether a reader is using the member.
    pub fn is_pinned(&self, name: &str) -> bool {
        self.root.child(name).is_ok_and(|member| is_pinned(&self.root, &member))
    }

    /// Replaces the member with a copy that has one file per table.
    pub fn compact(&self, name: &str) -> Result<()> {
        let original = self.root.child(name)?;
        let draft = format!("{DRAFT}{name}");
        if let Some(unknown) = first_unknown_entry(&original, false)? {
            bail!("{unknown} is not part of a trace");
        }
        let mut trace = Trace::open_undamaged(original)?;
        let number = trace.manifest().role.part.as_ref().map(|part| part.number.saturating_add(1));
        if let Some(next) = number.and_then(|it| self.root.child(SeriesMember::Part.name(it)).ok())
        {
            trace.defer_whole_rows_to(next);
        }
        let swapped = Writer::compact(&trace, self.draft(name)?)
            .and_then(|()| self.root.exchange(&draft, name));
        swapped.inspect_err(|_| self.drop_draft(name))?;
        // The original must not be deleted on disk before the copy has its name there.
        let synced = self.sync([]);
        self.move_to_trash(&draft).and(synced)
    }

    /// Hides the member, for [`Self::empty_trash`] to remove. It is no error if another thread has
    /// done so already.
    pub fn move_to_trash(&self, name: &str) -> Result<()> {
        let hidden = format!("{TRASH}{}", random_id()?);
        match self.root.rename(name, &hidden) {
            Ok(()) => self.trash().push(hidden),
            Err(_) if !self.holds(name) => {}
            // Even a rename can need a new block, so on a full disk the member is removed at once.
            Err(error) if is_disk_full(&error) => remove_member(&self.root, name.as_ref())?,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Removes the members in the trash that no reader needs. Returns whether any are left because
    /// of readers.
    pub fn empty_trash(&self) -> Result<bool> {
        self.empty_trash_after(READER_GRACE_PERIOD)?;
        Ok(!self.trash().is_empty())
    }

    /// Also removes the pinned members that have been in the trash for `grace`. Returns whether it
    /// removed anything.
    pub fn empty_trash_after(&self, grace: Duration) -> Result<bool> {
        let mut trash = self.trash();
        let is_due = |name: &mut String| {
            let Ok(member) = self.root.child(&*name) else { return true };
            // The rename into the trash set the change time.
            let trashed_at = fs::fstat(&member).map_or(0, |stat| stat.st_ctime.max(0) as u64);
            let age = (SystemTime::UNIX_EPOCH + Duration::from_secs(trashed_at)).elapsed();
            !is_pinned(&self.root, &member) || age.is_ok_and(|age| age >= grace)
        };
        let due = Vec::from_iter(trash.extract_if(.., is_due));
        let remove = |name: &String| {
            let Err(error) = remove_member(&self.root, name.as_ref()) else { return Ok(()) };
            // A user has put a file of their own in the member, so it gets a visible name and
            // stays.
            let kept = name.replace(TRASH, "kept-");
            self.root.rename(name, &kept)?;
            Err(error.context(format!("what is left is in {}", self.root.show(kept))))
        };
        let present = due.iter().filter(|name| self.holds(name));
        present.map(remove).fold(Ok(()), Result::and).map(|()| !due.is_empty())
    }

    fn trash(&self) -> MutexGuard<'_, Vec<String>> {
        self.trash.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Visits the entries down to `depth` levels. A directory is visited after its contents.
fn walk(
    directory: &Directory,
    path: &Path,
    depth: u32,
    visit: &mut dyn FnMut(PathBuf, &Stat),
) -> Result<()> {
    for name in directory.names()? {
        let stat = fs::statat(directory, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        if depth > 1 && FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            walk(&directory.child(&name)?, &path.join(&name), depth - 1, visit)?;
        }
        visit(path.join(name), &stat);
    }
    Ok(())
}
