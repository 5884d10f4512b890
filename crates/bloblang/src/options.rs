//! The compiler's options.

use std::path::PathBuf;

/// How to compile a mapping or template.
#[derive(Clone, Debug)]
pub struct Options {
    /// The directory from which relative imports start. Empty stands for the working directory.
    pub base_dir: PathBuf,
    /// Whether the mapping may import or read files, and read the environment. On by default.
    pub allow_env_and_files: bool,
    /// Whether `env()` and `file()` are left for run time, so that compiling does not depend on what they return.
    pub defer_env_and_files: bool,
    /// Variables that `env()` finds before those of the process.
    pub variables: std::collections::BTreeMap<String, String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            base_dir: PathBuf::new(),
            allow_env_and_files: true,
            defer_env_and_files: false,
            variables: Default::default(),
        }
    }
}
