//! A guest's root file system: BusyBox, the C library, crun, tracer, its tests and their workloads.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::downloads;
use crate::arch::Arch;
use crate::command::{self, Run, cargo};
use crate::{paths, toolchain};

const PASSWD: &str = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/sh\n";
const GROUP: &str = "root:x:0:\nnogroup:x:65534:\n";

pub struct Root {
    dir: PathBuf,
}

impl Root {
    /// This root has nothing but BusyBox and that `tracer`.
    pub fn bare(arch: Arch, tracer: &Path) -> Result<Self> {
        let dir = paths::target().join(format!("vm/root-{arch}"));
        paths::empty(&dir)?;
        for name in "bin dev etc lib opt/tracer opt/workloads proc root run sys tmp usr".split(' ')
        {
            fs::create_dir_all(dir.join(name))?;
        }
        for (link, to) in [("sbin", "bin"), ("usr/bin", "../bin"), ("lib64", "lib")] {
            symlink(to, dir.join(link))?;
        }
        fs::write(dir.join("etc/passwd"), PASSWD)?;
        fs::write(dir.join("etc/group"), GROUP)?;

        let root = Self { dir };
        root.install(&downloads::busybox(arch)?, "bin/busybox")?;
        root.install(&paths::root().join("xtask/guest/init"), "init")?;
        root.install(tracer, "opt/tracer/tracer")?;
        Ok(root)
    }

    fn install(&self, from: &Path, to: &str) -> Result<u64> {
        fs::copy(from, self.dir.join(to)).with_context(|| format!("cannot copy {}", from.display()))
    }

    pub fn build(arch: Arch, Programs { tracer, tests }: &Programs) -> Result<Self> {
        let compiler = downloads::compiler(arch)?;
        let root = Self::bare(arch, tracer)?;
        let (dir, install) = (&root.dir, |from: &Path, to: &str| root.install(from, to));
        install(&paths::root().join("xtask/guest/run-tests"), "opt/tracer/run-tests")?;
        install(tests, "opt/tracer/kernel-tests")?;
        let loader = match arch {
            Arch::X86_64 => "ld-linux-x86-64.so.2",
            Arch::Aarch64 => "ld-linux-aarch64.so.1",
        };
        for library in [loader, "libc.so.6", "libm.so.6", "libgcc_s.so.1"] {
            install(&compiler.libraries.join(library), &format!("lib/{library}"))?;
        }
        let crun = downloads::crun(arch)?;
        install(&crun.join("usr/bin/crun"), "bin/crun")?;
        for place in ["lib", "usr/lib"].map(|lib| crun.join(format!("{lib}/{arch}-linux-gnu"))) {
            for library in fs::read_dir(place).into_iter().flatten().flatten() {
                if library.path().is_file() {
                    install(&library.path(), &format!("lib/{}", library.file_name().display()))?;
                }
            }
        }
        let workloads = paths::root().join("tracer-user/tests/workloads");
        command::compile_workloads(&compiler.cc, &workloads, &dir.join("opt/workloads"))?;
        for source in ["goroutines.go", "scheduled.go"] {
            let mut go = Command::new("go");
            go.args(["build", "-ldflags=-s -w", "-o"]).arg(dir.join("opt/workloads"));
            go.envs([("GOARCH", arch.debian()), ("CGO_ENABLED", "0"), ("GOPROXY", "off")]);
            go.env("GOCACHE", paths::target().join("vm/go")).arg(workloads.join(source)).run()?;
        }

        // Whatever the umask here, tests also run programs as nobody.
        Command::new("chmod").args(["-R", "a+rX"]).arg(dir).run()?;
        Ok(root)
    }

    /// Writes a disk image that runs the shell script `job` once it has booted.
    pub fn write_image(&self, job: &str, image: &Path) -> Result<()> {
        fs::write(self.dir.join("job"), job)?;
        fs::File::create(image)?.set_len(4 << 30)?;
        Command::new("/sbin/mke2fs")
            .args(["-q", "-t", "ext4", "-d"])
            .arg(&self.dir)
            .arg(image)
            .run()
    }
}

/// The programs that a guest runs.
#[derive(Clone)]
pub struct Programs {
    pub tracer: PathBuf,
    /// This is the program of `tracer-user/tests/kernel`.
    pub tests: PathBuf,
}

impl Programs {
    /// The packages and the profile are those of `cargo test`, so that an x86-64 guest reuses its build.
    pub fn build(arch: Arch) -> Result<Self> {
        let mut cargo = cargo();
        cargo.args(["test", "--no-run", "--test=kernel"]);
        if arch == Arch::Aarch64 {
            let compiler = downloads::compiler(arch)?;
            // Build scripts notice `RUSTC_BOOTSTRAP`, so a shared directory would be rebuilt each time.
            cargo.arg("--target-dir").arg(paths::target().join("arm64"));
            cargo
                .args(["--target", toolchain::ARM64_TARGET])
                .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", &compiler.cc)
                .env("CC_aarch64_unknown_linux_gnu", &compiler.cc)
                .env("AR_aarch64_unknown_linux_gnu", &compiler.ar);
            if !toolchain::obtain_arm64_std()? {
                toolchain::build_std(&mut cargo, "std")?;
            }
        }
        let [tracer, tests] = command::build(&mut cargo, ["tracer", "kernel"])?;
        Ok(Self { tracer, tests })
    }
}
