//! The text form of an [`Explanation`].

use std::fmt::{self, Display, Formatter};

use bytesize::ByteSize;

use super::{Endpoint, Explanation, StageExplanation, StateExplanation, StepExplanation, TableExplanation};

fn write_line(f: &mut Formatter<'_>, heading: &str, text: impl Display) -> fmt::Result {
    writeln!(f, "  {heading:7} {text}")
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.stages.iter().try_for_each(|stage| writeln!(f, "{stage}"))
    }
}

impl Display for StageExplanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {}", self.role, self.name)?;
        for input in &self.inputs {
            let time = input.event_time.as_ref().zip(input.max_delay.as_ref());
            let time = time.map(|(query, max_delay)| format!(", event time {query}, max_delay {max_delay}"));
            write_line(f, "input", format_args!("{}{}", input.endpoint, time.unwrap_or_default()))?;
        }
        self.tables.iter().try_for_each(|table| write_line(f, "table", table))?;
        for (number, step) in (1..).zip(&self.steps) {
            write_step(f, number, step)?;
        }
        self.state.iter().try_for_each(|state| write_line(f, "state", state))?;
        self.outputs.iter().try_for_each(|output| write_line(f, "output", output))?;
        write_line(f, "faults", &self.fault_topic)
    }
}

fn write_step(f: &mut Formatter<'_>, number: usize, step: &StepExplanation) -> fmt::Result {
    let label = step.label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
    let description = step.description.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
    write_line(f, &format!("step {number}"), format_args!("{}{label}{description}", step.step_type))?;
    for state in &step.state {
        if let Some(topic) = &state.repartition_topic {
            write_line(f, "", format_args!("  repartition through {topic}"))?;
        }
        write_line(f, "", format_args!("  state in {state}"))?;
    }
    Ok(())
}

impl Display for Endpoint {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.stream)?;
        self.topic.iter().filter(|topic| **topic != self.stream).try_for_each(|topic| write!(f, " (topic {topic})"))
    }
}

impl Display for StateExplanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.bound.is_bounded {
            true => write!(f, "{}, bounded by {}", self.changelog_topic, self.bound.retention),
            false => write!(f, "{}, unbounded: nothing expires ({})", self.changelog_topic, self.bound.retention),
        }
    }
}

impl Display for TableExplanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.topic.iter().try_for_each(|topic| write!(f, " from topic {topic}"))?;
        self.file.iter().try_for_each(|path| write!(f, " from file {path}"))?;
        write!(f, ", in memory, bounded by max_bytes {}", ByteSize::b(self.max_bytes as u64))?;
        self.history.iter().try_for_each(|history| write!(f, ", and history {history}"))
    }
}
