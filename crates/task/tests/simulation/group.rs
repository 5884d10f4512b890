//! The model of a consumer group with cooperative rebalancing.

use std::collections::BTreeMap;

use catchment_record::TopicPartition;

use crate::events::log_event;
use crate::injection::{choose_one, draw_bool};

pub const WORKER_COUNT: usize = 2;

pub enum GroupEvent {
    Assigned(Vec<TopicPartition>),
    /// The member owns these until its next poll.
    Revoked(Vec<TopicPartition>),
    Lost,
}

#[derive(Default)]
struct Member {
    /// The generation as of its last poll.
    generation: u32,
    is_evicted: bool,
    revoking: Vec<TopicPartition>,
}

pub struct Group {
    generation: u32,
    members: [Option<Member>; WORKER_COUNT],
    /// The member that each task is moving to.
    targets: BTreeMap<TopicPartition, usize>,
    owners: BTreeMap<TopicPartition, usize>,
}

impl Group {
    pub fn new(tasks: &[TopicPartition]) -> Self {
        let targets = tasks.iter().map(|task| (*task, 0)).collect();
        Self { generation: 0, members: Default::default(), targets, owners: BTreeMap::new() }
    }

    pub fn rebalance(&mut self) {
        let is_live = |worker: &usize| self.members[*worker].as_ref().is_some_and(|member| !member.is_evicted);
        let live: Vec<_> = (0..WORKER_COUNT).filter(is_live).collect();
        self.generation += 1;
        self.owners.retain(|_, owner| live.contains(owner));
        if !live.is_empty() {
            self.targets.values_mut().for_each(|target| *target = choose_one(&live));
        }
    }

    pub fn join(&mut self, worker: usize) {
        self.members[worker] = Some(Member::default());
        self.rebalance();
    }

    pub fn leave(&mut self, worker: usize) {
        self.members[worker] = None;
        self.rebalance();
    }

    /// Expires the session of `worker`, which continues as a zombie until a poll tells it so.
    pub fn evict(&mut self, worker: usize) {
        if let Some(member) = &mut self.members[worker] {
            log_event!(Evicted, "worker {worker}");
            member.is_evicted = true;
            self.rebalance();
        }
    }

    pub fn is_zombie(&self, worker: usize) -> bool {
        self.members[worker].as_ref().is_some_and(|member| member.is_evicted)
    }

    /// Whether the coordinator accepts offsets from `worker`.
    pub fn check_generation(&self, worker: usize) -> bool {
        let member = self.members[worker].as_ref().expect("a running worker has joined");
        if member.is_evicted {
            log_event!(ZombieFenced, "worker {worker}");
        }
        member.generation == self.generation
    }

    /// A task is assigned only once `is_stable` says that no commit of its offsets is in flight.
    pub fn poll(&mut self, worker: usize, is_stable: impl Fn(TopicPartition) -> bool) -> Option<GroupEvent> {
        let member = self.members[worker].as_mut().expect("a running worker has joined");
        if member.is_evicted {
            return draw_bool(0.2).then(|| self.join(worker)).map(|()| GroupEvent::Lost);
        }
        member.generation = self.generation;
        for task in member.revoking.drain(..) {
            self.owners.remove(&task);
        }
        let is_revoked = |task: &TopicPartition| self.owners[task] == worker && self.targets[task] != worker;
        member.revoking = self.owners.keys().copied().filter(is_revoked).collect();
        if !member.revoking.is_empty() {
            return Some(GroupEvent::Revoked(member.revoking.clone()));
        }
        let is_assigned =
            |task: &TopicPartition| !self.owners.contains_key(task) && self.targets[task] == worker && is_stable(*task);
        let assigned: Vec<_> = self.targets.keys().copied().filter(is_assigned).collect();
        self.owners.extend(assigned.iter().map(|task| (*task, worker)));
        (!assigned.is_empty()).then_some(GroupEvent::Assigned(assigned))
    }
}
