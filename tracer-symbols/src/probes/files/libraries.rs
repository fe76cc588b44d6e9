//! Finds a program or a library by its bare name, where a shell or the loader would look.

use std::ffi::OsStr;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use crate::untrusted::Root;

const MAX_CACHE_BYTES: u64 = 8 << 20;
const MAX_ENTRIES: usize = 1 << 16;

/// These directories are searched after PATH, since sudo shortens PATH and a container has its own.
const PROGRAMS: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const LIBRARIES: [&str; 5] = ["/lib64", "/usr/lib64", "/lib", "/usr/local/lib", "/usr/lib"];

/// Returns whether the file at `path` is what `name` means. `libc` means both `libc.so.6` and
/// `libc-2.31.so`, and `libc.so` means the first.
pub(crate) fn is_named(path: &Path, name: &str) -> bool {
    let rest = path.file_name().and_then(|file| file.as_bytes().strip_prefix(name.as_bytes()));
    rest.is_some_and(|rest| match rest {
        b"" | b".so" | [b'.', b's', b'o', b'.', ..] => true,
        [b'-', b'0'..=b'9', .., b'.', b's', b'o'] => true,
        [b'.', ..] => name.contains(".so"),
        _ => false,
    })
}

/// Returns the paths at which a program called `name` may be, in the order of search.
pub(crate) fn programs(name: &str) -> impl Iterator<Item = PathBuf> {
    directories("PATH")
        .into_iter()
        .chain(PROGRAMS.map(PathBuf::from))
        .map(move |path| path.join(name))
}

/// Returns the libraries in `root` that `name` means: one list for each place that the loader
/// searches, in its order.
pub(crate) fn libraries(root: &Root, name: &str) -> impl Iterator<Item = Vec<PathBuf>> {
    let multiarch = ["/lib", "/usr/lib"]
        .map(|parent| Path::new(parent).join(format!("{}-linux-gnu", env::consts::ARCH)));
    let standard = multiarch.into_iter().chain(LIBRARIES.map(PathBuf::from));
    // `None` stands for `/etc/ld.so.cache`.
    let places = directories("LD_LIBRARY_PATH").into_iter().map(Some);
    places.chain([None]).chain(standard.map(Some)).map(move |place| {
        let all = place.map_or_else(|| cached(root), |directory| listed(root, &directory));
        let mut found = all.unwrap_or_default();
        found.retain(|path| is_named(path, name));
        found.sort();
        found
    })
}

fn directories(variable: &str) -> Vec<PathBuf> {
    let all = env::var_os(variable).unwrap_or_default();
    env::split_paths(&all).filter_map(|directory| path::absolute(directory).ok()).collect()
}

/// Returns the paths in `/etc/ld.so.cache`. Every format of that file ends with its paths, each
/// ended by a zero byte.
fn cached(root: &Root) -> Option<Vec<PathBuf>> {
    let file = root.open(Path::new("/etc/ld.so.cache")).ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_CACHE_BYTES).read_to_end(&mut bytes).ok()?;
    let paths = bytes.split(|&byte| byte == 0).filter(|text| text.starts_with(b"/"));
    Some(paths.take(MAX_ENTRIES).map(|path| OsStr::from_bytes(path).into()).collect())
}

fn listed(root: &Root, directory: &Path) -> Option<Vec<PathBuf>> {
    let Root::Held(handle) = root.directory(directory).ok()? else { return None };
    let entries = fs::read_dir(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()?;
    let entries = entries.take(MAX_ENTRIES).map_while(Result::ok);
    Some(entries.map(|entry| directory.join(entry.file_name())).collect())
}
