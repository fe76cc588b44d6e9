//! Speaking HTTP, and reading the rows of `requests`.

#![allow(dead_code, reason = "tests/docker does not use them all")]

use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;

use super::{Row, Trace};

/// The system's OpenSSL is not ours to probe.
pub const REQUESTS: &str = "--requests --no-tls-probes";

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Reads one message whose body has a length, and returns its first line. That is empty at the end of
/// the stream.
pub fn read_message(from: &mut BufReader<impl Read>) -> String {
    let mut lines = from.lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let length = |line: String| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok();
    let length = lines.filter_map(length).last().unwrap_or(0);
    from.read_exact(&mut vec![0; length]).unwrap();
    first
}

impl Trace {
    /// Returns the requests of one side, in the order in which they began.
    pub fn requests(&self, side: &str) -> Vec<Row> {
        let mut rows = self.rows("requests");
        rows.retain(|row| row["side"] == side);
        rows.sort_by_key(|row| row.int("request_id"));
        rows
    }

    /// Returns those as in `GET /a 200 response`.
    pub fn outline(&self, side: &str) -> Vec<String> {
        let text = |row: &Row, column: &str| row[column].as_str().unwrap_or("-").to_owned();
        let line =
            |row: &Row| ["name", "status", "ended"].map(|column| text(row, column)).join(" ");
        self.requests(side).iter().map(line).collect()
    }

    /// Asserts that each client's row and one server's name each other and agree, and that the
    /// client's time encloses the server's.
    #[track_caller]
    pub fn assert_linked(&self) {
        let (clients, servers) = (self.requests("client"), self.requests("server"));
        assert_eq!(clients.len(), servers.len());
        for client in &clients {
            let id = client.int("peer_request_id");
            let index = servers.binary_search_by_key(&id, |server| server.int("request_id"));
            let server = &servers[index.unwrap()];
            let agree = ["protocol", "name", "status", "ended"].map(|it| client[it] == server[it]);
            let is_inside = client.int("ts") <= server.int("ts")
                && (server["dur"].is_null() || server.end() <= client.end());
            assert!(
                agree == [true; 4]
                    && is_inside
                    && server["peer_request_id"] == client["request_id"],
                "{client:?}\n{server:?}"
            );
        }
    }
}
