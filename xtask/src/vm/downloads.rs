//! What guests are made of: kernels, BusyBox, QEMU and the cross compiler, fetched once each.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Guest, initramfs};
use crate::apt::Apt;
use crate::arch::Arch;
use crate::paths;

/// Fetches all that this guest needs.
pub fn fetch(guest: Guest) -> Result<()> {
    kernel(guest)?;
    qemu(guest.arch)?;
    busybox(guest.arch)?;
    crun(guest.arch)?;
    compiler(guest.arch).map(drop)
}

pub fn kernel(guest: Guest) -> Result<PathBuf> {
    let (series, arch) = (guest.kernel.to_string(), guest.arch.debian());
    let dir = paths::cached(&format!("linux-{series}-{arch}"), |dir| {
        let (series, flavor) = series.split_once('-').unwrap_or((&series, "cloud"));
        let series = series.replace('.', r"\.");
        let pattern = format!(r"^linux-image-{series}\.[0-9].*-{flavor}-{arch}-unsigned$");
        let package = Apt::get()?.newest(&pattern)?;
        eprintln!("Fetching {package}");
        Apt::get()?.unpack(&[format!("{package}:{arch}")], dir)?;
        if guest.kernel.is_realtime() {
            initramfs::write(dir, &busybox(guest.arch)?)?;
        }
        // Guests load no other modules.
        for modules in ["lib", "usr"].map(|name| dir.join(name)) {
            if modules.exists() {
                fs::remove_dir_all(modules)?;
            }
        }
        Ok(())
    })?;
    let is_image = |file: &PathBuf| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"vmlinuz-"))
    };
    let image = paths::files_below(&dir)?.into_iter().find(is_image);
    image.with_context(|| format!("{} holds no kernel; remove it", dir.display()))
}

pub fn busybox(arch: Arch) -> Result<PathBuf> {
    let dir = paths::cached(&format!("busybox-{}", arch.debian()), |dir| {
        Apt::get()?.unpack(&[format!("busybox-static:{}", arch.debian())], dir)
    })?;
    let mut places = ["bin/busybox", "usr/bin/busybox"].map(|name| dir.join(name)).into_iter();
    places.find(|place| place.exists()).context("busybox-static holds no busybox")
}

/// Returns a directory with crun and its libraries, other than the C library.
pub fn crun(arch: Arch) -> Result<PathBuf> {
    const PACKAGES: &str = "crun libyajl2 libseccomp2 libcap2 libsystemd0 libgcrypt20 \
                            libgpg-error0 liblzma5 libzstd1 liblz4-1";
    paths::cached(&format!("crun-{}", arch.debian()), |dir| {
        let packages = PACKAGES.split(' ').map(|name| format!("{name}:{}", arch.debian()));
        Apt::get()?.unpack(&packages.collect::<Vec<_>>(), dir)
    })
}

pub fn qemu(arch: Arch) -> Result<PathBuf> {
    let firmware = r#"-L "$root/usr/share/qemu" -L "$root/usr/share/seabios""#;
    let program = format!("qemu-system-{arch}");
    let emulator = match arch {
        Arch::X86_64 => "qemu-system-x86",
        Arch::Aarch64 => "qemu-system-arm",
    };
    let packages = [emulator, "qemu-system-common", "qemu-system-data", "seabios"];
    Ok(tools(&program, &packages, &[(&program, firmware)])?.join(program))
}

/// The C toolchain whose programs run in guests of `arch`.
pub fn compiler(arch: Arch) -> Result<Compiler> {
    if arch == Arch::X86_64 {
        let libraries = "/lib/x86_64-linux-gnu".into();
        return Ok(Compiler { cc: "cc".into(), ar: "ar".into(), libraries });
    }
    let (cc, ar) = ("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-ar");
    // These are named even if the machine has them, since the compiler looks only beside it
    let packages = [
        "gcc-aarch64-linux-gnu",
        "binutils-aarch64-linux-gnu",
        "libc6-arm64-cross",
        "libc6-dev-arm64-cross",
    ];
    let dir = tools("gcc-arm64", &packages, &[(cc, r#"--sysroot="$root""#), (ar, "")])?;
    let libraries = dir.join("usr/aarch64-linux-gnu/lib");
    Ok(Compiler { cc: dir.join(cc), ar: dir.join(ar), libraries })
}

/// Unpacks `packages`, and beside them writes a launcher for each of `programs`.
fn tools(name: &str, packages: &[&str], programs: &[(&str, &str)]) -> Result<PathBuf> {
    paths::cached(name, |dir| {
        eprintln!("Fetching {}", packages.join(", "));
        let apt = Apt::get()?;
        apt.unpack(&apt.with_dependencies(packages)?, dir)?;
        programs.iter().try_for_each(|(program, flags)| write_launcher(dir, program, flags))
    })
}

pub struct Compiler {
    pub cc: PathBuf,
    pub ar: PathBuf,
    /// Holds the loader and the C library.
    pub libraries: PathBuf,
}

fn write_launcher(dir: &Path, program: &str, flags: &str) -> Result<()> {
    let script = format!(
        r#"#!/bin/sh
root=$(dirname "$0")
export LD_LIBRARY_PATH="$root/usr/lib/x86_64-linux-gnu:$root/lib/x86_64-linux-gnu"
exec "$root/usr/bin/{program}" {flags} "$@"
"#
    );
    fs::write(dir.join(program), script)?;
    Ok(fs::set_permissions(dir.join(program), fs::Permissions::from_mode(0o755))?)
}
