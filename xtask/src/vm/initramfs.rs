//! Debian's realtime kernels need modules to reach a guest's disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::paths;

/// The initramfs has this name, beside the kernel's image.
pub const NAME: &str = "initramfs.cpio";
/// ext4 asks for its checksum by name, and does not depend on it. A test makes a tun device.
const MODULES: [&str; 4] = ["crc32c_generic", "nvme", "ext4", "tun"];

/// Writes the initramfs for the kernel package that is unpacked in `package`.
pub fn write(package: &Path, busybox: &Path) -> Result<()> {
    let (files, dir) = (paths::files_below(package)?, package.join("initramfs"));
    paths::empty(&dir)?;
    let mut order = Vec::new();
    MODULES.iter().try_for_each(|name| add(name, &files, busybox, &dir, &mut order))?;
    fs::write(dir.join("modules"), order.join("\n"))?;
    fs::copy(busybox, dir.join("busybox"))?;
    fs::copy(paths::root().join("xtask/guest/initramfs-init"), dir.join("init"))?;
    let pack = format!("./busybox find . | ./busybox cpio -o -H newc > ../boot/{NAME}");
    Command::new("sh").args(["-c", &pack]).current_dir(&dir).run()?;
    Ok(fs::remove_dir_all(dir)?)
}

/// Copies a module to `dir`, and lists it after those that it depends on.
fn add(
    name: &str,
    files: &[PathBuf],
    busybox: &Path,
    dir: &Path,
    order: &mut Vec<String>,
) -> Result<()> {
    let name = format!("{}.ko", name.replace('-', "_"));
    if order.contains(&name) {
        return Ok(());
    }
    let is_it = |file: &&PathBuf| {
        let own = file.file_name().unwrap_or_default().to_string_lossy().replace('-', "_");
        own.trim_end_matches(".xz") == name
    };
    let file = files.iter().find(is_it).with_context(|| format!("the kernel has no {name}"))?;
    let bytes = match file.extension().is_some_and(|extension| extension == "xz") {
        true => Command::new(busybox).arg("xzcat").arg(file).output()?.stdout,
        false => fs::read(file)?,
    };
    let needed = bytes.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    for needed in String::from_utf8_lossy(needed.unwrap_or_default()).split_terminator(',') {
        add(needed, files, busybox, dir, order)?;
    }
    fs::write(dir.join(&name), bytes)?;
    order.push(name);
    Ok(())
}
