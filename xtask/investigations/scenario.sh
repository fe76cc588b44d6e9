# What every scenario's record.sh shares. docs/contributing.md describes how a scenario is called.
set -euo pipefail
export LC_ALL=C
scenario=$(dirname "$(realpath "$0")")
scenarios=$(dirname "$scenario")
MAX_ATTEMPTS=5

# Notes something that the judges or their commands need, such as a pid or a time.
fact() { echo "$1=$2" >> "$out/TRUTH"; }

# Says that the run was not what was planned. Only the programs' own logs and clocks may decide
# that, never tracer's answer.
spoil() { spoiled=$*; }

holds() { awk "BEGIN { exit !($1) }"; }

wait_until() {
    local deadline=$((SECONDS + 90))
    until "$@" &> /dev/null; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*" >&2; return 1; }
        sleep 0.05
    done
}

is_recording() { ! kill -0 "$recorder" || "$TRACER" ctl "$out/trace" status; }

start_recording() {
    "$TRACER" record -q -o "$out/trace" "$@" &
    recorder=$!
    wait_until is_recording
    kill -0 "$recorder"
}

stop_recording() {
    kill -TERM "$recorder"
    wait "$recorder"
    recorder=
}

# The log's lines end with a request's seconds, and have its time in brackets.
slowest_seconds() { awk '$NF > max { max = $NF } END { print max + 0 }' "$out/log"; }
time_of() { sed 's/.*\[\(.*\)\].*/\1/'; }

# Notes the time that the log gives for its slowest request, which must have taken $1 seconds.
expect_slow() {
    holds "$(slowest_seconds) >= $1" || spoil "the slowest request took only $(slowest_seconds) s"
    fact time "$(awk '$NF > max { max = $NF; line = $0 } END { print line }' "$out/log" | time_of)"
    fact slowest "$(slowest_seconds)"
}

# Notes the time of an ordinary request. No request may have taken $1 seconds.
expect_healthy() {
    holds "$(slowest_seconds) < $1" || spoil "the machine held a request up for $(slowest_seconds) s"
    holds "$(wc -l < "$out/log") >= 20" || spoil "hardly any request was answered"
    fact time "$(awk '{ lines[NR] = $0 } END { print lines[int(NR / 2)] }' "$out/log" | time_of)"
    fact slowest "$(slowest_seconds)"
}

# Each argument is a directory named ROW or ROW.RUN, which the function of the row's name fills.
record_rows() {
    local name attempt
    for out; do
        name=${out##*/}
        name=${name%.*}
        for ((attempt = 1; attempt <= MAX_ATTEMPTS; attempt++)); do
            rm -rf "$out"
            mkdir -p "$out"
            : > "$out/TRUTH"
            spoiled=
            "${name//-/_}"
            [[ $spoiled ]] || break
            echo "$name: $spoiled" >&2
        done
        [[ -z $spoiled ]] || fact spoiled "$spoiled"
    done
}
