//! Looks up the addresses of real programs, and compares the answers with those of other tools.

mod go;
mod split;

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Search;
use super::module::{Found, look_up};
use super::source_frame::SourceFrame;
use crate::binary::elf::Elf;
use crate::fixtures::output;
use tracer_format::schema::{Frame, FrameId, FrameKind};

fn shell(directory: &Path, script: &str) -> String {
    output(Command::new("sh").args(["-ec", script]).current_dir(directory))
}

fn find(binary: &Path, debug_directories: &[PathBuf], addresses: &[u64]) -> Found {
    let file = std::fs::File::open(binary).unwrap();
    let id = hex::encode(Elf::read(&file).unwrap().build_id(&file).unwrap());
    let frame = |&address: &u64| Frame {
        frame_id: FrameId(1),
        function: None,
        module: None,
        build_id: None,
        file_offset: None,
        address: Some(address as i64),
        file: None,
        line: None,
        kind: FrameKind::User,
        nameless_reason: None,
    };
    let mut frames = Vec::from_iter(addresses.iter().map(frame));
    let mut search = Search::offline(debug_directories.to_vec());
    look_up(&mut search, binary.to_str().unwrap(), &id, &mut Vec::from_iter(&mut frames)).unwrap()
}

/// Writes each frame as `function file:line`, with only the last part of the file's path.
fn describe(inline_chain: &[SourceFrame]) -> Vec<String> {
    let describe = |SourceFrame { function, file, line }: &SourceFrame| {
        let file = file.as_deref().unwrap_or("??").rsplit('/').next().unwrap();
        format!("{} {file}:{}", function.as_deref().unwrap_or("??"), line.unwrap_or(0))
    };
    inline_chain.iter().map(describe).collect()
}
