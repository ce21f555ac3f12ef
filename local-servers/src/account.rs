//! The system account that a server's programs run under.
//!
//! PostgreSQL refuses to run as root, and the account that stands in for root may be unable to enter the parents of
//! its own data folder (a checkout under a mode-700 home). So root opens the folder, the child inherits the
//! descriptor, and Linux's `/proc/self/fd` gives it a path that passes through none of those parents. No permission
//! is loosened.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User};
use tokio::process::Command;

#[derive(Clone, Copy)]
pub(crate) enum Account {
    Current,
    StandIn { uid: u32, gid: u32 },
}

impl Account {
    /// For root, the stand-in is whoever owns the cluster at `data` already, else `postgres`, else `nobody`.
    pub fn for_postgres(data: &Path) -> Result<Self> {
        if !Uid::effective().is_root() {
            return Ok(Self::Current);
        }
        if let Ok(cluster) = fs::metadata(data) {
            ensure!(
                cluster.uid() != 0,
                "PostgreSQL cannot use a folder that root owns; run: chown -R postgres: {}",
                data.display()
            );
            return Ok(Self::StandIn { uid: cluster.uid(), gid: cluster.gid() });
        }
        let user = ["postgres", "nobody"]
            .into_iter()
            .find_map(|name| User::from_name(name).ok().flatten())
            .context("PostgreSQL cannot run as root; create an account for it with: useradd --system postgres")?;
        Ok(Self::StandIn { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }

    pub fn give(self, path: &Path) -> Result<()> {
        match self {
            Self::Current => Ok(()),
            Self::StandIn { uid, gid } => {
                chown(path, Some(uid), Some(gid)).with_context(|| format!("cannot chown {}", path.display()))
            }
        }
    }

    /// A command that sees none of this process's secrets, and that the terminal's Ctrl-C does not reach.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let inherited = ["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
        command.env_clear().envs(inherited).env("LC_ALL", "C").env("TZ", "UTC").current_dir("/").process_group(0);
        if let Self::StandIn { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
        command
    }

    /// A command that writes its process id to its standard output and then becomes `program`, with the path by
    /// which that program reaches `dir`.
    pub fn command_in(self, program: &Path, dir: &Path) -> Result<(Command, PathBuf)> {
        let mut command = self.command(Path::new("/bin/sh"));
        command.args(["-c", r#"echo $$ && exec "$@" 9<&0 </dev/null"#, "sh"]).arg(program);
        command.stdin(File::open(dir).with_context(|| format!("cannot open {}", dir.display()))?);
        let by_descriptor = cfg!(target_os = "linux") && matches!(self, Self::StandIn { .. });
        Ok((command, if by_descriptor { "/proc/self/fd/9".into() } else { dir.into() }))
    }
}
