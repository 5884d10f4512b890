//! A worker's clients, and the adapter by which one object serves as all three.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use catchment_broker::{
    FetchPosition, Fetcher, GroupEvent, GroupGeneration, GroupMember, GroupOffsets, Result, TransactionalProducer,
};
use catchment_record::{Offset, Partitioning, Record, RecordBatch, Topic, TopicPartition};
use tokio::sync::Notify;

use crate::request_queue::PendingReplies;

pub(crate) struct Clients {
    pub member: Box<dyn GroupMember>,
    pub fetcher: Box<dyn Fetcher>,
    pub producer: Box<dyn TransactionalProducer>,
    /// Where the outcomes of requests go, if the records are requests.
    pub replies: Option<PendingReplies>,
    /// What all three notify.
    pub wakeup: Arc<Notify>,
}

impl Clients {
    pub fn from_source(
        source: impl GroupMember + Fetcher + TransactionalProducer + 'static,
        replies: Option<PendingReplies>,
        wakeup: Arc<Notify>,
    ) -> Self {
        let source = Rc::new(RefCell::new(source));
        let share = || Box::new(SharedSource(Rc::clone(&source)));
        Self { member: share(), fetcher: share(), producer: share(), replies, wakeup }
    }
}

struct SharedSource<S>(Rc<RefCell<S>>);

macro_rules! delegate {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $($argument: $type),*) -> $result { self.0.borrow_mut().$name($($argument),*) })*
    };
}

impl<S: GroupMember> GroupMember for SharedSource<S> {
    delegate! { fn poll() -> Result<Option<GroupEvent>>; }

    fn get_generation(&self) -> GroupGeneration {
        self.0.borrow().get_generation()
    }
}

impl<S: Fetcher> Fetcher for SharedSource<S> {
    delegate! {
        fn assign(positions: &[(TopicPartition, Offset)]) -> Result<()>;
        fn unassign(partitions: &[TopicPartition]) -> Result<()>;
        fn fetch(batch: &mut RecordBatch, max_records: usize, timeout: Duration) -> Result<()>;
        fn get_positions() -> Result<Vec<FetchPosition>>;
    }
}

impl<S: TransactionalProducer> TransactionalProducer for SharedSource<S> {
    delegate! {
        fn send(topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<()>;
        fn add_topic(topic: &Topic) -> Result<usize>;
        fn start_commit(offsets: Option<GroupOffsets>) -> Result<()>;
        fn poll_commit() -> Result<bool>;
        fn finish_commit() -> Result<()>;
        fn abort() -> Result<()>;
    }

    fn is_full(&self) -> bool {
        self.0.borrow().is_full()
    }

    fn get_ready_time(&self) -> Option<Instant> {
        self.0.borrow().get_ready_time()
    }
}
