//! The context that all triage operations share.

use catchment_broker::Broker;
use catchment_control::ControlTopic;
use catchment_plan::LogicalPlan;

/// A topology's faults on one broker.
#[derive(Clone)]
pub struct Triage<'a> {
    pub topology: &'a LogicalPlan,
    pub control: ControlTopic<'a>,
    /// The user name that is stored with each change.
    pub by: &'a str,
}

impl<'a> Triage<'a> {
    pub(crate) fn broker(&self) -> &'a dyn Broker {
        self.control.broker
    }
}
