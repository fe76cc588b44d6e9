use std::collections::HashSet;

use tracer_format::schema::Name;

use super::http1::get;
use super::talk::talk;
use crate::Names;
use crate::names::MAX_NAMES;
use crate::party::Party::Server;

/// Returns a different plain word for each number.
pub fn word(number: usize) -> String {
    let syllable = |place: u32| {
        let digit = number / 60usize.pow(place) % 60;
        [b"ghklmnprstvw"[digit / 5], b"aeiou"[digit % 5]].map(char::from)
    };
    (0..4).flat_map(syllable).collect()
}

fn request(path: &str, code: u16, names: &mut Names) -> Name {
    let talk =
        talk().client(get(path)).server(format!("HTTP/1.1 {code} X\r\nContent-Length: 0\r\n\r\n"));
    talk.observe(Server, names, || usize::MAX).finish().remove(0).naming.name
}

#[test]
fn plain_words_are_kept() {
    let paths = "/ /api/v1/users/ /oauth2/token /index.html /shop.Cart/Total /.well-known/openid-configuration \
        /healthz /apis/batch/v1beta1/persistentvolumeclaims /_search /static/app.min.js /getUserById \
        /opentelemetry.proto.collector.trace.v1.TraceService/Export /etcdserverpb.KV/Range /s3/ListObjectsV2";
    for path in paths.split(' ') {
        assert_eq!(*request(path, 200, &mut Names::default()), format!("GET {path}"));
    }
}

#[test]
fn everything_else_is_an_id() {
    let ids = "7 -1 3.14 550e8400-e29b-41d4-a716-446655440000 deadbeef 2024-01-31 bob@example.com \
        bob%40example.com user42 a1b2 xKqPzRtWm dQw4w9WgXcQ ghp_abcdefghijklmnopqrstuvwxyz \
        eyJhbGciOiJIUzI.eyJzdWIiOiIx.SflKxwRJ zxkqjvwpthgd +4912345 café key=value a:b \
        how-i-spent-my-summer-holiday app.8f3a21.js \u{7f}";
    for id in ids.split(' ') {
        assert_eq!(
            &*request(&format!("/a/{id}/b"), 200, &mut Names::default()),
            "GET /a/{id}/b",
            "{id}"
        );
    }
    for rest in [";jsessionid=hunter", "?hunter", "#hunter"] {
        assert_eq!(&*request(&format!("/a{rest}"), 200, &mut Names::default()), "GET /a");
    }
}

#[test]
fn a_long_path_is_cut() {
    for segment in ["/a", "/7", "/subscriptions"] {
        assert!(request(&segment.repeat(300), 200, &mut Names::default()).ends_with("/…"));
    }
}

#[test]
fn a_position_with_many_words_collapses_but_for_those_in_use() {
    let names = &mut Names::default();
    for user in 0..300 {
        request(&format!("/users/{}/cart", word(user)), 200, names);
        if user % 10 == 0 {
            assert_eq!(&*request("/users/me", 200, names), "GET /users/me");
        }
    }
    for user in [0, 1000] {
        assert_eq!(
            &*request(&format!("/users/{}/cart", word(user)), 200, names),
            "GET /users/{id}/cart"
        );
    }
}

#[test]
fn a_scanner_neither_evicts_nor_crowds_out_real_routes() {
    let names = &mut Names::default();
    request("/api/old", 200, names);
    let mut seen = HashSet::new();
    for number in 0..super::widened(20_000, 1_000_000) {
        let path = format!("{}/{}/{}", ["", "/api"][number % 2], word(number / 7), word(number));
        seen.insert(request(&path, 404, names));
    }
    assert!(seen.len() < MAX_NAMES / 2, "{}", seen.len());
    for path in ["/api/old", "/api/new", "/checkout/confirm"] {
        assert_eq!(*request(path, 200, names), format!("GET {path}"));
    }
}

#[test]
fn the_number_of_served_routes_is_bounded() {
    let names = &mut Names::default();
    let path = |number: usize| {
        format!("/{}/{}/{}", word(number / 900), word(number / 30 % 30), word(number % 30))
    };
    let seen =
        HashSet::<_>::from_iter((0..20_000).map(|number| request(&path(number), 200, names)));
    assert_eq!(seen.len(), MAX_NAMES + 1);
    assert!(seen.contains("GET {other}"));
}

#[test]
fn a_url_in_the_query_is_not_taken_for_the_target() {
    let mut names = Names::default();
    assert_eq!(&*request("home?next=https://a/hunter", 400, &mut names), "GET");
    assert_eq!(&*request("https://bob:hunter@a/b?next=https://a/c", 200, &mut names), "GET /b");
}
