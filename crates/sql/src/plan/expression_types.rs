//! The static type of an expression. It is [`DataType::Any`] where only the records would tell.

use catchment_aggregate::Function;
use catchment_schema::types::{DEFAULT_DECIMAL_PRECISION, DataType, Definition, Field, TypeTree};
use catchment_schema::{LogicalType, TimeUnit};
use catchment_value::Value;

use super::fault_types::find_error_member_type;
use super::result_types::{ResultType, get_result_type};
use crate::functions::Builtin;
use crate::functions::operators::Arithmetic;
use crate::run::{Input, Node};
use crate::types::Type;

const VARIABLE_DECIMAL: DataType = DataType::Logical(LogicalType::VariableScaleDecimal);

/// A computed timestamp has microseconds, unless that would truncate it.
fn get_timestamp_type(has_nanoseconds: bool) -> DataType {
    DataType::Logical(LogicalType::Timestamp(if has_nanoseconds { TimeUnit::Nanos } else { TimeUnit::Micros }))
}

/// `known` is the type of the values, which says more than `timestamp`, `object`, `array` or `any` does.
pub(super) fn convert_declared_type(declared: Type, known: Option<&DataType>) -> DataType {
    match declared {
        Type::String => DataType::String,
        Type::Int => DataType::Int32,
        Type::Long => DataType::Int64,
        Type::Double => DataType::Float64,
        Type::Decimal(Some(width)) => DataType::Logical(LogicalType::Decimal {
            precision: Some(width.precision.into()),
            scale: width.scale.into(),
        }),
        Type::Decimal(None) => VARIABLE_DECIMAL,
        Type::Bool => DataType::Bool,
        Type::Timestamp => get_timestamp_type(known.is_some_and(DataType::has_nanoseconds)),
        Type::Date => DataType::Logical(LogicalType::Date),
        _ if let Some(known) = known.filter(|known| **known != DataType::Any) => known.clone(),
        Type::Object => DataType::Map(DataType::Any.into()),
        Type::Array => DataType::Array(DataType::Any.into()),
        Type::Any => DataType::Any,
    }
}

/// What arithmetic makes of a type.
#[derive(Clone, Copy, PartialEq)]
enum Numeric {
    Integer,
    Float,
    /// With its scale, if all values have the same.
    Decimal(Option<i32>),
}

impl Numeric {
    fn from_type(data_type: &DataType, tree: &TypeTree) -> Option<Self> {
        match tree.get_neutral(&data_type.without_null()) {
            DataType::Int32 | DataType::Int64 | DataType::Uint64 => Some(Self::Integer),
            DataType::Float32 | DataType::Float64 => Some(Self::Float),
            DataType::Logical(LogicalType::Decimal { scale, .. }) => Some(Self::Decimal(Some(*scale.max(&0)))),
            DataType::Logical(LogicalType::VariableScaleDecimal) => Some(Self::Decimal(None)),
            _ => None,
        }
    }

    fn to_type(self) -> DataType {
        match self {
            Self::Integer => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Decimal(Some(scale)) => {
                let precision = Some(DEFAULT_DECIMAL_PRECISION.max(scale.unsigned_abs() * 2));
                DataType::Logical(LogicalType::Decimal { precision, scale })
            }
            Self::Decimal(None) => VARIABLE_DECIMAL,
        }
    }

    fn apply(self, operator: Arithmetic, other: Self) -> Self {
        let get_scale = |operand| match operand {
            Self::Integer => Some(0),
            Self::Float => None,
            Self::Decimal(scale) => scale,
        };
        let scales = get_scale(self).zip(get_scale(other));
        match (self, operator, other) {
            (Self::Decimal(_), ..) | (.., Self::Decimal(_)) => Self::Decimal(match operator {
                Arithmetic::Divide => None,
                Arithmetic::Multiply => {
                    scales.and_then(|(left, right)| left.checked_add(right)).filter(|scale| *scale < 500)
                }
                _ => scales.map(|(left, right)| left.max(right)),
            }),
            (Self::Float, ..) | (_, Arithmetic::Divide, _) | (.., Self::Float) => Self::Float,
            _ => Self::Integer,
        }
    }
}

/// The type that holds the values of all `types`. Numbers of several types become the widest of them, and
/// timestamps the finest.
pub(super) fn unify_types(types: impl IntoIterator<Item = DataType>, tree: &TypeTree) -> DataType {
    let union = unify_timestamps(DataType::from_branches(types), tree);
    let (numbers, others): (Vec<_>, Vec<_>) =
        union.get_branches().iter().partition(|it| Numeric::from_type(it, tree).is_some());
    let widest = numbers
        .iter()
        .filter_map(|it| Numeric::from_type(it, tree))
        .reduce(|left, right| left.apply(Arithmetic::Add, right));
    match widest {
        Some(widest) if numbers.len() > 1 => {
            DataType::from_branches(others.into_iter().cloned().chain([widest.to_type()]))
        }
        _ => union.clone(),
    }
}

fn unify_timestamps(union: DataType, tree: &TypeTree) -> DataType {
    let is_timestamp = |it: &&DataType| matches!(tree.get_neutral(it), DataType::Logical(LogicalType::Timestamp(_)));
    if union.get_branches().iter().filter(is_timestamp).count() < 2 {
        return union;
    }
    let others = union.get_branches().iter().filter(|it| !is_timestamp(it)).cloned();
    DataType::from_branches(others.chain([get_timestamp_type(union.has_nanoseconds())]))
}

/// The type of an aggregate's result. For a ranking, `argument` is that of the payload, and so are the elements.
pub(super) fn find_aggregate_type(function: Function, argument: &DataType, tree: &TypeTree) -> DataType {
    match function {
        Function::CountRows | Function::Count | Function::CountDistinct => DataType::Int64,
        Function::Avg | Function::Percentile(_) => DataType::Float64.with_null(),
        Function::Sum => Numeric::from_type(argument, tree).map_or(DataType::Any, Numeric::to_type).with_null(),
        Function::Collect | Function::CollectDistinct | Function::Top(_) => {
            DataType::Array(argument.without_null().into()).with_null()
        }
        Function::Min | Function::Max | Function::First | Function::Last | Function::GroupField => {
            argument.clone().with_null()
        }
    }
}

pub(super) fn add_null_if(is_nullable: bool, data_type: DataType) -> DataType {
    if is_nullable { data_type.with_null() } else { data_type }
}

fn get_constant(node: &Node) -> Option<Value<'_>> {
    if let Node::Constant(value) = node { Some(value.get()) } else { None }
}

pub(super) struct Typer<'t> {
    /// The source stream's declared attributes.
    pub attributes: &'t [Field],
    /// The fields of the source stream's schema.
    pub source_fields: &'t [Field],
    /// Whether the source is a fault stream.
    pub reads_faults: bool,
    pub tree: &'t mut TypeTree,
}

impl Typer<'_> {
    /// The name of the source's field that `node` is, if it is one.
    pub fn find_field_name<'n>(&'n self, node: &'n Node) -> Option<&'n str> {
        match node {
            Node::Column(index) => Some(&self.attributes[*index].name),
            Node::Field(key) => Some(&key.name),
            Node::Input(Input::Column(column)) if !column.is_computed() => Some(&column.key.name),
            _ => None,
        }
    }

    /// The names by which `node` selects a member of a field, starting with that field's.
    fn find_path<'n>(&'n self, mut node: &'n Node) -> Option<Vec<&'n str>> {
        let mut path: Vec<&str> = Vec::new();
        while let Node::Member(parent, key) = node {
            path.push(&key.name);
            node = parent;
        }
        path.push(self.find_field_name(node)?);
        path.reverse();
        Some(path)
    }

    pub fn find_type(&mut self, node: &Node) -> DataType {
        if self.reads_faults
            && let Some(data_type) = self.find_path(node).and_then(|path| find_error_member_type(&path))
        {
            return data_type;
        }
        match node {
            Node::Constant(value) => convert_constant(value.get()),
            Node::Column(index) => self.attributes[*index].data_type.clone(),
            Node::Field(key) => find_field_type(self.source_fields, &key.name),
            Node::Input(input) => self.find_input_type(input),
            Node::Member(parent, key) => self.find_member_type(parent, Some(&key.name)),
            Node::Element(operands, _) => {
                self.find_member_type(&operands[0], get_constant(&operands[1]).and_then(Value::as_str))
            }
            Node::Arithmetic(operator, operands, _) => {
                let types = operands.each_ref().map(|operand| self.find_type(operand));
                self.apply_arithmetic(*operator, &types)
            }
            Node::Literals(expression, _) => self.find_type(expression),
            Node::LiteralArithmetic(operator, operands, _) => {
                let mut types = operands.each_ref().map(|operand| self.find_type(operand));
                for index in [1, 0] {
                    if let Node::Literals(_, exact) = &operands[index]
                        && let Some(Numeric::Decimal(_)) = Numeric::from_type(&types[1 - index], self.tree)
                    {
                        types[index] = convert_constant(exact.get());
                    }
                }
                self.apply_arithmetic(*operator, &types)
            }
            Node::NotDistinct(..) | Node::IsNull(_) | Node::Is(..) => DataType::Bool,
            Node::Compare(_, operands, _)
            | Node::LiteralCompare(_, operands, _)
            | Node::LikeComputed(_, operands, _) => self.add_null_of(operands.iter(), DataType::Bool),
            Node::Not(operand) | Node::Like(operand, _) => self.add_null_of([&operand.node], DataType::Bool),
            Node::Logic { operands, .. } => self.add_null_of(operands.iter().map(|it| &it.node), DataType::Bool),
            Node::Against { subject, others, .. } => {
                self.add_null_of(others.iter().map(|(_, other)| other).chain([&subject.node]), DataType::Bool)
            }
            Node::Case { branches, otherwise, .. } => {
                let types = self.find_types(branches.iter().map(|(_, result)| result).chain([&**otherwise]));
                unify_types(types, self.tree)
            }
            Node::Coalesce(operands) => {
                let types = self.find_types(operands.iter());
                add_null_if(types.iter().all(DataType::is_nullable), unify_types(types, self.tree).without_null())
            }
            Node::Cast { to, or_null, operand } => {
                let known = self.find_type(&operand.node);
                let is_parsed = *self.tree.get_neutral(&known.without_null()) == DataType::String && *to != Type::Any;
                add_null_if(*or_null || known.is_nullable(), convert_declared_type(*to, (!is_parsed).then_some(&known)))
            }
            Node::Shift(operand, span) => {
                let known = self.find_type(&operand.node);
                let has_nanoseconds = known.has_nanoseconds() || span.get_nanoseconds() % 1_000 != 0;
                add_null_if(known.is_nullable(), get_timestamp_type(has_nanoseconds))
            }
            Node::Meta(key) => match &**key {
                "kafka_partition" | "kafka_offset" | "kafka_timestamp_ms" => DataType::Int64,
                "kafka_tombstone" => DataType::Bool,
                _ => DataType::String.with_null(),
            },
            Node::Builtin(function, arguments, _) | Node::Prepared(function, _, arguments, _) => {
                self.find_result_type(function, arguments)
            }
            Node::Call(function, arguments) if function.returns == Type::Timestamp => {
                get_timestamp_type(self.find_types(arguments.iter()).iter().any(DataType::has_nanoseconds)).with_null()
            }
            Node::Call(function, _) => convert_declared_type(function.returns, None).with_null(),
        }
    }

    fn find_types<'n>(&mut self, nodes: impl IntoIterator<Item = &'n Node>) -> Vec<DataType> {
        nodes.into_iter().map(|node| self.find_type(node)).collect()
    }

    /// `result`, which is nullable if one of `operands` is.
    fn add_null_of<'n>(&mut self, operands: impl IntoIterator<Item = &'n Node>, result: DataType) -> DataType {
        add_null_if(self.find_types(operands).iter().any(DataType::is_nullable), result)
    }

    /// `name` is absent for a subscript that is not a string literal.
    fn find_member_type(&mut self, parent: &Node, name: Option<&str>) -> DataType {
        let parent = self.find_type(parent);
        match (parent.without_null(), name) {
            (DataType::Array(item) | DataType::Map(item), _) => item.with_null(),
            (record, Some(name)) => add_null_if(
                parent.is_nullable(),
                find_field_type(self.tree.get_fields(&record).unwrap_or_default(), name),
            ),
            _ => DataType::Any,
        }
    }

    fn apply_arithmetic(&self, operator: Arithmetic, types: &[DataType]) -> DataType {
        let operands = Numeric::from_type(&types[0], self.tree).zip(Numeric::from_type(&types[1], self.tree));
        let is_text =
            |it: &DataType| it.get_branches().iter().all(|it| matches!(it, DataType::String | DataType::Null));
        let other = if matches!(operator, Arithmetic::Add) && types.iter().all(is_text) {
            DataType::String
        } else {
            DataType::Any
        };
        let result = operands.map_or(other, |(left, right)| left.apply(operator, right).to_type());
        add_null_if(types.iter().any(DataType::is_nullable), result)
    }

    fn find_result_type(&mut self, function: &Builtin, arguments: &[Node]) -> DataType {
        let types = self.find_types(arguments);
        let first = types.first().and_then(|first| Numeric::from_type(first, self.tree));
        let result = match get_result_type(function.names[0]).unwrap_or(ResultType::Fixed(Type::Any)) {
            ResultType::Fixed(declared) => convert_declared_type(declared, None),
            ResultType::Strings => DataType::Array(DataType::String.into()),
            ResultType::Computed(compute) => compute(&types, self.tree),
            ResultType::FirstArgument => types[0].clone().with_null(),
            ResultType::AnyArgument => unify_types(types.iter().cloned(), self.tree),
            ResultType::ArrayOfArguments => return DataType::Array(unify_types(types, self.tree).into()),
            ResultType::ObjectOfArguments => return self.define_object(arguments, &types),
            ResultType::Instant => get_timestamp_type(
                types.iter().any(DataType::has_nanoseconds) || matches!(first, Some(Numeric::Decimal(Some(7..)))),
            ),
            ResultType::Remainder => self.apply_arithmetic(Arithmetic::Remainder, &types),
            ResultType::DatePart
                if get_constant(&arguments[0])
                    .and_then(Value::as_str)
                    .is_some_and(|it| !it.eq_ignore_ascii_case("epoch")) =>
            {
                DataType::Int64
            }
            ResultType::DatePart => DataType::Float64,
            ResultType::Magnitude => first.map_or(DataType::Any, Numeric::to_type),
            ResultType::Rounded if let Some(Numeric::Decimal(_)) = first => {
                let digits = arguments.get(1).map_or(Some(0), |digits| get_constant(digits)?.as_i64());
                Numeric::Decimal(digits.filter(|digits| *digits < 500).map(|digits| digits.max(0) as i32)).to_type()
            }
            ResultType::Rounded => first.map_or(DataType::Any, Numeric::to_type),
            ResultType::Power if let Some(Numeric::Decimal(_)) = first => VARIABLE_DECIMAL,
            ResultType::Power => first.map_or(DataType::Any, |_| DataType::Float64),
        };
        add_null_if(types.iter().any(DataType::is_nullable), result)
    }

    /// `arguments` are keys and values in turn.
    fn define_object(&mut self, arguments: &[Node], types: &[DataType]) -> DataType {
        let mut fields: Vec<Field> = Vec::new();
        for ([key, _], [_, data_type]) in arguments.as_chunks::<2>().0.iter().zip(types.as_chunks::<2>().0) {
            let Some(name) = get_constant(key).and_then(Value::as_str) else {
                return DataType::Map(unify_types(types.iter().skip(1).step_by(2).cloned(), self.tree).into());
            };
            fields.retain(|field| field.name != name);
            fields.push(Field::new(name, data_type.clone()));
        }
        self.tree.add_definition("Object", Definition::Record(fields))
    }
}

pub(super) fn find_field_type(fields: &[Field], name: &str) -> DataType {
    let field = fields.iter().find(|field| field.name == name);
    field.map_or(DataType::Any, |field| add_null_if(field.is_optional, field.data_type.clone()))
}

fn convert_constant(value: Value<'_>) -> DataType {
    match value {
        Value::Null => DataType::Null,
        Value::Bool(_) => DataType::Bool,
        Value::String(_) => DataType::String,
        Value::Time(time) => get_timestamp_type(!time.nanos.is_multiple_of(1_000)),
        Value::Date(_) => DataType::Logical(LogicalType::Date),
        Value::Decimal(decimal) => Numeric::Decimal(Some(decimal.scale())).to_type(),
        Value::Int(_) => DataType::Int64,
        Value::Uint(_) => DataType::Uint64,
        _ if value.is_number() => DataType::Float64,
        _ => DataType::Any,
    }
}
