use std::io::Write;

use bytesize::ByteSize;
use catchment_config::Diagnostic;
use catchment_control::{KeyFilter, StateReader, StateRegistration};
use catchment_plan::Stage;
use catchment_processors::stateful::KeyedStep;
use clap::Args;

use crate::app::App;
use crate::output::stdout;
use crate::partial_load::Requirements;
use crate::target::{Access, Target, existing_control};

/// Print a stage's committed state as JSON, one entry a line
///
/// It reads the changelog topics, and needs no running node.
#[derive(Args)]
pub struct State {
    #[command(flatten)]
    target: Target,
    /// The stage
    stage: String,
    /// Only entries with this key. For an aggregate: the value of its one `by` field, or a JSON object of such fields
    #[arg(long, allow_negative_numbers = true)]
    key: Option<String>,
    /// Only the step with this label, or with this type if it has no label
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// The memory for entries. A partition with more state is read several times
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory: ByteSize,
}

impl State {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let topology =
            self.target.load_partial(app, Requirements { state_settings: true, ..Requirements::default() })?;
        let (stage, filter) = (topology.stage(&self.stage)?, self.key.as_deref().map(KeyFilter));
        let steps = self.select_steps(stage, filter.as_ref())?;
        let broker = self.target.open(&topology, Access::Read)?;
        let table = existing_control(&*broker, &topology)?.read_uncommitted_table()?;
        let registration: StateRegistration = table.get(&stage.id)?.unwrap_or_default();
        let (mut out, mut readable_steps) = (stdout(), Vec::new());
        for step in steps {
            match registration.has_readable_state(&*broker, stage, step)? {
                true => readable_steps.push(step),
                false => tracing::warn!("step \"{}\" has not run yet, and so has no state", step.name),
            }
        }
        for step in readable_steps {
            let memory_bytes = self.memory.as_u64().try_into().unwrap_or(usize::MAX);
            StateReader { broker: &*broker, step, filter: filter.as_ref(), memory_bytes }.read_entries(|line| {
                out.write_all(line)?;
                anyhow::Ok(out.write_all(b"\n")?)
            })?;
        }
        Ok(out.flush()?)
    }

    /// The steps that `--step` names, and whose keys can have the form of `--key`.
    fn select_steps<'s>(
        &self,
        stage: &'s Stage,
        filter: Option<&KeyFilter<'_>>,
    ) -> Result<Vec<&'s KeyedStep>, Diagnostic> {
        let (Stage { role, name, .. }, all_steps) = (stage, stage.get_keyed_steps());
        if all_steps.is_empty() {
            return Err(Diagnostic::new(format!("{role} \"{name}\" has no keyed step, and so no state")));
        }
        let (mut selected, mut key_error) = (Vec::new(), None);
        for step in all_steps.iter().filter(|step| self.step.as_ref().is_none_or(|name| *name == step.name)) {
            match filter.map_or(Ok(()), |filter| filter.check_step(step)) {
                Ok(()) => selected.push(step),
                Err(message) => key_error = Some(Diagnostic::new(message)),
            }
        }
        if !selected.is_empty() {
            return Ok(selected);
        }
        Err(key_error.unwrap_or_else(|| {
            let names: Vec<_> = all_steps.iter().map(|step| step.name.as_str()).collect();
            Diagnostic::new(format!(
                "{role} \"{name}\" has no keyed step {:?}",
                self.step.as_deref().unwrap_or_default()
            ))
            .help(format!("its keyed steps are: {}", names.join(", ")))
        }))
    }
}
