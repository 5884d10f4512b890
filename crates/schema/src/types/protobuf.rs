//! Writes a type tree as a proto3 file. Every other type is nested in the root's message, so no stream has to name it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::discriminant;
use std::ops::RangeInclusive;

use super::model::{DataType, Definition, Field, Language, TypeTree};
use super::names::{make_unique, split_name, to_identifier};
use super::numbering::{Declaration, Member, Numbering, number_fields, number_symbols};
use crate::{LogicalType, SchemaError};

/// The messages that need an import, with their files.
const IMPORTS: &[(&str, &str)] = &[
    ("confluent.type.Decimal", "confluent/type/decimal.proto"),
    ("google.protobuf.Duration", "google/protobuf/duration.proto"),
    ("google.protobuf.FieldMask", "google/protobuf/field_mask.proto"),
    ("google.protobuf.ListValue", "google/protobuf/struct.proto"),
    ("google.protobuf.Struct", "google/protobuf/struct.proto"),
    ("google.protobuf.Timestamp", "google/protobuf/timestamp.proto"),
    ("google.protobuf.Value", "google/protobuf/struct.proto"),
    ("google.type.Date", "google/type/date.proto"),
    ("google.type.Decimal", "google/type/decimal.proto"),
    ("google.type.TimeOfDay", "google/type/timeofday.proto"),
];
/// It holds what no field can: a union, a null item, or an array within an array.
const JSON_VALUE: &str = "google.protobuf.Value";

/// The full name of a definition, and that of its counterpart in the previous version. A definition is printed once for
/// each counterpart, since their numbers may differ.
type Lineage<'t> = (&'t str, Option<&'t str>);

/// `previous` has the types of the subject's previous version, and is empty if there is none.
pub(super) fn format_schema(tree: &TypeTree, previous: &TypeTree) -> Result<String, SchemaError> {
    let (DataType::Named(full_name), Some(fields)) = (&tree.root, tree.get_fields(&tree.root)) else {
        return Err(SchemaError("a Protobuf message needs every value to be an object".to_owned()));
    };
    let (package, name) = split_name(full_name);
    let mut printer = Printer {
        tree,
        previous,
        type_names: BTreeMap::new(),
        taken_names: list_field_names(fields).into_iter().chain([name.to_owned()]).collect(),
        pending: Vec::new(),
        imports: BTreeSet::new(),
    };
    let root = printer.find_lineage(full_name, Some(&previous.root));
    printer.type_names.insert(root, name.to_owned());
    let unused_messages = printer.keep_type_names(root);
    printer.pending.push(root);
    let mut body = printer.print_fields(root, "  ");
    let mut index = 1;
    while let Some(&lineage) = printer.pending.get(index) {
        body += &printer.print_definition(lineage);
        index += 1;
    }
    // Confluent's registry finds the removal of a message incompatible, but not that of its fields.
    for (name, previous_name) in unused_messages {
        let Numbering { reserved, .. } =
            number_fields(Declaration::default(), Some(previous.get_declaration(previous_name)));
        let reserved = print_reserved(&reserved, "    ") + &print_reserved_names(previous, previous_name, &[], "    ");
        body += &format!("\n  message {name} {{\n{reserved}  }}\n");
    }
    let mut sections = vec!["syntax = \"proto3\";\n".to_owned()];
    sections.push(if package.is_empty() { String::new() } else { format!("package {package};\n") });
    sections.push(printer.imports.iter().map(|path| format!("import \"{path}\";\n")).collect());
    sections.push(format!("message {name} {{\n{body}}}\n"));
    sections.retain(|section| !section.is_empty());
    Ok(sections.join("\n"))
}

/// A distinct identifier for each of `fields`.
fn list_field_names(fields: &[Field]) -> Vec<String> {
    let mut taken_names: BTreeSet<_> = fields.iter().map(|field| field.name.clone()).collect();
    let names = fields.iter().map(|field| {
        let mut name = to_identifier(&field.name);
        if name != field.name {
            name = make_unique(&name, |name| taken_names.contains(name));
            taken_names.insert(name.clone());
        }
        name
    });
    names.collect()
}

/// The definition that a field of the type `data_type` is printed with: its own, or that of its items.
fn find_definition_name(data_type: &DataType) -> Option<&str> {
    let mut branches = data_type.get_branches().iter().filter(|branch| **branch != DataType::Null);
    match (branches.next()?, branches.next()) {
        (DataType::Array(item) | DataType::Map(item), None) if let DataType::Named(name) = &**item => Some(name),
        (DataType::Named(name), None) => Some(name),
        _ => None,
    }
}

fn get_record_fields<'t>(tree: &'t TypeTree, full_name: &str) -> &'t [Field] {
    if let Definition::Record(fields) = &tree.definitions[full_name] { fields } else { &[] }
}

fn print_reserved(ranges: &[RangeInclusive<i32>], indent: &str) -> String {
    let print_range = |range: &RangeInclusive<i32>| match (range.start(), range.end()) {
        (start, end) if start == end => start.to_string(),
        (start, end) => format!("{start} to {end}"),
    };
    let ranges: Vec<_> = ranges.iter().map(print_range).collect();
    if ranges.is_empty() { String::new() } else { format!("{indent}reserved {};\n", ranges.join(", ")) }
}

/// Reserves each field name that the message `full_name` of `previous` has or reserves, and that `members` lack.
/// Apicurio's registry refuses the removal of a field whose name is not reserved.
fn print_reserved_names(previous: &TypeTree, full_name: &str, members: &[Member<'_>], indent: &str) -> String {
    let field_names = get_record_fields(previous, full_name).iter().map(|field| &field.name);
    let names: BTreeSet<_> = field_names.chain(previous.reserved_names.get(full_name).into_iter().flatten()).collect();
    let current_names: BTreeSet<_> = members.iter().map(|(name, _)| *name).collect();
    let removed = names.into_iter().filter(|name| !current_names.contains(name.as_str()));
    let quoted: Vec<_> = removed.map(|name| format!("{name:?}")).collect();
    if quoted.is_empty() { String::new() } else { format!("{indent}reserved {};\n", quoted.join(", ")) }
}

struct Printer<'t> {
    tree: &'t TypeTree,
    previous: &'t TypeTree,
    /// How a field refers to each definition.
    type_names: BTreeMap<Lineage<'t>, String>,
    /// The root's message is the scope of its fields, of the nested types and of the enums' symbols.
    taken_names: BTreeSet<String>,
    /// The root, and then the definitions that fields have referred to, in that order.
    pending: Vec<Lineage<'t>>,
    imports: BTreeSet<&'static str>,
}

impl<'t> Printer<'t> {
    /// `previous_type` is the type that the field which refers to `full_name` had.
    fn find_lineage(&self, full_name: &'t str, previous_type: Option<&'t DataType>) -> Lineage<'t> {
        let is_same_kind = |name: &&str| {
            discriminant(&self.previous.definitions[*name]) == discriminant(&self.tree.definitions[full_name])
        };
        (full_name, previous_type.and_then(find_definition_name).filter(is_same_kind))
    }

    /// Each field of a record with its identifier, and its type in the previous version.
    fn list_fields(&self, (full_name, previous_name): Lineage<'t>) -> Vec<(&'t Field, String, Option<&'t DataType>)> {
        let previous_fields = previous_name.into_iter().flat_map(|name| get_record_fields(self.previous, name));
        let previous_types: BTreeMap<_, _> = previous_fields.map(|field| (&*field.name, &field.data_type)).collect();
        let fields = get_record_fields(self.tree, full_name);
        let add_previous_type = |(field, name): (&'t Field, String)| {
            let previous_type = previous_types.get(&*name).copied();
            (field, name, previous_type)
        };
        fields.iter().zip(list_field_names(fields)).map(add_previous_type).collect()
    }

    /// Gives each type the name that it had in the previous version, because a registry compares the names of a
    /// field's types. Returns the name and the full name of each message of that version that no field has any more.
    fn keep_type_names(&mut self, root: Lineage<'t>) -> Vec<(&'t str, &'t str)> {
        let Some(previous_root) = root.1 else { return Vec::new() };
        let get_nested_name = |full_name: &'t str| full_name.strip_prefix(previous_root)?.strip_prefix('.');
        let (mut queue, mut visited) = (VecDeque::from([root]), BTreeSet::from([root]));
        while let Some(parent) = queue.pop_front() {
            for (field, _, previous_type) in self.list_fields(parent) {
                let Some(full_name) = find_definition_name(&field.data_type) else { continue };
                let lineage = self.find_lineage(full_name, previous_type);
                if lineage.1.is_none() || !visited.insert(lineage) {
                    continue;
                }
                queue.push_back(lineage);
                let Some(name) = lineage.1.and_then(get_nested_name) else { continue };
                let is_enum = matches!(self.tree.definitions[full_name], Definition::Enum(_));
                let names: Vec<_> = match name.split_once('.') {
                    Some((scope, inner)) if is_enum && !inner.contains('.') => vec![scope.to_owned()],
                    Some(_) => continue,
                    None => self.list_symbols(lineage).0.into_iter().map(|it| it.0).chain([name.to_owned()]).collect(),
                };
                if names.iter().all(|name| !self.taken_names.contains(name)) {
                    self.taken_names.extend(names);
                    self.type_names.insert(lineage, name.to_owned());
                }
            }
        }
        let messages = self.previous.definitions.iter().filter(|(_, it)| matches!(it, Definition::Record(_)));
        let names = messages.filter_map(|(full_name, _)| Some((get_nested_name(full_name)?, full_name.as_str())));
        names.filter(|(name, _)| !name.contains('.') && self.taken_names.insert((*name).to_owned())).collect()
    }

    /// The symbols of an enum with their numbers, and its reserved numbers. Any other definition has neither.
    fn list_symbols(&self, (full_name, previous_name): Lineage<'t>) -> (Vec<(String, i32)>, Vec<RangeInclusive<i32>>) {
        if !matches!(self.tree.definitions[full_name], Definition::Enum(_)) {
            return Default::default();
        }
        let current = self.tree.get_declaration(full_name);
        let previous = previous_name.map(|name| self.previous.get_declaration(name)).unwrap_or_default();
        let Numbering { numbers, mut reserved } = number_symbols(&current, &previous);
        let mut symbols: Vec<_> = current.members.iter().map(|(name, _)| (*name).to_owned()).zip(numbers).collect();
        // In proto3 the first symbol must be 0, which a proto2 enum may lack and a later version may have removed.
        if symbols.iter().all(|(_, number)| *number != 0) {
            let name = match previous.members.iter().find(|(_, number)| *number == Some(0)) {
                Some((name, _)) => (*name).to_owned(),
                None => format!("{}_UNSPECIFIED", split_name(full_name).1.to_ascii_uppercase()),
            };
            let name = make_unique(&name, |name| symbols.iter().any(|(other, _)| other == name));
            symbols.push((name, 0));
            reserved.retain(|range| !range.contains(&0));
        }
        symbols.sort_by_key(|(_, number)| (*number != 0, *number));
        (symbols, reserved)
    }

    fn print_fields(&mut self, lineage: Lineage<'t>, indent: &str) -> String {
        let fields = self.list_fields(lineage);
        let members = fields.iter().map(|(field, name, _)| (&**name, field.protobuf_number)).collect();
        let current = Declaration { members, ..self.tree.get_declaration(lineage.0) };
        let reserved_names = lineage.1.map(|name| print_reserved_names(self.previous, name, &current.members, indent));
        let Numbering { numbers, reserved } =
            number_fields(current, lineage.1.map(|name| self.previous.get_declaration(name)));
        let mut text = String::new();
        for ((field, name, previous_type), number) in fields.into_iter().zip(numbers) {
            let mut options = String::new();
            if name != field.name {
                options = format!(" [json_name = {}]", serde_json::Value::from(&*field.name));
            }
            text += &format!("{indent}{} {name} = {number}{options};\n", self.print_field_type(field, previous_type));
        }
        text + &print_reserved(&reserved, indent) + &reserved_names.unwrap_or_default()
    }

    /// The type with its label.
    fn print_field_type(&mut self, field: &'t Field, previous_type: Option<&'t DataType>) -> String {
        let mut branches = field.data_type.get_branches().iter().filter(|branch| **branch != DataType::Null);
        match (branches.next(), branches.next()) {
            (Some(DataType::Array(item)), None) => format!("repeated {}", self.print_type(item, previous_type)),
            (Some(DataType::Map(item)), None) => format!("map<string, {}>", self.print_type(item, previous_type)),
            (Some(single), None) if field.is_optional || field.data_type.is_nullable() => {
                format!("optional {}", self.print_type(single, previous_type))
            }
            _ => self.print_type(&field.data_type, previous_type),
        }
    }

    fn print_type(&mut self, data_type: &'t DataType, previous_type: Option<&'t DataType>) -> String {
        let name = match data_type {
            DataType::Bool => "bool",
            DataType::Int32 => "int32",
            DataType::Int64 => "int64",
            DataType::Uint64 => "uint64",
            DataType::Float32 => "float",
            DataType::Float64 => "double",
            DataType::String | DataType::Uuid => "string",
            DataType::Bytes => "bytes",
            DataType::Logical(LogicalType::Decimal { .. } | LogicalType::VariableScaleDecimal) => {
                "confluent.type.Decimal"
            }
            DataType::Logical(LogicalType::Date) => "google.type.Date",
            DataType::Logical(LogicalType::TimeOfDay(_)) => "google.type.TimeOfDay",
            DataType::Logical(LogicalType::Timestamp(_) | LogicalType::ZonedTimestamp) => "google.protobuf.Timestamp",
            DataType::Array(_) => "google.protobuf.ListValue",
            DataType::Map(_) => "google.protobuf.Struct",
            DataType::Null | DataType::Union(_) | DataType::Any => JSON_VALUE,
            DataType::Verbatim { language: Language::Protobuf, text, .. } => text,
            DataType::Verbatim { neutral, .. } => return self.print_type(neutral, None),
            DataType::Named(name) => return self.refer_to_definition(self.find_lineage(name, previous_type)),
        };
        self.imports.extend(IMPORTS.iter().find(|(message, _)| *message == name).map(|(_, path)| *path));
        name.to_owned()
    }

    fn refer_to_definition(&mut self, mut lineage: Lineage<'t>) -> String {
        let full_name = lineage.0;
        if let Definition::Fixed { neutral, .. } = &self.tree.definitions[full_name] {
            return self.print_type(neutral, None);
        }
        // A new field shares the type that an older field has.
        if lineage.1.is_none() {
            let shared = self.type_names.range(lineage..).next().filter(|(other, _)| other.0 == full_name);
            lineage = shared.map_or(lineage, |(other, _)| *other);
        }
        if !self.type_names.contains_key(&lineage) {
            let name = self.allocate_type_name(lineage);
            self.type_names.insert(lineage, name);
        }
        if !self.pending.contains(&lineage) {
            self.pending.push(lineage);
        }
        self.type_names[&lineage].clone()
    }

    fn allocate_type_name(&mut self, lineage: Lineage<'t>) -> String {
        let symbols: Vec<_> = self.list_symbols(lineage).0.into_iter().map(|(name, _)| name).collect();
        let mut name = make_unique(split_name(lineage.0).1, |name| self.taken_names.contains(name));
        self.taken_names.insert(name.clone());
        // An enum whose symbols are taken gets a message of its own as their scope.
        if symbols.iter().any(|symbol| self.taken_names.contains(symbol)) {
            name = format!("{name}.{}", make_unique("Enum", |name| symbols.iter().any(|symbol| symbol == name)));
        }
        self.taken_names.extend(symbols);
        name
    }

    fn print_definition(&mut self, lineage: Lineage<'t>) -> String {
        let name = self.type_names[&lineage].clone();
        let (name, body) = match (&self.tree.definitions[lineage.0], name.split_once('.')) {
            (Definition::Enum(_), None) => return format!("\n{}", self.print_enum(lineage, &name, "  ")),
            (Definition::Enum(_), Some((scope, name))) => (scope, self.print_enum(lineage, name, "    ")),
            (Definition::Record(_), _) => (&*name, self.print_fields(lineage, "    ")),
            (Definition::Fixed { .. }, _) => unreachable!("a fixed is printed as its neutral type"),
        };
        format!("\n  message {name} {{\n{body}  }}\n")
    }

    fn print_enum(&self, lineage: Lineage<'t>, name: &str, indent: &str) -> String {
        let (symbols, reserved) = self.list_symbols(lineage);
        let lines: String =
            symbols.iter().map(|(symbol, number)| format!("{indent}  {symbol} = {number};\n")).collect();
        format!("{indent}enum {name} {{\n{lines}{}{indent}}}\n", print_reserved(&reserved, &format!("{indent}  ")))
    }
}
