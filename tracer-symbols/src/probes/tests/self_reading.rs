//! Checks that code which its own program copies or checksums is refused.

use super::*;

const COPIER: &str = r#"#include <string.h>
    #include <sys/mman.h>
    #define KEPT __attribute__((noipa))
    KEPT long twice(long n) { return 2 * n; }
    KEPT long callback(long n) { return 3 * n; }
    KEPT long called(long n) { return n + 1; }
    KEPT long apply(long (*function)(long)) { return function(1); }
    KEPT void *data(void) { return mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
    KEPT int seal(void *page) { return mprotect(page, 4096, PROT_READ | PROT_EXEC); }
    KEPT long innocent(const char *text) { data(); return apply(callback) + strncmp(text, "words", 5); }
    int main(int count, char **words) {
        long (*copy)(long) = memcpy(data(), twice, 16);
        seal(copy);
        return called(copy(21)) + innocent(words[0]);
    }"#;

#[test]
fn a_function_that_may_be_copied_is_refused_and_no_other() {
    for flags in
        ["-O2", "-O0", "-O2 -fno-pie -no-pie", "-O2 -fno-plt", "-O2 -static", "-O2 -shared -fPIC"]
    {
        let program = Program::compile(COPIER, flags);
        let allowed = probe(&program.path, &["callback", "called"], &[]);
        assert_eq!(function_names(&allowed.unwrap()), ["callback", "called"], "{flags}");
        // A library calls its own exported functions through stubs.
        if !flags.contains("shared") {
            assert_refused(&program.path, "twice", "main takes its address");
        }
    }
}

#[test]
fn a_function_that_may_be_copied_is_refused_on_arm64() {
    let function = |name, body| {
        format!(
            ".globl {name}\n.type {name}, %function\n{name}:\n{body}\n.size {name}, . - {name}\n"
        )
    };
    let source = [
        function("twice", "add x0, x0, x0\nret"),
        function("other", "add x0, x0, 1\nret"),
        function("seal", "mov w2, 5\nb mprotect"),
        function(
            "copier",
            "stp x29, x30, [sp, -16]!\nadrp x1, twice\nadd x1, x1, :lo12:twice\nbl seal\nldp x29, x30, [sp], 16\nret",
        ),
    ];
    let program = for_arm64(&source.concat());
    let listing = list(program.path.to_str().unwrap(), None, &[]).unwrap();
    let refused = listing.rows.iter().filter(|row| row.sites.is_err()).map(|row| &*row.name);
    assert_eq!(Vec::from_iter(refused), ["twice"]);
}

#[test]
fn a_module_that_checks_its_own_code_is_refused() {
    let source = r#"asm("BORINGSSL_bcm_text_start:"); int digest(void) { return 1; }
        asm("BORINGSSL_bcm_text_end:"); int main(void) { return digest(); }"#;
    let program = Program::compile(source, "-O0 -fno-toplevel-reorder");
    assert_refused(&program.path, "digest", "FIPS module");
    probe(&program.path, &["main"], &[]).unwrap();
}
