# `cargo build` of a generated workspace: a program that needs sixteen libraries, one with a build script.
source "$(dirname "$0")/../scenario.sh"

LIBRARIES=(arena buffer config driver grammar lexer printer table)
LIBRARIES+=(cache emitter linker logger schema scope types util)

# crate NAME [DEPENDENCY...]
crate() {
    mkdir -p "$1/src"
    printf '[package]\nname = "%s"\nedition = "2021"\n[dependencies]\n' "$1" > "$1/Cargo.toml"
    for dependency in "${@:2}"; do echo "$dependency.path = '../$dependency'"; done >> "$1/Cargo.toml"
}

# write NAME FUNCTIONS
write() {
    for ((n = 0; n < $2; n++)); do
        echo "pub fn rule$n(v: &[u64]) -> Vec<String> { v.iter().filter(|x| **x > $n).map(|x| (x * $n).to_string()).collect() }"
    done > "$1/src/lib.rs"
}

build() {
    write grammar "$1"
    rm -rf target
    "$TRACER" record -q -o "$out/trace" -- cargo build --quiet --offline --jobs 4 --target-dir target
}

cargo_healthy() { build 5; }
cargo_slow_crate() { build 700; }

for library in "${LIBRARIES[@]}"; do
    crate "$library"
    write "$library" 5
done
echo 'fn main() {}' > config/build.rs
crate program "${LIBRARIES[@]}"
echo 'fn main() {}' > program/src/main.rs
printf '[workspace]\nresolver = "2"\nmembers = ["program"]\n' > Cargo.toml
record_rows "$@"
