//! Finds the units that `-gsplit-dwarf` leaves out of a binary, in `.dwp` packages and `.dwo` files.
//!
//! The binary keeps a skeleton of each unit, with its lines, its file's name and an id. A unit is
//! used only if it has that id.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::SplitDwarfLoad;
use gimli::{DebugInfo, DwarfPackageSections, DwoId, Section, SectionId};

use super::open::open_regular;
use super::sections::{self, Sections, Slice, slice};
use crate::binary::elf::Elf;

/// At most this many `.dwo` files are used for one binary.
const MAX_FILES: usize = 1 << 15;

type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
type Package = DwarfPackageSections<Vec<u8>>;

/// The split units of one binary. A file is read when it is first needed.
pub(super) struct SplitUnits {
    /// The binary's own directory, and then those in which debug files are looked for.
    directories: Vec<PathBuf>,
    packages: Vec<(PathBuf, OnceCell<Option<Package>>)>,
    /// `addr2line` borrows from a file while more are added, so each has a place that never moves.
    files: OnceCell<Box<[OnceCell<Box<Sections>>]>>,
    used_files: Cell<usize>,
    missing: RefCell<BTreeSet<PathBuf>>,
}

impl SplitUnits {
    pub(super) fn new(binary: &Path, debug_directories: &[PathBuf]) -> Self {
        let mut package = binary.as_os_str().to_owned();
        package.push(".dwp");
        let package = PathBuf::from(package);
        let names = [package.file_name().map(Path::new), package.strip_prefix("/").ok()];
        let elsewhere = debug_directories
            .iter()
            .flat_map(|directory| names.into_iter().flatten().map(|name| directory.join(name)));
        let packages = [package.clone()].into_iter().chain(elsewhere);
        let own_directory = binary.parent().map(Path::to_owned);
        Self {
            directories: own_directory.into_iter().chain(debug_directories.to_vec()).collect(),
            packages: packages.map(|path| (path, OnceCell::new())).collect(),
            files: OnceCell::new(),
            used_files: Cell::new(0),
            missing: RefCell::default(),
        }
    }

    pub(super) fn load<'a>(&'a self, skeleton: &SplitDwarfLoad<Slice<'a>>) -> Option<Dwarf<'a>> {
        let path = |text: Option<Slice<'a>>| {
            Path::new(OsStr::from_bytes(text.map_or(&[], |text| text.slice())))
        };
        let name = path(skeleton.path);
        let as_built = path(skeleton.comp_dir).join(name);
        let found = self.in_package(skeleton).or_else(|| {
            let names = [&as_built, name, Path::new(name.file_name()?)];
            let moved = self.directories.iter().flat_map(|it| names.map(|name| it.join(name)));
            let mut paths = [as_built.clone()].into_iter().chain(moved);
            let mut tried = BTreeSet::new();
            paths.find_map(|path| {
                tried.insert(path.clone()).then(|| self.in_file(&path, skeleton))?
            })
        });
        if found.is_none() {
            self.missing.borrow_mut().insert(as_built);
        }
        found
    }

    pub(super) fn is_any_missing(&self) -> bool {
        !self.missing.borrow().is_empty()
    }

    /// Returns where the compiler wrote each unit that was needed and not found.
    pub(super) fn missing(&self) -> BTreeSet<PathBuf> {
        self.missing.borrow().clone()
    }

    fn in_package<'a>(&'a self, skeleton: &SplitDwarfLoad<Slice<'a>>) -> Option<Dwarf<'a>> {
        self.packages.iter().filter(|(path, _)| path.is_absolute()).find_map(|(path, package)| {
            let package = package.get_or_init(|| read_package(path)).as_ref()?;
            let package = package.borrow(|bytes| slice(bytes), slice(&[])).ok()?;
            from_unit(package.find_cu(skeleton.dwo_id, &skeleton.parent).ok()??, skeleton.dwo_id)
        })
    }

    fn in_file<'a>(
        &'a self,
        path: &Path,
        skeleton: &SplitDwarfLoad<Slice<'a>>,
    ) -> Option<Dwarf<'a>> {
        // A relative path would depend on where the command happens to be run.
        let file = path.is_absolute().then(|| open_regular(path))??;
        let sections = sections::read(&file, SectionId::dwo_name);
        unit_of_file(&sections, skeleton)?;
        let places = self.files.get_or_init(|| (0..MAX_FILES).map(|_| OnceCell::new()).collect());
        let place = places.get(self.used_files.replace(self.used_files.get() + 1))?;
        unit_of_file(place.get_or_init(|| Box::new(sections)), skeleton)
    }
}

fn read_package(path: &Path) -> Option<Package> {
    let file = open_regular(path)?;
    let elf = Elf::read(&file)?;
    let load = |id: SectionId| {
        let bytes = id.dwo_name().map(|name| sections::named(&file, &elf, name));
        gimli::Result::Ok(bytes.unwrap_or_default())
    };
    Package::load(load).ok()
}

fn unit_of_file<'a>(file: &'a Sections, skeleton: &SplitDwarfLoad<Slice<'a>>) -> Option<Dwarf<'a>> {
    let mut dwarf = file.borrow(|bytes| slice(bytes));
    dwarf.make_dwo(&skeleton.parent);
    from_unit(dwarf, skeleton.dwo_id)
}

/// Drops what comes before the unit with this id, such as type units, since `addr2line` takes the
/// first. Returns `None` if there is no such unit.
fn from_unit(mut dwarf: Dwarf<'_>, id: DwoId) -> Option<Dwarf<'_>> {
    let mut headers = dwarf.units();
    loop {
        let header = headers.next().ok()??;
        let start = header.debug_info_offset()?.0;
        if dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(id)) {
            let rest = dwarf.debug_info.reader().slice().get(start..)?;
            dwarf.debug_info = DebugInfo::from(slice(rest));
            return Some(dwarf);
        }
    }
}
