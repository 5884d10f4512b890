//! A bar for each stage, drawn only on a terminal.

use std::sync::Arc;
use std::time::Duration;

use catchment_runtime::{StageStatus, State};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use crate::logging::BARS;

/// Keeps the bars up to date. Dropping the future clears them.
pub async fn show(stages: &[Arc<StageStatus>]) -> ! {
    if BARS.is_hidden() {
        std::future::pending::<()>().await;
    }
    let width = stages.iter().map(|status| status.stage.name.len()).max().unwrap_or(0);
    let template = format!("{{prefix:{width}.bold}} {{bar:24.cyan/dim}} {{human_pos:>11}} read  {{wide_msg}}");
    let style = ProgressStyle::with_template(&template).expect("the template is valid").progress_chars("━╸━");
    let bar = |status: &Arc<StageStatus>| {
        let bar = ProgressBar::new(1).with_style(style.clone()).with_prefix(status.stage.name.clone());
        BARS.add(bar.with_finish(ProgressFinish::AndClear))
    };
    let bars: Vec<_> = stages.iter().map(bar).collect();
    loop {
        for (bar, status) in bars.iter().zip(stages) {
            let now = status.snapshot();
            bar.set_length((now.counts.settled() + now.lag).max(1));
            bar.set_position(now.counts.settled());
            bar.set_message(match &now.state {
                State::Running if now.state_name != now.state.name() => now.state_name.to_owned(),
                State::Running => format!("{} faulted, {} to go", HumanCount(now.counts.faulted), HumanCount(now.lag)),
                other => other.to_string(),
            });
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
