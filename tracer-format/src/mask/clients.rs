//! The programs that take a secret under a flag or in a place whose name does not say so.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use Operands::*;
use Part::*;

pub struct Client {
    /// With a space between them. One that ends in `*` stands for a family.
    names: &'static str,
    flags: &'static [(&'static str, Part)],
    /// Its short flags without a value, which can come before another in one word, as in `-su`.
    switches: &'static str,
    pub operands: Operands,
}

/// What is secret of a flag's value.
#[derive(Clone, Copy)]
pub enum Part {
    All,
    /// All, if there is one. Alone, the flag asks at the terminal, but people give it a password anyway.
    Optional,
    After(u8),
}

/// Which of the arguments that are no flags are secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Operands {
    Public,
    /// All but the first so many.
    From(usize),
    /// The same, counted from one of these subcommands.
    Subcommands(&'static [(&'static str, usize)]),
    /// The last one, under `-b`.
    LastInBatch,
    /// The one after `//server/share`.
    AfterShare,
    /// The middle of `user/password@database`.
    Logon,
    /// Each that follows a secret-like name.
    Settings,
    /// None: the first begins another command, whose flags are its own.
    Command,
}

const fn client(names: &'static str, flags: &'static [(&'static str, Part)]) -> Client {
    Client { names, flags, switches: "", operands: Public }
}

const USER: Part = After(b':');

static CLIENTS: &[Client] = &[
    Client {
        switches: "ABCEHNfnqstv",
        ..client("mysql* mariadb* mycli mytop innobackupex xtrabackup", &[("-p", Optional)])
    },
    client("7z 7za 7zr 7zz rar unrar", &[("-p", Optional)]),
    client(
        "mongo* cqlsh beeline cypher-shell rdesktop useradd usermod groupadd groupmod mydumper \
         myloader wsadmin ncftp*",
        &[("-p", All)],
    ),
    Client { operands: Command, switches: "v", ..client("sshpass", &[("-p", All)]) },
    Client {
        operands: Subcommands(&[("auth", 0), ("setuser", 1), ("requirepass", 0)]),
        ..client("redis-cli redis-benchmark valkey-cli valkey-benchmark keydb-cli", &[("-a", All)])
    },
    Client { switches: "LWZcnvx", ..client("ldap*", &[("-w", All)]) },
    client("ldappasswd slappasswd", &[("-w", All), ("-s", All), ("-a", All)]),
    Client { switches: "0123456789ejloqrtuv", ..client("zip unzip zipcloak", &[("-P", All)]) },
    client(
        "sqlcmd bcp osql isql tsql sqsh ipmitool mosquitto_pub mosquitto_sub mosquitto_rr",
        &[("-P", All)],
    ),
    Client {
        switches: "#046GIJLNOSZfgijklnqsv",
        ..client(
            "curl",
            &[
                ("-u", USER),
                ("-U", USER),
                ("-E", USER),
                ("--user", USER),
                ("--proxy-user", USER),
                ("--cert", USER),
                ("-b", All),
            ],
        )
    },
    client("http https xh hey", &[("-a", USER)]),
    client("ab", &[("-A", USER), ("-P", USER), ("-C", All)]),
    client("etcdctl jf jfrog", &[("--user", USER), ("-u", USER)]),
    client("lftp", &[("-u", After(b','))]),
    Client {
        operands: AfterShare,
        ..client(
            "smb* rpcclient net samba-tool winexe wmic",
            &[("-U", After(b'%')), ("--user", After(b'%'))],
        )
    },
    client("xfreerdp wlfreerdp", &[("/p:", Optional), ("/gp:", Optional), ("/pth:", Optional)]),
    client("snmp*", &[("-c", All), ("-A", All), ("-X", All)]),
    client("ssh-keygen", &[("-N", All), ("-P", All)]),
    client("influx", &[("-t", All), ("-p", All)]),
    Client {
        operands: Subcommands(&[("passwd", 0)]),
        ..client("openssl", &[("-k", All), ("-K", All), ("-macopt", All)])
    },
    client("keytool", &[("-new", All)]),
    Client { operands: LastInBatch, ..client("htpasswd mosquitto_passwd", &[]) },
    Client { operands: From(0), ..client("mkpasswd", &[]) },
    Client { operands: From(1), ..client("wpa_passphrase", &[]) },
    Client { operands: Logon, ..client("sqlplus sqlldr rman expdp impdp", &[]) },
    Client {
        operands: Subcommands(&[("add_user", 1), ("change_password", 1), ("authenticate_user", 1)]),
        ..client("rabbitmqctl", &[])
    },
    client("rabbitmqadmin", &[("-p", All)]),
    Client { operands: Subcommands(&[("login", 0), ("unseal", 0)]), ..client("vault bao", &[]) },
    Client { operands: Subcommands(&[("auth", 1)]), ..client("cf", &[]) },
    Client { operands: Subcommands(&[("set", 3)]), ..client("mc mcli", &[]) },
    Client { operands: Settings, ..client("nmcli setenv", &[]) },
];

/// Words that mean the same under whatever program: `docker login`, `helm registry login`.
static SUBCOMMANDS: &[Client] = &[
    Client { operands: Settings, ..client("login", &[("-p", All)]) },
    Client { operands: Settings, ..client("set config", &[]) },
    client(
        "secret put-parameter",
        &[("--from-literal", After(b'=')), ("--value", All), ("--body", All), ("-b", All)],
    ),
];

type Index = FxHashMap<&'static str, &'static Client>;

fn index(clients: &'static [Client]) -> Index {
    clients.iter().flat_map(|it| it.names.split(' ').map(move |name| (name, it))).collect()
}

/// `program` has no version at its end.
pub fn named(program: &str, is_first: bool) -> Option<&'static Client> {
    static BY_NAME: LazyLock<[Index; 2]> = LazyLock::new(|| [CLIENTS, SUBCOMMANDS].map(index));
    static FAMILIES: LazyLock<Vec<(&str, &Client)>> = LazyLock::new(|| {
        BY_NAME[0].iter().filter_map(|(name, it)| Some((name.strip_suffix('*')?, *it))).collect()
    });
    let [clients, subcommands] = &*BY_NAME;
    let family = || FAMILIES.iter().find(|(stem, _)| program.starts_with(stem)).map(|it| &it.1);
    let subcommand = || subcommands.get(program).filter(|_| !is_first);
    clients.get(program).or_else(subcommand).or_else(family).copied()
}

impl Client {
    /// If `word` begins with one of its flags: what is secret, and where in `word` the value begins.
    pub fn flag(&self, word: &[u8]) -> Option<(Part, usize)> {
        self.flags.iter().find_map(|&(flag, part)| {
            let rest = match flag.as_bytes() {
                [b'-', letter] => {
                    let letters = word.strip_prefix(b"-")?;
                    let first =
                        letters.iter().position(|it| !self.switches.as_bytes().contains(it))?;
                    letters[first..].strip_prefix(&[*letter])?
                }
                [b'-', ..] => match word.strip_prefix(flag.as_bytes())? {
                    [b'=', rest @ ..] | rest @ [] => rest,
                    _ => return None,
                },
                other => word.strip_prefix(other)?,
            };
            Some((part, word.len() - rest.len()))
        })
    }

    /// How many operands lie between this subcommand and the secret ones.
    pub fn operands_after(&self, word: &[u8]) -> Option<usize> {
        let Subcommands(all) = self.operands else { return None };
        all.iter().find(|(name, _)| word.eq_ignore_ascii_case(name.as_bytes())).map(|it| it.1)
    }
}

/// Whether it gives the argument of `-c` to a shell.
pub fn is_shell(program: &str) -> bool {
    matches!(program, "sh" | "bash" | "dash" | "ash" | "zsh" | "ksh" | "su" | "runuser" | "flock")
}

/// `program` has no version at its end, which makes `cc1` and `collect2` shorter.
pub fn is_compiler(program: &str) -> bool {
    matches!(
        program.rsplit('-').next().unwrap_or(program),
        "cc" | "c++" | "gcc" | "g++" | "clang" | "clang++" | "cc1plus" | "collect" | "ld" | "rustc"
    )
}

/// Whether a command takes a password on its standard input.
pub fn reads_secret(words: &[&[u8]]) -> bool {
    let mut after_sudo = false;
    words.iter().any(|&word| {
        let name = word.rsplit(|&byte| byte == b'/').next().unwrap_or(word);
        after_sudo |= name == b"sudo";
        match name {
            b"su" | b"kinit" | b"cryptsetup" | b"login" | b"secret" => true,
            b"--with-token" | b"--passphrase-fd" | b"--password-stdin" => true,
            [b'-', letters @ ..] => after_sudo && (letters.contains(&b'S') || letters == b"-stdin"),
            // `chpasswd` and `smbpasswd` are such programs, and `/etc/passwd` is none.
            _ => name.ends_with(b"passwd") && !word.starts_with(b"/etc/"),
        }
    })
}
