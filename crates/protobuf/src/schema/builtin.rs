//! The files that Confluent's clients import without a reference, apart from `google/protobuf/*`, which protox has.
//!
//! Only their names, numbers and types are declared.

/// The text of the file at `path`.
pub(super) fn find_builtin_text(path: &str) -> Option<String> {
    let (directory, name) = path.strip_suffix(".proto")?.rsplit_once('/')?;
    let declarations = match (directory, name) {
        ("confluent", "meta") => CONFLUENT_META.to_owned(),
        ("confluent/type", "decimal") => declare_message("Decimal", "bytes value, uint32 precision, int32 scale"),
        ("confluent/type", "variant") => declare_message("Variant", "bytes metadata, bytes value"),
        ("confluent/types", "decimal") => r#"import public "confluent/type/decimal.proto";"#.to_owned(),
        ("google/type", _) => declare_google_type(name)?,
        _ => return None,
    };
    Some(format!(r#"syntax = "proto3"; package {}; {declarations}"#, directory.replace('/', ".")))
}

const CONFLUENT_META: &str = r#"
    import "google/protobuf/descriptor.proto";
    message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
    message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
    extend google.protobuf.FileOptions { Meta file_meta = 1088; }
    extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
    extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
    extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
    extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#;

const DATE_TIME: &str = r#"
    import "google/protobuf/duration.proto";
    message DateTime {
      int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6;
      int32 nanos = 7;
      oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
    }
    message TimeZone { string id = 1; string version = 2; }"#;

const PHONE_NUMBER: &str = "
    message PhoneNumber {
      message ShortCode { string region_code = 1; string number = 2; }
      oneof kind { string e164_number = 1; ShortCode short_code = 2; }
      string extension = 3;
    }";

fn declare_google_type(name: &str) -> Option<String> {
    let import = |name| format!(r#"import "google/protobuf/{name}.proto";"#);
    Some(match name {
        "calendar_period" => {
            declare_enum("CalendarPeriod", "CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR")
        }
        "color" => {
            let fields = "float red, float green, float blue, google.protobuf.FloatValue alpha";
            import("wrappers") + &declare_message("Color", fields)
        }
        "date" => declare_message("Date", "int32 year, int32 month, int32 day"),
        "datetime" => DATE_TIME.to_owned(),
        "dayofweek" => declare_enum(
            "DayOfWeek",
            "DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY",
        ),
        "decimal" => declare_message("Decimal", "string value"),
        "expr" => declare_message("Expr", "string expression, string title, string description, string location"),
        "fraction" => declare_message("Fraction", "int64 numerator, int64 denominator"),
        "interval" => {
            let fields = "google.protobuf.Timestamp start_time, google.protobuf.Timestamp end_time";
            import("timestamp") + &declare_message("Interval", fields)
        }
        "latlng" => declare_message("LatLng", "double latitude, double longitude"),
        "localized_text" => declare_message("LocalizedText", "string text, string language_code"),
        "money" => declare_message("Money", "string currency_code, int64 units, int32 nanos"),
        "month" => declare_enum(
            "Month",
            "MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER",
        ),
        "phone_number" => PHONE_NUMBER.to_owned(),
        "postal_address" => declare_message(
            "PostalAddress",
            "int32 revision, string region_code, string language_code, string postal_code, string sorting_code, \
             string administrative_area, string locality, string sublocality, repeated string address_lines, \
             repeated string recipients, string organization",
        ),
        "quaternion" => declare_message("Quaternion", "double x, double y, double z, double w"),
        "timeofday" => declare_message("TimeOfDay", "int32 hours, int32 minutes, int32 seconds, int32 nanos"),
        _ => return None,
    })
}

/// Numbers `fields` from 1.
fn declare_message(name: &str, fields: &str) -> String {
    format!("message {name} {{ {} }}", number_members(fields.split(", "), 1))
}

/// Numbers `values` from 0.
fn declare_enum(name: &str, values: &str) -> String {
    format!("enum {name} {{ {} }}", number_members(values.split(' '), 0))
}

fn number_members<'t>(members: impl Iterator<Item = &'t str>, first_number: u32) -> String {
    members.zip(first_number..).map(|(member, number)| format!("{member} = {number};")).collect()
}
