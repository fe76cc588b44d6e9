//! Tests masking on command lines, which a real shell splits into arguments. Every line of
//! `planted.txt` holds a known secret, and no line of `readable.txt` holds any.

use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::word::MAX_NESTING;
use super::*;
use crate::text::from_bytes;

const PLANTED: &str = include_str!("planted.txt");
const READABLE: &str = include_str!("readable.txt");
const SECRET: &str = "hunter2x";

fn lines(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Returns the arguments of each line, without running it.
fn split<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Vec<String>> {
    let script = String::from_iter(lines.map(|line| format!("printf '%s\\0' {line} @END@\n")));
    let output = Command::new("sh").args(["-fec", &script]).output().unwrap();
    assert!(output.status.success(), "{}", from_bytes(&output.stderr));
    let words = Vec::from_iter(output.stdout.split(|&byte| byte == 0).map(from_bytes));
    let commands = words[..words.len() - 2].split(|word| word == "@END@");
    commands.map(<[String]>::to_vec).collect()
}

fn masked(argv: &[impl AsRef<str>], truncated: bool) -> Vec<String> {
    let mut argv = Vec::from_iter(argv.iter().map(|word| word.as_ref().to_owned()));
    arguments(&mut argv, truncated);
    argv
}

/// Wraps the command in `sh -c`, in one of four styles of quoting that programs use.
fn in_shell(argv: &[String], style: usize) -> Vec<String> {
    let quote = |word: &String| match style {
        0 => format!("'{}'", word.replace('\'', r"'\''")),
        1 => format!("'{}'", word.replace('\'', r#"'"'"'"#)),
        2 => {
            let escape = |word: String, sign| word.replace(sign, &format!("\\{sign}"));
            format!("\"{}\"", ['\\', '"', '$', '`'].into_iter().fold(word.clone(), escape))
        }
        _ => String::from_iter(word.chars().map(|it| match it {
            '\n' => "'\n'".into(),
            _ if it.is_alphanumeric() || "-_=/.:@".contains(it) => it.to_string(),
            _ => format!("\\{it}"),
        })),
    };
    vec!["sh".into(), "-c".into(), Vec::from_iter(argv.iter().map(quote)).join(" ")]
}

#[test]
fn every_planted_secret_is_masked_also_in_nested_scripts() {
    let mut leaks = Vec::new();
    for argv in split(lines(PLANTED)) {
        assert!(argv.concat().contains(SECRET), "{argv:?}");
        let once = Vec::from_iter((0..4).map(|style| in_shell(&argv, style)));
        let twice = once.iter().flat_map(|argv| (0..4).map(|style| in_shell(argv, style)));
        let mut all = [argv.clone()].into_iter().chain(once.clone()).chain(twice);
        leaks.extend(all.find_map(|form| {
            let result = masked(&form, false);
            let is_right = result[0] == form[0] && !result.concat().contains(SECRET);
            (!is_right).then(|| result.join(" "))
        }));
    }
    assert!(leaks.is_empty(), "{}", leaks.join("\n"));
}

#[test]
fn commands_without_secrets_stay_as_they_are() {
    let forms = split(lines(READABLE)).into_iter().flat_map(|argv| [in_shell(&argv, 0), argv]);
    let changed = forms.filter_map(|argv| Some(masked(&argv, false)).filter(|it| *it != argv));
    let changed = Vec::from_iter(changed.map(|argv| argv.join(" ")));
    assert!(changed.is_empty(), "{}", changed.join("\n"));
}

#[test]
fn only_the_secret_goes() {
    for (script, expected) in [
        ("mysql -uroot -pabc shop", "mysql -uroot -p*** shop"),
        ("PGPASSWORD=abc psql -h db && make", "PGPASSWORD=*** psql -h db && make"),
        (
            "app --password 'a b' -v; app --token=a'b c' -v",
            "app --password '***' -v; app --token=*** -v",
        ),
        ("sshpass -p abc ssh -p 22 host", "sshpass -p *** ssh -p 22 host"),
        ("psql postgres://me:abc@db/shop", "psql postgres://me:***@db/shop"),
        ("curl -u me:abc 'http://a/?key=abc&page=2'", "curl -u me:*** 'http://a/?key=***&page=2'"),
        ("curl -H 'Authorization: Bearer abc' a", "curl -H 'Authorization: Bearer ***' a"),
        (r#"app '{"token":"abc","n":1}'"#, r#"app '{"token":"***","n":1}'"#),
        (
            r#"psql -c "alter role a password 'abc'" db"#,
            r#"psql -c "alter role a password '***'" db"#,
        ),
        ("app 'A=b;Password=a b;C=d' e", "app 'A=b;Password=***;C=d' e"),
    ] {
        assert_eq!(masked(&["sh", "-c", script], false)[2], expected);
    }
}

#[test]
fn a_title_is_masked_like_arguments() {
    assert_eq!(text("worker: mysql -pa;b'c shop"), "worker: mysql -p*** shop");
    assert_eq!(text("app --token abc [idle]"), "app --token *** [idle]");
    assert!(matches!(text("postgres: me shop 10.0.0.1(5432) idle"), Cow::Borrowed(_)));
}

#[test]
fn a_secret_that_the_limit_cuts_leaves_no_beginning() {
    for (before, secret) in [
        ("--password=", "hunter2x"),
        ("postgres://me:", "hunter2x@db"),
        ("me:", "hunter2x@tcp(db)"),
        ("https://", "hunter2x@git.test"),
        ("{\"token\":\"", "hunter 2x\"}"),
        ("mysql '-p", "hunter 2x'"),
        ("x ", "ghp_16C7e42F292c6912E7710c83"),
        ("x ", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.abc"),
        ("-----BEGIN PRIVATE KEY-----", "\nhunter2x\nhunter2x"),
    ] {
        for kept in 6..=secret.len() {
            let result = masked(&["app", &format!("{before}{}", &secret[..kept])], true);
            assert!(!result[1].contains(&secret[..5]), "{result:?}");
        }
    }
}

#[test]
fn a_script_that_is_nested_too_deeply_is_masked_whole() {
    let nest = |argv: Vec<String>, _| in_shell(&argv, 2);
    let innermost =
        |depth| masked(&(0..depth).fold(vec!["sleep".into(), "42".into()], nest), false).concat();
    assert!(innermost(MAX_NESTING).contains("42") && !innermost(MAX_NESTING + 1).contains("42"));
}

/// A finder whose time grew with the square of the length would not finish this.
#[test]
fn long_repetitions_are_masked() {
    for piece in
        ["key=/", "a://", "identified by ", "'", "\\", "token: {", "-----BEGIN ", "$6$", "mysql "]
    {
        let argv = ["app".into(), piece.repeat(100_000 / piece.len()) + "@", "--pw=abc".into()];
        assert_eq!(masked(&argv, true)[2], "--pw=***");
    }
}

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[test]
fn nearly_all_random_tokens_are_masked() {
    let mut runner = TestRunner::new(config(0));
    let letters = String::from_iter(('A'..='Z').chain('a'..='z').chain('0'..='9'));
    for (signs, length, percent) in
        [("", 24, 95), ("", 32, 97), ("+/", 40, 98), ("-_", 43, 98), ("+/", 88, 99)]
    {
        let alphabet = Vec::from_iter(letters.chars().chain(signs.chars()));
        let mut letter = |_| alphabet[runner.rng().next_u32() as usize % alphabet.len()];
        let tokens = (0..1000).map(|_| String::from_iter((0..length).map(&mut letter)));
        let found = tokens.filter(|token| text(token) == MASK).count();
        assert!(found >= percent * 10, "{found} of 1000 with {length} characters");
    }
}

/// These fragments are what the finders look for, and what confuses them.
const PIECES: &[&str] = &[
    " ",
    " ",
    "\0",
    "\0",
    "\n",
    "'",
    "\"",
    "\\",
    "=",
    ":",
    ";",
    "&",
    "|",
    ",",
    "@",
    "/",
    "://",
    "{",
    "}",
    "[",
    "]",
    "(",
    "<",
    ">",
    "<<",
    "$$",
    "*",
    "-",
    "--",
    "é",
    "x",
    "1",
    "-p",
    "-u",
    "-b",
    "-c",
    "password",
    "key",
    "value",
    "Bearer",
    "identified by",
    "for",
    "mysql",
    "curl",
    "sshpass",
    "sh",
    "htpasswd",
    "sqlplus",
    "smbclient",
    "set",
    "echo",
    "chpasswd",
    "https",
    "jdbc:oracle:",
    "$6$",
    "-----BEGIN PRIVATE",
    "q7Zk2LxV9mWc4RtB8nHy3JdF",
    "ghp_",
    "\\x",
    "%3D",
    "=>",
];

proptest! {
    #![proptest_config(config(3000))]

    #[test]
    fn masking_twice_changes_nothing(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..24)) {
        fuzz(pieces.concat().as_bytes());
    }

    #[test]
    fn any_password_is_masked_whole(
        noise in prop::collection::vec("[ -~é\n]{0,4}", 2),
        flag in prop::sample::select(&["mysql -p", "app --password=", "env PGPASSWORD=", "app --token ", "curl -u me:", "redis-cli -a "][..]),
        styles in prop::collection::vec(0..4_usize, 0..3),
    ) {
        let mut argv = Vec::from_iter(flag.split(' ').map(String::from));
        *argv.last_mut().unwrap() += &format!("Zq{}Zq{}Zq", noise[0], noise[1]);
        let argv = styles.into_iter().fold(argv, |argv, style| in_shell(&argv, style));
        let result = masked(&argv, false);
        prop_assert!(result[0] == argv[0] && !result.concat().contains("Zq"), "{result:?}");
    }
}

#[test]
fn a_title_that_joins_the_arguments_keeps_none_of_their_secrets() {
    let mut argv = ["app", "--password", "correct horse battery", "--token=pass"].map(String::from);
    let known = take_secrets(&mut argv, false);
    for (text, expected) in [
        ("app: master app --password correct horse battery -v", "app: master app --***word *** -v"),
        ("app: master app --password correct horse bat", "app: master app --***word ***"),
        ("app: child --password another", "app: child --***word ***"),
        ("app: idle", "app: idle"),
    ] {
        let mut text = text.to_owned();
        title(&mut text, false, &known);
        assert_eq!(text, expected);
    }
}
