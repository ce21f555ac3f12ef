//! Private files and folders that survive a power cut.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Flushes that run at once share the file system's journal commits; one by one, a new cluster takes seconds.
const SYNC_THREADS: usize = 32;

/// The secret kept at `path`. The first caller generates it (256 random bits in hex, mode 0600), and callers that
/// race with it get the same one.
pub fn secret(path: &Path) -> Result<String> {
    if !path.exists() {
        generate(path).with_context(|| format!("cannot create {}", path.display()))?;
    }
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!text.trim().is_empty(), "{} is empty; delete it to have a new secret generated", path.display());
    Ok(text.trim().to_owned())
}

/// A secret that needs no escaping in a URL, an SQL string or `nats.conf`.
pub(crate) fn password(path: &Path) -> Result<String> {
    let password = secret(path)?;
    ensure!(password.bytes().all(|b| b.is_ascii_alphanumeric()), "{} may hold only letters and digits", path.display());
    Ok(password)
}

fn generate(path: &Path) -> Result<()> {
    let path = path::absolute(path)?;
    let dir = path.parent().context("not a file name")?;
    create_private_dir(dir)?;
    let mut draft = NamedTempFile::new_in(dir)?;
    writeln!(draft, "{}", random_hex::<32>()?)?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(&path) {
        Err(refused) if refused.error.kind() != ErrorKind::AlreadyExists => Err(refused.error.into()),
        _ => Ok(sync(dir)?),
    }
}

pub(crate) fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("no source of randomness: {error}"))?;
    Ok(hex::encode(bytes))
}

/// Creates what is missing of the absolute path `dir` with mode 0700. Folders that exist keep their modes.
pub(crate) fn create_private_dir(dir: &Path) -> io::Result<()> {
    let changed: Vec<&Path> = dir.ancestors().take_while(|dir| !dir.exists()).filter_map(Path::parent).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    changed.into_iter().try_for_each(sync)
}

/// Readers see the old contents or the new, never a part.
pub(crate) fn replace(dir: &Path, name: &str, contents: &[u8]) -> Result<()> {
    let mut draft = NamedTempFile::new_in(dir)?;
    draft.write_all(contents)?;
    draft.persist(dir.join(name))?;
    Ok(())
}

pub(crate) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Makes `root` and everything under it durable.
pub(crate) fn sync_tree(root: &Path) -> io::Result<()> {
    let mut paths = Vec::new();
    list_tree(root.to_owned(), &mut paths)?;
    thread::scope(|scope| {
        let workers: Vec<_> = paths
            .chunks(paths.len().div_ceil(SYNC_THREADS))
            .map(|share| scope.spawn(move || share.iter().try_for_each(|path| sync(path))))
            .collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("syncing does not panic"))
    })
}

fn list_tree(path: PathBuf, paths: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        for entry in fs::read_dir(&path)? {
            list_tree(entry?.path(), paths)?;
        }
    }
    paths.push(path);
    Ok(())
}
