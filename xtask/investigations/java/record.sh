source "$(dirname "$0")/../server.sh"

warm_up=100
java_healthy() { healthy java "$scenario/Inventory.java"; }
java_synchronized() { planted /recount 0.8 java "$scenario/Inventory.java"; }

record_rows "$@"
