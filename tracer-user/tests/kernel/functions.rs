//! `tracer list functions`, and how binaries are found in other roots.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

tests! {
    lists_what_nm_does_in_every_format,
    says_what_is_refused_or_missing,
    a_binary_is_found_in_another_root_and_no_link_leads_out,
    one_file_under_two_overlay_mounts_is_one_binary,
}

/// This program says that it has started, in `root` if given one, and waits for its input to close.
const SOURCE: &str = r#"
#include <sys/sdt.h>
#include <unistd.h>
int handle(int id) { DTRACE_PROBE1(app, handled, id); return id; }
__asm__(".type spin, %function\nspin: jmp spin\n.size spin, . - spin");
int main(int count, char **root) {
    char byte;
    return (count > 1 && chroot(root[1])) || write(1, "up=1\n", 5) < 0 || read(0, &byte, 1);
}
"#;

fn compile(path: &str) {
    need_program("cc");
    let jump = if cfg!(target_arch = "x86_64") { "jmp" } else { "b" };
    fs::write("server.c", SOURCE.replace("jmp", jump)).unwrap();
    run(Command::new("cc").args(["server.c", "-o", path])).exited(0);
}

fn start(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    process.facts();
    process
}

fn list(line: &str) -> Vec<Value> {
    let output = run(&mut tracer(&format!("list functions {line} --format json"))).exited(0);
    serde_json::from_str(&output.stdout).unwrap()
}

fn lists_what_nm_does_in_every_format() {
    compile("server");
    let rows = list("./server");
    let symbols = run(Command::new("nm").args(["-S", "server"])).exited(0).stdout;
    for name in ["handle", "main", "spin"] {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
        let size = i64::from_str_radix(line.split(' ').nth(1).unwrap(), 16).unwrap();
        let row = rows.iter().find(|row| row["function"] == name).unwrap();
        assert_eq!((&row["size"], &row["probeable"]), (&size.into(), &(name != "spin").into()));
    }
    let probes = list("./server usdt:*");
    assert!(
        probes.len() == 1 && probes[0]["function"] == "app:handled" && probes[0]["arguments"] == 1
    );
    assert_eq!(list("./server *andle*").len(), 2);
    for format in ["table", "csv"] {
        let output = run(&mut tracer(&format!("list functions ./server --format {format}")));
        assert_eq!(output.exited(0).stdout.lines().count(), 1 + rows.len());
    }
}

fn says_what_is_refused_or_missing() {
    compile("server");
    let list = |line| run(&mut tracer(&format!("list functions {line}")));
    assert!(list("./server spin").exited(0).stdout.contains("spin  (refused: a loop jumps back"));
    assert!(list("./server hnadle").exited(0).says(&["Nearest names: handle"]).stdout.is_empty());
    list("server").exited(1).says(&["./server"]);
    list("./server.c").exited(1).says(&["not an ELF"]);
    list("./server -p 4194303").exited(1).says(&["no process 4194303"]);
    list("").exited(2);
}

fn a_binary_is_found_in_another_root_and_no_link_leads_out() {
    fs::create_dir_all("root/usr/lib").unwrap();
    compile("server");
    fs::copy("server", "root/usr/lib/libinside.so.1").unwrap();
    symlink("/usr/lib/libinside.so.1", "root/absolute").unwrap();
    symlink(fs::canonicalize("server").unwrap(), "root/outside").unwrap();
    symlink("../server", "root/above").unwrap();
    let server = start(Command::new("./server").arg("root"));
    let pid = server.pid();
    for name in ["/usr/lib/libinside.so.1", "libinside", "/absolute"] {
        assert_eq!(list(&format!("{name} handle -p {pid}")).len(), 1, "{name}");
        run(&mut tracer(&format!("list functions {name}"))).exited(1);
    }
    assert_eq!(list(&format!("/proc/{pid}/root/absolute handle")).len(), 1);
    assert_eq!(list(&format!("/proc/{pid}/exe handle -p {pid}")).len(), 1);
    for name in [&format!("/proc/{pid}/root/outside"), "/outside", "/above", "/../server"] {
        let output = run(&mut tracer(&format!("list functions {name} -p {pid}")));
        output.exited(1).says(&["No such file"]);
    }
}

fn one_file_under_two_overlay_mounts_is_one_binary() {
    let _disk = Mount::new("-t tmpfs none");
    for directory in ["lower", "empty", "first", "second"] {
        fs::create_dir(format!("disk/{directory}")).unwrap();
    }
    compile("disk/lower/server");
    fs::copy("disk/lower/server", "disk/server").unwrap();
    for place in ["disk/first", "disk/second"] {
        let options = ["-t", "overlay", "-o", "lowerdir=disk/lower:disk/empty", "none", place];
        if run(Command::new("mount").args(options)).code != Some(0) {
            skip("overlay mounts are refused");
        }
    }
    // The first three paths are one file, and the last is a copy of it.
    let paths = ["disk/first/server", "disk/second/server", "disk/lower/server", "disk/server"];
    let servers = paths.map(|path| start(&mut Command::new(path)));
    let pids: Vec<_> = servers.iter().map(|server| server.pid().to_string()).collect();
    assert_eq!(list(&format!("server handle -p {}", pids.join(","))).len(), 2);
}
