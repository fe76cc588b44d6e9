-- The parts of the latest boot. Times from an earlier one do not compare with theirs.
CREATE OR REPLACE VIEW parts AS
WITH read_at AS (SELECT trace_id, max(ts) AS until, max(realtime) AS realtime FROM part_table('clocks') GROUP BY ALL)
SELECT t.*, coalesce(until, ts) AS until
FROM part_table('traces') t LEFT JOIN read_at USING (trace_id)
QUALIFY boot_id IS NOT DISTINCT FROM first(boot_id) OVER (ORDER BY realtime DESC NULLS LAST);

CREATE OR REPLACE MACRO rows_of_parts(name) AS TABLE
SELECT * REPLACE (series_id() AS trace_id) FROM part_table(name) SEMI JOIN parts USING (trace_id);

CREATE SCHEMA IF NOT EXISTS joined;

CREATE OR REPLACE VIEW joined.traces AS FROM rows_of_parts('traces') ORDER BY ts LIMIT 1;
CREATE OR REPLACE VIEW joined.tasks AS SELECT DISTINCT ON (task_id) * FROM rows_of_parts('tasks');
CREATE OR REPLACE VIEW joined.stacks AS SELECT DISTINCT ON (stack_id) * FROM rows_of_parts('stacks');
CREATE OR REPLACE VIEW joined.frames AS SELECT DISTINCT ON (frame_id) * FROM rows_of_parts('frames');
CREATE OR REPLACE VIEW joined.mappings AS SELECT DISTINCT * FROM rows_of_parts('mappings');

-- A wait that crosses an edge comes once, from the last part that knows of it.
CREATE OR REPLACE VIEW joined.waits AS
WITH whole AS (
    SELECT w.*, p.ts AS part_ts FROM part_table('whole_waits') w JOIN parts p USING (trace_id)
), latest AS (
    SELECT *, least(dur, ts + dur - (SELECT min(ts) FROM parts)) AS kept FROM whole
    QUALIFY coalesce(lead(ts) OVER (PARTITION BY task_id ORDER BY part_ts, ts) >= ts + dur, true)
)
SELECT r.* REPLACE (series_id() AS trace_id)
FROM part_table('waits') r SEMI JOIN parts USING (trace_id)
ANTI JOIN whole w ON r.trace_id = w.trace_id AND r.task_id = w.task_id AND r.ts = greatest(w.ts, w.part_ts) AND r.cut = true
UNION ALL
SELECT * EXCLUDE (part_ts, kept) REPLACE (
    series_id() AS trace_id, ts + dur - kept AS ts, kept AS dur, cut OR kept < dur AS cut,
    CASE WHEN runq_dur > kept THEN kept ELSE runq_dur END AS runq_dur,
    CASE WHEN runq_dur + throttled_dur > kept THEN greatest(kept - runq_dur, 0) ELSE throttled_dur END AS throttled_dur
)
FROM latest WHERE kept > 0;

CREATE OR REPLACE VIEW joined.gaps AS
FROM rows_of_parts('gaps')
UNION ALL BY NAME
SELECT series_id() AS trace_id, until AS ts, lead(parts.ts) OVER (PARTITION BY class ORDER BY parts.ts) - until AS dur,
    class, 'not_recorded' AS reason
FROM parts, (VALUES ('sched'), ('lifecycle')) AS missing(class) QUALIFY dur > 10000000;
