//! The results of static analysis.

use std::ops::Range;

use crate::ImportedFile;

/// What is known of a mapping or template without running it.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub(crate) assigned_meta: Vec<String>,
    pub(crate) assigns_all_meta: bool,
    pub(crate) assigns_field: bool,
    pub(crate) may_delete_root: bool,
    pub(crate) error_use: Option<Range<usize>>,
    pub(crate) reads_message: bool,
    pub(crate) imports: Vec<ImportedFile>,
    pub(crate) meta_reads: Vec<(String, usize)>,
    pub(crate) meta_dependencies: Vec<(Option<String>, String)>,
}

impl Facts {
    /// Whether a statement assigns or deletes this metadata key, or assigns `meta` anything but `deleted()`.
    pub fn assigns_meta(&self, key: &str) -> bool {
        self.assigns_all_meta || self.assigned_meta.iter().any(|assigned| assigned == key)
    }

    /// Whether a statement assigns or deletes a field of `root`, as opposed to all of it.
    pub fn assigns_field(&self) -> bool {
        self.assigns_field
    }

    /// Whether an assignment to all of `root` calls `deleted`.
    pub fn may_delete_root(&self) -> bool {
        self.may_delete_root
    }

    /// Whether a statement assigns or deletes any metadata key.
    pub fn assigns_any_meta(&self) -> bool {
        self.assigns_all_meta || !self.assigned_meta.is_empty()
    }

    /// The first call of `error`, `errored` or `error_source_*` in the source, or the `from` that brings one in.
    /// Imported maps do not count, since a shared file may hold some that this mapping never applies.
    pub fn error_use(&self) -> Option<Range<usize>> {
        self.error_use.clone()
    }

    /// Each metadata key that is read by a literal name, with the offset in the source of the end of that read.
    pub fn meta_reads(&self) -> &[(String, usize)] {
        &self.meta_reads
    }

    /// Each metadata key that is assigned, with a key that the assignment reads, directly or through variables.
    ///
    /// `None` stands for any key. A map is a node of the same graph, with the key `map NAME`.
    pub fn meta_dependencies(&self) -> &[(Option<String>, String)] {
        &self.meta_dependencies
    }

    /// Every file that was imported, directly or not.
    pub fn imports(&self) -> &[ImportedFile] {
        &self.imports
    }
}
