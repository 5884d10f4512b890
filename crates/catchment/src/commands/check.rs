use anyhow::ensure;
use catchment_control::{ClusterInspection, Provisioner, list_retry_warnings};
use catchment_plan::{LogicalPlan, Role};
use clap::Args;
use indicatif::HumanCount;
use serde_json::json;

use crate::app::App;
use crate::exit::Reported;
use crate::output::{counted, print};
use crate::target::{Access, Target};

/// Check a topology, offline, and show each mistake at its line
#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    target: Target,
    /// Also check the credentials, the topics, their settings and the schema registry, and show each stage's backlog
    #[arg(long)]
    cluster: bool,
}

impl Check {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let (topology, inspection) = if self.cluster {
            let topology = self.target.load(app, &prometheus::Registry::new())?;
            let mut inspection =
                Provisioner::new(&*self.target.open(&topology, Access::Read)?, &topology).inspect_cluster()?;
            inspection.problems.extend(list_registry_problems(&topology));
            (topology, Some(inspection))
        } else {
            (self.target.load_offline(app)?, None)
        };
        let mut warnings =
            inspection.as_ref().map_or_else(|| list_retry_warnings(&topology, &[]), |it| it.warnings.clone());
        let has_registry = topology.schema_registry.is_configured() || self.target.names_registry();
        if !self.cluster && !has_registry && (topology.kafka.is_some() || !self.target.is_embedded(&topology)) {
            warnings.extend(find_framed_stream(&topology).map(|stream| {
                format!("stream {stream:?} needs a schema registry on Kafka; set `schema_registry.url`, or pass --registry URL")
            }));
        }
        let count = |role| topology.stages.iter().filter(|stage| stage.role == role).count() as u64;
        let (stages, collectors) = (count(Role::Stage), count(Role::Collector));
        let file = self.target.topology.display();
        let mut text =
            format!("{file} is valid: {} and {}.\n", counted(stages, "stage"), counted(collectors, "collector"));
        let mut json = json!({
            "topology": topology.name, "valid": true, "stages": stages, "collectors": collectors, "warnings": warnings,
        });
        if let Some(inspection) = &inspection {
            text += &describe(inspection);
            json["cluster"] = json!(inspection);
        }
        text.extend(warnings.iter().map(|warning| format!("warning: {warning}\n")));
        print(app.json, &json, &text)?;
        let problems = inspection.map(|inspection| inspection.problems).unwrap_or_default();
        problems.iter().for_each(|problem| tracing::error!("{problem}"));
        ensure!(problems.is_empty(), Reported);
        Ok(())
    }
}

/// The first stream whose records name their schemas.
fn find_framed_stream(topology: &LogicalPlan) -> Option<&str> {
    let mut formats = topology.formats.values();
    Some(&formats.find(|format| format.iter_serdes().any(|serde| serde.deserializer.is_framed()))?.stream)
}

/// Logs in to the schema registry, and tests each output's schema against it. It registers nothing.
fn list_registry_problems(topology: &LogicalPlan) -> Vec<String> {
    let mut problems = Vec::new();
    if find_framed_stream(topology).is_none() {
        return problems;
    }
    if let Err(error) = topology.schema_cache.get_registry().and_then(|registry| Ok(registry.check_access()?)) {
        return vec![error.to_string()];
    }
    for error in topology.stages.iter().flat_map(|stage| stage.pipeline.get_formats().check_outputs()) {
        let problem = error.to_string();
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }
    problems
}

fn describe(inspection: &ClusterInspection) -> String {
    let mut text = format!("The cluster has {} of it.\n", counted(inspection.topics.len() as u64, "topic"));
    if !inspection.to_make.is_empty() {
        text += &format!("`run` will make {}.\n", inspection.to_make.join(", "));
    }
    for stage in &inspection.stages {
        let backlog = stage.backlog.map_or("unknown".to_owned(), |count| HumanCount(count).to_string());
        text += &format!("The backlog of {} is {backlog}.\n", stage.name);
    }
    text
}
