-- Each process under its last name, with its last exec and its exit where the trace has them. `counters` maps each counted event to its total.
CREATE OR REPLACE VIEW processes AS
WITH named AS (
    SELECT trace_id, process_id, parent_process_id, pid, ns_pid, comm, exe, uid,
        cgroup, container, pod, namespace,
        min(since) OVER life AS since, min(time) OVER life AS time,
        count(DISTINCT thread_id) OVER life AS threads
    FROM tasks
    WHERE is_chosen(task_id)
    WINDOW life AS (PARTITION BY trace_id, process_id)
    QUALIFY row_number() OVER (
        PARTITION BY trace_id, process_id ORDER BY tid = pid DESC, tasks.since DESC, task_id DESC
    ) = 1
), started AS (
    SELECT trace_id, process_id, arg_max_null(argv, ts) AS argv
    FROM trace_table('execs') JOIN trace_table('tasks') USING (trace_id, task_id) GROUP BY ALL
), ended AS (
    SELECT trace_id, process_id, ts AS exit_ts, code, signal, process_cpu_dur, max_rss
    FROM trace_table('exits') JOIN trace_table('tasks') USING (trace_id, task_id) WHERE process_exit
), totals AS (
    SELECT trace_id, process_id, event,
        round(sum(value * running_ratio) * (sum(greatest(dur, 1))
            / sum(greatest(dur, 1) * running_ratio) FILTER (value IS NOT NULL)))::BIGINT AS total
    FROM counters GROUP BY ALL
), counted AS (
    SELECT trace_id, process_id, map(list(event ORDER BY event), list(total ORDER BY event)) AS counters
    FROM totals GROUP BY ALL
)
FROM named LEFT JOIN started USING (trace_id, process_id) LEFT JOIN ended USING (trace_id, process_id)
LEFT JOIN counted USING (trace_id, process_id)
WHERE in_window(since, coalesce(exit_ts - since + 1, 1::BIGINT << 62));

-- Who used the CPU.
CREATE OR REPLACE VIEW cpu_by_process AS
SELECT p.trace_id, p.process_id, p.pid, p.comm, p.container, sum(r.dur)::BIGINT AS cpu_dur, p.pod, p.namespace
FROM runs r JOIN processes p USING (trace_id, process_id)
GROUP BY ALL ORDER BY cpu_dur DESC;

-- Who waited for a CPU, in all and at worst.
CREATE OR REPLACE VIEW runq_by_process AS
SELECT p.trace_id, p.process_id, p.pid, p.comm, p.container,
    sum(w.runq_dur)::BIGINT AS runq_dur, max(w.runq_dur) AS max_runq_dur, p.pod, p.namespace
FROM waits w JOIN processes p USING (trace_id, process_id)
GROUP BY ALL ORDER BY sum(w.runq_dur) DESC NULLS LAST;

-- Each container's CPU time, run-queue time and throttled time. The tasks that are in none are one row.
CREATE OR REPLACE VIEW containers AS
WITH stretches AS (
    SELECT trace_id, namespace, pod, container, container_id, image, dur AS cpu_dur FROM runs
    UNION ALL BY NAME
    SELECT trace_id, namespace, pod, container, container_id, image, throttled_dur,
        CASE WHEN cpu IS NOT NULL OR runq_dur > 0 OR throttled_dur > 0 THEN runq_dur END AS runq_dur
    FROM waits
)
SELECT trace_id, namespace, pod, container, max(container_id) AS container_id, max(image) AS image,
    sum(cpu_dur)::BIGINT AS cpu_dur, sum(throttled_dur)::BIGINT AS throttled_dur, sum(runq_dur)::BIGINT AS runq_dur,
    quantile_disc(runq_dur, 0.5) AS p50_runq_dur, quantile_disc(runq_dur, 0.99) AS p99_runq_dur
FROM stretches
GROUP BY trace_id, namespace, pod, container, CASE WHEN pod IS NULL THEN container_id END
ORDER BY sum(cpu_dur) DESC NULLS LAST;

-- The same for each pod.
CREATE OR REPLACE VIEW pods AS
WITH stretches AS (
    SELECT trace_id, namespace, pod, dur AS cpu_dur FROM runs
    UNION ALL BY NAME
    SELECT trace_id, namespace, pod, throttled_dur,
        CASE WHEN cpu IS NOT NULL OR runq_dur > 0 OR throttled_dur > 0 THEN runq_dur END AS runq_dur
    FROM waits
)
SELECT trace_id, namespace, pod,
    sum(cpu_dur)::BIGINT AS cpu_dur, sum(throttled_dur)::BIGINT AS throttled_dur, sum(runq_dur)::BIGINT AS runq_dur,
    quantile_disc(runq_dur, 0.5) AS p50_runq_dur, quantile_disc(runq_dur, 0.99) AS p99_runq_dur
FROM stretches
GROUP BY ALL ORDER BY sum(cpu_dur) DESC NULLS LAST;

-- For how long each quota held its group back, summed over CPUs as `cpu.stat` does.
CREATE OR REPLACE VIEW throttled_by_cgroup AS
SELECT trace_id, cgroup, count(*) AS throttles, sum(dur)::BIGINT AS throttled_dur, max(dur) AS max_dur
FROM throttles
GROUP BY ALL ORDER BY throttled_dur DESC;

-- Why threads blocked, and for how long before they were woken.
CREATE OR REPLACE VIEW blocked_by_reason AS
SELECT comm, reason, syscall, count(*) AS waits,
    sum(dur - coalesce(runq_dur, 0) - coalesce(throttled_dur, 0))::BIGINT AS blocked_dur
FROM waits WHERE reason IS NOT NULL
GROUP BY ALL ORDER BY blocked_dur DESC;

-- Each async task, with its time running, parked, and ready in its runtime's queue. `number` is the runtime's own.
CREATE OR REPLACE VIEW async_tasks AS
WITH stretches AS (
    SELECT trace_id, async_id, runtime, name, pid, container, ts, dur, dur AS run_dur, end_state FROM async_runs
    UNION ALL BY NAME
    SELECT trace_id, async_id, runtime, name, pid, container, ts, dur, runq_dur, dur - coalesce(runq_dur, 0) AS parked_dur,
        CASE WHEN state = 'new' THEN waker_async_id END AS creator
    FROM async_waits
)
SELECT trace_id, async_id, async_id % 100000000000 AS number, runtime, max(name) AS name, max(pid) AS pid,
    max(container) AS container, min(ts) AS ts, max(ts + dur) - min(ts) AS dur, sum(run_dur)::BIGINT AS run_dur,
    sum(parked_dur)::BIGINT AS parked_dur, sum(runq_dur)::BIGINT AS runq_dur, max(runq_dur) AS max_runq_dur,
    max(creator) AS parent_async_id, coalesce(bool_or(end_state = 'exited'), false) AS exited
FROM stretches
GROUP BY trace_id, async_id, runtime ORDER BY sum(run_dur) DESC NULLS LAST, async_id;

-- Why async tasks parked, and for how long before they were ready. The waits that a trace holds only in part, as of idle tasks, are counted apart.
CREATE OR REPLACE VIEW parked_by_reason AS
SELECT runtime, name, reason, detail, count(*) FILTER (NOT cut) AS waits,
    (sum(dur - coalesce(runq_dur, 0)) FILTER (NOT cut))::BIGINT AS parked_dur, count(*) FILTER (cut) AS cut_waits
FROM async_waits WHERE state = 'parked' OR reason IS NOT NULL
GROUP BY ALL ORDER BY parked_dur DESC NULLS LAST;

-- The functions that samples landed in.
CREATE OR REPLACE VIEW hot_functions AS
SELECT event, functions[1] AS function, count(*) AS samples, sum(cpu_dur)::BIGINT AS cpu_dur
FROM samples LEFT JOIN stacks USING (trace_id, stack_id)
GROUP BY ALL ORDER BY samples DESC;

-- The same for each container.
CREATE OR REPLACE VIEW hot_functions_by_container AS
SELECT namespace, pod, container, event, functions[1] AS function, count(*) AS samples, sum(cpu_dur)::BIGINT AS cpu_dur
FROM samples LEFT JOIN stacks USING (trace_id, stack_id)
GROUP BY ALL ORDER BY samples DESC;

-- How long probed calls took. `timed` counts those that have a duration. Each level of a recursion adds to `total_dur`. `least_max_dur` and `least_total_dur` also count the calls without an end, for as long as they were seen.
CREATE OR REPLACE VIEW call_latency AS
SELECT function, module, count(*) AS calls, count(dur) AS timed, sum(dur)::BIGINT AS total_dur,
    quantile_disc(dur, 0.5) AS p50, quantile_disc(dur, 0.99) AS p99, max(dur) AS max_dur,
    max(coalesce(dur, seen_dur)) AS least_max_dur, sum(coalesce(dur, seen_dur))::BIGINT AS least_total_dur
FROM calls
GROUP BY ALL ORDER BY least_total_dur DESC NULLS LAST;

-- The mean of each counted event over a function's calls.
CREATE OR REPLACE VIEW counters_per_call AS
SELECT function, module, event, count(value) AS calls, avg(value) AS mean
FROM call_counters JOIN calls USING (trace_id, call_id)
GROUP BY ALL ORDER BY function, module, event;

-- How often each mark was made.
CREATE OR REPLACE VIEW mark_counts AS
SELECT text, count(*) AS marks
FROM marks
GROUP BY ALL ORDER BY count(*) DESC;

-- What was lost. `uncounted` gaps lost a number of records that the kernel did not say.
CREATE OR REPLACE VIEW losses AS
SELECT class, reason, count(*) AS gaps, sum(lost)::BIGINT AS lost, count(*) - count(lost) AS uncounted
FROM gaps
GROUP BY ALL ORDER BY class, reason;
