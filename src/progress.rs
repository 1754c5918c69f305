//! A progress bar, on a terminal only.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use quadrat_engine::Progress;

const STEPS: u64 = 1000;
/// Work that ends sooner needs no bar.
const PATIENCE: Duration = Duration::from_millis(300);

/// A bar that clears itself when the work is done or dropped.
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
