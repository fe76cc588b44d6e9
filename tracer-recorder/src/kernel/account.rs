//! The user who owns the trace, and as whom the command runs.

use anyhow::{Result, bail};
use nix::unistd::{getegid, geteuid};

use tracer_symbols::untrusted::users::User;

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// This is `None` for a uid that has no entry in the user database.
    pub(super) entry: Option<User>,
}

impl Account {
    /// Returns the user who called sudo, or else the current user.
    pub fn caller() -> Self {
        let from_sudo =
            |name| std::env::var(name).ok()?.parse().ok().filter(|_| geteuid().is_root());
        match (from_sudo("SUDO_UID"), from_sudo("SUDO_GID")) {
            (Some(uid), gid) => Self::numbered(uid, gid),
            (None, _) => Self::numbered(geteuid().as_raw(), Some(getegid().as_raw())),
        }
    }

    fn numbered(uid: u32, gid: Option<u32>) -> Self {
        let entry = User::numbered(uid);
        let gid = gid.or(entry.as_ref().map(|user| user.gid)).unwrap_or(uid);
        Self { uid, gid, entry }
    }

    pub fn named(name: &str) -> Result<Self> {
        let account = match (User::named(name), name.parse()) {
            (Some(user), _) => Self { uid: user.uid, gid: user.gid, entry: Some(user) },
            // `u32::MAX` is the uid -1, which the kernel reserves to mean "no user".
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

    pub(super) fn groups(&self) -> Vec<u32> {
        let others = self.entry.iter().flat_map(User::groups).filter(|&gid| gid != self.gid);
        [self.gid].into_iter().chain(others).collect()
    }
}
