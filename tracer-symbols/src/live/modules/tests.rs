//! Names are checked against binutils, on programs that are compiled and run here.

use std::cell::Cell;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Command;

use super::cache::{Limits, Modules};
use super::module::{LiveMapping, ModuleId, ModuleInfo};
use super::open_binary::OpenBinary;
use super::{inode, locate};
use crate::address::{Address, FileOffset};
use crate::fixtures::{MAIN, Program, Running, code_bias, hex, lld, mutate, mutations, tool};
use crate::live::mapping::{FileIdentity, MappingProcess, Region};
use crate::live::symbols::Symbols;
use crate::live::{clock, maps};
use crate::untrusted::{Pid, Root, TimeoutPolicy, UnopenedFile, Worker};
use tracer_format::schema::{Name, Nanos, ProcessId};

/// No process has this pid, since it is above `PID_MAX_LIMIT`.
const GONE: Pid = Pid(1 << 23);
const NO_TIMEOUT: TimeoutPolicy = TimeoutPolicy::Fixed(std::time::Duration::MAX);

impl Symbols {
    fn map(&mut self, pid: Pid, region: &Region) -> ModuleId {
        self.open(just_now(pid), region).0
    }

    fn function(&mut self, module: ModuleId, offset: FileOffset) -> Option<Name> {
        self.code(module, offset, false)?.function
    }
}

fn program(function: &str, flags: &str) -> Program {
    // ld's build id does not cover `.symtab`, so the name goes into the data to change that too.
    Program::compile(&format!("const char *{function}(void) {{ return __func__; }}\n{MAIN}"), flags)
}

/// Returns the offset, size and name of each function, according to `nm`.
fn functions(path: &Path) -> Vec<(u64, u64, String)> {
    let bias = code_bias(path);
    let parse = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
        [address, size, "t" | "T" | "W" | "i", name] => {
            Some((hex(address).checked_sub(bias)?, hex(size), name.into()))
        }
        _ => None,
    };
    tool("nm -SC --defined-only", path).lines().filter_map(parse).collect()
}

fn offset_of(path: &Path, name: &str) -> FileOffset {
    FileOffset(functions(path).into_iter().find(|function| function.2 == name).unwrap().0)
}

fn build_id(path: &Path) -> String {
    tool("readelf -n", path).split("Build ID: ").nth(1).unwrap().lines().next().unwrap().into()
}

/// Returns a mapping of the file, as perf would report it.
fn mapping_of(path: &Path) -> Region {
    let (file, metadata) = (File::open(path).unwrap(), fs::metadata(path).unwrap());
    let identity = FileIdentity {
        major: rustix::fs::major(metadata.dev()),
        minor: rustix::fs::minor(metadata.dev()),
        inode: metadata.ino(),
        generation: inode::generation(&file),
    };
    Region {
        start: Address(0x1000),
        size: 0x1000,
        file_offset: FileOffset(0x1000),
        path: path.into(),
        identity,
    }
}

fn now() -> Nanos {
    clock::now() as Nanos
}

fn just_now(pid: Pid) -> MappingProcess {
    MappingProcess { pid, container_peer: None, container: None, ts: now() }
}

#[test]
fn names_agree_with_nm_however_the_program_is_linked() {
    for flags in ["-pie -fPIE", "-no-pie", "-static", &lld()] {
        let program = program("work", flags);
        let running = program.start();
        let mut symbols = Symbols::new(NO_TIMEOUT, clock::now);
        let module = symbols.map(running.pid(), &running.region("program"));
        let all = functions(&program.path);
        assert!(all.iter().any(|function| function.2 == "work"));
        for offset in
            all.iter().flat_map(|&(start, size, _)| [start, start + size - 1, start + size])
        {
            let around =
                all.iter().filter(|&&(start, size, _)| (start..start + size).contains(&offset));
            let around: Vec<_> = around.map(|function| function.2.as_str()).collect();
            let name = symbols.function(module, FileOffset(offset));
            // `nm` gives some assembly no size.
            let is_label = |name| around.is_empty() && !all.iter().any(|it| it.2 == name);
            assert!(
                name.as_deref()
                    .map_or(around.is_empty(), |name| around.contains(&name) || is_label(name)),
                "{name:?}, {around:?}"
            );
        }
        if flags == "-static" {
            assert_eq!(
                symbols.function(module, offset_of(&program.path, "__libc_malloc")).as_deref(),
                Some("malloc")
            );
        }
    }
}

#[test]
fn stubs_have_the_names_that_objdump_gives_them() {
    let source = format!(
        "#include <stdlib.h>\nvoid *p(void) {{ void (*volatile f)(void *) = free; free(f); return malloc(1); }}\n{MAIN}"
    );
    let mut binaries = Vec::from_iter(
        ["", "-no-pie", "-fcf-protection -Wl,-z,ibtplt", "-Wl,-z,now", &lld()]
            .map(|flags| Program::compile(&source, flags)),
    );
    binaries.push(Program::compile(
        "int f(void); int g(void) { return f() + 1; }",
        "-m32 -shared -fPIC -nostdlib",
    ));
    let compiled = binaries.iter().map(|it| ("objdump", it.path.as_path()));
    let arm64 = ("aarch64-linux-gnu-objdump", Path::new("/usr/aarch64-linux-gnu/lib/libm.so.6"));
    for (objdump, path) in compiled.chain([arm64]) {
        let tables = OpenBinary::new(File::open(path).unwrap(), None).unwrap().read(path).unwrap();
        let listing =
            tool(&format!("{objdump} -dF -j .plt -j .plt.got -j .plt.sec -j .init"), path);
        let stubs = listing.lines().filter_map(|line| {
            let (name, offset) =
                line.strip_suffix("):")?.split_once('<')?.1.split_once("@plt> (File Offset: ")?;
            (!name.contains("*ABS*")).then(|| (format!("{name}@plt"), hex(offset)))
        });
        let stubs = Vec::from_iter(stubs);
        assert!(!stubs.is_empty(), "{listing}");
        for (name, offset) in stubs {
            assert_eq!(
                tables.code(FileOffset(offset + 4), false).function.as_deref(),
                Some(&*name),
                "{path:?}"
            );
        }
    }
}

#[test]
fn a_stripped_function_does_not_get_the_name_of_the_one_before_it() {
    let source = "int shown(int x) { return x; }\n__attribute__((used)) static int hidden(int x) { return -x; }";
    let library = Program::compile(source, "-shared -fPIC -Wl,--build-id");
    let offsets = ["shown", "hidden"].map(|name| offset_of(&library.path, name));
    tool("strip", &library.path);
    let mut symbols = Symbols::new(NO_TIMEOUT, clock::now);
    let module = symbols.map(GONE, &mapping_of(&library.path));
    assert_eq!(
        offsets.map(|offset| symbols.function(module, offset)),
        [Some("shown".into()), None]
    );
}

#[test]
fn names_outlive_the_process_and_the_file() {
    let (old, new) = (program("old", "-Wl,--build-id"), program("new", ""));
    let (offset, id) = (offset_of(&old.path, "old"), build_id(&old.path));
    let running = old.start();
    fs::rename(&new.path, &old.path).unwrap();
    let mut symbols = Symbols::new(NO_TIMEOUT, clock::now);
    let module = symbols.map(running.pid(), &running.region("program"));
    drop(running);
    assert_eq!(symbols.function(module, offset).as_deref(), Some("old"));
    assert_eq!(
        symbols.modules.describe(module, just_now(Pid::own())),
        ModuleInfo { path: old.path.to_str().unwrap().into(), build_id: Some(id.into()) }
    );
}

#[test]
fn a_program_that_is_held_as_it_starts_has_its_names_after_it_has_ended_and_been_deleted() {
    let program = program("work", "-Wl,--build-id");
    let offset = offset_of(&program.path, "work");
    let mut symbols = Symbols::new(NO_TIMEOUT, clock::now);
    let running = program.start();
    let (mapper, region) = (just_now(running.pid()), running.region("program"));
    symbols.held_programs().hold(running.pid());
    drop(running);
    fs::remove_file(&program.path).unwrap();
    symbols.release(mapper.ts, &[]);
    let module = symbols.open(mapper, &region).0;
    assert_eq!(symbols.function(module, offset).as_deref(), Some("work"));
    symbols.release(now(), &[]);
    assert!(symbols.modules.held.of(mapper.pid).is_empty());
}

#[test]
fn another_file_at_the_path_gives_no_names_until_the_right_one_is_mapped() {
    let (old, new) = (program("old", "-Wl,--build-id"), program("new", "-Wl,--build-id"));
    let (offset, region, aside) =
        (offset_of(&old.path, "old"), mapping_of(&old.path), old.path.with_extension("aside"));
    fs::rename(&old.path, &aside).unwrap();
    fs::rename(&new.path, &old.path).unwrap();
    let mut symbols = Symbols::new(NO_TIMEOUT, clock::now);
    let module = symbols.map(GONE, &region);
    assert_eq!(symbols.function(module, offset), None);
    fs::rename(&aside, &old.path).unwrap();
    let module = symbols.map(GONE, &region);
    assert_eq!(symbols.function(module, offset).as_deref(), Some("old"));
}

#[test]
fn a_file_rewritten_in_place_is_a_new_module() {
    let (old, new) =
        (program("old", "-Wl,--build-id=none"), program("newer", "-Wl,--build-id=none"));
    let offset = offset_of(&old.path, "old");
    let mut symbols = Symbols::new(NO_TIMEOUT, clock::now);
    let mut open = || {
        let running = old.start();
        symbols.map(running.pid(), &running.region("program"))
    };
    let first = open();
    assert_eq!(open(), first);
    fs::write(&old.path, fs::read(&new.path).unwrap()).unwrap();
    let second = open();
    assert_eq!(symbols.function(first, offset), None);
    assert_eq!(symbols.function(second, offset).as_deref(), Some("newer"));
    File::create(&old.path).unwrap();
    assert_eq!(symbols.function(second, offset).as_deref(), Some("newer"));
}

#[test]
fn an_inode_that_may_have_been_reused_is_not_trusted() {
    let before = now() - clock::file_tick();
    let program = program("work", "");
    let region = mapping_of(&program.path);
    assert!(locate::locate(just_now(GONE), &region).is_ok());
    // A change after the mapping is what a new file with the old number looks like.
    assert!(locate::locate(MappingProcess { ts: before, ..just_now(GONE) }, &region).is_err());
    let generation = region.identity.generation.map(|generation| generation ^ 1);
    let earlier = Region { identity: FileIdentity { generation, ..region.identity }, ..region };
    assert_eq!(locate::locate(just_now(GONE), &earlier).is_ok(), generation.is_none());
}

#[test]
fn a_build_id_is_unknown_if_the_file_changed_in_the_tick_of_a_mapping_that_is_gone() {
    let program = program("work", "-Wl,--build-id");
    let region = mapping_of(&program.path);
    let changed = locate::locate(just_now(GONE), &region).ok().unwrap().changed.unwrap();
    let mut symbols = Symbols::new(NO_TIMEOUT, clock::now);
    let tick = clock::file_tick();
    let ids = [tick / 2, 2 * tick].map(|age| {
        symbols.open(MappingProcess { ts: changed + age, ..just_now(GONE) }, &region).1.build_id
    });
    assert_eq!(ids, [None, Some(build_id(&program.path).into())]);
}

#[test]
fn a_file_is_closed_after_its_last_process_and_its_tables_serve_the_next() {
    let program = program("work", "-Wl,--build-id");
    let mut modules = Modules::new(Worker::new(NO_TIMEOUT), Limits::default());
    let [first, second] = [(); 2].map(|()| program.start());
    let uses = [&first, &second].map(|running| {
        let (pid, region) = (running.pid(), running.region("program"));
        let (process, module) = (ProcessId(pid.0.into()), modules.open(just_now(pid), &region));
        LiveMapping { process, pid, module, start: region.start, generated: false }
    });
    let module = uses[0].module;
    let open_files = |modules: &mut Modules, ts: fn() -> Nanos| {
        (0..2).for_each(|_| modules.release(ts(), &uses));
        modules.usage().0
    };
    drop(first);
    assert_eq!(open_files(&mut modules, now), 1);
    drop(second);
    assert_eq!(open_files(&mut modules, || 0), 1, "stacks from before the exit may still come");
    assert!(modules.tables(module).is_some());
    assert_eq!(open_files(&mut modules, now), 0);

    // A copy of the file, like that in another container of the same image, is the same module.
    let (tables, copy) = (modules.usage().1, program.path.with_extension("copy"));
    fs::copy(&program.path, &copy).unwrap();
    fs::rename(&copy, &program.path).unwrap();
    assert_eq!(modules.open(just_now(GONE), &mapping_of(&program.path)), module);
    assert!(tables > 0 && modules.usage().1 == tables);
}

#[test]
fn a_path_within_a_layer_becomes_the_one_that_the_process_sees() {
    let program = program("work", "-Wl,--build-id");
    let directory = program.path.parent().unwrap();
    let script = "mkdir -p lower/bin empty 'the mount'; ln program lower/bin
        mount -t overlay -o lowerdir=lower:empty overlay 'the mount'; exec 'the mount/bin/program'";
    let mut unshare = Command::new("unshare");
    let running =
        Running::spawn(unshare.args(["-Urm", "sh", "-ec", script]).current_dir(directory));
    // This is what perf reports on Linux 6.7 to 6.17: the layer's device, inode and path.
    let identity = mapping_of(&program.path).identity;
    let region = Region { path: "/bin/program".into(), identity, ..running.region("program") };
    let gone = MappingProcess { container_peer: Some(running.pid()), ..just_now(GONE) };
    // The copy of a file in the upper layer has a number that `stat` and `/proc` do not show.
    let identity = FileIdentity { inode: identity.inode + 1, ..identity };
    let copied_up = Region { identity, ..region.clone() };
    let live = just_now(running.pid());
    // Only a mapping's own link proves such a file, and following that takes privilege.
    let by_link = UnopenedFile::at(maps::link(running.pid(), &region)).map(|_| (live, &copied_up));
    for (mapper, region) in [(live, &region), (gone, &region)].into_iter().chain(by_link) {
        let mut symbols = Symbols::new(NO_TIMEOUT, clock::now);
        let (module, info) = symbols.open(mapper, region);
        assert_eq!(Path::new(&*info.path), directory.join("the mount/bin/program"));
        let name = symbols.function(module, offset_of(&program.path, "work"));
        assert_eq!(name.as_deref(), Some("work"));
        assert_eq!(symbols.open(mapper, region).0, module);
    }
}

#[test]
fn only_regular_files_inside_the_root_are_opened() {
    let program = program("work", "-Wl,--build-id");
    let (region, offset) = (mapping_of(&program.path), offset_of(&program.path, "work"));
    let held = File::open(&program.path).unwrap();
    let [fifo, device, magic] =
        ["fifo", "device", "magic"].map(|name| program.path.with_file_name(name));
    tool("mkfifo", &fifo);
    symlink("/dev/zero", &device).unwrap();
    symlink(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&held)), &magic).unwrap();
    let mut symbols = Symbols::new(NO_TIMEOUT, clock::now);
    for path in [fifo, device, magic] {
        assert!(UnopenedFile::in_root(None, &path).is_err());
        let module = symbols.map(GONE, &Region { path, ..region.clone() });
        assert_eq!(symbols.function(module, offset), None);
    }
}

#[test]
fn the_recorders_vdso_does_not_name_that_of_a_32_bit_process() {
    let running = program("work", "").start();
    let region = running.region("[vdso]");
    let mut symbols = Symbols::new(NO_TIMEOUT, clock::now);
    let mut names = |region: &Region| {
        let module = symbols.map(running.pid(), region);
        assert_eq!(
            symbols.modules.describe(module, just_now(Pid::own())).path.as_ref(),
            region.path.to_str().unwrap()
        );
        (0..region.size)
            .step_by(4)
            .filter_map(|at| symbols.function(module, FileOffset(at)))
            .collect::<Vec<_>>()
    };
    assert!(names(&region).iter().any(|name| name.ends_with("clock_gettime")));
    assert!(names(&Region { start: Address(0xf7f0_0000), ..region.clone() }).is_empty());
    assert!(names(&Region { path: "//anon".into(), ..region }).is_empty());
}

#[test]
fn churn_stays_within_the_limits_and_keeps_the_module_of_a_live_process() {
    let program = program("work", "-Wl,--build-id");
    let (region, offset) = (mapping_of(&program.path), offset_of(&program.path, "work"));
    let running = program.start();
    let mut modules = Modules::new(
        Worker::new(NO_TIMEOUT),
        Limits { files: 8, table_bytes: 12_000, modules: 32 },
    );
    let idle = modules.open(just_now(running.pid()), &running.region("program"));
    let mut first = None;
    for index in 0..200 {
        let path = program.path.with_extension(index.to_string());
        fs::hard_link(&program.path, &path).unwrap();
        let module = modules.open(just_now(GONE), &Region { path, ..region.clone() });
        first.get_or_insert(module);
        assert_eq!(
            modules.tables(module).unwrap().code(offset, false).function.as_deref(),
            Some("work")
        );
        let (files, bytes, count) = modules.usage();
        assert!(files <= 8 && bytes <= 12_000 && count <= 32, "{files} {bytes} {count}");
    }
    assert_eq!(modules.tables(idle).unwrap().code(offset, false).function.as_deref(), Some("work"));
    assert_eq!(modules.describe(first.unwrap(), just_now(GONE)).path.as_ref(), "[unknown]");
}

#[test]
fn mutated_files_cost_little_and_never_panic() {
    let program = program("work", "");
    let offset = offset_of(&program.path, "work");
    let (cases, named) = (mutations(1000), Cell::new(0));
    mutate(&program.path, cases, |path| {
        let binary = OpenBinary::new(File::open(path).unwrap(), Some(Root::Ours)).unwrap();
        let Some(tables) = binary.read(path) else { return };
        for offset in (offset.0 - 256..offset.0 + 64).step_by(8).chain([0, u64::MAX]) {
            tables.code(FileOffset(offset), offset % 16 == 0);
        }
        named.set(named.get() + u32::from(tables.code(offset, false).function.is_some()));
        assert!(tables.heap_bytes() < 1 << 20);
    });
    assert!((1..cases).contains(&named.get()), "the mutations should break some files and not all");
}
