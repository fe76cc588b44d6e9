CREATE OR REPLACE MACRO stored_files() AS TABLE
SELECT parse_dirpath(parse_dirpath(file)) AS directory, parse_filename(parse_dirpath(file)) AS name, file
FROM glob(trace_glob() || '/*/[!.]*.parquet');

CREATE OR REPLACE MACRO manifests() AS TABLE
SELECT directory, json, json ->> 'trace_id' AS trace_id, try_cast(json ->> 'complete_until' AS BIGINT) AS until,
    try_cast(json -> '$.settings.classes' AS VARCHAR[]) AS classes
FROM (
    SELECT parse_dirpath(filename) AS directory, try(ltrim(decode(content), chr(65279))::JSON) AS json
    -- As a pattern, so that its path is spelled like those of the tables: a glob drops a leading ./
    FROM read_blob(trace_glob() || '/manifest.jso[n]')
);

-- Matching columns by name reads every footer, so that is only done for traces of different versions.
SET VARIABLE is_mixed = (SELECT count(DISTINCT coalesce(json ->> 'columns', '')) > 1 FROM manifests());

-- Hidden files are no part of a table: macOS adds one beside each file of a copy.
CREATE OR REPLACE MACRO stored_table(name) AS TABLE
FROM read_parquet(
    trace_glob() || '/' || name || '/[!.]*.parquet',
    hive_partitioning = false, filename = 'stored_in', union_by_name = getvariable('is_mixed')
);

-- A query lists files before it reads a manifest, by when a live recorder may have counted more.
-- So an unfinished trace is held only to what it had counted when these views were loaded.
SET VARIABLE counted_at_first = (
    SELECT json_group_object(md5(trace_id), json -> 'files') FROM manifests()
    WHERE (json ->> 'state') = 'recording' AND trace_id IS NOT NULL
);

-- A table with fewer files than its manifest counts may lack rows of any time.
CREATE OR REPLACE MACRO gaps_of_missing_files() AS TABLE
SELECT trace_id, ts, dur, class, 'damaged' AS reason
FROM (
    SELECT m.trace_id, t.ts, m.until - t.ts AS dur, c.class, f.sequences, least(
        coalesce(try_cast(json -> 'files' ->> c.name AS BIGINT), 0),
        CASE WHEN (json ->> 'state') = 'recording' THEN coalesce(
            try_cast(json_extract(getvariable('counted_at_first')::JSON, md5(m.trace_id)) ->> c.name AS BIGINT), 0
        ) END
    ) AS counted
    FROM manifests() m
    JOIN stored_table('traces') t USING (trace_id)
    CROSS JOIN classes_of_tables() c
    LEFT JOIN (
        SELECT directory, name, list(coalesce(try_cast(split_part(parse_filename(file), '-', 1) AS BIGINT), 0)) AS sequences
        FROM stored_files() GROUP BY ALL
    ) f ON f.directory = m.directory AND f.name = c.name
    WHERE coalesce(list_contains(m.classes, c.recorded_with), true)
)
WHERE coalesce(len([it FOR it IN sequences IF it < counted]), 0) < counted;

-- A pattern must match some file, and most traces have no table of open rows. So it also matches
-- the table itself, but none that has other columns.
CREATE OR REPLACE MACRO noted(name) AS TABLE
SELECT * EXCLUDE (stored_in)
FROM stored_table(CASE name WHEN 'waits' THEN '[ow]*aits' WHEN 'async_waits' THEN 'async*_waits' ELSE '*' || name END)
WHERE regexp_matches(stored_in, '(^|/)(async_)?open_[a-z]+/[^/]+$');

-- A call or request that was open in one part has its row in a later one, if that recording has any.
CREATE OR REPLACE MACRO unfinished(name) AS TABLE
SELECT trace_id, t.ts AS began, until FROM manifests()
JOIN (SELECT *, max(ts) OVER (PARTITION BY recording_id) AS last_began FROM stored_table('traces')) t USING (trace_id)
WHERE (json -> 'files' ->> replace('open_' || name, 'open_async', 'async_open')) IS NOT NULL
    AND (name IN ('waits', 'async_waits') OR t.ts = last_began);
