CREATE OR REPLACE MACRO rows_of_parts(name) AS TABLE
SELECT * REPLACE (joined_id(trace_id) AS trace_id) FROM part_table(name) SEMI JOIN parts USING (trace_id);

CREATE SCHEMA IF NOT EXISTS joined;

CREATE OR REPLACE VIEW joined.traces AS FROM rows_of_parts('traces') ORDER BY ts LIMIT 1;
CREATE OR REPLACE VIEW joined.stacks AS SELECT DISTINCT ON (stack_id) * FROM rows_of_parts('stacks');
CREATE OR REPLACE VIEW joined.frames AS SELECT DISTINCT ON (frame_id) * FROM rows_of_parts('frames');
CREATE OR REPLACE VIEW joined.mappings AS SELECT DISTINCT * FROM rows_of_parts('mappings');

-- A later part may repeat a task without its parent.
CREATE OR REPLACE VIEW joined.tasks AS
SELECT DISTINCT ON (task_id) t.* REPLACE (joined_id(t.trace_id) AS trace_id)
FROM part_table('tasks') t JOIN parts p USING (trace_id) ORDER BY task_id, p.ts;

-- A wait that crosses an edge comes once, from the last part that knows of it.
CREATE OR REPLACE VIEW joined.waits AS
WITH whole AS (
    SELECT w.*, p.ts AS part_ts, p.reach FROM part_table('whole_waits') w JOIN parts p USING (trace_id) WHERE p.reach IS NOT NULL
), latest AS (
    SELECT *, least(dur, ts + dur - reach) AS kept, coalesce(runq_dur, 0) + coalesce(throttled_dur, 0) AS runnable,
        (throttled_dur::HUGEINT * least(runnable, kept) // greatest(runnable, 1))::BIGINT AS kept_throttled
    FROM whole
    QUALIFY coalesce(lead(ts) OVER (PARTITION BY task_id, reach ORDER BY part_ts, ts) >= ts + dur, true)
)
SELECT r.* REPLACE (joined_id(r.trace_id) AS trace_id)
FROM part_table('waits') r SEMI JOIN parts USING (trace_id)
ANTI JOIN whole w ON r.trace_id = w.trace_id AND r.task_id = w.task_id AND r.ts = greatest(w.ts, w.part_ts) AND r.cut = true
UNION ALL
SELECT * EXCLUDE (part_ts, reach, kept, runnable, kept_throttled) REPLACE (
    joined_id(trace_id) AS trace_id, ts + dur - kept AS ts, kept AS dur, cut OR kept < dur AS cut,
    CASE WHEN runq_dur IS NOT NULL THEN least(runnable, kept) - coalesce(kept_throttled, 0) END AS runq_dur,
    kept_throttled AS throttled_dur
)
FROM latest WHERE kept > 0 OR ts >= reach;

-- The times between two parts, and the classes that only some parts have.
CREATE OR REPLACE VIEW joined.gaps AS
WITH recorded AS (
    SELECT unnest(list_intersect(classes, ['sched', 'samples', 'wait-stacks', 'counters', 'calls', 'requests', 'async', 'disk'])) AS class FROM parts
    UNION SELECT 'lifecycle'
)
FROM rows_of_parts('gaps')
UNION ALL BY NAME (
    SELECT joined_id(trace_id) AS trace_id, until AS ts, lead(parts.ts) OVER (PARTITION BY class ORDER BY parts.ts) - until AS dur,
        class, 'not_recorded' AS reason
    FROM parts, recorded QUALIFY dur > 0
)
UNION ALL BY NAME
SELECT joined_id(trace_id) AS trace_id, ts, until - ts AS dur, class, 'disabled' AS reason
FROM parts, recorded WHERE class <> 'lifecycle' AND NOT list_contains(classes, class);
