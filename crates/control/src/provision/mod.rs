//! The topics, groups and ACLs that a topology needs.

mod access;
mod creator;
mod fault_retention;
mod inspection;
mod provisioner;
mod topics;
mod validation;

pub use access::{Acl, AclPurpose, Resource};
pub use creator::TopicCreator;
pub use inspection::{ClusterInspection, list_retry_warnings};
pub use provisioner::Provisioner;
pub use topics::{TopicPlan, TopicPurpose, TopicSpec};
pub use validation::{TopicAudit, check_fault_topic};
