-- A directory that has no parts stands for its newest incident.
SET VARIABLE newest_incident = (
    SELECT CASE WHEN bool_and(kind = 'incident') THEN 'incident-' || max(number::BIGINT) END
    FROM (
        SELECT unnest(regexp_extract(file, '(?:^|/)(part|incident)-([0-9]+)/traces/[^/]+$', ['kind', 'number']))
        FROM glob(coalesce(getvariable('trace'), '.') || '/*[0-9]/traces/[!.]*.parquet')
    )
    WHERE kind <> ''
);

CREATE OR REPLACE MACRO trace_glob() AS
coalesce(getvariable('trace'), '.') || '/' || coalesce(getvariable('newest_incident'), 'part-*[0-9]');

{STORED}
-- An incident has no whole waits. Its `reach` is NULL, so what is read in their place is not used.
CREATE OR REPLACE MACRO published(name) AS TABLE
SELECT * EXCLUDE (stored_in)
FROM stored_table(CASE WHEN name = 'whole_waits' AND getvariable('newest_incident') IS NOT NULL THEN 'waits' ELSE name END)
WHERE regexp_matches(stored_in, '(?:^|/)(part|incident)-[0-9]+/[^/]+/[^/]+$');

{OPEN}
-- A pattern must match some file, and the members of an earlier version lack the tables that have
-- been added since. Such a table is empty until these views are loaded again.
SET VARIABLE absent_tables = (
    SELECT list(trace_glob() || '/' || name) FROM (SELECT name FROM classes_of_tables() EXCEPT SELECT name FROM stored_files())
);
CREATE OR REPLACE MACRO part_table(name) AS TABLE
FROM query(CASE WHEN list_contains(getvariable('absent_tables')::VARCHAR[], trace_glob() || '/' || name)
    THEN 'SELECT NULL::VARCHAR AS trace_id WHERE false' ELSE 'FROM with_open_rows(''' || name || ''')' END);

-- The parts of the latest boot. Times from an earlier one do not compare with theirs.
-- `reach` is how far back a part's whole waits go.
CREATE OR REPLACE VIEW parts AS
WITH headers AS (
    SELECT * EXCLUDE (stored_in), parse_dirpath(parse_dirpath(stored_in)) AS directory,
        try_cast(regexp_extract(stored_in, '(?:^|/)(?:part|incident)-([0-9]+)/[^/]+/[^/]+$', 1) AS BIGINT) AS number
    FROM stored_table('traces')
), last_rows AS (
    -- For a part whose manifest is lost. The name of a file that has rows ends with their last millisecond.
    SELECT directory, max(try_cast(regexp_extract(file, '-([0-9]+)[.]parquet$', 1) AS BIGINT)) * 1000000 AS ended
    FROM stored_files() WHERE name IN ('runs', 'waits') AND parse_filename(file) LIKE '%-%-%-%' GROUP BY ALL
), newest AS (
    SELECT t.* EXCLUDE (directory, number), coalesce(m.until, ended, t.ts) AS until, m.classes
    FROM headers t LEFT JOIN manifests() m USING (directory) LEFT JOIN last_rows USING (directory)
    WHERE number IS NOT NULL
    WINDOW newest_first AS (ORDER BY number DESC)
    QUALIFY boot_id IS NOT DISTINCT FROM first(boot_id) OVER newest_first
        AND coalesce((json ->> '$.part.series_id') = first(json ->> '$.part.series_id' IGNORE NULLS) OVER newest_first, true)
)
SELECT *, CASE WHEN getvariable('newest_incident') IS NULL THEN min(ts) OVER () END AS reach FROM newest;

CREATE OR REPLACE MACRO joined_id(own) AS CASE WHEN getvariable('newest_incident') IS NULL THEN series_id() ELSE own END;

CREATE OR REPLACE MACRO damage_gaps() AS TABLE
SELECT * REPLACE (joined_id(trace_id) AS trace_id) FROM gaps_of_missing_files() SEMI JOIN parts USING (trace_id);
