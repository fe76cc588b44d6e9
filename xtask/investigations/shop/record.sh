# nginx -> gunicorn -> PostgreSQL and Redis, each in a container, beside a container of harmless jobs.
# The shop is started once, and the causes are planted in turn.
source "$(dirname "$0")/../scenario.sh"

shop=shop$$
PG=/usr/lib/postgresql/15/bin
# The shop is as small on a large machine.
cpus=$(python3 -c 'import os; print(*sorted(os.sched_getaffinity(0))[:2], sep=",")')

close() {
    [[ -z ${recorder:-} ]] || stop_recording || true
    docker ps -aq --filter "name=^$shop-" | xargs -r docker rm -f > /dev/null
    docker network rm "$shop" &> /dev/null || true
    docker rmi -f "$shop" &> /dev/null || true
}

# start ROLE [OPTION...] SCRIPT
start() {
    docker run -d --name "$shop-$1" --network "$shop" --network-alias "$1" --cpuset-cpus "$cpus" \
        -v "$PWD/data:/data" -w /app "${@:2:$#-2}" "$shop" sh -ec "${*: -1}" > /dev/null
}

inside() { docker exec "$shop-$1" "${@:2}"; }
sql() { inside db $PG/psql -qAt -h 127.0.0.1 -U shop postgres "$@"; }
backend_of() { docker top "$shop-db" -o pid,args | awk -v user="$1" '$3 == user { print $1 }'; }
has_backend() { [[ $(backend_of "$1") ]]; }

# The latest requests, all since this was last asked, were answered quickly.
is_calm() {
    local since=$EPOCHREALTIME
    sleep 0.4
    docker logs --since "$since" "$shop-web" |
        awk '$(NF - 1) != 200 || $NF > 0.1 { slow = 1 } END { exit slow || NR < 5 }'
}

open() {
    bash "$scenario/image.sh" | docker import - "$shop" > /dev/null
    docker network create --internal "$shop" > /dev/null
    mkdir -m 777 data
    mkfifo data/billing
    truncate -s 64M data/pictures
    start cache "exec redis-server --protected-mode no --save ''"
    # The disk is shared with whatever else the machine does, so only one row lets commits wait for it.
    start db --user nobody "$PG/initdb -D /data/db -A trust -U shop --no-sync
        echo 'host all all all trust' >> /data/db/pg_hba.conf
        echo 'fsync = off' >> /data/db/postgresql.conf
        exec $PG/postgres -D /data/db -k /tmp -c listen_addresses=* -c jit=off -c log_lock_waits=on"
    start batch --cpu-shares 20000 "exec sleep 1000000"
    wait_until sql -c 'SELECT 1'
    sql -f schema.sql
    start app "exec python3 -m gunicorn --workers 4 --worker-tmp-dir /dev/shm --bind 0.0.0.0:8000 shop:app"
    start jobs "for job in indexer analytics billing; do python3 jobs.py \$job & done
        while :; do sleep 2; done"
    start web "exec nginx -c /app/nginx.conf -e stderr"
    start users "exec python3 load.py web /item /item /item /item /order /order /search > /dev/null"
    wait_until has_backend billing
    wait_until has_backend analytics
    wait_until has_workers 4
}

# Each has three connections.
has_workers() { (($(backend_of shop | wc -l) == 3 * $1)); }

# resize SIGNAL WORKERS: gunicorn ends or starts one worker for each signal.
resize() {
    inside app sh -c "kill -$1 1"
    wait_until has_workers "$2"
}

# Records the shop and its jobs, and lets it run undisturbed for a while.
begin() {
    local role scope=()
    for role in web app db cache jobs batch; do fact $role "$shop-$role"; done
    for role in web app db cache jobs; do scope+=(--container "$shop-$role"); done
    fact analytics "$(backend_of analytics)"
    wait_until is_calm
    start_recording "${scope[@]}" --requests --no-tls-probes "$@"
    began=$EPOCHREALTIME
    sleep 2.5
}

end() {
    sleep "${1:-1}"
    local ended=$EPOCHREALTIME
    stop_recording
    docker logs --since "$began" --until "$ended" "$shop-web" > "$out/log"
}

lock_row() {
    fact holder "$(backend_of billing)"
    echo "$1" > data/billing
}

hog() {
    local compress='timeout 2 /usr/bin/xz -1 < /dev/urandom > /dev/null'
    inside batch sh -c "for n in 1 2 3 4; do $compress & done; wait" 2> /dev/null
}

# The seconds that the application has waited for a CPU, by the kernel's own count.
run_delay() {
    docker top "$shop-app" -o pid | sed '1d; s|[0-9]\+|/proc/&/schedstat|' |
        xargs awk '{ sum += $2 } END { print sum / 1e9 }'
}

shop_healthy() {
    wait_until is_calm
    local before since=$EPOCHREALTIME share
    before=$(run_delay)
    begin
    end 2.5
    expect_healthy 0.1
    share=$(awk "BEGIN { print ($(run_delay) - $before) / ($EPOCHREALTIME - $since) }")
    fact run_delay_share "$share"
    holds "$share < 0.25" || spoil "the machine kept the application waiting for $share CPUs"
}

shop_lock_released() {
    begin
    lock_row 1.5
    end 2.5
    expect_slow 1
}

shop_lock_held() {
    begin
    lock_row 5
    end 2.5
    local complaint
    complaint=$(docker logs --since "$began" "$shop-db" |& grep 'still waiting for' | sed -n 1p) ||
        spoil "PostgreSQL logged no wait for a lock"
    fact time "$(cut -d ' ' -f 1-3 <<< "$complaint")"
    echo "$complaint" >> "$out/log"
}

shop_quota() {
    begin
    docker update --cpu-period 100000 --cpu-quota 2000 "$shop-app" > /dev/null
    sleep 2
    docker update --cpu-quota -1 "$shop-app" > /dev/null
    end
    expect_slow 0.15
}

shop_hog_inside() {
    begin --container "$shop-batch"
    hog
    end
    expect_slow 0.1
}

shop_hog_outside() {
    begin
    hog
    end
    expect_slow 0.1
}

shop_redis_paused() {
    begin
    docker pause "$shop-cache" > /dev/null
    sleep 1
    docker unpause "$shop-cache" > /dev/null
    end 1.5
    expect_slow 0.8
}

# The application gives up on a price after 0.4 s, and the pricing service takes twice that.
shop_dependency_timeout() {
    start pricing "exec python3 pricing.py"
    fact pricing "$shop-pricing"
    wait_until inside pricing sh -c 'test -e /tmp/listening'
    start buyers "exec python3 load.py --users 1 web /quote > /dev/null"
    begin --container "$shop-pricing"
    inside pricing sh -c ': > /tmp/stale'
    end 2
    docker rm -f "$shop-buyers" "$shop-pricing" > /dev/null
    grep -q '/quote .* 504 ' "$out/log" || spoil "no request for a price timed out"
    expect_slow 0.4
}

shop_night_flight() {
    begin --flight 3s --trigger 'request:GET /order>500ms'
    sleep 2
    lock_row 1.3
    wait_until test -e "$out/trace/incident-1"
    end
    expect_slow 0.6
}

shop_night_parts() {
    begin --retain 1h --rotate 4s
    sleep 13
    lock_row 1.3
    end 12
    expect_slow 0.6
}

shop_few_workers() {
    for workers in 3 2; do resize TTOU $workers; done
    begin
    inside users timeout 3 python3 load.py --users 30 --think 0.02 web /search &> /dev/null || true
    end
    for workers in 3 4; do resize TTIN $workers; done
    expect_slow 0.15
}

shop_slow_commits() {
    sql -c 'ALTER SYSTEM SET fsync = on' -c 'SELECT pg_reload_conf()' > /dev/null
    start backup "exec sleep 1000000"
    fact backup "$shop-backup"
    begin --container "$shop-backup"
    # Direct writes fill the disk's queue without making it a CPU hog too.
    local write='dd if=/dev/zero of=/data/dump$n bs=16M count=24 oflag=direct'
    inside backup sh -c "for n in 1 2 3 4 5 6 7 8; do $write & done; wait" 2> /dev/null
    end
    sql -c 'ALTER SYSTEM RESET fsync' -c 'SELECT pg_reload_conf()' > /dev/null
    docker rm -f "$shop-backup" > /dev/null
    rm data/dump*
    expect_slow 0.1
}

# The limit leaves room for the workers' own memory and for under a quarter of the pictures.
shop_thrashing() {
    local own limit
    own=$(inside app sh -c 'busybox cat /sys/fs/cgroup/memory.stat /sys/fs/cgroup/memory/memory.stat 2> /dev/null || :' |
        awk '$1 == "anon" || $1 == "rss" { print $2 }')
    [[ $own ]] || { spoil "this machine has no memory controller"; return; }
    limit=$((own + (16 << 20)))
    # A page counts against the limit of the container that brought it into memory.
    inside app dd if=/dev/urandom of=/data/pictures bs=1M count=64 conv=notrunc,fsync 2> /dev/null
    start gallery "exec python3 load.py --users 2 web /thumbnail > /dev/null"
    begin
    docker update --memory $limit --memory-swap -1 "$shop-app" > /dev/null
    sleep 3
    end 0
    docker rm -f "$shop-gallery" > /dev/null
    docker update --memory 4g --memory-swap -1 "$shop-app" > /dev/null
    expect_slow 0.05
}

trap close EXIT
trap exit INT TERM
open
record_rows "$@"
