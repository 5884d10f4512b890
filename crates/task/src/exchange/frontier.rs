//! How far event time has advanced in a task's input, and in all the tasks that send to it.

use catchment_processors::wire::{WireReader, WireWriter};

/// What a task tells every partition of its repartition topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frontier {
    /// The watermark, which alone expires state. [`Self::ABANDONED`] if the task no longer holds that back.
    pub strict_ms: i64,
    /// Windows that end up to this time may close. While the task is idle, the clock moves it.
    pub closing_ms: i64,
    pub is_idle: bool,
}

impl Frontier {
    /// That of a task that has said nothing yet.
    pub const UNKNOWN: Self = Self { strict_ms: i64::MIN, closing_ms: i64::MIN, is_idle: false };
    pub const ABANDONED: i64 = i64::MAX;

    /// An idle input holds no window back, and if both are idle the later time counts.
    fn merge(self, other: Self) -> Self {
        let closing_ms = match (self.is_idle, other.is_idle) {
            (false, false) => self.closing_ms.min(other.closing_ms),
            (true, true) => self.closing_ms.max(other.closing_ms),
            (true, false) => other.closing_ms,
            (false, true) => self.closing_ms,
        };
        Self { strict_ms: self.strict_ms.min(other.strict_ms), closing_ms, is_idle: self.is_idle && other.is_idle }
    }

    /// The frontier of rows whose times lie up to `delay_ms` behind this one.
    pub fn delay_by(self, delay_ms: i64) -> Self {
        let shift = |time_ms: i64| if time_ms == i64::MAX { time_ms } else { time_ms.saturating_sub(delay_ms) };
        Self { strict_ms: shift(self.strict_ms), closing_ms: shift(self.closing_ms), ..self }
    }

    pub fn write_to(&self, output: &mut Vec<u8>) {
        output.put_int(self.strict_ms);
        output.put_int(self.closing_ms.wrapping_sub(self.strict_ms));
        output.push(self.is_idle.into());
    }

    pub fn read_from(input: &mut &[u8]) -> Option<Self> {
        let strict_ms = input.take_int()?;
        Some(Self {
            strict_ms,
            closing_ms: input.take_int()?.wrapping_add(strict_ms),
            is_idle: input.take_byte()? != 0,
        })
    }
}

/// The last frontier of each task that sends to one repartition topic, by topic and partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UpstreamFrontiers(Vec<(String, Vec<Frontier>)>);

impl UpstreamFrontiers {
    /// Sets the topics that send here, each with its partition count. Others that once did are forgotten.
    pub fn set_senders<'t>(&mut self, topics: impl Iterator<Item = (&'t str, usize)>) {
        let restore = |(topic, count): (&str, usize)| {
            let known = self.0.iter().find(|(other, _)| other == topic);
            let mut frontiers = known.map(|(_, frontiers)| frontiers.clone()).unwrap_or_default();
            frontiers.resize(frontiers.len().max(count), Frontier::UNKNOWN);
            (topic.to_owned(), frontiers)
        };
        self.0 = topics.map(restore).collect();
    }

    pub fn update(&mut self, topic: &str, partition_index: usize, frontier: Frontier) {
        if let Some((_, frontiers)) = self.0.iter_mut().find(|(other, _)| other == topic) {
            frontiers.resize(frontiers.len().max(partition_index + 1), Frontier::UNKNOWN);
            frontiers[partition_index] = frontier;
        }
    }

    pub fn merge_all(&self) -> Frontier {
        self.0.iter().flat_map(|(_, frontiers)| frontiers).copied().reduce(Frontier::merge).unwrap_or(Frontier::UNKNOWN)
    }

    pub fn write_to(&self, output: &mut Vec<u8>) {
        for (topic, frontiers) in &self.0 {
            output.put_bytes(topic.as_bytes());
            output.put_int(frontiers.len() as i64);
            frontiers.iter().for_each(|frontier| frontier.write_to(output));
        }
    }

    pub fn read_from(mut input: &[u8]) -> Option<Self> {
        let mut topics = Vec::new();
        while !input.is_empty() {
            let topic = input.take_text()?.to_owned();
            topics
                .push((topic, (0..input.take_int()?).map(|_| Frontier::read_from(&mut input)).collect::<Option<_>>()?));
        }
        Some(Self(topics))
    }
}
