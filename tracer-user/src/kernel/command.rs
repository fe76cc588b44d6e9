//! Launching the traced command as it would have run without us.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use nix::unistd::{Gid, Uid, User, getegid, geteuid, getgrouplist};
use rustix::process::{Resource, setrlimit};

use super::privilege::FILE_LIMIT;

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// `None` for a number that has no entry in the user database.
    entry: Option<User>,
}

impl Account {
    /// Who called sudo, or else who we are.
    pub fn caller() -> Self {
        let from_sudo =
            |name| std::env::var(name).ok()?.parse().ok().filter(|_| geteuid().is_root());
        match (from_sudo("SUDO_UID"), from_sudo("SUDO_GID")) {
            (Some(uid), gid) => Self::numbered(uid, gid),
            (None, _) => Self::numbered(geteuid().as_raw(), Some(getegid().as_raw())),
        }
    }

    fn numbered(uid: u32, gid: Option<u32>) -> Self {
        let entry = User::from_uid(Uid::from_raw(uid)).ok().flatten();
        let gid = gid.or(entry.as_ref().map(|user| user.gid.as_raw())).unwrap_or(uid);
        Self { uid, gid, entry }
    }

    pub fn named(name: &str) -> Result<Self> {
        let account = match (User::from_name(name).ok().flatten(), name.parse()) {
            (Some(user), _) => {
                Self { uid: user.uid.into(), gid: user.gid.into(), entry: Some(user) }
            }
            (None, Ok(uid)) if uid != u32::MAX => Self::numbered(uid, None),
            (None, _) => {
                bail!("there is no user {name:?}; give --user a name from `getent passwd`")
            }
        };
        if account.uid != geteuid().as_raw() && !geteuid().is_root() {
            bail!("only root can run a command as {name}; use sudo, or leave out --user");
        }
        Ok(account)
    }

    fn groups(&self) -> Vec<u32> {
        let name = self.entry.as_ref().and_then(|user| CString::new(user.name.as_str()).ok());
        let groups = name.and_then(|name| getgrouplist(&name, Gid::from_raw(self.gid)).ok());
        groups.map_or(vec![self.gid], |groups| groups.into_iter().map(Gid::as_raw).collect())
    }
}

/// Whether a signal is ignored, as `nohup` and a shell's background jobs arrange.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zero is a valid `sigaction`, and without a new action the call changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Call this before any signal handler is installed, so that the command inherits what we did.
pub fn prepare(words: &[OsString], account: &Account) -> Result<Command> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    find(Path::new(program))?;
    let mut command = Command::new(program);
    command.args(arguments);

    let other_user = account.uid != geteuid().as_raw();
    if let (true, Some(user)) = (other_user, &account.entry) {
        command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    }
    let identity = other_user.then(|| (account.uid, account.gid, account.groups()));
    let file_limit = *FILE_LIMIT;
    let signals = [libc::SIGINT, libc::SIGTERM, libc::SIGXFSZ];
    let ignored: Vec<_> = signals.into_iter().filter(|&signal| is_ignored(signal)).collect();
    let between_fork_and_exec = move || {
        setrlimit(Resource::Nofile, file_limit)?;
        // SAFETY: plain system calls, on a list that outlives them.
        unsafe {
            for &signal in &ignored {
                libc::signal(signal, libc::SIG_IGN);
            }
            if let Some((uid, gid, groups)) = &identity
                && (libc::setgroups(groups.len(), groups.as_ptr()) != 0
                    || libc::setgid(*gid) != 0
                    || libc::setuid(*uid) != 0)
            {
                return Err(std::io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: the closure neither allocates nor locks.
    unsafe { command.pre_exec(between_fork_and_exec) };
    Ok(command)
}

/// Refuses a command that cannot run before anything is set up or overwritten for it.
fn find(program: &Path) -> Result<()> {
    let runs = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    };
    let name = program.display();
    if program.as_os_str().as_bytes().contains(&b'/') {
        program.metadata().with_context(|| format!("cannot run {name}"))?;
        if !runs(&program.into()) {
            bail!("cannot run {name}: it is not an executable file; see `ls -l {name}`");
        }
    } else {
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        if !std::env::split_paths(&path).any(|directory| runs(&directory.join(program))) {
            bail!(
                "cannot run {name}: command not found; give its path (sudo has a PATH of its own)"
            );
        }
    }
    Ok(())
}
