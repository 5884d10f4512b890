//! How the topology file differs from the running topology.

use std::collections::BTreeSet;

use catchment_plan::{LogicalPlan, Stage};
use prometheus::Registry;
use serde::Serialize;

use crate::host::Host;

#[derive(Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum FileChange {
    Same,
    /// `stages` were added, removed or modified. It is empty if only another part of the file changed.
    Changed {
        stages: BTreeSet<String>,
    },
    Invalid {
        error: String,
    },
}

impl FileChange {
    /// Blocks while it reads the file.
    pub fn detect(host: &Host) -> Self {
        match host.load_topology(&Registry::new()) {
            Ok(new) => Self::compare(&host.get_deployment().topology, &new),
            Err(error) => Self::Invalid { error },
        }
    }

    pub fn compare(old: &LogicalPlan, new: &LogicalPlan) -> Self {
        let differs = |stage: &Stage, other: &LogicalPlan| {
            !other.stage(&stage.name).is_ok_and(|it| it.revision == stage.revision)
        };
        let pairs = [(old, new), (new, old)].into_iter();
        let changed = pairs.flat_map(|(one, other)| one.stages.iter().filter(move |stage| differs(stage, other)));
        let stages: BTreeSet<_> = changed.map(|stage| stage.name.clone()).collect();
        let is_same_text = old.document.span().is_in_same_text(new.document.span());
        if stages.is_empty() && is_same_text { Self::Same } else { Self::Changed { stages } }
    }
}
