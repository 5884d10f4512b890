//! The hash of a stage's definition.

use catchment_config::{Node, Shape};
use catchment_processors::Uses;
use sha2::{Digest, Sha256};

/// Variables are hashed unsubstituted, so the revision is the same in every environment and reveals no secret.
pub(super) fn compute_revision(definition: &Node, uses: &Uses) -> String {
    let mut hash = Sha256::new();
    hash_node(&mut hash, definition);
    uses.resources.values().for_each(|resource| hash_node(&mut hash, resource));
    uses.imports.iter().for_each(|text| hash_text(&mut hash, text));
    hex::encode(&hash.finalize()[..4])
}

fn hash_node(hash: &mut Sha256, node: &Node) {
    match node.shape() {
        Shape::Null => hash.update("~"),
        Shape::Scalar(text) => hash_text(hash, text),
        Shape::List(items) => {
            hash.update(format!("[{}:", items.len()));
            items.iter().for_each(|item| hash_node(hash, item));
        }
        Shape::Map(entries) => {
            hash.update(format!("{{{}:", entries.len()));
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| key.written());
            for (key, value) in entries {
                hash_node(hash, key);
                match (key.written(), value.entries()) {
                    // Key order is significant here: it is the field order of a collector's rows.
                    ("columns" | "schema", Ok(fields)) => {
                        fields.iter().flat_map(|(name, field)| [name, field]).for_each(|node| hash_node(hash, node));
                    }
                    _ => hash_node(hash, value),
                }
            }
        }
    }
}

fn hash_text(hash: &mut Sha256, text: &str) {
    let text = text.trim().replace("\r\n", "\n");
    hash.update(format!("\"{}:{text}", text.len()));
}
