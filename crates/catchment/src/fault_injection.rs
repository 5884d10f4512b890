//! Lets the tests' own binary decorate the broker. A release build does not contain this module.

use std::sync::{Arc, OnceLock};

use catchment_broker::Broker;

pub type BrokerDecorator = fn(Arc<dyn Broker>) -> Arc<dyn Broker>;

pub static BROKER_DECORATOR: OnceLock<BrokerDecorator> = OnceLock::new();

pub(crate) fn decorate_broker(broker: Arc<dyn Broker>) -> Arc<dyn Broker> {
    BROKER_DECORATOR.get().into_iter().fold(broker, |broker, decorate| decorate(broker))
}
