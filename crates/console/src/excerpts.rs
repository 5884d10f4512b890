//! The failing line of a fault, also after its stage has changed.

use std::collections::VecDeque;
use std::sync::Mutex;

use catchment_config::Node;
use catchment_plan::LogicalPlan;
use catchment_triage::{FaultDetails, render_excerpt_from};

use crate::background::lock;

const MAX_FORMER_VERSIONS: usize = 16;
/// `faults show` does not truncate.
const MAX_STACK_TRACE_BYTES: usize = 64 << 10;

/// The versions of the topology file that reloads have replaced, the newest first.
#[derive(Default)]
pub struct FormerVersions(Mutex<VecDeque<FormerVersion>>);

struct FormerVersion {
    /// The id and the revision of each stage.
    revisions: Vec<(String, String)>,
    document: Node,
}

pub struct Excerpt {
    pub text: Option<String>,
    /// Whether the stage has changed since the fault.
    pub is_outdated: bool,
    /// Whether `text` is from the version that failed. If not, it is what is now at the fault's path and line.
    pub is_exact: bool,
}

impl FormerVersions {
    pub fn add_version(&self, topology: &LogicalPlan) {
        let revisions = topology.stages.iter().map(|stage| (stage.id.clone(), stage.revision.clone())).collect();
        let mut versions = lock(&self.0);
        versions.push_front(FormerVersion { revisions, document: topology.document.clone() });
        versions.truncate(MAX_FORMER_VERSIONS);
    }

    /// `topology` is the running one. `fault.stage` may be older, since the index follows a reload only later.
    pub fn find_excerpt(&self, topology: &LogicalPlan, fault: &FaultDetails<'_>) -> Excerpt {
        let FaultDetails { stage, envelope, .. } = fault;
        if stage.dead_letters.is_some() {
            let truncate = |trace: &str| trace[..trace.floor_char_boundary(MAX_STACK_TRACE_BYTES)].to_owned();
            return Excerpt { text: fault.stack_trace.map(truncate), is_outdated: false, is_exact: true };
        }
        let is_outdated = !topology.stage(&stage.name).is_ok_and(|stage| stage.is_defined_as(&envelope.revision));
        let versions = lock(&self.0);
        let is_failed_revision = |(id, revision): &(String, String)| {
            *id == stage.id && envelope.revision.split('-').next() == Some(revision)
        };
        let former = versions.iter().find(|version| is_outdated && version.revisions.iter().any(is_failed_revision));
        let document = former.map_or(&topology.document, |version| &version.document);
        Excerpt {
            text: render_excerpt_from(document, envelope),
            is_outdated,
            is_exact: !is_outdated || former.is_some(),
        }
    }
}
