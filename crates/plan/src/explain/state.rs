//! Describes aggregates and joins, and what bounds the state of a keyed step.

use catchment_processors::Retention;
use catchment_processors::stateful::{KeyedStep, Operator, Window};
use serde::Serialize;

use crate::model::Stage;

const DAY_MS: i64 = 86_400_000;
/// 100 years. SQL expresses the absence of a bound as a duration of at least this length.
const UNBOUNDED_MS: i64 = 36_500 * DAY_MS;

#[derive(Serialize)]
pub(super) struct Bound {
    pub is_bounded: bool,
    /// The settings that bound the state, or that leave it unbounded.
    pub retention: String,
}

impl Bound {
    /// `None` is a duration with no end.
    fn from_duration(setting: &str, duration_ms: Option<i64>) -> Self {
        match duration_ms {
            Some(duration_ms @ ..UNBOUNDED_MS) => Self::bounded(format!("{setting} {}", format_duration(duration_ms))),
            Some(_) => Self { is_bounded: false, retention: format!("{setting} 100 years or more") },
            None => Self { is_bounded: false, retention: format!("{setting} forever") },
        }
    }

    fn bounded(retention: impl Into<String>) -> Self {
        Self { is_bounded: true, retention: retention.into() }
    }
}

/// Such as `2d` or `1m30s`.
pub(super) fn format_duration(duration_ms: i64) -> String {
    let (mut text, mut remainder_ms) = (String::new(), duration_ms.unsigned_abs());
    for (unit, unit_ms) in [("d", DAY_MS as u64), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
        if remainder_ms >= unit_ms {
            text += &format!("{}{unit}", remainder_ms / unit_ms);
            remainder_ms %= unit_ms;
        }
    }
    match duration_ms {
        0 => "0s".to_owned(),
        ..0 => format!("-{text}"),
        _ => text,
    }
}

fn describe_window(window: &Window) -> String {
    match window {
        Window::Fixed(windows) => {
            let (size, interval) = (format_duration(windows.get_size_ms()), format_duration(windows.get_every_ms()));
            let zone = windows.get_zone_name().map(|name| format!(" in {name}")).unwrap_or_default();
            match size == interval {
                true => format!("tumbling window {size}{zone}"),
                false => format!("hopping window {size} every {interval}{zone}"),
            }
        }
        Window::Session { gap_ms } => format!("session window with gap {}", format_duration(*gap_ms)),
        Window::Running { .. } => "no window".to_owned(),
    }
}

pub(super) fn describe_operator(stage: &Stage, operator: &Operator) -> String {
    match operator {
        Operator::Aggregate { window, field_names, group_field_count, .. } => {
            let (group_fields, values) = field_names.split_at(*group_field_count);
            let lists = [("by", group_fields), ("values", values)].into_iter().filter(|(_, names)| !names.is_empty());
            let lists = lists.map(|(keyword, names)| format!("{keyword} {}", names.join(", ")));
            lists.chain([describe_window(window)]).collect::<Vec<_>>().join("; ")
        }
        Operator::Join { right_topic, is_left_outer, .. } => {
            let right = stage.inputs.iter().find(|input| input.topic == *right_topic);
            let join_type = if *is_left_outer { "left" } else { "inner" };
            format!("{join_type}, with {}", right.map_or(right_topic, |input| &input.stream))
        }
    }
}

fn list_operator_bounds(operator: &Operator) -> Vec<Bound> {
    let describe_corrections = |corrections_ms: &i64| Bound::from_duration("corrections", Some(*corrections_ms));
    match operator {
        Operator::Aggregate { window: Window::Running { ttl_ms }, .. } => vec![Bound::from_duration("ttl", *ttl_ms)],
        Operator::Aggregate { window, corrections_ms, .. } => {
            vec![Bound::bounded(format!("the {}", describe_window(window))), describe_corrections(corrections_ms)]
        }
        Operator::Join { before_ms, after_ms, corrections_ms, .. } => {
            let within = match before_ms == after_ms || *before_ms.max(after_ms) >= UNBOUNDED_MS {
                true => Bound::from_duration("within", Some(*before_ms.max(after_ms))),
                false => {
                    let [before, after] = [*before_ms, *after_ms].map(format_duration);
                    Bound::bounded(format!("within {before} before and {after} after"))
                }
            };
            [within].into_iter().chain((*corrections_ms > 0).then(|| describe_corrections(corrections_ms))).collect()
        }
    }
}

pub(super) fn describe_bound(step: &KeyedStep) -> Bound {
    let describe_retention = |retention: &Retention| match *retention {
        Retention::Within { within_ms } => Bound::from_duration("within", Some(within_ms)),
        Retention::TimeToLive { ttl_ms } => Bound::from_duration("ttl", ttl_ms),
        Retention::ComputedTimeToLive => Bound::bounded("a ttl that each record computes"),
        Retention::OpenFaults => Bound::bounded("the number of open faults, under order: strict"),
    };
    let mut bounds: Vec<_> = step.retentions.iter().map(describe_retention).collect();
    bounds.extend(step.operator.iter().flat_map(list_operator_bounds));
    if bounds.is_empty() {
        return Bound::bounded("its watermarks, since it stores no entry");
    }
    let is_bounded = bounds.iter().all(|bound| bound.is_bounded);
    let mut settings: Vec<_> =
        bounds.into_iter().filter(|it| it.is_bounded == is_bounded).map(|it| it.retention).collect();
    settings.dedup();
    Bound { is_bounded, retention: settings.join(", and ") }
}
