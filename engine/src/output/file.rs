//! Output that appears whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, SpooledTempFile};

/// Output that is held back stays in memory up to this size.
const SPOOL_BYTES: usize = 16 << 20;

/// Where output goes.
#[derive(Clone, Copy, Debug)]
pub enum Destination<'a> {
    /// A file, which takes its name only once it is complete.
    File(&'a Path),
    /// Standard output, as the output is made.
    Stream,
    /// Standard output, once the output is complete. A document that starts by claiming success needs this.
    HeldBack,
}

/// Output in progress. Dropping it before [`Self::commit`] leaves nothing behind.
pub struct OutputFile(Sink);

enum Sink {
    Temporary(BufWriter<NamedTempFile>, PathBuf),
    Direct(BufWriter<Box<dyn Write + Send>>),
    Spooled(SpooledTempFile),
}

impl OutputFile {
    /// Opens the destination, so that a wrong path is found before any work is done.
    ///
    /// # Errors
    /// If its folder cannot be written to.
    pub fn create(destination: Destination) -> io::Result<Self> {
        Ok(Self(match destination {
            Destination::Stream => Sink::Direct(BufWriter::new(Box::new(io::stdout()))),
            Destination::HeldBack => Sink::Spooled(tempfile::spooled_tempfile(SPOOL_BYTES)),
            // Renaming over a device or a pipe would replace it.
            Destination::File(path) if path.exists() && !path.is_file() => {
                Sink::Direct(BufWriter::new(Box::new(File::create(path)?)))
            }
            Destination::File(path) => {
                let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
                let create = |path: &Path| File::create_new(path);
                let file =
                    tempfile::Builder::new().prefix(".quadrat-").make_in(path.parent().unwrap_or(&path), create)?;
                if let Ok(replaced) = path.metadata() {
                    file.as_file().set_permissions(replaced.permissions())?;
                }
                Sink::Temporary(BufWriter::new(file), path)
            }
        }))
    }

    /// The file that holds the output so far, for a signal's handler to remove.
    pub fn temporary_path(&self) -> Option<&Path> {
        if let Sink::Temporary(writer, _) = &self.0 { Some(writer.get_ref().path()) } else { None }
    }

    /// Where to write.
    pub fn writer(&mut self) -> &mut (dyn Write + Send) {
        match &mut self.0 {
            Sink::Temporary(writer, _) => writer,
            Sink::Direct(writer) => writer,
            Sink::Spooled(writer) => writer,
        }
    }

    /// Makes the output appear.
    ///
    /// # Errors
    /// If the disk is full or the reader has left.
    pub fn commit(self) -> io::Result<()> {
        match self.0 {
            Sink::Temporary(writer, path) => writer.into_inner()?.persist(path).map(drop).map_err(Into::into),
            Sink::Direct(mut writer) => writer.flush(),
            Sink::Spooled(mut spool) => {
                spool.rewind()?;
                io::copy(&mut io::BufReader::with_capacity(1 << 16, spool), &mut io::stdout())?;
                io::stdout().flush()
            }
        }
    }
}
