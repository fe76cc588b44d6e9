//! Checks which files BINARY means. Tests of other roots need privilege, and are in
//! `tracer-user/tests/kernel`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use super::{Pid, SHAPES, assert_refused, function_names, probe};
use crate::fixtures::{MAIN, Program, tool};

#[test]
fn what_cannot_run_is_refused() {
    let library = Program::compile(SHAPES, "-O2 -c");
    assert_refused(&library.path, "leaf", "object file");
    assert_refused(library.path.with_file_name("source.c"), "leaf", "not an ELF");
    assert_refused(library.path.with_file_name("absent"), "leaf", "No such file");
    assert_refused(library.path.parent().unwrap(), "leaf", "not a regular file");
    assert_refused("no-such-program", "leaf", "on PATH");
    #[cfg(target_arch = "x86_64")]
    assert_refused("/usr/aarch64-linux-gnu/lib/libc.so.6", "getpid", "another processor");
}

#[test]
fn a_running_process_is_probed_in_the_file_that_it_runs_even_if_deleted_or_replaced() {
    let program = Program::compile(MAIN, "");
    let running = program.start();
    let inode = |path: &Path| fs::metadata(path).unwrap().ino();
    let inodes = |binary: &Path| {
        // A process that has exited is skipped.
        let files = probe(binary, &["main"], &[Pid(u32::MAX), running.pid()]).unwrap().files;
        assert!(files.iter().all(|file| file.path == program.path));
        files.iter().map(|file| file.file.metadata().unwrap().ino()).collect::<Vec<_>>()
    };
    let (old, link) = (inode(&program.path), program.path.with_file_name("link"));
    symlink(&program.path, &link).unwrap();
    for name in ["program".as_ref(), &*program.path, &*link] {
        assert_eq!(inodes(name), [old]);
    }
    let copy = program.path.with_file_name("copy");
    fs::copy(&program.path, &copy).unwrap();
    fs::remove_file(&program.path).unwrap();
    assert_eq!(inodes(&program.path), [old]);
    fs::rename(copy, &program.path).unwrap();
    assert_eq!(inodes(&link), [inode(&program.path), old]);
}

#[test]
fn the_files_tell_which_colon_ends_a_path() {
    let source = r#"int plain(void) { return 1; } int odd(void) __asm__("\"type:eq\"");
        int odd(void) { return 2; }"#;
    let library = Program::compile(source, "-shared -fPIC");
    let longer = library.path.with_file_name("program:0x1:v2");
    fs::copy(&library.path, &longer).unwrap();
    for path in [&library.path, &longer] {
        for function in ["plain", "type:eq"] {
            let plan = probe(path, &[function], &[]).unwrap();
            assert_eq!((&plan.files[0].path, function_names(&plan)), (path, vec![function]));
        }
    }
}

#[test]
fn a_library_is_found_by_its_bare_name_before_it_is_loaded() {
    let program = Program::compile(MAIN, "");
    let running = program.start();
    let beside_libc = running.region("libc.so.6").path.with_file_name("libm.so.6");
    for name in ["libm", "libm.so", "libm.so.6"] {
        for roots in [&[][..], &[running.pid()]] {
            let files = probe(name, &["nan"], roots).unwrap().files;
            assert_eq!(Vec::from_iter(files.iter().map(|file| &file.path)), [&beside_libc]);
        }
    }
}

#[test]
fn a_function_need_not_be_in_every_file_of_that_name() {
    let programs = ["first", "second"]
        .map(|name| Program::compile(&format!("{MAIN} void {name}(void) {{}}"), ""));
    let running = [programs[0].start(), programs[1].start()];
    let roots = [running[0].pid(), running[1].pid()];
    assert_eq!(function_names(&probe("program", &["main"], &roots).unwrap()), ["main", "main"]);
    let plan = probe("program", &["second"], &roots).unwrap();
    assert_eq!(Vec::from_iter(plan.files.iter().map(|file| &file.path)), [&programs[1].path]);
    assert!(plan.warnings[0].contains(programs[0].path.to_str().unwrap()));
}

#[test]
fn a_stripped_binary_has_the_names_in_its_debug_file() {
    let library = Program::compile(SHAPES, "-O2 -shared -fPIC");
    let whole = probe(&library.path, &["local"], &[]).unwrap().files.remove(0).sites;
    let debug = library.path.with_extension("debug");
    fs::copy(&library.path, &debug).unwrap();
    tool("objcopy --only-keep-debug", &debug);
    tool(&format!("objcopy --strip-all --add-gnu-debuglink={}", debug.display()), &library.path);
    assert_eq!(probe(&library.path, &["local"], &[]).unwrap().files[0].sites, whole);
    assert_refused(debug, "local", "debug info");
}
