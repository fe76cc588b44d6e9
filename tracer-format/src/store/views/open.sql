-- What was open at the last flush of an unfinished trace. A row is noted when it is first open at a
-- flush, and again when it no longer is. The table is a parameter so that no file is looked for until it is used.
CREATE OR REPLACE MACRO waits_open(name) AS TABLE
SELECT * EXCLUDE (until, more) REPLACE (dur + more AS dur, CASE WHEN runq_dur > 0 THEN runq_dur + more END AS runq_dur)
FROM (
    SELECT *, greatest(until - ts - dur, 0) AS more FROM noted(name) JOIN unfinished(name) USING (trace_id)
    QUALIFY count(*) OVER (PARTITION BY trace_id, task_id, ts) = 1
);

-- Rows may be published after the last flush, and those of what has ended since come first.
CREATE OR REPLACE MACRO waits_cut(name) AS TABLE
SELECT * EXCLUDE (began)
FROM (
    SELECT * REPLACE (
        greatest(ts, began) AS ts, least(dur, ts + dur - began) AS dur,
        CASE WHEN runq_dur > ts + dur - began THEN ts + dur - began ELSE runq_dur END AS runq_dur
    )
    FROM waits_open(name) WHERE ts + dur > began
) ANTI JOIN published(name) USING (trace_id, task_id, ts);

CREATE OR REPLACE MACRO whole_waits_cut(name) AS TABLE
SELECT * EXCLUDE (began) FROM (FROM waits_open(replace(name, 'whole_', '')) WHERE ts < began) ANTI JOIN published(name) USING (trace_id, task_id, ts);

-- As in any piece of an async task's wait, a wake that came before the trace began is left out.
CREATE OR REPLACE MACRO async_waits_cut(which) AS TABLE
FROM (
    SELECT * EXCLUDE (began, until, ended, ready) REPLACE (
        greatest(ts, began) AS ts, ended - greatest(ts, began) AS dur,
        CASE WHEN ready IS NOT NULL THEN ended - greatest(ready, began) END AS runq_dur,
        CASE WHEN coalesce(ready >= began, true) THEN wake_source END AS wake_source,
        CASE WHEN coalesce(ready >= began, true) THEN waker_async_id END AS waker_async_id,
        CASE WHEN coalesce(ready >= began, true) THEN waker_task_id END AS waker_task_id
    )
    FROM (
        SELECT *, greatest(until, ts + dur) AS ended, ts + dur - runq_dur AS ready
        FROM noted(which) JOIN unfinished(which) USING (trace_id)
        QUALIFY count(*) OVER (PARTITION BY trace_id, async_id, ts) = 1
    )
    WHERE ended > began
) ANTI JOIN published(which) USING (trace_id, async_id, ts);

-- A noted call has a `dur` if it was seen to go on. Earlier versions noted no `seen_dur`.
CREATE OR REPLACE MACRO calls_cut(name) AS TABLE
FROM (
    SELECT * EXCLUDE (began, until) REPLACE (
        NULL::BIGINT AS dur, CASE WHEN dur IS NULL THEN seen_dur ELSE greatest(dur, until - ts) END AS seen_dur
    )
    FROM (FROM noted(name) UNION ALL BY NAME SELECT NULL::BIGINT AS seen_dur WHERE false) JOIN unfinished(name) USING (trace_id)
    QUALIFY count(*) OVER (PARTITION BY trace_id, call_id) = 1
) ANTI JOIN published(name) USING (trace_id, task_id, ts, function);

-- A request is noted afresh when more is learned about it, and its earlier note is then repeated.
CREATE OR REPLACE MACRO requests_cut(name) AS TABLE
FROM (
    SELECT * EXCLUDE (began, until) REPLACE (
        CASE WHEN ended = 'cut' AND seen_dur < until - ts THEN until - ts ELSE seen_dur END AS seen_dur
    )
    FROM noted(name) n JOIN unfinished(name) USING (trace_id)
    WINDOW same AS (PARTITION BY trace_id, request_id, n.name, ended, dur, open_ended)
    QUALIFY count(*) OVER same % 2 = 1 AND row_number() OVER same = 1
) ANTI JOIN published(name) USING (trace_id, request_id);

CREATE OR REPLACE MACRO with_open_rows(name) AS TABLE
FROM query('FROM published(''' || name || ''')'
    || CASE WHEN name IN ('waits', 'whole_waits', 'async_waits', 'calls', 'requests') THEN ' UNION ALL BY NAME FROM ' || name || '_cut(''' || name || ''')' ELSE '' END);
