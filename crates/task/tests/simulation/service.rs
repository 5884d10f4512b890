//! The model of an outside service. It is thread-local, since steps are built from YAML and can be given no handle.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use crate::events::{get_time_ms, log_event};
use crate::injection::draw_bool;
use crate::scenario::{Behavior, RecordId, Scenario, StageKind};

/// Longer than the worker's grace period, so that some calls are cancelled.
const MAX_SLOW_CALL_MS: i64 = 7000;
const CALL_TIMEOUT_MS: i64 = 1000;

/// Numbers the instances of tasks. A crash, an abort or a rebalance starts a new one from the committed position.
pub type TaskEpoch = usize;

/// What a worker knows about an execution that it has started.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub worker: usize,
    pub epoch: TaskEpoch,
    pub attempt: u32,
    /// How many retry topics the record has been through since it was first read or last replayed.
    pub retry_count: usize,
    pub due_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    Success,
    Unavailable,
    Timeout,
    Rejected,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub id: RecordId,
    pub delivery: Delivery,
    pub response: Response,
    pub response_bytes: usize,
    pub start_ms: i64,
    pub end_ms: i64,
}

struct Service {
    scenario: Rc<Scenario>,
    /// The worker whose steps are running.
    worker: usize,
    /// The latest execution of each record on each worker.
    deliveries: BTreeMap<(usize, RecordId), Delivery>,
    call_counts: Vec<u32>,
    new_calls: Vec<Call>,
    timers: Vec<(i64, Waker)>,
}

thread_local! {
    static SERVICE: RefCell<Option<Service>> = const { RefCell::new(None) };
}

fn with_service<T>(access: impl FnOnce(&mut Service) -> T) -> T {
    SERVICE.with_borrow_mut(|service| access(service.as_mut().expect("the service has been started")))
}

pub fn start_service(scenario: &Rc<Scenario>) {
    let (deliveries, new_calls, timers) = Default::default();
    let (scenario, call_counts) = (Rc::clone(scenario), vec![0; scenario.records.len()]);
    SERVICE.set(Some(Service { scenario, worker: 0, deliveries, call_counts, new_calls, timers }));
}

pub fn set_calling_worker(worker: usize) {
    with_service(|service| service.worker = worker);
}

pub fn register_delivery(id: RecordId, delivery: Delivery) {
    with_service(|service| service.deliveries.insert((delivery.worker, id), delivery));
}

pub fn take_new_calls() -> Vec<Call> {
    with_service(|service| std::mem::take(&mut service.new_calls))
}

/// Wakes the executions whose responses are due.
pub fn deliver_responses() {
    let now_ms = get_time_ms();
    with_service(|service| service.timers.extract_if(.., |(due_ms, _)| *due_ms <= now_ms).for_each(|it| it.1.wake()));
}

pub async fn wait_for_response(call: &Call) {
    poll_fn(|context| {
        if call.end_ms <= get_time_ms() {
            return Poll::Ready(());
        }
        with_service(|service| service.timers.push((call.end_ms, context.waker().clone())));
        Poll::Pending
    })
    .await;
}

/// The response is decided at the start of the call.
pub fn start_call(id: RecordId) -> Call {
    with_service(|service| {
        let (config, record, start_ms) = (&service.scenario.config, &service.scenario.records[id], get_time_ms());
        let delivery = service.deliveries[&(service.worker, id)];
        let is_failure_injected = start_ms < config.failures_end_ms;
        service.call_counts[id] += 1;
        let response = match record.behavior {
            _ if config.outages.iter().any(|outage| outage.contains(&start_ms)) => {
                log_event!(CalledInOutage, "record {id}");
                Response::Unavailable
            }
            Behavior::Flaky { failure_count, is_timeout } if service.call_counts[id] <= failure_count => {
                if is_timeout {
                    Response::Timeout
                } else {
                    Response::Unavailable
                }
            }
            Behavior::Poison { attempt_count } if delivery.attempt <= attempt_count => Response::Unavailable,
            Behavior::Invalid { attempt_count } if delivery.attempt <= attempt_count => Response::Rejected,
            _ => Response::Success,
        };
        let latency_ms = match response {
            _ if config.stage_kind == StageKind::Synchronous => 0,
            Response::Timeout => CALL_TIMEOUT_MS,
            _ if is_failure_injected && draw_bool(config.failure_rates.slow_call) => fastrand::i64(0..MAX_SLOW_CALL_MS),
            _ => fastrand::i64(0..=config.max_latency_ms),
        };
        let (response_bytes, end_ms) = (record.response_bytes, start_ms + latency_ms);
        let call = Call { id, delivery, response, response_bytes, start_ms, end_ms };
        log_event!(Called, "record {id}, {response:?} at {end_ms} ms, {delivery:?}");
        service.new_calls.push(call);
        call
    })
}
