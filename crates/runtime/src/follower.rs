//! A node's connection to the control topic: it passes directives on to the supervisors, and sends heartbeats.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use catchment_broker::{Broker, Error, IsolationLevel, Result, TopicScanner};
use catchment_control::{ControlTable, ControlTopic, Heartbeat, Provisioner, StageHeartbeat};
use catchment_plan::LogicalPlan;
use catchment_record::{Offset, RecordBatch, Topic, now_ms};

use crate::context::{DesiredState, StageContext, iter_declared_inputs};
use crate::warnings::{WarningKind, Warnings};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const ERROR_BACKOFF: Duration = Duration::from_secs(1);
/// A node that has been silent for this long is removed from the table.
const NODE_EXPIRY_MS: i64 = 3_600_000;
/// A heartbeat has an entry for every stage, so changes of state are sent no more often than once in this long for each.
const HEARTBEAT_GAP_MS_PER_STAGE: i64 = 5;
/// An update reads the rows of every stage, so further changes are collected for this long for each.
const UPDATE_GAP_PER_STAGE: Duration = Duration::from_micros(500);
const MAX_HEARTBEAT_WARNINGS: usize = 20;
/// How often the topic is described, to see whether it has been deleted or recreated.
const IDENTITY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct ControlFollower {
    pub broker: Arc<dyn Broker>,
    pub topology: Arc<LogicalPlan>,
    pub topic: Topic,
    /// The committed rows, from which a deleted topic is restored.
    pub backup: ControlTable,
    /// It is read uncommitted, so that no open transaction delays a directive or a heartbeat.
    pub table: ControlTable,
    pub node_id: String,
    pub stages: Vec<Arc<StageContext>>,
    pub warnings: Arc<Warnings>,
    pub is_stopping: Arc<AtomicBool>,
}

/// The follower's clients. They are discarded after any error.
struct Scanners {
    for_backup: TopicScanner,
    for_table: TopicScanner,
    batch: RecordBatch,
    identity_checked_at: Instant,
}

/// Applies the records that arrive within `timeout`, and returns whether there were any.
fn poll_table(
    table: &mut ControlTable,
    scanner: &mut TopicScanner,
    batch: &mut RecordBatch,
    mut timeout: Duration,
) -> Result<bool> {
    let previous_end = table.end;
    loop {
        scanner.poll_batch(batch, std::mem::take(&mut timeout)).inspect_err(|error| {
            if let Error::OffsetOutOfRange(gap) = error {
                table.end = gap.available.start;
            }
        })?;
        if batch.is_empty() {
            return Ok(table.end != previous_end);
        }
        table.apply_batch(batch);
    }
}

impl ControlFollower {
    /// Runs until `is_stopping` is set, and then removes the node from the table. It blocks.
    pub fn run(mut self) {
        let row_name = format!("{}/{}", self.node_id, uuid::Uuid::new_v4());
        let mut heartbeat = Heartbeat {
            node: self.node_id.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            has_tasks: true,
            started_ms: now_ms(),
            at_ms: 0,
            throttle_ms: None,
            stages: BTreeMap::new(),
            warnings: Vec::new(),
            state_reports: BTreeMap::new(),
        };
        let mut scanners = None;
        while !self.is_stopping.load(Ordering::Relaxed) {
            // If this thread ended, the node would keep running and ignore every pause.
            let iteration = AssertUnwindSafe(|| {
                let scanners = self.ensure_scanners(&mut scanners)?;
                self.send_heartbeat(&row_name, &mut heartbeat).and(self.read_rows(scanners, &mut heartbeat))
            });
            let describe_panic = |_| Err(Error::Unavailable("its follower panicked".to_owned()));
            let error = catch_unwind(iteration).unwrap_or_else(describe_panic).err();
            let message = error.as_ref().map(|error| format!("cannot use the control topic: {error}"));
            self.warnings.set_for_node(WarningKind::ControlTopic, message);
            if error.is_some() {
                scanners = None;
                std::thread::park_timeout(ERROR_BACKOFF);
            }
        }
        if let Err(error) = self.control().set_row::<Heartbeat>(&row_name, None) {
            tracing::debug!("could not remove the node's heartbeat: {error}");
        }
    }

    fn ensure_scanners<'s>(&mut self, scanners: &'s mut Option<Scanners>) -> Result<&'s mut Scanners> {
        if scanners.as_ref().is_none_or(|it| it.identity_checked_at.elapsed() >= IDENTITY_CHECK_INTERVAL) {
            if self.restore_if_deleted()? {
                *scanners = None;
            }
            scanners.iter_mut().for_each(|it| it.identity_checked_at = Instant::now());
        }
        if let Some(scanners) = scanners {
            return Ok(scanners);
        }
        let open = |table: &ControlTable| {
            let ranges = [table.end..Offset(i64::MAX); 1];
            TopicScanner::open_with_isolation(&*self.broker, &self.topic, &ranges, table.isolation_level)
        };
        let (for_backup, for_table) = (open(&self.backup)?, open(&self.table)?);
        Ok(scanners.insert(Scanners {
            for_backup,
            for_table,
            batch: RecordBatch::default(),
            identity_checked_at: Instant::now(),
        }))
    }

    /// Without its rows, a paused stage would run and replayed faults would be open again. Returns whether it restored them.
    fn restore_if_deleted(&mut self) -> Result<bool> {
        let name = &self.topic.name;
        let topic = match self.broker.describe_topic(name)? {
            Some(topic) if !topic.id.conflicts_with(self.topic.id) => return Ok(false),
            Some(topic) if topic.partitions == 1 => topic,
            _ => Provisioner::new(&*self.broker, &self.topology).ensure_control_topic().map_err(|error| {
                Error::Unavailable(format!(
                    "topic \"{name}\" has been deleted. Keep this node running, since it restores the rows once the \
                     topic exists again: {error}"
                ))
            })?.topic,
        };
        // A broker with stale metadata may have reported a new topic as missing.
        if topic.id.is_known() && topic.id == self.topic.id {
            return Ok(false);
        }
        let control = ControlTopic { broker: &*self.broker, topic };
        let row_count = control.restore_rows(&self.backup)?;
        tracing::warn!("topic \"{name}\" had been deleted, and this node has restored {row_count} of its rows");
        self.backup = control.read_table()?;
        self.table = self.backup.clone();
        self.table.isolation_level = IsolationLevel::ReadUncommitted;
        self.topic = control.topic;
        Ok(true)
    }

    fn control(&self) -> ControlTopic<'_> {
        ControlTopic { broker: &*self.broker, topic: self.topic.clone() }
    }

    fn send_heartbeat(&self, row_name: &str, heartbeat: &mut Heartbeat) -> Result<()> {
        let (now, min_gap_ms) =
            (now_ms(), (HEARTBEAT_GAP_MS_PER_STAGE * self.stages.len() as i64).min(Heartbeat::INTERVAL_MS));
        if (0..min_gap_ms).contains(&(now - heartbeat.at_ms)) {
            return Ok(());
        }
        let describe_stage = |context: &Arc<StageContext>| {
            let (stage, (state_name, cause)) = (context.stage(), context.status.describe_state());
            let own = StageHeartbeat {
                revision: stage.get_revision(),
                workers: stage.workers + context.desired.borrow().extra_worker_count,
                state: state_name.to_owned(),
                cause,
                inputs: iter_declared_inputs(stage).cloned().collect(),
                held: context.status.list_held_records(),
            };
            (stage.id.clone(), own)
        };
        let (stages, warnings) =
            (self.stages.iter().map(describe_stage).collect(), self.warnings.list_messages(MAX_HEARTBEAT_WARNINGS));
        if stages == heartbeat.stages
            && warnings == heartbeat.warnings
            && (0..Heartbeat::INTERVAL_MS).contains(&(now - heartbeat.at_ms))
        {
            return Ok(());
        }
        (heartbeat.stages, heartbeat.warnings, heartbeat.at_ms) = (stages, warnings, now);
        heartbeat.throttle_ms = self.broker.get_throttle_time().map(|time| time.as_millis() as u64);
        let get_report = |it: &Arc<StageContext>| Some((it.stage().id.clone(), it.status.get_state_report()?));
        heartbeat.state_reports = self.stages.iter().filter_map(get_report).collect();
        // After a failure the next attempt must not wait for the interval.
        self.control().set_row(row_name, Some(&*heartbeat)).inspect_err(|_| heartbeat.stages.clear())?;
        let nodes = self.table.list_rows::<Heartbeat>("")?;
        let mut expired = nodes.iter().filter(|(name, other)| *name != row_name && now - other.at_ms > NODE_EXPIRY_MS);
        expired.try_for_each(|(name, _)| self.control().set_row::<Heartbeat>(name, None))
    }

    /// The node's own heartbeats arrive here too, so it notices within their interval that another's have stopped.
    fn read_rows(&mut self, scanners: &mut Scanners, own_heartbeat: &mut Heartbeat) -> Result<()> {
        let has_changed = poll_table(&mut self.table, &mut scanners.for_table, &mut scanners.batch, POLL_TIMEOUT)?;
        if has_changed {
            self.apply_table(own_heartbeat)?;
        }
        poll_table(&mut self.backup, &mut scanners.for_backup, &mut scanners.batch, Duration::ZERO)?;
        if has_changed {
            std::thread::sleep(UPDATE_GAP_PER_STAGE * self.stages.len() as u32);
        }
        Ok(())
    }

    fn apply_table(&self, own_heartbeat: &mut Heartbeat) -> Result<()> {
        let heartbeats = Heartbeat::list_live(&self.table)?;
        if heartbeats.iter().any(|other| own_heartbeat.is_replaced_by(other)) {
            // Another node has started with this id. This run would count as crashed until its next heartbeat.
            own_heartbeat.stages.clear();
        }
        for context in &self.stages {
            context.set_desired_state(DesiredState::read(&self.table, &heartbeats, context.stage())?);
        }
        Ok(())
    }
}
