//! One attempt at one command.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::invocation::Invocation;
use crate::Monitor;
use crate::expression::excerpt;
use crate::sinks::create_folder_of;
use crate::workload::JsonType;

/// The most that a column may capture, and that a line of JSON may be.
const MAX_CAPTURE_BYTES: usize = 16 << 20;
/// A warning shows this much of the end of stderr.
const TAIL_BYTES: usize = 2000;
/// A child's last words may still be in the pipe when it ends, but a process that it left behind may hold that open.
const LINGER: Duration = Duration::from_millis(50);

/// What is the same for every row of a step.
pub struct Program {
    pub inherits_env: bool,
    pub fails_non_zero: bool,
    pub timeout: Option<Duration>,
    pub keeps_code: bool,
    pub keeps_stdout: bool,
    pub keeps_stderr: bool,
    pub reads_json: bool,
    pub json_keys: Vec<(String, JsonType)>,
}

/// The end of what a child wrote.
struct Tail {
    bytes: Vec<u8>,
    limit: usize,
    total: usize,
}

impl Tail {
    fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit, total: 0 }
    }

    async fn follow(&mut self, pipe: Option<impl AsyncRead + Unpin>) {
        let Some(mut pipe) = pipe else { return };
        while let Ok(count @ 1..) = pipe.read_buf(&mut self.bytes).await {
            self.total += count;
            if self.bytes.len() > 2 * self.limit {
                self.bytes.drain(..self.bytes.len() - self.limit);
            }
        }
    }

    fn read_file(&mut self, path: Option<&Path>) {
        if let Some(mut file) = path.filter(|path| path.is_file()).and_then(|path| File::open(path).ok()) {
            // A file that is shorter than the limit is read from its start.
            let _ = file.seek(SeekFrom::End(-(self.limit as i64)));
            let _ = file.read_to_end(&mut self.bytes);
        }
    }

    fn whole(&self, stream: &str) -> Result<Value, String> {
        if self.total > MAX_CAPTURE_BYTES {
            return Err(format!("its {stream} is over the limit of 16 MiB for a column; use `{stream}_file`"));
        }
        Ok(String::from_utf8_lossy(&self.bytes).into())
    }
}

impl Program {
    /// The exit code and the values of the new columns, or why the row fails.
    pub async fn attempt(&self, invocation: &Invocation, monitor: &Monitor) -> Result<(i32, Vec<Value>), String> {
        let program = excerpt(&invocation.words[0]);
        tracing::debug!("running {:?}", invocation.words);
        let spawned = monitor.spawn(&mut self.command(invocation)?).ok_or("the run has stopped")?;
        let (mut child, group) = spawned.map_err(|error| match invocation.path("cwd") {
            // A relative path to the program starts there, which is easily forgotten.
            Some(folder) => format!("{program:?} cannot start in {}: {error}", folder.display()),
            None => format!("{program:?} cannot start: {error}"),
        })?;
        let mut out = Tail::new(MAX_CAPTURE_BYTES);
        let mut err = Tail::new(if self.keeps_stderr { MAX_CAPTURE_BYTES } else { TAIL_BYTES });

        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            if let Some((mut pipe, text)) = stdin.zip(invocation.stdin.as_ref()) {
                // A program need not read all that it is given.
                let _ = pipe.write_all(text.as_bytes()).await;
            }
            std::future::pending().await
        };
        // The attempt ends with the child and its stdout. Stdin and stderr are served meanwhile, so that no pipe fills.
        let run = async {
            let mut errors = std::pin::pin!(futures::future::maybe_done(err.follow(stderr)));
            let (status, ()) = tokio::select! {
                ended = futures::future::join(child.wait(), out.follow(stdout)) => ended,
                never = futures::future::join(&mut errors, feed) => never.1,
            };
            let _ = tokio::time::timeout(if self.keeps_stderr { Duration::MAX } else { LINGER }, errors).await;
            status
        };
        let ended = tokio::time::timeout(self.timeout.unwrap_or(Duration::MAX), run).await;
        let result = match ended {
            _ if monitor.is_stopped() => Err("the run has stopped".into()),
            Err(_) => {
                group.kill();
                let _ = child.kill().await;
                Err(format!("it timed out after {} s", self.timeout.unwrap_or_default().as_secs_f64()))
            }
            Ok(Err(error)) => Err(error.to_string()),
            Ok(Ok(status)) if self.fails_non_zero && !status.success() => Err(format!("it ended with {status}")),
            Ok(Ok(status)) => {
                out.read_file(invocation.path("stdout_file").filter(|_| self.reads_json));
                let code = status.code().unwrap_or(-1);
                self.values(code, &out, &err).map(|values| (code, values))
            }
        };
        result.map_err(|reason| {
            err.read_file(invocation.path("stderr_file"));
            let tail = String::from_utf8_lossy(&err.bytes[err.bytes.len().saturating_sub(TAIL_BYTES)..]);
            match tail.trim() {
                "" => reason,
                tail => format!("{reason}. Its stderr ends:\n    {}", tail.replace('\r', "").replace('\n', "\n    ")),
            }
        })
    }

    fn command(&self, invocation: &Invocation) -> Result<Command, String> {
        fn at<T>(path: &Path, result: io::Result<T>) -> Result<T, String> {
            result.map_err(|error| format!("cannot open {}: {error}", path.display()))
        }
        let create = |path| at(path, create_folder_of(path).and_then(|()| File::create(path)));
        let mut command = Command::new(&invocation.words[0]);
        if !self.inherits_env {
            command.env_clear();
        }
        command.args(&invocation.words[1..]).envs(invocation.variables.iter().cloned());
        if let Some(folder) = invocation.path("cwd") {
            at(folder, std::fs::create_dir_all(folder))?;
            command.current_dir(folder);
        }
        let piped_if = |is_piped| if is_piped { Stdio::piped() } else { Stdio::null() };
        let stdin = invocation.path("stdin_file").map(|path| at(path, File::open(path))).transpose()?;
        let (out_path, err_path) = (invocation.path("stdout_file"), invocation.path("stderr_file"));
        let stdout = out_path.map(create).transpose()?;
        let stderr = match (err_path, &stdout) {
            // Two handles on one file would write over each other.
            (Some(path), Some(shared)) if err_path == out_path => Some(at(path, shared.try_clone())?),
            _ => err_path.map(create).transpose()?,
        };
        command.stdin(stdin.map_or(piped_if(invocation.stdin.is_some()), Stdio::from));
        command.stdout(stdout.map_or(piped_if(self.keeps_stdout || self.reads_json), Stdio::from));
        command.stderr(stderr.map_or(Stdio::piped(), Stdio::from));
        Ok(command)
    }

    fn values(&self, code: i32, out: &Tail, err: &Tail) -> Result<Vec<Value>, String> {
        let mut values = Vec::from_iter(self.keeps_code.then(|| code.into()));
        values.extend(self.keeps_stdout.then(|| out.whole("stdout")).transpose()?);
        values.extend(self.keeps_stderr.then(|| err.whole("stderr")).transpose()?);
        if self.reads_json {
            let line = out.bytes.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
            let line = String::from_utf8_lossy(line);
            let Ok(Value::Object(mut object)) = serde_json::from_str(&line) else {
                return Err(format!("its last line of output is not a JSON object: {:?}", excerpt(&line)));
            };
            for (key, kind) in &self.json_keys {
                let value = object.swap_remove(key).unwrap_or_default();
                let wanted = format!("{kind:?}").to_lowercase();
                let wrong =
                    || format!("its JSON has {} for `{key}`, which is not {wanted}", excerpt(&value.to_string()));
                values.push(typed(&value, *kind).ok_or_else(wrong)?);
            }
        }
        Ok(values)
    }
}

fn typed(value: &Value, kind: JsonType) -> Option<Value> {
    match (value, kind) {
        // Many languages write a whole number as 3.0.
        (Value::Number(number), JsonType::Int) => {
            let exact = |real: &f64| real.fract() == 0.0 && real.abs() <= 2f64.powi(53);
            number.as_i64().or_else(|| number.as_f64().filter(exact).map(|real| real as i64)).map(Value::from)
        }
        (Value::Null, _)
        | (Value::Number(_), JsonType::Float)
        | (Value::String(_), JsonType::Text)
        | (Value::Bool(_), JsonType::Bool) => Some(value.clone()),
        _ => None,
    }
}
