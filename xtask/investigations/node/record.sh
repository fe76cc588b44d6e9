source "$(dirname "$0")/../server.sh"

node_healthy() { healthy node "$scenario/feed.js"; }
node_event_loop() { planted /report 0.8 node "$scenario/feed.js"; }

record_rows "$@"
