//! Finds the servers' programs. `./run` installs them into the same places.

use std::env;
use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::account::Account;

const OLDEST_POSTGRES: u32 = 15;
/// Before this version a crash of the process could destroy a stream.
const OLDEST_NATS: [u32; 3] = [2, 10, 23];
const HOMEBREW: [&str; 3] = ["/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew"];

/// The folder that holds `postgres` and `initdb`. An existing cluster needs the major version that made it.
pub(crate) async fn postgres(account: Account, cluster_version: Option<u32>) -> Result<PathBuf> {
    let mut packaged = versioned_bins(Path::new("/usr/lib/postgresql"), "");
    packaged.extend(HOMEBREW.iter().flat_map(|prefix| versioned_bins(&Path::new(prefix).join("opt"), "postgresql")));
    let suits = |program: &Path, version: &[u32]| {
        program.with_file_name("initdb").exists()
            && cluster_version.map_or(version[0] >= OLDEST_POSTGRES, |major| version[0] == major)
    };
    match (search("postgres", packaged, account, suits).await, cluster_version) {
        (Ok(program), _) => Ok(program.with_file_name("")),
        (Err(seen), Some(major)) => bail!(
            "this data was written by PostgreSQL {major}, which is not installed{seen}. Install it with \
             `apt-get install postgresql-{major}` or `brew install postgresql@{major}`"
        ),
        (Err(seen), None) => bail!(
            "PostgreSQL {OLDEST_POSTGRES} or later is not installed{seen}. Install it with `./run which postgres`, \
             `apt-get install postgresql` or `brew install postgresql@17`"
        ),
    }
}

/// The program that `KASIR_NATS_SERVER_BIN` names, or else an installed one that is new enough.
pub async fn nats_server() -> Result<PathBuf> {
    let suits = |_: &Path, version: &[u32]| version >= &OLDEST_NATS[..];
    let oldest = dotted(&OLDEST_NATS);
    if let Some(chosen) = env::var_os("KASIR_NATS_SERVER_BIN").filter(|path| !path.is_empty()) {
        let program = path::absolute(chosen)?;
        let setting = format!("KASIR_NATS_SERVER_BIN ({})", program.display());
        let version = version(&program, Account::Current).await.with_context(|| format!("cannot run {setting}"))?;
        ensure!(suits(&program, &version), "{setting} is version {}; {oldest} or later is needed", dotted(&version));
        return Ok(program);
    }
    let mut packaged = vec![PathBuf::from("/usr/sbin")];
    packaged.extend(HOMEBREW.map(|prefix| Path::new(prefix).join("bin")));
    match search("nats-server", packaged, Account::Current, suits).await {
        Ok(program) => Ok(program),
        Err(seen) => bail!(
            "nats-server {oldest} or later is not installed{seen}. Install it with `./run which nats-server` or \
             `brew install nats-server`, or set KASIR_NATS_SERVER_BIN to its path"
        ),
    }
}

/// The first suitable program on PATH, in `packaged` or in the cache; else a remark on those that were passed over.
async fn search(
    name: &str,
    packaged: Vec<PathBuf>,
    account: Account,
    suits: impl Fn(&Path, &[u32]) -> bool,
) -> Result<PathBuf, String> {
    let mut dirs: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    dirs.extend(packaged);
    dirs.extend(cache());
    let mut seen = String::new();
    for dir in dirs {
        let Ok(program) = dir.join(name).canonicalize() else { continue };
        let remark = match version(&program, account).await {
            Ok(version) if suits(&program, &version) => return Ok(program),
            Ok(version) => format!("; {} is version {}", program.display(), dotted(&version)),
            Err(error) => format!("; {} cannot be run: {error}", program.display()),
        };
        if !seen.contains(&remark) {
            seen += &remark;
        }
    }
    Err(seen)
}

fn cache() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("kasir/bin"))
}

/// `parent/prefix*/bin`, newest first.
fn versioned_bins(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut bins: Vec<PathBuf> = matching.map(|entry| entry.path().join("bin")).collect();
    bins.sort_by(|a, b| b.cmp(a));
    bins
}

async fn version(program: &Path, account: Account) -> Result<Vec<u32>> {
    let output = account.command(program).arg("--version").output().await?;
    parse_version(&String::from_utf8_lossy(&output.stdout)).context("it printed no version")
}

fn parse_version(banner: &str) -> Option<Vec<u32>> {
    let start = banner.find(|c: char| c.is_ascii_digit())?;
    let number = banner[start..].split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    number.split('.').map(|part| part.parse().ok()).collect()
}

fn dotted(version: &[u32]) -> String {
    version.iter().map(u32::to_string).collect::<Vec<_>>().join(".")
}

#[cfg(test)]
mod tests {
    use super::parse_version;

    #[test]
    fn versions_are_read_from_the_programs_banners() {
        assert_eq!(parse_version("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)\n"), Some(vec![15, 18]));
        assert_eq!(parse_version("postgres (PostgreSQL) 19beta1\n"), Some(vec![19]));
        assert_eq!(parse_version("nats-server: v2.12.0-RC.1\n"), Some(vec![2, 12, 0]));
        assert_eq!(parse_version("unknown option"), None);
    }
}
