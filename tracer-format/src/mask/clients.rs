//! Lists the *clients*: programs that take a secret in a flag or an operand whose name does not say
//! so, such as `mysql -p`.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use Operands::*;
use Part::*;

pub(crate) struct Client {
    /// The program's names, separated by spaces. A trailing `*` matches any ending.
    names: &'static str,
    flags: &'static [(&'static str, Part)],
    /// The short flags that take no value. They can come before another flag in one word, as in
    /// `-su`.
    boolean_flags: &'static str,
    pub operands: Operands,
}

/// The part of a flag's value that is secret.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    All,
    /// The whole value, which is optional. Without one the program prompts for it, but people put a
    /// password after the flag anyway.
    Optional,
    /// The text after this separator.
    After(u8),
}

/// Which of the operands, the arguments that are not flags, are secret.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operands {
    Public,
    /// All operands are secret, except this many at the start.
    From(usize),
    /// The operands after one of these subcommands are secret, except that many at the start.
    Subcommands(&'static [(&'static str, usize)]),
    /// The last operand is secret, if `-b` is given.
    LastInBatch,
    /// The operand after `//server/share` is secret.
    AfterShare,
    /// The middle of `user/password@database` is secret.
    Logon,
    /// Each operand that follows a secret-like name is secret.
    Settings,
    /// No operand is secret. The first begins another command, whose flags are its own.
    Command,
}

const fn client(names: &'static str, flags: &'static [(&'static str, Part)]) -> Client {
    Client { names, flags, boolean_flags: "", operands: Public }
}

const USER: Part = After(b':');

static CLIENTS: &[Client] = &[
    Client {
        boolean_flags: "ABCEHNfnqstv",
        ..client("mysql* mariadb* mycli mytop innobackupex xtrabackup", &[("-p", Optional)])
    },
    client("7z 7za 7zr 7zz rar unrar", &[("-p", Optional)]),
    client(
        "mongo* cqlsh beeline cypher-shell rdesktop useradd usermod groupadd groupmod mydumper \
         myloader wsadmin ncftp*",
        &[("-p", All)],
    ),
    Client { operands: Command, boolean_flags: "v", ..client("sshpass", &[("-p", All)]) },
    Client {
        operands: Subcommands(&[("auth", 0), ("setuser", 1), ("requirepass", 0)]),
        ..client("redis-cli redis-benchmark valkey-cli valkey-benchmark keydb-cli", &[("-a", All)])
    },
    Client { boolean_flags: "LWZcnvx", ..client("ldap*", &[("-w", All)]) },
    client("ldappasswd slappasswd", &[("-w", All), ("-s", All), ("-a", All)]),
    Client { boolean_flags: "0123456789ejloqrtuv", ..client("zip unzip zipcloak", &[("-P", All)]) },
    client(
        "sqlcmd bcp osql isql tsql sqsh ipmitool mosquitto_pub mosquitto_sub mosquitto_rr",
        &[("-P", All)],
    ),
    Client {
        boolean_flags: "#046GIJLNOSZfgijklnqsv",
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

/// These subcommands take secrets in the same way in any program, as in `docker login` and
/// `helm registry login`.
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

/// Returns the client of that name, or the subcommand unless this is the command's first word.
/// `program` must have no version at its end.
pub(crate) fn named(program: &str, is_first: bool) -> Option<&'static Client> {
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
    /// If `word` begins with one of the client's flags, returns which part of the value is secret
    /// and where in `word` the value begins.
    pub(crate) fn flag(&self, word: &[u8]) -> Option<(Part, usize)> {
        self.flags.iter().find_map(|&(flag, part)| {
            let rest = match flag.as_bytes() {
                [b'-', letter] => {
                    let letters = word.strip_prefix(b"-")?;
                    let first = letters
                        .iter()
                        .position(|it| !self.boolean_flags.as_bytes().contains(it))?;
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

    /// If `word` is one of the client's subcommands, returns the number of operands between it and
    /// the secret ones.
    pub(crate) fn operands_after(&self, word: &[u8]) -> Option<usize> {
        let Subcommands(all) = self.operands else { return None };
        all.iter().find(|(name, _)| word.eq_ignore_ascii_case(name.as_bytes())).map(|it| it.1)
    }
}

/// Returns whether the program passes the argument of `-c` to a shell.
pub(crate) fn is_shell(program: &str) -> bool {
    matches!(program, "sh" | "bash" | "dash" | "ash" | "zsh" | "ksh" | "su" | "runuser" | "flock")
}

/// Returns whether the program is a compiler or a linker. `program` has no digits at its end, so
/// `cc1` and `collect2` appear here without theirs.
pub(crate) fn is_compiler(program: &str) -> bool {
    matches!(
        program.rsplit('-').next().unwrap_or(program),
        "cc" | "c++" | "gcc" | "g++" | "clang" | "clang++" | "cc1plus" | "collect" | "ld" | "rustc"
    )
}

/// Returns whether the command reads a password from its standard input.
pub(crate) fn reads_secret(words: &[&[u8]]) -> bool {
    let mut after_sudo = false;
    words.iter().any(|&word| {
        let name = word.rsplit(|&byte| byte == b'/').next().unwrap_or(word);
        after_sudo |= name == b"sudo";
        match name {
            b"su" | b"kinit" | b"cryptsetup" | b"login" | b"secret" => true,
            b"--with-token" | b"--passphrase-fd" | b"--password-stdin" => true,
            [b'-', letters @ ..] => after_sudo && (letters.contains(&b'S') || letters == b"-stdin"),
            // `chpasswd` and `smbpasswd` read a password, but `/etc/passwd` is not a program.
            _ => name.ends_with(b"passwd") && !word.starts_with(b"/etc/"),
        }
    })
}
