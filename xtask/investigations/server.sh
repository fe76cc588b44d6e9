# What the scenarios of one HTTP server share. It listens on port 8000 of the scenario's own network, answers
# /item quickly, and prints facts about itself as KEY=VALUE.
source "$(dirname "$0")/../scenario.sh"

ip link set lo up
# A judge must not find a small pid in a time or a percentage. This is set for each PID namespace.
echo 20000 > /proc/sys/kernel/ns_last_pid

get() { curl --silent --fail --max-time 30 "http://127.0.0.1:8000$1" > /dev/null; }
has_answered() { (($(wc -l < answers) >= $1)); }

# Starts the server and its users, and records an undisturbed stretch. `others` are more pids for the scope,
# and `flags` are more flags for the recorder.
begin() {
    "$@" > facts &
    server=$!
    wait_until get /item
    : > answers
    python3 "$scenarios/load.py" 127.0.0.1:8000 /item >> answers &
    users=$!
    wait_until has_answered "${warm_up:-20}"
    start_recording -p "$server${others:+,$others}" ${flags:-}
    answered=$(wc -l < answers)
    sleep 2
}

end() {
    sleep "${1:-1}"
    tail -n "+$((answered + 1))" answers > "$out/log"
    stop_recording
    kill "$users" "$server"
    wait "$users" "$server" || true
    fact server "$server"
    cat facts >> "$out/TRUTH"
}

healthy() {
    begin "$@"
    end 2
    expect_healthy 0.1
}

# planted PATH SECONDS SERVER...: asking for PATH holds other requests up for at least SECONDS.
# The recording goes on for `aftermath` seconds after the answer.
planted() {
    begin "${@:3}"
    get "$1"
    end "${aftermath:-1}"
    expect_slow "$2"
}

with_requests() { flags="$flags --requests" "$@"; }

# Starts copies of a program, under names of their own, as the two services that the server asks.
start_backends() {
    cp "$1" pricing
    cp "$1" reviews
    ./pricing 8001 &
    others=$!
    ./reviews 8002 &
    others+=,$!
}
