source "$(dirname "$0")/../server.sh"

node_healthy() { healthy node "$scene/feed.js"; }
node_event_loop() { planted /report 0.8 node "$scene/feed.js"; }

record_rows "$@"
