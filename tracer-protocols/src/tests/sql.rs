use std::collections::HashSet;

use crate::names::sql::{Catalog, Dialect};
use crate::names::{MAX_NAME, MAX_NAMES};

const BOTH: [Dialect; 2] = [Dialect::Postgres, Dialect::Mysql];

/// Each line is a statement and its name. The word `hunter` and the digits 777 are secret.
#[track_caller]
fn check(dialects: &[Dialect], cases: &str) {
    for &dialect in dialects {
        let mut catalog = Catalog::new(dialect);
        for line in cases.trim().lines() {
            let (text, name) = line.split_once(" ==> ").unwrap();
            let text = text.trim().replace('⏎', "\n");
            assert_eq!(&*catalog.name(text.as_bytes(), false), name, "{text}");
            for length in 0..text.len() {
                let name = catalog.name(&text.as_bytes()[..length], true);
                assert!(!name.contains("hun") && !name.contains("77"), "{name}");
            }
        }
    }
}

#[test]
fn literals_and_comments_are_dropped() {
    check(
        &BOTH,
        r"
        SELECT * FROM t WHERE id = 777 ==> SELECT * FROM t WHERE id = ?
        select⏎  a ,b from t -- hunter⏎ where c='it''s hunter' ; ==> select a, b from t where c=?
        /* hunter */ SELECT -777.5e+777, .777, 0x777f, x'777', N'hunter', a-777, TRUE ==> SELECT ?, ?, ?, ?, ?, a-?, TRUE
        UPDATE t SET a = a + -777 WHERE b BETWEEN -777 AND 777 ==> UPDATE t SET a = a + ? WHERE b BETWEEN ? AND ?
        SELECT 'C:\\' , größe FROM t ==> SELECT ?, größe FROM t
        (SELECT 777) UNION (SELECT 777) ==> (SELECT ?) UNION (SELECT ?)
        hunter ==> (unknown statement)
        SELECT 1; hunter ==> SELECT ? …
        -- hunter ==> (empty statement)
    ",
    );
}

#[test]
fn each_dialect_has_its_own_quotes_and_comments() {
    check(
        &[Dialect::Postgres],
        r#"
        SELECT $$ hunter $$, $a$ $$ hunter $a$, $1::int, U&'hunter' ==> SELECT ?, ?, ?::int, ?
        SELECT E'a\' hunter', "Name", "hunter two" FROM t ==> SELECT ?, "Name", ? FROM t
        SELECT /* a /* hunter */ hunter */ a #> 'hunter' ==> SELECT a #> ?
    "#,
    );
    check(
        &[Dialect::Mysql],
        r#"
        SELECT "hunter", _utf8'hunter', `name` FROM t # hunter ==> SELECT ?, ?, `name` FROM t
        SELECT 777--777, /* /* hunter */ a ==> SELECT ?-?, a
        /*!40101 SET a = 'hunter' */ ==> SET a = ?
    "#,
    );
}

#[test]
fn a_backslash_that_may_escape_a_quote_ends_the_name() {
    check(
        &BOTH,
        r"
        SELECT 'a\' hunter', b ==> SELECT ? …
        SELECT 'a\', ' hunter ' ==> SELECT ? …
        SELECT 'ソ\\' hunter' ==> SELECT ? …
    ",
    );
}

#[test]
fn lists_and_rows_collapse() {
    check(&BOTH, "
        SELECT a FROM t WHERE a IN ( 777,-777, 'hunter' ) LIMIT 777, 777 ==> SELECT a FROM t WHERE a IN (?) LIMIT ?, ?
        SELECT f(a, a) WHERE (a, b) IN ((777, 777), (777, 777)) ==> SELECT f(a, a) WHERE (a, b) IN ((?))
        SELECT ARRAY[777::int, 777::int, 777::int] ==> SELECT ARRAY[?::int]
        INSERT INTO t (a, b) VALUES (777, now()), (NULL, f('hunter')) RETURNING a, (b) ==> INSERT INTO t (a, b) VALUES (?, now()) RETURNING a, (b)
    ");
}

#[test]
fn accounts_settings_and_handles_are_values() {
    check(&BOTH, "
        CREATE USER hunter WITH PASSWORD hunter ==> CREATE USER ? WITH PASSWORD ?
        ALTER USER `hunter`@hunter IDENTIFIED BY 'hunter' ==> ALTER USER ?@? IDENTIFIED BY ?
        SET app.token = hunter ==> SET app.token = ?
        SET LOCAL search_path TO hunter ==> SET LOCAL search_path TO ?
        SET ROLE hunter ==> SET ROLE ?
        SET TRANSACTION ISOLATION LEVEL SERIALIZABLE ==> SET TRANSACTION ISOLATION LEVEL SERIALIZABLE
        SAVEPOINT hunter; ROLLBACK TO SAVEPOINT s7 ==> SAVEPOINT ?; ROLLBACK TO SAVEPOINT ?
        DECLARE hunter CURSOR FOR SELECT a FROM t ==> DECLARE ? CURSOR FOR SELECT a FROM t
        FETCH FORWARD 777 FROM hunter ==> FETCH FORWARD ? FROM ?
        SELECT sha256(t1.a) FROM log_2777_01, tmp7777, t_7f7e7d ==> SELECT sha256(t1.a) FROM log_?_?, tmp?, t_?
    ");
}

#[test]
fn a_long_statement_keeps_its_table() {
    let mut catalog = Catalog::new(Dialect::Postgres);
    let name = catalog
        .name(format!("SELECT {}a FROM orders WHERE id = 1", "é, ".repeat(200)).as_bytes(), false);
    assert!(name.ends_with(" … FROM orders WHERE id = ?"), "{name}");
    let name = catalog.name(format!("SELECT {}", "é".repeat(3000)).as_bytes(), false);
    assert!(name.len() <= MAX_NAME && name.ends_with(" …"), "{name}");
}

#[test]
fn the_number_of_names_is_bounded() {
    let mut catalog = Catalog::new(Dialect::Postgres);
    let mut name = |index| {
        catalog.name(format!("select * from {}", super::paths::word(index)).as_bytes(), false)
    };
    let names = HashSet::<_>::from_iter((0..2 * MAX_NAMES).map(&mut name));
    assert_eq!(names.len(), MAX_NAMES + 1);
    assert!(names.contains("SELECT {other}"));
    assert_eq!(*name(0), format!("select * from {}", super::paths::word(0)));
}

#[test]
fn a_quote_that_was_not_escaped_ends_the_name_at_the_first_string() {
    for dialect in BOTH {
        for values in [
            "'O'hunter', 'hunter'",
            "'it's a hunter', 'D'hunter'",
            "'James' hunter', ' hunter '",
            "'James' hunter and Chris' hunter'",
            "'a ' hunter; hunter '",
        ] {
            let text = format!("INSERT INTO t VALUES (7, {values})");
            let name = Catalog::new(dialect).name(text.as_bytes(), false);
            assert_eq!(&*name, "INSERT INTO t VALUES (?, ? …", "{text}");
        }
    }
}

#[test]
fn a_string_may_hide_the_end_of_a_comment_that_holds_code() {
    check(
        &[Dialect::Mysql],
        r"
        CREATE /*!50003 TRIGGER a SET b = '*/ hunter' */ ==> CREATE …
        SELECT /*+ SET_VAR(a = 'b') */ c FROM t ==> SELECT c FROM t
        /*M!999999\- sandbox */ SELECT a ==> SELECT a
    ",
    );
}
