//! An append-only file of JSON lines with one owner.
//!
//! Lines are written but not synced: they outlive the process, though not a power cut.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader, Write},
    path::Path,
};

use anyhow::{Context, bail};
use serde::{Serialize, de::DeserializeOwned};

pub struct Journal {
    file: File,
    /// The length of the whole lines.
    length: u64,
    line: Vec<u8>,
}

impl Journal {
    /// Locks the file and replays it. A last line that a crash cut short was never answered for, and is removed.
    pub fn open<T: DeserializeOwned>(
        path: &Path,
        mut replay: impl FnMut(T) -> anyhow::Result<()>,
    ) -> anyhow::Result<Self> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        let file = File::options().read(true).append(true).create(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!("another sandbox is using it"),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }

        let mut journal = Self { file, length: 0, line: Vec::new() };
        let mut reader = BufReader::new(&journal.file);
        for number in 1_u64.. {
            journal.line.clear();
            reader.read_until(b'\n', &mut journal.line)?;
            if !journal.line.ends_with(b"\n") {
                break;
            }
            serde_json::from_slice(&journal.line)
                .map_err(anyhow::Error::from)
                .and_then(&mut replay)
                .with_context(|| format!("line {number} is damaged"))?;
            journal.length += journal.line.len() as u64;
        }
        journal.file.set_len(journal.length)?;
        Ok(journal)
    }

    pub fn append(&mut self, record: &impl Serialize) -> io::Result<()> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, record)?;
        self.line.push(b'\n');
        if let Err(error) = self.file.write_all(&self.line) {
            // Part of a line would spoil the next one.
            self.file.set_len(self.length)?;
            return Err(error);
        }
        self.length += self.line.len() as u64;
        Ok(())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the descriptor.
        let _ = self.file.unlock();
    }
}
