//! Looks up users and groups. glibc's own lookups load NSS modules, which can crash a static
//! binary, so this reads the files and runs `getent`.

use std::path::PathBuf;
use std::process::{Command, Stdio};

pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

impl User {
    pub fn named(name: &str) -> Option<Self> {
        Self::find(&read("/etc/passwd"), name, |user| user.name == name)
    }

    pub fn numbered(uid: u32) -> Option<Self> {
        Self::numbered_in(&read("/etc/passwd"), uid)
    }

    pub fn numbered_in(passwd: &str, uid: u32) -> Option<Self> {
        Self::find(passwd, &uid.to_string(), |user| user.uid == uid)
    }

    /// Looks in the text of a passwd file first, and then asks `getent`, which knows the host's
    /// other sources of users.
    fn find(passwd: &str, key: &str, is_wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        let find_in = |text: &str| text.lines().filter_map(Self::parse).find(&is_wanted);
        find_in(passwd).or_else(|| find_in(&getent("passwd", key)?))
    }

    fn parse(line: &str) -> Option<Self> {
        let [name, _, uid, gid, _, home, _] = *Vec::from_iter(line.split(':')) else { return None };
        let uid = uid.parse().ok()?;
        let gid = gid.parse().ok()?;
        Some(Self { name: name.into(), uid, gid, home: home.into() })
    }

    /// Returns the user's supplementary groups.
    pub fn groups(&self) -> Vec<u32> {
        match getent("initgroups", &self.name) {
            Some(line) => line.split_whitespace().skip(1).flat_map(str::parse).collect(),
            None => groups_in(&read("/etc/group"), &self.name),
        }
    }
}

fn groups_in(file: &str, name: &str) -> Vec<u32> {
    let with_user = |line: &str| {
        let [_, _, gid, members] = *Vec::from_iter(line.split(':')) else { return None };
        let is_member = members.split(',').any(|member| member == name);
        if is_member { gid.parse().ok() } else { None }
    };
    file.lines().filter_map(with_user).collect()
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into()
}

fn getent(database: &str, key: &str) -> Option<String> {
    let mut getent = Command::new("/usr/bin/getent");
    let output = getent.args(["--", database, key]).stderr(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

#[test]
fn a_user_is_found_in_the_file_or_else_by_the_host() {
    let passwd = "broken\nann:x:4242:7:Ann:/home/ann:/bin/sh\n";
    let ann = User::numbered_in(passwd, 4242).unwrap();
    assert_eq!((&*ann.name, ann.gid, ann.home), ("ann", 7, "/home/ann".into()));
    assert_eq!(User::numbered_in(passwd, 0).unwrap().name, "root");
    assert!(User::named("0").is_none() && User::named("--help").is_none());
    assert_eq!(groups_in("a:x:1:ann\nb:x:2:anna\nc:x:3:bo,ann\n", "ann"), [1, 3]);
}
