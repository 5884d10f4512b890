//! Shows a progress bar, asks for confirmation, and handles Ctrl-C.

use std::io::{self, IsTerminal};
use std::time::Duration;

use catchment_triage::{Phase, Progress, ProgressObserver};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::logging::BARS;
use crate::output::counted;
use crate::signals::Interrupt;

pub struct TerminalObserver {
    bar: ProgressBar,
    interrupt: Option<Interrupt>,
    /// The verb of the confirmation prompt, if there is one.
    verb: Option<&'static str>,
}

fn create_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {bar:24.cyan/dim} {percent}%").expect("the template is valid");
    BARS.add(ProgressBar::new(1).with_style(style.progress_chars("━╸━")).with_finish(ProgressFinish::AndClear))
}

impl TerminalObserver {
    /// For a command that changes nothing, and so may simply be killed.
    pub fn new() -> Self {
        Self { bar: create_bar(), interrupt: None, verb: None }
    }

    pub fn with_confirmation(verb: &'static str, is_confirmed: bool) -> io::Result<Self> {
        let verb = (!is_confirmed && io::stdin().is_terminal()).then_some(verb);
        Ok(Self { bar: create_bar(), interrupt: Some(Interrupt::listen()?), verb })
    }
}

impl ProgressObserver for TerminalObserver {
    fn on_progress(&mut self, Progress { phase, stage, done, total }: Progress<'_>) {
        let activity = match phase {
            Phase::Reading => "Reading the faults of",
            Phase::Checking => "Looking for later records in the source of",
            Phase::Testing => "Testing the faults of",
            Phase::Replaying => "Replaying to",
            Phase::Discarding => "Discarding the faults of",
            Phase::Waiting => "Waiting for",
        };
        self.bar.set_message(format!("{activity} {stage}"));
        self.bar.set_length(total);
        self.bar.set_position(done);
    }

    fn is_cancelled(&self) -> bool {
        self.interrupt.as_ref().is_some_and(Interrupt::has_come)
    }

    fn needs_confirmation(&self) -> bool {
        self.verb.is_some()
    }

    fn confirm(&mut self, fault_count: u64) -> bool {
        BARS.suspend(|| {
            eprint!("{} {}? [y/N] ", self.verb.unwrap_or_default(), counted(fault_count, "fault"));
            // Ctrl-C does not interrupt a read, so it runs on another thread.
            let answer = std::thread::spawn(|| io::stdin().lines().next()?.ok());
            while !answer.is_finished() {
                if self.is_cancelled() {
                    return false;
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            matches!(answer.join(), Ok(Some(line)) if matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
        })
    }
}
