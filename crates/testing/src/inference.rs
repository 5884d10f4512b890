//! Infers the schema of a stream from sample input that runs through the stage which writes it.

use catchment_config::Diagnostic;
use catchment_formats::{Encoder, Recorder, Schema, SchemaType, get_language};
use catchment_plan::Stage;
use catchment_processors::{Arena, Outcome};
use catchment_record::now_ms;
use catchment_schema::types::{Inference, Sample, TypeTree, infer_types};
use catchment_schema::{SchemaSource, UnknownFields};
use catchment_task::{LocalDriver, SettledRecord};
use catchment_value::{OwnedValue, Value};
use serde_json::{Map, Value as Json};

use crate::formats::encode_input;
use crate::given::{self, RecordDefaults};

/// Runs sample input through a stage whose output stream has a [`Recorder`] as its format.
pub struct Sampler<'s> {
    stage: &'s Stage,
    driver: LocalDriver<'s, 's>,
    recorder: Recorder,
    runtime: tokio::runtime::Runtime,
    /// Each input with some of its outputs.
    samples: Vec<(OwnedValue, Vec<OwnedValue>)>,
}

/// What one call of the driver has written to the stream, with its first failure.
#[derive(Default)]
struct SampleResult {
    outputs: Vec<OwnedValue>,
    failure: Option<String>,
}

impl SampleResult {
    fn add_outcome(&mut self, outcome: &Outcome<'_>, recorder: &Recorder) {
        let values = recorder.take_values();
        match outcome {
            Outcome::Faulted(it) => _ = self.failure.get_or_insert_with(|| format!("{} at {}", it.what, it.path)),
            _ => self.outputs.extend(values),
        }
    }
}

impl<'s> Sampler<'s> {
    pub fn new(stage: &'s Stage, recorder: Recorder) -> Result<Self, Diagnostic> {
        let driver = LocalDriver::new(stage, now_ms());
        Ok(Self { stage, driver, recorder, runtime: crate::runtime()?, samples: Vec::new() })
    }

    /// Runs the record `json` in the format of `topic`, by default the stage's first input. The error says why it failed.
    pub fn add_input(
        &mut self,
        topic: Option<&str>,
        (key, json): (Option<&[u8]>, &[u8]),
        metadata: &Map<String, Json>,
    ) -> Result<(), String> {
        let (arena, formats) = (Arena::new(), self.stage.pipeline.get_formats());
        let topic = topic.unwrap_or_else(|| given::get_default_topic(self.stage));
        let mut input = RecordDefaults { topic, offset: 0, timestamp: self.driver.get_time() }.create_input(json);
        input.record.key = key;
        metadata.iter().try_for_each(|(key, value)| given::set_metadata(&mut input, key, value, &arena))?;
        encode_input(formats, &mut input, None, &arena)?;
        let mut value = Value::parse_json(&arena, json).unwrap_or_default();
        if let Some(serde) = formats.find_value_serde(&input) {
            value = serde
                .deserializer
                .decode(&input.record, &arena)
                .map_err(|error| error.to_string())?
                .unwrap_or_default();
        }
        let mut result = SampleResult::default();
        let observer = &mut |settled: &SettledRecord<'_>| result.add_outcome(settled.outcome, &self.recorder);
        self.runtime.block_on(self.driver.process(&input, observer)).map_err(|error| error.to_string())?;
        self.add_sample(value, result)
    }

    /// Takes the rows of the windows that are open. The error says why the first row that failed did so.
    pub fn close_windows(&mut self) -> Result<(), String> {
        let mut result = SampleResult::default();
        let observer = &mut |settled: &SettledRecord<'_>| result.add_outcome(settled.outcome, &self.recorder);
        self.runtime.block_on(self.driver.close_windows(observer)).map_err(|error| error.to_string())?;
        self.add_sample(Value::Null, result)
    }

    fn add_sample(&mut self, input: Value<'_>, SampleResult { outputs, failure }: SampleResult) -> Result<(), String> {
        if !outputs.is_empty() {
            self.samples.push((OwnedValue::new(input).map_err(|error| error.text().to_owned())?, outputs));
        }
        failure.map_or(Ok(()), Err)
    }

    pub fn has_outputs(&self) -> bool {
        !self.samples.is_empty()
    }

    /// The schema named `name` that accepts every output, and the paths for which no sample has a value.
    ///
    /// It has the types `derived` if they do, and else those of the samples, in which copied fields keep `input_types`.
    pub fn infer_schema(
        &self,
        (schema_type, name): (SchemaType, &str),
        derived: Option<TypeTree>,
        input_types: Option<&TypeTree>,
    ) -> Result<(String, Vec<String>), String> {
        let (arena, language) = (Arena::new(), get_language(schema_type));
        // A row is no copy of the input that was read last, even where a count equals one of its fields.
        let input_types = input_types.filter(|_| self.stage.get_keyed_steps().iter().all(|it| it.operator.is_none()));
        let samples =
            self.samples.iter().flat_map(|(input, outputs)| outputs.iter().map(move |output| (input, output)));
        let samples: Vec<_> =
            samples.map(|(input, output)| Sample { input: input.get(), output: output.get() }).collect();
        let verify = |Inference { types, untyped_paths }| {
            let text = types.format_schema(language, name).map_err(|error| error.0)?;
            let schema = Schema::parse(schema_type, &SchemaSource::new(&text)).map_err(|error| error.0)?;
            let encoder = Encoder::new(&schema, None, UnknownFields::Fault).map_err(|error| error.0)?;
            for sample in &samples {
                encoder.encode(sample.output, false, &arena, &mut Vec::new()).map_err(|error| error.to_string())?;
            }
            Ok::<_, String>((text, untyped_paths))
        };
        if let Some(Ok(schema)) = derived.map(|types| verify(Inference { types, untyped_paths: Vec::new() })) {
            return Ok(schema);
        }
        // A value may not fit its input's type in another language, as a JSON Schema's integer beyond 64 bits does not.
        verify(infer_types(&samples, input_types, language, &arena))
            .or_else(|_| verify(infer_types(&samples, None, language, &arena)))
    }
}
