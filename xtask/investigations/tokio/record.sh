source "$(dirname "$0")/../server.sh"

flags=--async
tokio_mutex() { planted /reindex 0.8 ./relay; }
tokio_channel() { aftermath=2.5 planted /rotate 0.8 ./relay; }
tokio_backend() { planted /stall 0.8 ./relay; }
tokio_starved() { aftermath=2.5 planted /thumbnails 0.5 ./relay; }
tokio_blocking() { planted /reload 0.8 ./relay; }
tokio_healthy() { healthy ./relay; }

tokio_mutex_requests() { with_requests tokio_mutex; }
tokio_channel_requests() { with_requests tokio_channel; }
tokio_backend_requests() { with_requests tokio_backend; }
tokio_starved_requests() { with_requests tokio_starved; }
tokio_blocking_requests() { with_requests tokio_blocking; }
tokio_healthy_requests() { with_requests tokio_healthy; }

tokio_blocking_threads() { flags= tokio_blocking; }
tokio_healthy_threads() { flags= tokio_healthy; }
tokio_mutex_hint() { flags=--requests tokio_mutex; }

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
tokio = { version = "1", features = ["rt-multi-thread", "net", "time", "io-util", "sync"] }
[profile.dev]
opt-level = 1
debug = false
[workspace]
END
cargo build --quiet --offline --target-dir "$BUILDS/tokio"
cp "$BUILDS/tokio/debug/relay" .
start_backends relay
record_rows "$@"
