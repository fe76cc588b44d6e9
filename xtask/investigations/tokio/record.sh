source "$(dirname "$0")/../server.sh"

tokio_healthy() { healthy "$BUILDS/tokio/debug/relay"; }
tokio_blocking() { planted /reload 0.8 "$BUILDS/tokio/debug/relay"; }

# With the workspace's lock file, these are crates that building tracer has already downloaded.
cp "$scenarios/../../Cargo.lock" .
cat > Cargo.toml <<END
[package]
name = "relay"
edition = "2024"
[[bin]]
name = "relay"
path = "$scenario/relay.rs"
[dependencies]
tokio = { version = "1", features = ["rt-multi-thread", "net", "time", "io-util"] }
[profile.dev]
opt-level = 1
debug = false
[workspace]
END
cargo build --quiet --offline --target-dir "$BUILDS/tokio"
record_rows "$@"
