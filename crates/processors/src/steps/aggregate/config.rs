//! The keys of `aggregate`.

use std::sync::Arc;

use catchment_aggregate::{Aggregator, FixedWindows, Function};
use catchment_config::{Diagnostic, Duration, Entries, Node, Shape, Spanned, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Compiled;
use crate::builder::KeyPlacement;
use crate::stateful::{MAX_VALUE_BYTES, Operator, TimeToLive, Window, normalize_source, to_millis};
use crate::{Action, Builder, Config, MappingText};

const DEFAULT_CORRECTIONS_MS: i64 = 7 * 24 * 3_600_000;
const MAX_FIELDS: usize = 1000;

/// Groups records, and writes one row for each group and window in their place: the `by` fields, `window_start`,
/// `window_end`, and the values. The steps that follow run on those rows. See [state](state.md#aggregate).
///
/// ```yaml
/// - aggregate:
///     by: { airline: this.carrier }
///     window: { tumbling: 1d }
///     values: { flights: count, mean: { avg: this.arr_delay }, worst: { max: this.arr_delay } }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Aggregate {
    /// The fields that make a group, each with its query. Null is a group like any other.
    #[serde(default)]
    by: Entries<MappingText>,
    /// Without one, each changed group's row is written at each commit.
    window: Option<Spanned<WindowKeys>>,
    /// The fields to compute. Each is `count`, or one of `count`, `count_distinct`, `sum`, `min`, `max`, `avg`, `first`,
    /// `last`, `collect`, `collect_distinct` and `percentile` with a query. `percentile` also takes `p`, from 0 to 100.
    #[serde(default)]
    values: Entries<Node>,
    /// With no `window`: how long a group's state lasts after its last record, by the clock, or `forever`.
    ttl: Option<Spanned<TimeToLive>>,
    /// How long a closed window can be corrected, by the clock. `0s` turns corrections off.
    #[schemars(extend("default" = "7d"))]
    corrections: Option<Spanned<Duration>>,
    /// What becomes of a late record.
    #[schemars(extend("default" = "fault"))]
    late: Option<Spanned<LatePolicy>>,
    /// When a window's row is written.
    #[schemars(extend("default" = "final"))]
    emit: Option<Spanned<EmitPolicy>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WindowKeys {
    /// The length of windows that follow each other.
    tumbling: Option<Duration>,
    /// The length of windows that overlap.
    hopping: Option<Duration>,
    /// How often a hopping window starts.
    every: Option<Duration>,
    /// The longest gap between two records of a session.
    session: Option<Duration>,
    /// A time zone, such as `America/New_York`, from whose midnight windows count. Without one they count from 1970.
    zone: Option<Text>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LatePolicy {
    /// It is a fault, whose replay corrects its windows.
    Fault,
    /// It corrects its windows at once.
    Correct,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum EmitPolicy {
    /// Once the window closes.
    Final,
    /// At each commit in which it has changed.
    Changes,
}

/// Returns the window with its text for the fingerprint.
fn compile_window(keys: &WindowKeys) -> Result<(Window, String), Diagnostic> {
    let lengths = [keys.tumbling, keys.hopping, keys.every, keys.session];
    if lengths.iter().flatten().any(|length| !length.0.subsec_nanos().is_multiple_of(1_000_000)) {
        return Err(
            Diagnostic::new("a window's lengths must be whole milliseconds").help("event time has no finer unit")
        );
    }
    let [tumbling, hopping, every, session] = lengths.map(|length| length.map(|it| to_millis(it.0)));
    let (size_ms, every_ms) = match (tumbling, hopping, every, session) {
        (Some(size_ms), None, None, None) => (size_ms, size_ms),
        (None, Some(size_ms), Some(every_ms), None) => (size_ms, every_ms),
        (None, None, None, Some(gap_ms @ 1..)) if keys.zone.is_none() => {
            return Ok((Window::Session { gap_ms }, format!("sessions with a gap of {gap_ms} ms")));
        }
        _ => {
            return Err(Diagnostic::new("expected one kind of window, with lengths of at least 1ms")
                .help("write {tumbling: 1h}, {hopping: 1h, every: 5m} or {session: 30m}; a session has no `zone`"));
        }
    };
    let find_zone = |name: &Text| {
        let help = "use a name of the time zone database, such as America/New_York";
        jiff::tz::TimeZone::get(name.as_str()).map_err(|_| name.error(format!("unknown time zone {name}")).help(help))
    };
    let zone = keys.zone.as_ref().map(find_zone).transpose()?;
    let zone_name = zone.as_ref().map_or("1970", |zone| zone.iana_name().unwrap_or("UTC"));
    let text = format!("windows of {size_ms} ms every {every_ms} ms from {zone_name}");
    Ok((Window::Fixed(FixedWindows::new(size_ms, every_ms, zone).map_err(Diagnostic::new)?), text))
}

fn parse_value(node: &Node) -> Result<(Function, Option<MappingText>), Diagnostic> {
    const FUNCTIONS: [(&str, Function); 11] = [
        ("count", Function::Count),
        ("count_distinct", Function::CountDistinct),
        ("sum", Function::Sum),
        ("min", Function::Min),
        ("max", Function::Max),
        ("avg", Function::Avg),
        ("first", Function::First),
        ("last", Function::Last),
        ("collect", Function::Collect),
        ("collect_distinct", Function::CollectDistinct),
        ("percentile", Function::Percentile(0.0)),
    ];
    let mismatch = || node.error("expected `count`, or a function with its query").help("such as {sum: this.price}");
    let Shape::Map(entries) = node.shape() else {
        return node
            .text()
            .ok()
            .filter(|it| it.as_str() == "count")
            .map(|_| (Function::CountRows, None))
            .ok_or_else(mismatch);
    };
    let [(name, query)] = entries.iter().filter(|(key, _)| key.written() != "p").collect::<Vec<_>>()[..] else {
        return Err(mismatch());
    };
    // SQL attaches the functions that have no syntax here.
    if let Some(function) = name.attached::<Function>() {
        return Ok((*function, Some(query.parse()?)));
    }
    let Some((_, function)) = FUNCTIONS.iter().find(|(known, _)| *known == name.written()) else {
        let known = FUNCTIONS.map(|(known, _)| known);
        return Err(name
            .error(format!("unknown function {:?}", name.written()))
            .help(format!("the functions are: {}", known.join(", ")))
            .suggest(name.written(), known));
    };
    let function = match (function, node.entry("p")) {
        (Function::Percentile(_), Some((_, rank))) => match rank.parse::<f64>()? {
            // 0.95 would silently be taken for 0.95%.
            percent if percent == 0.0 || (1.0..=100.0).contains(&percent) => Function::Percentile(percent / 100.0),
            _ => return Err(rank.error("expected 0, or a percentage from 1 to 100").help("the median is `p: 50`")),
        },
        (Function::Percentile(_), None) => {
            return Err(name.error("`percentile` needs `p`").help("such as {percentile: this.latency, p: 95}"));
        }
        (_, Some((key, _))) => return Err(key.error("only `percentile` takes `p`")),
        (function, None) => *function,
    };
    Ok((function, Some(query.parse()?)))
}

impl Aggregate {
    fn compile_window(&self) -> Result<(Window, String), Diagnostic> {
        let window_key = self.corrections.as_ref().map(|it| &it.span).or(self.late.as_ref().map(|it| &it.span));
        match (&self.window, &self.ttl, window_key.or(self.emit.as_ref().map(|it| &it.span))) {
            (Some(window), None, _) => compile_window(&window.value).map_err(|error| error.or_at(&window.span)),
            (None, Some(ttl), None) => Ok((Window::Running { ttl_ms: ttl.value.parse_millis()? }, "no window".into())),
            (None, Some(_), Some(span)) => {
                Err(Diagnostic::at(span, "this applies only to a `window`").help("remove it"))
            }
            (Some(_), Some(ttl), _) => Err(Diagnostic::at(&ttl.span, "`ttl` is for an aggregate with no `window`")
                .help("`corrections` says how long a closed window is kept")),
            (None, None, _) => Err(Diagnostic::new("`aggregate` needs a `window`, or a `ttl` that bounds its state")
                .help("such as `window: {tumbling: 1h}`, `ttl: 30d` or `ttl: forever`")),
        }
    }
}

impl Config for Aggregate {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let (window, mut fingerprint) = self.compile_window()?;
        let (group_field_count, is_running) = (self.by.0.len(), matches!(window, Window::Running { .. }));
        let mut definitions: Vec<_> =
            self.by.0.iter().map(|(name, query)| (name, (Function::GroupField, Some(query.clone())))).collect();
        for (name, node) in &self.values.0 {
            definitions.push((name, parse_value(node)?));
        }
        if !(1..=MAX_FIELDS).contains(&definitions.len()) {
            return Err(Diagnostic::new(format!("`by` and `values` must have from 1 to {MAX_FIELDS} fields")));
        }

        let (mut field_names, mut queries, mut sources) = (Vec::<String>::new(), Vec::new(), Vec::new());
        for (name, (function, query)) in &definitions {
            let is_reserved = !is_running && matches!(name.as_str(), "window_start" | "window_end");
            if is_reserved || field_names.iter().any(|other| other == name.as_str()) {
                return Err(name.error(format!("the row already has a field {name}")).help("rename this one"));
            }
            let source = query.as_ref().map(|query| normalize_source(query.get_written())).unwrap_or_default();
            fingerprint += &format!(", {}", format!("{function:?}({source})").replace("GroupField", "by "));
            // Only the exact text identifies a query, since `source` lacks the spaces in SQL's string literals.
            if let Some(query) = query.as_ref().filter(|query| !sources.contains(&query.get_written())) {
                queries.push((builder.query(query)?, Vec::new()));
                sources.push(query.get_written());
            }
            let query_index = query.as_ref().and_then(|query| sources.iter().position(|it| *it == query.get_written()));
            query_index.into_iter().for_each(|index| queries[index].1.push(field_names.len()));
            field_names.push(name.as_str().to_owned());
        }
        let functions: Vec<_> = definitions.iter().map(|(_, (function, _))| *function).collect();
        let is_ordered = functions.iter().any(|function| function.is_ordered());
        let aggregator = Arc::new(Aggregator::new(functions, MAX_VALUE_BYTES));
        let operator = Operator::Aggregate {
            aggregator: Arc::clone(&aggregator),
            window: window.clone(),
            field_names: field_names.clone(),
            group_field_count,
            corrections_ms: self.corrections.as_ref().map_or(DEFAULT_CORRECTIONS_MS, |it| to_millis(it.value.0)),
            emits_changes: is_running || self.emit.is_some_and(|emit| emit.value == EmitPolicy::Changes),
        };
        let (placement, uses_event_time) = (KeyPlacement::Operator(operator), !is_running || is_ordered);
        Ok(Action::new(Compiled {
            step_index: builder.declare_keyed_step(
                format!("aggregate with {fingerprint}"),
                placement,
                uses_event_time,
            )?,
            aggregator,
            window,
            field_names,
            queries,
            group_field_count,
            is_ordered,
            corrects_late_records: self.late.is_some_and(|late| late.value == LatePolicy::Correct),
        }))
    }
}
