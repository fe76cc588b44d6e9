source "$(dirname "$0")/../server.sh"

c_healthy() { healthy ./bank; }

c_deadlock() {
    begin ./bank
    if curl --silent --max-time 2.5 http://127.0.0.1:8000/audit; then spoil "the audit ended"; fi
    end 0
    fact time "$(tail -n 1 "$out/log" | time_of)"
}

cc -O2 -pthread -o bank "$scenario/bank.c"
record_rows "$@"
