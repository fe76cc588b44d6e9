//! Go's table. The oracle is the program's own `runtime.CallersFrames`.

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;

use super::{describe, find, shell};
use crate::binary::elf::Elf;
use crate::binary::go_runtime;
use crate::fixtures::{is_full, tool};

fn build(flags: &str) -> TempDir {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("frames.go"), include_str!("frames.go")).unwrap();
    shell(directory.path(), &format!("HOME=${{HOME:-$PWD}} go build {flags} frames.go"));
    directory
}

fn build_id(path: &Path) -> Option<Vec<u8>> {
    let file = File::open(path).unwrap();
    Elf::read(&file).unwrap().build_id(&file)
}

/// Newer releases leave a function's type arguments out when they print its name.
fn without_types(frame: &str) -> String {
    match frame.split_once('[').zip(frame.rsplit_once(']')) {
        Some(((before, _), (_, after))) => format!("{before}{after}"),
        None => frame.into(),
    }
}

#[test]
fn lines_and_inlined_calls_are_those_of_go_s_own_traceback() {
    let wide =
        ["", "-buildmode=pie -ldflags=-s", "-buildmode=pie -ldflags='-s -linkmode=external'"];
    for flags in ["-ldflags='-s -w'"].into_iter().chain(wide.into_iter().filter(|_| is_full())) {
        let directory = build(flags);
        let path = directory.path().join("frames");
        let file = File::open(&path).unwrap();
        let table = go_runtime::read_table(&file, &Elf::read(&file).unwrap()).unwrap();
        let main = table.functions().find(|it| it.name == b"main.main").unwrap().extent.start;

        let text = shell(directory.path(), "./frames");
        let lines = Vec::from_iter(text.lines().map(|line| line.split_once(';').unwrap()));
        let address =
            |(distance, _): &(&str, _)| main.wrapping_add_signed(distance.parse().unwrap());
        let found = find(&path, &[], &Vec::from_iter(lines.iter().map(address)));
        assert!(lines.len() > 1000 && lines[0].1.split(';').count() == 4, "{:?}", lines[0]);
        for ((_, expected), chain) in lines.iter().zip(&found.inline_chains) {
            let mut found = describe(chain);
            if expected.ends_with(";...") {
                found.splice(1.min(found.len()).., ["...".into()]);
            }
            let found = Vec::from_iter(found.iter().map(|frame| without_types(frame)));
            assert_eq!(found, Vec::from_iter(expected.split(';').map(without_types)), "{flags}");
        }
    }
}

#[test]
fn go_s_build_id_identifies_a_file_unless_it_is_a_constant_or_there_is_a_gnu_one() {
    let directory = build("-ldflags='-s -w -B 0xabcd0123'");
    let path = directory.path().join("frames");
    assert_eq!(build_id(&path).unwrap(), [0xab, 0xcd, 0x01, 0x23]);

    let replace = |old: &[u8], new: &[u8]| {
        let mut bytes = fs::read(&path).unwrap();
        let at = memchr::memmem::find(&bytes, old).unwrap();
        bytes[at..][..new.len()].copy_from_slice(new);
        fs::write(&path, bytes).unwrap();
    };
    let own = tool("go tool buildid", &path);
    replace(b"GNU\0\xab\xcd", b"OLD");
    assert_eq!(build_id(&path).unwrap(), own.trim().as_bytes());
    replace(own.trim().as_bytes(), &[b'x'; 83]);
    assert_eq!(build_id(&path), None);
}
