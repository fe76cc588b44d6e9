-- Hidden files are no part of a table: macOS adds one beside each file of a copy.
CREATE OR REPLACE MACRO stored_table(name) AS TABLE
FROM read_parquet(trace_glob() || '/' || name || '/[!.]*.parquet', hive_partitioning = false, filename = 'stored_in');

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

-- A table with fewer files than its manifest counts may lack rows of any time.
CREATE OR REPLACE MACRO gaps_of_missing_files() AS TABLE
SELECT m.trace_id, t.ts, m.until - t.ts AS dur, c.class, 'damaged' AS reason
FROM manifests() m
JOIN stored_table('traces') t USING (trace_id)
CROSS JOIN classes_of_tables() c
LEFT JOIN (SELECT directory, name, count(*) AS files FROM stored_files() GROUP BY ALL) f
    ON f.directory = m.directory AND f.name = c.name
WHERE (json ->> 'state') <> 'recording'
    AND coalesce(f.files, 0) < try_cast(json -> 'files' ->> c.name AS BIGINT)
    AND coalesce(list_contains(m.classes, c.recorded_with), true);

-- A pattern must match some file, and most traces have no open_waits or open_calls.
CREATE OR REPLACE MACRO noted(name) AS TABLE
SELECT * EXCLUDE (stored_in) FROM stored_table('*' || name) WHERE regexp_matches(stored_in, '(^|/)open_[a-z]+/[^/]+$');

CREATE OR REPLACE MACRO unfinished(name) AS TABLE
SELECT trace_id, t.ts AS began, until FROM manifests() JOIN stored_table('traces') t USING (trace_id)
WHERE (json -> 'files' ->> ('open_' || name)) IS NOT NULL;
