//! Finds the types of two schemas that give the same bytes the same meaning, so that their values can be copied.

use foldhash::HashMap;

use crate::schema::{Kind, NodeId, Schema};

/// For each named type of a source schema, the equivalent type of the same name in a target schema.
#[derive(Debug)]
pub(crate) struct Equivalence {
    counterparts: Vec<Option<NodeId>>,
}

impl Equivalence {
    /// Assumes that all types of the same name are equivalent, and propagates each difference to the records that
    /// contain it. That takes linear time, also for recursive types.
    pub fn new(source: &Schema, target: &Schema) -> Self {
        let named_targets = target.nodes.iter().enumerate().filter(|(_, node)| node.name.is_some());
        let by_name: HashMap<_, _> = named_targets.map(|(index, node)| (node.get_full_name(), NodeId(index))).collect();
        let counterparts = source.nodes.iter().map(|node| by_name.get(node.get_full_name()).copied()).collect();
        let mut equivalence = Self { counterparts };
        let (mut dependents, mut different) = (vec![Vec::new(); source.nodes.len()], Vec::new());
        for (index, node) in source.nodes.iter().enumerate() {
            let Some(other) = equivalence.counterparts[index].map(|other| &target[other]) else { continue };
            let has_same_definition = match (&node.kind, &other.kind) {
                (Kind::Fixed(size), Kind::Fixed(other)) => size == other,
                (Kind::Enum { symbols, .. }, Kind::Enum { symbols: other, .. }) => {
                    symbols.as_slice() == other.as_slice()
                }
                (Kind::Record(record), Kind::Record(other)) => {
                    let (record, other) = (&source[*record], &target[*other]);
                    let mut add_dependency = |named: NodeId| dependents[named.0].push(index);
                    record.names.as_slice() == other.names.as_slice()
                        && record.fields.iter().zip(&other.fields).all(|(field, other)| {
                            equivalence.compare((source, field.node), (target, other.node), &mut add_dependency)
                        })
                }
                _ => false,
            };
            if !has_same_definition || node.logical != other.logical {
                different.push(index);
            }
        }
        while let Some(index) = different.pop() {
            equivalence.counterparts[index] = None;
            different.append(&mut dependents[index]);
        }
        equivalence
    }

    /// Whether the bytes of a value of the source's type are that same value in the target's type.
    pub fn is_equivalent(&self, source: (&Schema, NodeId), target: (&Schema, NodeId)) -> bool {
        self.compare(source, target, &mut |_| ())
    }

    /// Calls `visit_named` for each named type whose equivalence the result depends on.
    fn compare(
        &self,
        (source, source_id): (&Schema, NodeId),
        (target, target_id): (&Schema, NodeId),
        visit_named: &mut impl FnMut(NodeId),
    ) -> bool {
        let (node, other) = (&source[source_id], &target[target_id]);
        if node.name.is_some() {
            visit_named(source_id);
            return self.counterparts[source_id.0] == Some(target_id);
        }
        let mut compare = |own: &NodeId, other: &NodeId| self.compare((source, *own), (target, *other), visit_named);
        match (&node.kind, &other.kind) {
            (Kind::Array(item), Kind::Array(other)) | (Kind::Map(item), Kind::Map(other)) => compare(item, other),
            (Kind::Union(branches), Kind::Union(others)) => {
                branches.len() == others.len() && branches.iter().zip(others).all(|(own, other)| compare(own, other))
            }
            _ => node.has_kind_of(other) && node.logical == other.logical,
        }
    }
}
