//! Compiles and runs programs for tests, and asks binutils about them.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;

use crate::live::mapping::Region;
use crate::live::maps;
use crate::untrusted::Pid;

/// A `main` that writes a byte when it has started, and then waits for its input to close.
pub(crate) const MAIN: &str = "#include <unistd.h>\nint main(void) { char c = 0; return write(1, &c, 1) + read(0, &c, 1); }\n";

pub(crate) struct Program {
    pub path: PathBuf,
    _directory: TempDir,
}

pub(crate) struct Running(Child);

impl Program {
    /// Compiles C source in a temporary directory. `flags` may choose another language with `-x`.
    pub(crate) fn compile(source: &str, flags: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let input = directory.path().join("source.c");
        let path = directory.path().canonicalize().unwrap().join("program");
        fs::write(&input, source).unwrap();
        let mut command = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        let (libraries, flags): (Vec<_>, Vec<_>) =
            flags.split_whitespace().partition(|flag| flag.starts_with("-l"));
        output(command.args(flags).arg(input).args(libraries).arg("-o").arg(&path));
        Self { path, _directory: directory }
    }

    pub(crate) fn start(&self) -> Running {
        // A child that another test has forked may still hold the file open for writing.
        let spawn =
            || Command::new(&self.path).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let busy = |result: &std::io::Result<Child>| {
            result
                .as_ref()
                .is_err_and(|error| error.kind() == std::io::ErrorKind::ExecutableFileBusy)
        };
        let mut child =
            std::iter::repeat_with(spawn).find(|result| !busy(result)).unwrap().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        Running(child)
    }
}

impl Running {
    /// Starts a command that ends by running a program with [`MAIN`].
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        Self(child)
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid(self.0.id())
    }

    pub(crate) fn region(&self, name: &str) -> Region {
        maps::executable(self.pid())
            .into_iter()
            .find(|region| maps::path(region).ends_with(name))
            .unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a tool such as `nm -S` on a file.
pub(crate) fn tool(command: &str, path: &Path) -> String {
    let mut words = command.split(' ');
    output(Command::new(words.next().unwrap()).args(words).arg(path).env("LC_ALL", "C"))
}

pub(crate) fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

/// Returns the compiler flags that link with the lld of Rust's toolchain.
pub(crate) fn lld() -> String {
    let libraries = output(Command::new("rustc").args(["--print", "target-libdir"]));
    format!("-fuse-ld=lld -B{}/../bin/gcc-ld", libraries.trim())
}

/// Returns what to subtract from an address of code to get its file offset, according to `readelf`.
pub(crate) fn code_bias(path: &Path) -> u64 {
    let segments = tool("readelf -lW", path);
    let code =
        segments.lines().find(|line| line.contains("LOAD") && line.contains(" R E ")).unwrap();
    let fields: Vec<_> = code.split_whitespace().collect();
    hex(fields[2]) - hex(fields[1])
}

/// Returns whether the tests should try every variation, as under `cargo xtask test --full`.
pub(crate) fn is_full() -> bool {
    std::env::var_os("TRACER_TEST_FULL").is_some_and(|value| value == "1")
}

/// Returns how many mutations to try, given the number for a full run.
pub(crate) fn mutations(full: u32) -> u32 {
    if is_full() { full } else { full / 4 }
}

/// Calls `check` on seeded mutations of a file: bytes and words overwritten, and the end cut off.
pub(crate) fn mutate(path: &Path, cases: u32, check: impl Fn(&Path)) {
    let original = fs::read(path).unwrap();
    let mutant = path.with_extension("mutant");
    // Most of a small binary is padding, where a mutation would have no effect.
    let places: Vec<usize> =
        (0..original.len() - 8).filter(|&at| original[at..at + 8] != [0; 8]).collect();
    let place = prop_oneof![0..64usize, proptest::sample::select(places)];
    let value = prop_oneof![any::<u64>(), 0..300u64, Just(u64::MAX), Just(i64::MAX as u64)];
    let edits = proptest::collection::vec(
        (place, value, prop_oneof![Just(1usize), Just(4), Just(8)]),
        1..12,
    );
    let config = Config {
        cases,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(1),
        ..Config::default()
    };
    let run = TestRunner::new(config).run(&(edits, 0..original.len() * 10), |(edits, length)| {
        let mut bytes = original.clone();
        for (at, value, width) in edits {
            bytes[at / width * width..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
        bytes.truncate(length);
        fs::write(&mutant, bytes).unwrap();
        check(&mutant);
        Ok(())
    });
    run.unwrap();
}
