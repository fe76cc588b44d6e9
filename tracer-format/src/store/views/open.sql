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
    || CASE WHEN name IN ('waits', 'whole_waits', 'calls', 'requests') THEN ' UNION ALL BY NAME FROM ' || name || '_cut(''' || name || ''')' ELSE '' END);
