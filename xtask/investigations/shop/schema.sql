CREATE ROLE analytics SUPERUSER LOGIN;
CREATE ROLE billing SUPERUSER LOGIN;
CREATE TABLE items AS SELECT id, md5(id::text) AS name, 1000000 AS stock FROM generate_series(1, 1000) id;
ALTER TABLE items ADD PRIMARY KEY (id);
ANALYZE items;
