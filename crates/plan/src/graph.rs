//! Renders a topology as a graph.

use std::collections::HashMap;

use crate::model::LogicalPlan;

/// A graph description language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Mermaid,
    Dot,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Stage,
    Stream,
    Faults,
    Source,
}

impl LogicalPlan {
    /// Draws stages as boxes, streams as rounded ones and sources as flags, with faults on dashed lines.
    pub fn graph(&self, format: Format) -> String {
        let mut nodes: Vec<(Shape, String)> = self.stages.iter().map(|s| (Shape::Stage, s.name.clone())).collect();
        let mut by_topic = HashMap::new();
        let faults = self.stages.iter().map(|stage| (&stage.fault_topic, Shape::Faults, format!("!{}", stage.name)));
        let streams = self.streams.iter().map(|stream| (&stream.topic, Shape::Stream, stream.name.clone()));
        let input_patterns = self.stages.iter().flat_map(|stage| &stage.input_patterns).map(|it| &it.input.topic);
        let input_patterns = input_patterns.map(|pattern| (pattern, Shape::Stream, pattern.clone()));
        for (topic, shape, name) in faults.chain(streams).chain(input_patterns) {
            by_topic.entry(topic).or_insert_with(|| {
                nodes.push((shape, name));
                nodes.len() - 1
            });
        }
        let mut edges = Vec::new();
        for (index, stage) in self.stages.iter().enumerate() {
            edges.extend(
                stage.iter_streams_and_patterns().filter_map(|input| Some((*by_topic.get(&input.topic)?, index))),
            );
            for table in self.tables.iter().filter(|table| stage.tables.contains(&table.rows.name)) {
                let table_index = table.stage_id.as_ref().and_then(|id| self.stages.iter().position(|it| it.id == *id));
                edges.push((table_index.unwrap_or(nodes.len()), index));
                nodes.extend(table_index.is_none().then(|| (Shape::Source, table.rows.name.clone())));
            }
            if let Some(source) = &stage.source {
                edges.push((nodes.len(), index));
                nodes.push((Shape::Source, source.format_label()));
            }
            for pattern in &stage.patterns {
                let mut covered: Vec<_> = by_topic.iter().filter(|(topic, _)| pattern.feeds(topic)).collect();
                covered.sort();
                edges.push((index, nodes.len()));
                edges.extend(covered.into_iter().map(|(_, stream)| (nodes.len(), *stream)));
                nodes.push((Shape::Stream, pattern.text.clone()));
            }
            let written = stage.outputs.iter().map(|output| &output.topic).chain([&stage.fault_topic]);
            edges.extend(written.filter_map(|topic| Some((index, *by_topic.get(topic)?))));
        }

        let dashed = |from: usize, to: usize| nodes[from].0 == Shape::Faults || nodes[to].0 == Shape::Faults;
        let nodes = nodes.iter().enumerate().map(|(id, (shape, name))| format.format_node(id, *shape, name));
        let edges = edges.iter().map(|&(from, to)| format.format_edge(from, to, dashed(from, to)));
        let body: String = nodes.chain(edges).map(|line| format!("  {line}\n")).collect();
        match format {
            Format::Mermaid => format!("flowchart LR\n{body}"),
            Format::Dot => format!("digraph \"{}\" {{\n  rankdir=LR;\n{body}}}\n", format.escape(&self.name)),
        }
    }
}

impl Format {
    fn format_node(self, id: usize, shape: Shape, name: &str) -> String {
        let name = self.escape(name);
        match (self, shape) {
            (Self::Mermaid, Shape::Stage) => format!("n{id}[\"{name}\"]"),
            (Self::Mermaid, Shape::Source) => format!("n{id}>\"{name}\"]"),
            (Self::Mermaid, _) => format!("n{id}([\"{name}\"])"),
            (Self::Dot, Shape::Stage) => format!("n{id} [label=\"{name}\", shape=box];"),
            (Self::Dot, Shape::Source) => format!("n{id} [label=\"{name}\", shape=cds];"),
            (Self::Dot, _) => format!("n{id} [label=\"{name}\", shape=box, style=rounded];"),
        }
    }

    fn format_edge(self, from: usize, to: usize, dashed: bool) -> String {
        match self {
            Self::Mermaid => format!("n{from} {} n{to}", if dashed { "-.->" } else { "-->" }),
            Self::Dot => format!("n{from} -> n{to}{};", if dashed { " [style=dashed]" } else { "" }),
        }
    }

    /// Both languages take numeric entities, so no character of a name is ever read as syntax or markup.
    fn escape(self, name: &str) -> String {
        let mut escaped = String::new();
        let mut in_word = false;
        for c in name.chars() {
            // Mermaid reads a label as Markdown, in which an underscore outside a word starts emphasis.
            let plain = c.is_alphanumeric() || ".-! ".contains(c) || (c == '_' && (in_word || self == Self::Dot));
            match self {
                _ if plain => escaped.push(c),
                Self::Mermaid => escaped += &format!("#{};", u32::from(c)),
                Self::Dot if c == '\\' => escaped += "\\\\",
                Self::Dot => escaped += &format!("&#{};", u32::from(c)),
            }
            in_word = c.is_alphanumeric();
        }
        escaped
    }
}
