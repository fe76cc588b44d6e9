# Two runs of a benchmark, before and after a change. `render` takes the most CPU in both.
source "$(dirname "$0")/../scenario.sh"

# run NAME PARSE_US MISS_US
run() { "$TRACER" record -q -F 999 -o "$out/$1" --probe ./benchmark:handle_request -- ./benchmark "${@:2}"; }

# Sets `cpu` and `p99` to the ratios that the benchmark itself measured.
compare() {
    { run before 150 100000 && run after "$@"; } > "$out/log"
    read -r cpu p99 < <(awk 'NR == 1 { cpu = $1; p99 = $2 } NR == 2 { print $1 / cpu, $2 / p99 }' "$out/log")
    fact cpu_ratio "$cpu"
    fact p99_ratio "$p99"
}

ci_healthy() {
    compare 150 100000
    holds "$cpu > 0.92 && $cpu < 1.08 && $p99 > 0.92 && $p99 < 1.08" || spoil "the machine changed the run: $cpu, $p99"
}

ci_cpu() {
    compare 355 100000
    holds "$cpu > 1.28 && $cpu < 1.45" || spoil "the CPU time changed by a factor of $cpu"
}

ci_p99() {
    compare 150 310000
    holds "$p99 > 2.4" || spoil "the 99th percentile changed by a factor of $p99"
}

cc -O2 -o benchmark "$scenario/benchmark.c"
record_rows "$@"
