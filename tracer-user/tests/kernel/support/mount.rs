//! A file system on `./disk`, for as long as the test needs it.

use std::fs;
use std::process::Command;

use super::{run, skip};

pub struct Mount;

impl Mount {
    /// `arguments` are those of `mount`, without the directory.
    pub fn new(arguments: &str) -> Self {
        fs::create_dir("disk").unwrap();
        let output = run(Command::new("mount").args(arguments.split(' ')).arg("disk"));
        if output.code != Some(0) {
            skip(&format!("`mount {arguments}` is refused"));
        }
        Self
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").args(["-l", "disk"]).output();
    }
}
