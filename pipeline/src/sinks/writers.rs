//! Feeds every sink from one pass, and gives the files their names once all are complete.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use quadrat_engine::output::{Destination, OutputFile};
use quadrat_engine::{Error, Result};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{Sink, create_folder_of};
use crate::Monitor;
use crate::monitor::counted;
use crate::rows::Rows;

/// Batches that a sink may be behind the others.
const QUEUE: usize = 8;
/// How long a stopped run waits for its writers to let go of their files.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Writers {
    senders: Vec<mpsc::Sender<Rows>>,
    writers: Vec<Writer>,
    rows: u64,
}

struct Writer {
    label: Arc<str>,
    path: PathBuf,
    temporary: Option<PathBuf>,
    /// It gives nothing if it fails, having stopped the run.
    task: Option<JoinHandle<Option<OutputFile>>>,
    complete: Option<OutputFile>,
}

fn failed(label: &str, path: &std::path::Path, error: Error) -> Error {
    match error {
        Error::Output(cause) => Error::Other(format!("{label}: cannot write {}: {cause}", path.display())),
        error => Error::Other(format!("{label}: {error}")),
    }
}

impl Writer {
    /// Starts writing on a thread of its own. The file ends when the sender is dropped.
    fn start(sink: Sink, mut file: OutputFile, monitor: &Arc<Monitor>) -> (mpsc::Sender<Rows>, Self) {
        let Sink { label, path, inputs, write, .. } = sink;
        let (sender, mut receiver) = mpsc::channel::<Rows>(QUEUE);
        let watcher = Arc::clone(monitor);
        let batches = futures::stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|received| match received {
                Some(rows) => Some(inputs.batch(&rows)),
                // A stopped run must not look to a writer like one that has ended.
                None if watcher.is_stopped() => Some(Err(Error::Other("the run has stopped".into()))),
                None => None,
            })
        });
        let temporary = file.temporary_path().map(PathBuf::from);
        let task = tokio::task::spawn_blocking({
            let (monitor, label, path) = (Arc::clone(monitor), Arc::clone(&label), path.clone());
            move || match write(batches.boxed(), &mut file).and_then(|()| Ok(file.writer().flush()?)) {
                Ok(()) => Some(file),
                Err(error) => {
                    monitor.stop(Some(failed(&label, &path, error)));
                    None
                }
            }
        });
        (sender, Self { label, path, temporary, task: Some(task), complete: None })
    }
}

impl Writers {
    /// Opens every file first, so that a wrong path is found before any command runs.
    pub fn start(sinks: Vec<Sink>, monitor: &Arc<Monitor>) -> Result<Self> {
        let create = |sink: &Sink| {
            let file = create_folder_of(&sink.path).and_then(|()| OutputFile::create(Destination::File(&sink.path)));
            file.map_err(|error| failed(&sink.label, &sink.path, error.into()))
        };
        let files: Vec<_> = sinks.iter().map(create).collect::<Result<_>>()?;
        let (senders, writers) =
            sinks.into_iter().zip(files).map(|(sink, file)| Writer::start(sink, file, monitor)).unzip();
        Ok(Self { senders, writers, rows: 0 })
    }

    /// Writes all the rows. If a sink fails, it stops the run.
    pub async fn write(&mut self, mut batches: BoxStream<'static, Result<Rows>>) -> Result<()> {
        while let Some(rows) = batches.try_next().await? {
            self.rows += rows.len as u64;
            for sender in self.senders.iter().filter(|_| rows.len > 0) {
                let _ = sender.send(rows.clone()).await;
            }
            // A stream that is always ready would otherwise never let an interrupt be seen.
            tokio::task::consume_budget().await;
        }
        self.finish().await
    }

    async fn finish(&mut self) -> Result<()> {
        self.senders.clear();
        for writer in &mut self.writers {
            if let Some(task) = &mut writer.task {
                let ended = task.await;
                writer.task = None;
                writer.complete = ended.map_err(|error| Error::Other(format!("{}: {error}", writer.label)))?;
            }
        }
        Ok(())
    }

    /// Returns a line for each sink.
    pub fn commit(self) -> Result<Vec<String>> {
        let commit = |Writer { label, path, complete, .. }| {
            complete.map_or(Ok(()), OutputFile::commit).map_err(|error| failed(&label, &path, error.into()))?;
            Ok(format!("{label}: {} written to {}", counted(self.rows, "row"), path.display()))
        };
        self.writers.into_iter().map(commit).collect()
    }

    /// Leaves no unfinished file.
    pub async fn abandon(mut self) {
        let _ = tokio::time::timeout(PATIENCE, self.finish()).await;
        for path in self.writers.iter().filter_map(|writer| writer.temporary.as_ref()) {
            let _ = std::fs::remove_file(path);
        }
    }
}
