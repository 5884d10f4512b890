//! What is known of the columns of some rows.

use std::collections::HashMap;
use std::sync::Arc;

use catchment_config::Diagnostic;
use catchment_value::Key;

use crate::file::{File, Name};
use crate::nested_types::DeclaredType;
use crate::run::{Column, Input, Labelled, Node, Origin};
use crate::types::Type;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Plain,
    /// `PROCTIME()`.
    ProcessingTime,
    WindowStart,
    WindowEnd,
    /// 1 ms before the end, which is the event time of a window's row.
    WindowTime,
}

/// The columns that a window function adds.
pub(super) const WINDOW_COLUMNS: [(&str, Role); 3] =
    [("window_start", Role::WindowStart), ("window_end", Role::WindowEnd), ("window_time", Role::WindowTime)];

impl Role {
    pub fn is_window(self) -> bool {
        !matches!(self, Self::Plain | Self::ProcessingTime)
    }
}

#[derive(Clone)]
pub(super) struct ShapeColumn {
    pub column: Arc<Column>,
    pub role: Role,
    /// Which part of the record's key it is.
    pub key_index: Option<usize>,
    /// Whether `USING` has made it reachable only by its qualifier.
    pub is_shadowed: bool,
    /// Whether it is computed from the record's fields alone, and so can be wherever they are.
    pub is_from_fields: bool,
    /// The column of each input stream that it is a copy of, if it is still the time of its row.
    pub sources: Vec<Arc<Column>>,
}

impl From<Column> for ShapeColumn {
    fn from(column: Column) -> Self {
        Self {
            column: Arc::new(column),
            role: Role::Plain,
            key_index: None,
            is_shadowed: false,
            is_from_fields: false,
            sources: Vec::new(),
        }
    }
}

impl ShapeColumn {
    pub fn new(name: &str, declared: impl Into<DeclaredType>, origin: Origin) -> Self {
        Column {
            key: Key::new(name),
            declared: declared.into(),
            is_required: false,
            origin,
            stream: "the query".into(),
        }
        .into()
    }

    /// A column of a window whose start and end are in `fields`.
    pub fn from_window(name: &str, role: Role, [start, end]: [&str; 2]) -> Self {
        let bound = Node::Field(Key::new(if role == Role::WindowStart { start } else { end }));
        let node = match role {
            Role::WindowTime => {
                let operand = Labelled { node: bound, label: name.into() };
                Node::Shift(Box::new(operand), Box::new(jiff::Span::new().milliseconds(-1)))
            }
            _ => bound,
        };
        Self { role, ..Self::new(name, Type::Timestamp, Origin::Computed(node)) }
    }

    pub fn get_name(&self) -> &str {
        &self.column.key.name
    }

    /// The same column, once a step has written it to the field `name`.
    pub fn copy_to_field(&self, name: &str) -> Self {
        Self { column: Self::new(name, self.column.declared.clone(), Origin::Field).column, ..self.clone() }
    }

    /// Reads the column from the record.
    pub fn to_node(&self) -> Node {
        match (&self.column.origin, self.column.declared.kind) {
            (Origin::Field, Type::Any) => Node::Field(Key::new(self.get_name())),
            _ => Input::Column(Arc::clone(&self.column)).into(),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Shape {
    /// What messages call the rows.
    pub name: String,
    columns: Vec<ShapeColumn>,
    indices: HashMap<String, usize>,
    /// Whether a query may name other fields than `columns`.
    pub is_open: bool,
    /// Whether those come from a schema in the registry.
    pub is_registered: bool,
    /// The input streams from which they are copied.
    pub open_sources: Vec<Arc<str>>,
    /// Those that `EXCEPT` has left out.
    pub removed_fields: Vec<String>,
}

impl Shape {
    pub fn new(name: &str, columns: impl IntoIterator<Item = ShapeColumn>) -> Self {
        let mut shape = Self { name: name.to_owned(), ..Self::default() };
        columns.into_iter().for_each(|column| shape.set_column(column));
        shape
    }

    /// Replaces the column of the same name, or else adds one.
    pub fn set_column(&mut self, column: ShapeColumn) {
        match self.indices.get(column.get_name()) {
            Some(index) => self.columns[*index] = column,
            None => {
                self.indices.insert(column.get_name().to_owned(), self.columns.len());
                self.columns.push(column);
            }
        }
    }

    pub fn get_columns(&self) -> &[ShapeColumn] {
        &self.columns
    }

    /// `edit` must keep each name.
    pub fn edit_columns(&mut self, edit: impl FnMut(&mut ShapeColumn)) {
        self.columns.iter_mut().for_each(edit);
    }

    /// Notes that no column is a key or the event time of its row any more.
    pub fn forget_sources(&mut self) {
        self.open_sources.clear();
        self.edit_columns(|column| (column.sources, column.key_index) = (Vec::new(), None));
    }

    pub fn iter_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(ShapeColumn::get_name)
    }

    pub fn is_declared(&self) -> bool {
        !self.is_open
    }

    pub fn find_index(&self, name: &str) -> Option<usize> {
        self.indices.get(name).copied()
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.indices.contains_key(name)
    }

    /// The columns that make a key of `part_count` parts, if all are here.
    pub fn find_key_columns(&self, part_count: usize) -> Option<Vec<&ShapeColumn>> {
        (0..part_count).map(|index| self.columns.iter().find(|column| column.key_index == Some(index))).collect()
    }

    pub fn find_column(&self, file: &File<'_>, name: &Name) -> Result<ShapeColumn, Diagnostic> {
        if let Some(index) = self.find_index(&name.text) {
            return Ok(self.columns[index].clone());
        }
        let is_misspelt = || self.iter_names().any(|known| known.eq_ignore_ascii_case(&name.text));
        if !self.is_open || self.removed_fields.contains(&name.text) || is_misspelt() {
            let unknown = file.error(&name.at, format!("{} has no attribute {:?}", self.name, name.text));
            return Err(unknown.suggest(&name.text, self.iter_names()));
        }
        let create_column = |stream: Arc<str>| Column {
            key: Key::new(&name.text),
            declared: Type::Any.into(),
            is_required: false,
            origin: if self.is_registered { Origin::Registered } else { Origin::Field },
            stream,
        };
        let sources = self.open_sources.iter().map(|stream| Arc::new(create_column(Arc::clone(stream)))).collect();
        Ok(ShapeColumn { sources, ..create_column(self.name.as_str().into()).into() })
    }
}

/// Rows that a query can name: those after `FROM`, or after a `JOIN`.
#[derive(Clone)]
pub(super) struct Binding {
    /// The alias, or else the stream's name.
    pub qualifier: String,
    pub shape: Shape,
    /// The field that holds the joined record. Without one, the columns are those of the record itself.
    pub field: Option<String>,
    /// `ROWTIME`, where it is still known.
    pub row_time: Option<ShapeColumn>,
    /// Whether the record has the key, partition and offset of these rows.
    pub has_metadata: bool,
}

impl Binding {
    pub fn new(qualifier: &str, shape: Shape) -> Self {
        Self { qualifier: qualifier.to_owned(), shape, field: None, row_time: None, has_metadata: false }
    }

    /// Notes that the rows have left their own records, and so have only what their fields hold.
    pub fn detach(&mut self) {
        self.shape.forget_sources();
        self.has_metadata = false;
        self.row_time.take_if(|column| column.column.is_computed());
        self.row_time.iter_mut().for_each(|column| column.sources.clear());
    }

    pub fn nest_in(mut self, field: &str) -> Self {
        self.detach();
        Self { field: Some(field.to_owned()), ..self }
    }
}
