//! Checks that the names which users type lead to the code that they mean.

use std::process::Command;

use super::{SHAPES, assert_refused, entries, function_names, offset_of, probe};
use crate::fixtures::{MAIN, Program, output, tool};

const SHARED: &str = "-O2 -shared -fPIC -fcf-protection=none";

#[track_caller]
fn assert_means(program: &Program, typed: &str, expected: &[&str]) {
    assert_eq!(function_names(&probe(&program.path, &[typed], &[]).unwrap()), expected, "{typed}");
}

#[test]
fn two_names_for_one_address_probe_it_once() {
    let library = Program::compile(SHAPES, SHARED);
    let plan = probe(&library.path, &["leaf", "synonym", "empty", "leaf", "l?af"], &[]).unwrap();
    assert_eq!(function_names(&plan), ["empty", "leaf"]);
    assert_eq!((plan.files.len(), entries(&plan).len()), (1, 2));
    assert!(matches!(&plan.warnings[..], [only] if only.contains("same code as leaf")));
}

#[test]
fn an_inlined_or_misspelt_function_is_reported_with_the_nearest_names() {
    let source = format!(
        "{SHAPES}\nstatic int gone(int x) {{ return x + 1; }} int stays(int x) {{ return gone(x); }}"
    );
    let library = Program::compile(&source, SHARED);
    assert_refused(&library.path, "retruns", "Nearest names: returns");
    assert_refused(&library.path, "Returns", "Nearest names: returns");
    assert_refused(&library.path, "returns()", "Nearest names: returns");
    assert_refused(&library.path, "retruns*", "no function matches. Nearest names: returns");
    assert_refused(&library.path, "returns+4", "name it returns");
    assert_refused(&library.path, "gone", "inlined");
    assert_refused(&library.path, "other", "only imported");
    assert_refused(&library.path, "sink", "a variable");
    tool("strip", &library.path);
    assert_refused(&library.path, "local", "stripped");
}

#[test]
fn globs_match_whole_names() {
    let library = Program::compile(SHAPES, SHARED);
    assert_means(&library, "cases*", &["cases", "cases_in_loop"]);
    assert_means(&library, "**_[fg]?*[dl]", &["tail_fixed", "tail_global"]);
    assert_means(&library, "tail_[!a-l]*", &["tail_register"]);
}

#[test]
fn cpp_names_match_with_or_without_parameters_and_template_arguments() {
    let source = "#include <string>
        namespace app {
            int run(int x) { return x; }
            int run(const char *x, bool) { return *x; }
            template <class T> T twice(T x) { return x + x; }
            template int twice(int);
            template long twice(long);
            struct Box { int operator[](int) const; bool operator<(int); };
            int Box::operator[](int x) const { return x * 3; }
            bool Box::operator<(int x) { return x > 5; }
            std::string text() { return {}; }
        }";
    let library = Program::compile(source, &format!("-x c++ {SHARED}"));
    let (first, second) = ("app::run(char const*, bool)", "app::run(int)");
    assert_means(&library, "app::run", &[first, second]);
    assert_means(&library, "app::run(char const *,bool)", &[first]);
    assert_means(&library, "_ZN3app3runEi", &[second]);
    assert_means(&library, "app::r*", &[first, second]);
    assert_means(
        &library,
        "app::twice",
        &["int app::twice<int>(int)", "long app::twice<long>(long)"],
    );
    assert_means(&library, "app::twice<long>", &["long app::twice<long>(long)"]);
    assert_means(&library, "app::Box::operator[]", &["app::Box::operator[](int) const"]);
    assert_means(&library, "*::operator[]*", &["app::Box::operator[](int) const"]);
    assert_means(&library, "app::Box::operator<", &["app::Box::operator<(int)"]);
    assert_means(&library, "app::text", &["app::text[abi:cxx11]()"]);
    assert_refused(&library.path, "run", first);
    assert_refused(&library.path, "app::run(long)", second);
}

#[test]
fn rust_names_match_with_or_without_hash_and_generic_arguments() {
    let source = "#![no_std]
        #[panic_handler] fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }
        struct Cache;
        trait Size { fn size(&self) -> u8; }
        impl Cache { fn get(&self) -> u8 { 1 } }
        impl Size for Cache { fn size(&self) -> u8 { 2 } }
        fn same<T>(x: T) -> T { x }
        #[no_mangle] extern \"C\" fn all() -> u8 { same(Cache.get()) ^ same(Cache.size() as u32) as u8 }";
    let library = Program::compile("", "-shared");
    let input = library.path.with_file_name("app.rs");
    std::fs::write(&input, source).unwrap();
    for mangling in [&[][..], &["-Csymbol-mangling-version=v0"]] {
        let mut rustc = Command::new("rustc");
        rustc.args(["--crate-type=cdylib", "-Cpanic=abort"]).args(mangling);
        output(rustc.arg(&input).arg("-o").arg(&library.path));
        let count = |name: &str| probe(&library.path, &[name], &[]).unwrap().functions.len();
        let names =
            ["app::same", "app::Cache::get", "<app::Cache as app::Size>::size", "app::*::get"];
        assert_eq!(names.map(count), [2, 1, 1, 1], "{mangling:?}");
        let symbols = tool("nm", &library.path);
        let raw = symbols.split_whitespace().find(|word| word.contains("4same")).unwrap();
        assert_eq!(count(raw), 1);
        assert_eq!(count(&rustc_demangle::demangle(raw).to_string()), 1);
    }
}

#[test]
fn a_clone_made_by_the_compiler_matches_the_original_name() {
    let source = "volatile int sink;
        __attribute__((noinline)) static int scale(int x, int by) { return sink = x * by; }
        int user(int x) { return scale(x, 3) + scale(x + 1, 3); }";
    let library = Program::compile(source, SHARED);
    let plan = probe(&library.path, &["scale"], &[]).unwrap();
    assert!(function_names(&plan)[0].starts_with("scale.constprop."));
    assert!(plan.warnings[0].contains("arguments may differ"));
}

#[test]
fn a_versioned_symbol_means_every_version_or_the_one_named() {
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, "V1 { }; V2 { } V1;").unwrap();
    let source = "int old(void) { return 1; } int new(void) { return 2; }
        __asm__(\".symver old, api@V1\\n.symver new, api@@V2\");";
    let flags = format!("{SHARED} -Wl,--version-script={}", script.path().display());
    let library = Program::compile(source, &flags);
    let [old, new] = ["old", "new"].map(|name| offset_of(&library.path, name));
    for _ in ["whole", "stripped"] {
        let found = |name| entries(&probe(&library.path, &[name], &[]).unwrap());
        assert_eq!(
            ["api", "api@V1", "api@V2", "api@@V2"].map(found),
            [&[old, new][..], &[old], &[new], &[new]]
        );
        assert_refused(&library.path, "api@V3", "only V1, V2");
        tool("strip", &library.path);
    }
}

#[test]
fn an_ifunc_is_probed_in_the_code_that_a_process_chose_or_else_in_every_candidate() {
    let source = format!(
        "{MAIN} volatile int sink;
        static int slow(void) {{ return sink + 1; }}
        static int fast(void) {{ return sink + 2; }}
        static void *choose(void) {{ return sink ? slow : fast; }}
        int work(void) __attribute__((ifunc(\"choose\")));
        int user(void) {{ return work(); }}"
    );
    let program = Program::compile(&source, "-O2 -fcf-protection=none");
    let mut both = ["slow", "fast"].map(|name| offset_of(&program.path, name));
    let running = program.start();
    let live = probe(&program.path, &["work"], &[running.pid()]).unwrap();
    assert_eq!((entries(&live), live.warnings.len()), (vec![both[1]], 0));
    both.sort_unstable();
    let unknown = probe(&program.path, &["work"], &[]).unwrap();
    assert_eq!((function_names(&unknown), entries(&unknown)), (vec!["work"], both.to_vec()));
    assert!(unknown.warnings[0].contains("all 2 functions"));
}

#[test]
fn the_ifunc_strlen_is_probed_once_where_the_loader_sends_its_calls() {
    let source = "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdio.h>
        int main(void) {
            Dl_info found;
            char *code = dlsym(RTLD_DEFAULT, \"strlen\");
            dladdr(code, &found);
            printf(\"%ld\", code - (char *)found.dli_fbase);
        }";
    let program = Program::compile(source, "");
    let real: u64 = output(&mut Command::new(&program.path)).parse().unwrap();
    let waiting = Program::compile(MAIN, "");
    let running = waiting.start();
    for roots in [&[][..], &[running.pid()]] {
        let plan = probe("libc", &["strlen"], roots).unwrap();
        // The entry may come after a marker for indirect calls.
        assert!(matches!(entries(&plan)[..], [entry] if entry == real || entry == real + 4));
        assert_eq!((function_names(&plan), plan.warnings.len()), (vec!["strlen"], 0));
    }
    assert_refused("libc", "gettimeofday", "vdso");
}

#[test]
fn an_offset_must_start_a_function() {
    let library = Program::compile(SHAPES, SHARED);
    let local = offset_of(&library.path, "local");
    assert_means(&library, &format!("{local:#x}"), &["local"]);
    let inside = format!("{:#x}", local + 4);
    assert_refused(&library.path, &inside, &format!("inside local, which starts at {local:#x}"));
    assert_refused(&library.path, "0xffffffffffffffff", "not in the file's executable code");
    tool("strip", &library.path);
    assert_means(&library, &format!("{local:#x}"), &[&format!("program+{local:#x}")]);

    let fixed = Program::compile(MAIN, "-no-pie");
    let address = tool("nm", &fixed.path)
        .lines()
        .find_map(|line| line.strip_suffix(" T main").map(str::to_owned));
    let advice = format!("its offset in the file is {:#x}", offset_of(&fixed.path, "main"));
    assert_refused(&fixed.path, &format!("0x{}", address.unwrap()), &advice);
}

#[test]
fn a_glob_plans_2000_functions() {
    let function = |number| format!("int f{number}(int x) {{ return x + {number}; }}\n");
    let library = Program::compile(&(0..2000).map(function).collect::<String>(), "-shared");
    let start = std::time::Instant::now();
    let plan = probe(&library.path, &["f[0-9]*"], &[]).unwrap();
    println!("planned in {:?}", start.elapsed());
    assert_eq!((plan.functions.len(), plan.files[0].sites.len()), (2000, 4000));
}
