//! Whom the trace belongs to, and whom the command runs as.

use std::ffi::CString;

use anyhow::{Result, bail};
use nix::unistd::{Gid, Uid, User, getegid, geteuid, getgrouplist};

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// `None` for a number that has no entry in the user database.
    pub(super) entry: Option<User>,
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

    pub(super) fn groups(&self) -> Vec<u32> {
        let name = self.entry.as_ref().and_then(|user| CString::new(user.name.as_str()).ok());
        let groups = name.and_then(|name| getgrouplist(&name, Gid::from_raw(self.gid)).ok());
        groups.map_or(vec![self.gid], |groups| groups.into_iter().map(Gid::as_raw).collect())
    }
}
