//! Compiles a Bloblang mapping or condition outside any topology.

use std::path::Path;

use catchment_config::{Diagnostics, Node, Source, Span};
use catchment_processors::{
    Compiler, MappingText, Pipeline, Registry, Route, Setting, Shared, SourceFilter, StageDefinition, StepList,
    Tombstones,
};

/// The topology name and the stage name of a [`StandaloneMapping`].
const STAGE_NAME: &str = "mapping";

/// The processor that evaluates a [`StandaloneMapping`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MappingMode {
    /// Builds a new value.
    Mapping,
    /// Edits the input value.
    Mutation,
}

/// A mapping that runs as the only step of a pipeline, so it reads and sets keys and headers as it would in a stage.
pub struct StandaloneMapping<'a> {
    /// The file name in diagnostics. Imports are relative to its directory.
    pub path: &'a Path,
    /// Bloblang source. `${VAR}` is not substituted in it.
    pub text: &'a str,
    pub mode: MappingMode,
    pub tombstones: Tombstones,
}

impl StandaloneMapping<'_> {
    /// `registry` decides whether the mapping may read files and environment variables.
    pub fn compile(&self, registry: &Registry) -> Result<Pipeline, Diagnostics> {
        let span = Span::new(&Source::new(self.path.display().to_string(), self.text), 0..self.text.len());
        let processor = match self.mode {
            MappingMode::Mapping => "mapping",
            MappingMode::Mutation => "mutation",
        };
        let step = Node::map(&span, vec![(Node::literal(&span, processor), Node::literal(&span, self.text))]);
        let steps = Node::list(&span, vec![step]).parse()?;
        compile_pipeline(self.path, &steps, None, self.tombstones, registry)
    }
}

/// Compiles a pipeline that writes each record for which the query `text` gives true. For the others it fails, with
/// the kind `no_route` if the query gives false.
pub fn compile_condition(text: &str, registry: &Registry) -> Result<Pipeline, Diagnostics> {
    let span = Span::new(&Source::new("condition", text), 0..text.len());
    let check = Node::literal(&span, text).parse()?;
    compile_pipeline(Path::new(""), &StepList::default(), Some(check), Tombstones::Process, registry)
}

fn compile_pipeline(
    path: &Path,
    steps: &StepList,
    check: Option<MappingText>,
    tombstones: Tombstones,
    registry: &Registry,
) -> Result<Pipeline, Diagnostics> {
    let mut errors = Diagnostics::default();
    let setting = Setting {
        topology: STAGE_NAME,
        directory: path.parent().unwrap_or(Path::new("")),
        registry,
        metrics: &prometheus::Registry::new(),
        shared: &Shared::new(&[], &[], &mut errors),
    };
    let mut compiler = Compiler::new(setting, &StepList::default());
    let (pipeline, _) = compiler.stage(StageDefinition {
        name: STAGE_NAME,
        steps,
        routes: vec![Route { check, ..Route::default() }],
        tombstones,
        filter: SourceFilter::default(),
        wiring: Default::default(),
    });
    errors.extend(compiler.finish());
    errors.finish().map(|()| pipeline)
}
