//! Audits the topology's own topics while the node runs, since their settings and ACLs can change at any time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use catchment_broker::{Broker, Error, Result};
use catchment_control::{Provisioner, TopicAudit, TopicPurpose, TopicSpec};
use catchment_plan::LogicalPlan;

use crate::context::StageContext;
use crate::warnings::{WarningKind, Warnings};

const ROUND_INTERVAL: Duration = Duration::from_secs(5);
/// The pause before each stage's topics, which bounds the rate of requests for any number of stages.
const STAGE_INTERVAL: Duration = Duration::from_millis(100);

pub struct TopicMonitor {
    pub broker: Arc<dyn Broker>,
    pub topology: Arc<LogicalPlan>,
    pub stages: Vec<Arc<StageContext>>,
    pub warnings: Arc<Warnings>,
}

impl TopicMonitor {
    /// Blocks until the sender of `shutdown` is dropped.
    pub fn run(self, shutdown: &Receiver<()>) {
        let wait = |duration| shutdown.recv_timeout(duration) == Err(RecvTimeoutError::Timeout);
        loop {
            if catch_unwind(AssertUnwindSafe(|| self.run_round(|| wait(STAGE_INTERVAL)))).is_err() {
                self.warnings.set_for_node(WarningKind::Topics, Some("the audit of the topics panicked".to_owned()));
            }
            if !wait(ROUND_INTERVAL) {
                return;
            }
        }
    }

    /// `pause` returns whether to continue.
    fn run_round(&self, pause: impl Fn() -> bool) {
        let client_error = self.broker.get_background_error();
        self.warnings.set_for_node(WarningKind::Client, client_error.map(|error| error.to_string()));
        // A provisioner describes each topic once.
        let mut provisioner = Provisioner::new(&*self.broker, &self.topology);
        let control_spec = provisioner.plan.find_spec(&self.topology.control_topic()).cloned();
        // The follower reports a control topic that is missing or unreachable.
        let audit = control_spec.and_then(|spec| provisioner.audit_topic(&spec).ok().flatten()).unwrap_or_default();
        self.warnings.set_for_node(
            WarningKind::Topics,
            join_messages(audit.unsafe_settings.into_iter().chain(audit.missing_acls)),
        );
        for context in self.stages.iter().take_while(|_| pause()) {
            audit_stage(&mut provisioner, context);
        }
    }
}

fn join_messages(messages: impl IntoIterator<Item = String>) -> Option<String> {
    messages.into_iter().reduce(|text, message| format!("{text}. {message}"))
}

/// Makes the stage wait while it would write to a topic that loses records. Any other problem is a warning.
fn audit_stage(provisioner: &mut Provisioner<'_>, context: &StageContext) {
    let (mut messages, mut wait_cause, mut is_complete) = (Vec::new(), None, true);
    let retry_count = context.get_inputs().registration.retry_topics;
    for spec in provisioner.plan.list_own_specs(context.stage(), retry_count) {
        match audit_topic(provisioner, context, &spec) {
            Ok(TopicAudit { unsafe_settings, missing_acls }) => {
                // The stage adds no records to these, and must read those that they hold before they expire.
                if !spec.is_optional() {
                    wait_cause = wait_cause.or(unsafe_settings.clone());
                }
                messages.extend(unsafe_settings.into_iter().chain(missing_acls));
            }
            Err(error) => {
                messages.push(error.to_string());
                is_complete &= spec.is_optional();
            }
        }
    }
    context.set_warning(WarningKind::Topics, join_messages(messages));
    if is_complete || wait_cause.is_some() {
        context
            .desired
            .send_if_modified(|it| std::mem::replace(&mut it.unsafe_topic, wait_cause.clone()) != wait_cause);
    }
}

fn audit_topic(provisioner: &mut Provisioner<'_>, context: &StageContext, spec: &TopicSpec<'_>) -> Result<TopicAudit> {
    if matches!(spec.purpose, TopicPurpose::Changelog | TopicPurpose::Repartition) {
        // A worker would go on writing to a recreated topic, and the loss would show only at the next restore.
        let topic_id = provisioner.find_topic(&spec.name)?.map(|topic| topic.id);
        if let Err(error) = context.desired.borrow().state.check_topic_id(context.stage(), &spec.name, topic_id) {
            return Ok(TopicAudit { unsafe_settings: Some(error.to_string()), missing_acls: None });
        }
    }
    match provisioner.audit_topic(spec)? {
        Some(audit) => Ok(audit),
        None if spec.purpose == TopicPurpose::Replay && context.desired.borrow().has_replay_topic => {
            if !provisioner.plan.topology.creates_topics() {
                return Err(Error::topic_deleted(&spec.name));
            }
            provisioner.recreate_replay_topic(&context.control().read_uncommitted_table()?, context.stage())?;
            Ok(TopicAudit::default())
        }
        None if spec.is_optional() => Ok(TopicAudit::default()),
        None => Err(Error::topic_deleted(&spec.name)),
    }
}
