-- The first of the rules, each `PART|NAME|PRIMITIVE`, whose part is in the text.
CREATE OR REPLACE MACRO matching_rule(rules, text) AS
    [string_split(rule, '|') FOR rule IN string_split(rules, ',') IF contains(text, split_part(rule, '|', 1))][1];

-- Each function's short name, what it waits on, and whose code it is: 0 the kernel's, 1 a library's, 2 the program's;
-- in Python, Java or JavaScript, 3 the standard library's and 4 the program's.
CREATE OR REPLACE MACRO described_functions() AS TABLE
WITH functions AS (
    SELECT DISTINCT function, module, kind, regexp_extract(coalesce(module, ''), '[^/]*$') AS file,
        CASE WHEN module IN ('[python]', '[java]', '[javascript]') THEN coalesce(f.file, '') END AS source,
        CASE WHEN coalesce(module, '') NOT IN ('[jit]', '[python]', '[java]', '[javascript]') AND regexp_matches(function, '[<(\[]')
            AND NOT regexp_matches(function, '\.\(\*|\.<|^<[a-z]*>$')
        THEN ltrim({PROTECT}, '<') END AS protected
    FROM trace_table('frames') f
), bare AS (
    -- Each round drops the innermost pairs of brackets.
    SELECT *, replace(regexp_replace(list_reduce(
        list_prepend(protected, regexp_extract_all(protected, '[<(\[]')),
        lambda rest, bracket: regexp_replace(rest, '[<(\[][^<>()\[\]]*[>)\]]', '', 'g')
    ), '(?s)( as [^>]*)?>(.*>)?', ''), ' const::', '::') AS bare
    FROM functions
), words AS (
    SELECT *, [word FOR word IN string_split(bare, ' ') IF word NOT IN ('', 'const', 'volatile', '&', '&&')][-1] AS last_word FROM bare
), paths AS (
    SELECT *, array_to_string([part FOR part IN string_split(last_word, '::') IF part <> ''], '::') AS path FROM words
), shortened AS (
    SELECT *, coalesce(nullif({RESTORE}, ''), function) AS short_name FROM paths
), layered AS (
    SELECT *, CASE WHEN kind = 'kernel' THEN 0
        WHEN module = '[python]' THEN if(regexp_matches(source, {PYTHON_POOL})
            OR (regexp_matches(source, {PYTHON_LIBRARY}) AND NOT contains(source, {PYTHON_PACKAGES})), 3, 4)
        WHEN module = '[java]' THEN if(regexp_matches(function, {JDK_PACKAGE}) OR contains(function, {LAMBDA}), 3, 4)
        WHEN module = '[javascript]' THEN if(source = '' OR starts_with(source, 'node:'), 3, 4)
        WHEN regexp_matches(file, {LIBRARY_FILE}) OR regexp_matches(short_name, {LIBRARY_FUNCTION}) THEN 1 ELSE 2 END AS layer,
        coalesce(if(module = '[python]', regexp_extract(source, '[^/]*$') || ':', '') || short_name, file) AS rule_key
    FROM shortened
)
SELECT function, module, kind, source, layer, short_name,
    '[' || CASE WHEN file = '' OR regexp_matches(module, {ANONYMOUS}) THEN 'unknown' ELSE file END || ']' AS nameless,
    CASE WHEN layer = 1 THEN matching_rule({PRIMITIVES}, short_name) END AS rule,
    CASE WHEN layer BETWEEN 1 AND 3 THEN matching_rule({CALLED}, rule_key) END AS runtime_rule,
    CASE WHEN layer BETWEEN 1 AND 3 THEN matching_rule({DECISIVE}, rule_key) END AS decisive_rule
FROM layered;

-- Where each stack is, as reports show it: the primitive that the program called, and then its own frames.
CREATE OR REPLACE MACRO stack_places() AS TABLE
WITH steps AS (
    SELECT trace_id, stack_id, unnest(frame_ids) AS frame_id, unnest(functions) AS shown, generate_subscripts(frame_ids, 1) AS depth
    FROM trace_table('stacks')
), code AS (
    SELECT trace_id, frame_id, layer, short_name, nameless, rule, runtime_rule, decisive_rule
    FROM trace_table('frames') f JOIN described_functions() d
    ON f.function IS NOT DISTINCT FROM d.function AND f.module IS NOT DISTINCT FROM d.module AND f.kind = d.kind
        AND d.source IS NOT DISTINCT FROM CASE WHEN f.module IN ('[python]', '[java]', '[javascript]') THEN coalesce(f.file, '') END
), ruled AS (
    SELECT *, min(depth) FILTER (layer >= 3) OVER (PARTITION BY trace_id, stack_id) AS runtime
    FROM steps JOIN code USING (trace_id, frame_id)
), listed AS (
    SELECT trace_id, stack_id, min(depth) FILTER (layer = if(runtime IS NULL, 2, 4)) AS own,
        min(depth) FILTER (decisive_rule IS NOT NULL AND depth <= runtime) AS decisive,
        list_sort(list({depth: depth, layer: layer, short_name: short_name, nameless: nameless, shown: shown,
            rule: coalesce(if(depth <= runtime, decisive_rule, NULL), if(runtime IS NULL, NULL, runtime_rule), rule)})) AS frames
    FROM ruled GROUP BY trace_id, stack_id
), called AS (
    SELECT *, [f FOR f IN frames IF f['rule'] IS NOT NULL AND coalesce(f['depth'] = decisive, f['depth'] < own, true)][-1] AS called
    FROM listed
), outside AS (
    SELECT *, [f FOR f IN frames IF f['depth'] > coalesce(called['depth'], 0)] AS outside FROM called
), best AS (
    SELECT *, list_max([f['layer'] FOR f IN outside]) AS best FROM outside
), callers AS (
    SELECT *, [f FOR f IN outside IF f['layer'] = best] AS callers FROM best
), named AS (
    SELECT *, [f['short_name'] FOR f IN callers IF f['short_name'] IS NOT NULL] AS named FROM callers
)
-- The grouping shows DuckDB that a stack has one row, so that it drops all this from a query that wants no place.
SELECT trace_id, stack_id, any_value(called['rule'][3]) AS primitive,
    any_value(array_to_string(list_prepend(called['rule'][2], (CASE
        WHEN len(named) = 0 THEN [f['shown'] FOR f IN callers]
        WHEN callers[1]['short_name'] IS NULL THEN list_prepend(callers[1]['nameless'], named)
        ELSE named
    END)[:3]), ' < ')) AS place
FROM named GROUP BY trace_id, stack_id;
