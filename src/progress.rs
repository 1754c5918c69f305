//! Shows how far a query or a workload is.

use std::io::{IsTerminal, Write};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use quadrat_engine::Progress;
use quadrat_pipeline::Monitor;

const STEPS: u64 = 1000;
/// Work that ends sooner needs no bar.
const PATIENCE: Duration = Duration::from_millis(300);

/// A bar, on a terminal only, that clears itself when the work is done or dropped.
pub fn bar() -> Option<Progress> {
    let style = || ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left").expect("the template is valid");
    let bar = std::io::stderr()
        .is_terminal()
        .then(ProgressBar::hidden)?
        .with_style(style())
        .with_finish(ProgressFinish::AndClear);
    bar.set_length(STEPS);
    Some(Arc::new(move |share| {
        if bar.is_hidden() && bar.elapsed() > PATIENCE {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.set_position((share * STEPS as f64) as u64);
        if share >= 1.0 {
            bar.finish_and_clear();
        }
    }))
}

/// The bar of a workload, while there is one.
static ROWS: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Stderr, for lines that must not be mixed into a workload's bar.
pub struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, lines: &[u8]) -> std::io::Result<usize> {
        ROWS.suspend(|| std::io::stderr().write_all(lines)).map(|()| lines.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Shows a workload's progress until it is dropped.
pub struct Following(tokio::task::JoinHandle<()>);

impl Drop for Following {
    fn drop(&mut self) {
        self.0.abort();
        ROWS.finish_and_clear();
    }
}

/// A bar on a terminal, and otherwise a line every 30 seconds.
pub fn follow(monitor: Arc<Monitor>) -> Following {
    let (start, on_terminal) = (Instant::now(), std::io::stderr().is_terminal());
    if on_terminal {
        ROWS.set_style(ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is valid"));
        ROWS.set_draw_target(ProgressDrawTarget::stderr());
    }
    Following(tokio::spawn(async move {
        loop {
            tokio::time::sleep(if on_terminal { PATIENCE } else { Duration::from_secs(30) }).await;
            let quadrat_pipeline::Progress { done, total, failed } = monitor.progress();
            let rate = done as f64 / start.elapsed().as_secs_f64();
            let of = total.map(|total| format!(" of {}", HumanCount(total))).unwrap_or_default();
            let left =
                total.and_then(|total| Duration::try_from_secs_f64(total.saturating_sub(done) as f64 / rate).ok());
            let left = left.map(|left| format!(", {} left", HumanDuration(left))).unwrap_or_default();
            let digits = if rate < 100.0 { 2 } else { 0 };
            let line = format!("{}{of} rows, {rate:.digits$} a second, {failed} failed{left}", HumanCount(done));
            if on_terminal {
                ROWS.set_length(total.unwrap_or(u64::MAX));
                ROWS.set_position(done);
                ROWS.set_message(line);
            } else {
                tracing::info!("{line}");
            }
        }
    }))
}
