//! The results of a step's commands, kept as each ends so that `--resume` need not run it again.
//!
//! A journal is a file of JSON lines: a header with the format's version, and then `[key, values]` for each command.
//! Its name is the step's, a digest of the definitions that lead to it, and a digest of the workload's path.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use quadrat_engine::{Error, Result};
use serde::de::IgnoredAny;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::monitor::lock;

const FOLDER: &str = ".quadrat";
const HEADER: &str = "{\"format_version\":1}\n";
/// File systems limit the length of a name.
const MAX_STEP_LETTERS: usize = 100;

/// A digest of a row's values and of its command.
pub type Key = [u8; 16];

pub fn key(digest: impl AsRef<[u8]>) -> Key {
    std::array::from_fn(|index| digest.as_ref()[index])
}

/// The two parts of a journal's name.
pub struct Name {
    /// Says what it holds.
    prefix: String,
    /// Says whose it is.
    suffix: String,
}

impl Name {
    pub fn new(step: &str, definitions: &Sha256, workload_key: &str) -> Self {
        let digest = hex::encode(key(definitions.clone().finalize()));
        let step = &step[..step.len().min(MAX_STEP_LETTERS)];
        Self { prefix: format!("{step}.{digest}."), suffix: owned_by(workload_key) }
    }

    fn path(&self) -> PathBuf {
        Path::new(FOLDER).join(format!("{}{}", self.prefix, self.suffix))
    }

    /// The journal that any workload last wrote for the same steps.
    fn latest_alike(&self) -> Option<PathBuf> {
        let alike = journals(|name| name.starts_with(&self.prefix));
        alike.into_iter().max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok())
    }
}

fn owned_by(workload_key: &str) -> String {
    format!("{workload_key}.jsonl")
}

fn journals(accepts: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(FOLDER).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_str().is_some_and(&accepts)).map(|entry| entry.path()).collect()
}

/// Removes what a workload's earlier runs left, whatever its steps were then.
pub fn forget_journals(workload_key: &str) {
    for path in journals(|name| name.ends_with(&owned_by(workload_key))) {
        // One that stays and is needed is emptied when its step opens it.
        let _ = std::fs::remove_file(path);
    }
}

/// The offset and length of each key's lines, the last first. Equal rows each have their own.
type Entries = HashMap<Key, Vec<(u64, u32)>>;

pub struct Journal {
    path: PathBuf,
    file: File,
    entries: Mutex<Entries>,
}

impl Journal {
    /// A workload that resumes and has no journal, as when its file was renamed, starts from a copy of another's for
    /// the same steps. It never changes another's: two studies may differ only in their domains.
    pub fn open(name: &Name, resumes: bool) -> Result<Self> {
        let path = name.path();
        let open = || {
            std::fs::create_dir_all(FOLDER)?;
            if resumes
                && !path.exists()
                && let Some(other) = name.latest_alike()
            {
                std::fs::copy(other, &path)?;
            }
            let mut file = OpenOptions::new().read(true).append(true).create(true).open(&path)?;
            if !resumes {
                file.set_len(0)?;
            }
            let entries = Mutex::new(index(&file)?);
            // A run that was killed may have left half a line.
            file.write_all(if file.metadata()?.len() == 0 { HEADER } else { "\n" }.as_bytes())?;
            Ok(Self { path: path.clone(), file, entries })
        };
        open().map_err(|error| failed(&path, &error))
    }

    /// The values of a command that an earlier run finished. Each entry is given once.
    pub fn take(&self, key: &Key) -> Option<Vec<Value>> {
        let (offset, length) = lock(&self.entries).get_mut(key)?.pop()?;
        let mut line = vec![0; length as usize];
        self.file.read_exact_at(&mut line, offset).ok()?;
        serde_json::from_slice(&line).ok().map(|(IgnoredAny, values)| values)
    }

    /// One write, straight to the system, which keeps it even if this process is killed.
    pub fn record(&self, key: &Key, values: &[Value]) -> Result<()> {
        let line = format!("{}\n", serde_json::json!([hex::encode(key), values]));
        (&self.file).write_all(line.as_bytes()).map_err(|error| failed(&self.path, &error))
    }
}

fn failed(path: &Path, error: &io::Error) -> Error {
    Error::Other(format!("cannot keep the journal {}: {error}", path.display()))
}

fn index(file: &File) -> io::Result<Entries> {
    let (mut entries, mut offset) = (Entries::new(), 0);
    for line in BufReader::new(file).split(b'\n') {
        let line = line?;
        if offset == 0 && !HEADER.as_bytes().starts_with(&line) {
            return Err(io::Error::other("a later release of Quadrat wrote it; use that, or leave out --resume"));
        }
        let mut key = Key::default();
        if serde_json::from_slice::<(&str, IgnoredAny)>(&line)
            .is_ok_and(|(text, _)| hex::decode_to_slice(text, &mut key).is_ok())
        {
            entries.entry(key).or_default().push((offset, line.len() as u32));
        }
        offset += line.len() as u64 + 1;
    }
    entries.values_mut().for_each(|lines| lines.reverse());
    Ok(entries)
}
