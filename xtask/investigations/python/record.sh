source "$(dirname "$0")/../server.sh"

python_healthy() { healthy /usr/bin/python3 "$scenario/catalog.py"; }
python_gil() { planted /report 0.05 /usr/bin/python3 "$scenario/catalog.py"; }

record_rows "$@"
