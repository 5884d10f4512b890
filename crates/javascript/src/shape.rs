//! Describes a thrown value with text from the script's code and from the engine, and none from the record.

/// The classes that the engine itself throws, whose messages may quote a key or a text.
pub(crate) const ENGINE_ERRORS: [&str; 5] = ["TypeError", "RangeError", "ReferenceError", "SyntaxError", "URIError"];

/// The start of the message for content that `v0_msg_as_structured` cannot parse.
const INVALID_CONTENT: &str = "the content is not valid JSON";

/// A shorter literal may match the start or end of a record's value by chance, which would split one cause.
const MIN_AFFIX_BYTES: usize = 4;

/// Leaves room for the line number in a fault's `shape`, which is truncated to 1 KiB.
const MAX_LITERAL_BYTES: usize = 256;

/// The class, the constant parts of `message` and the line. `constructor` is empty for a value that is no `Error`.
pub(crate) fn format_shape(constructor: &str, message: &str, line: Option<usize>, code: &str) -> String {
    let is_engine_class = ENGINE_ERRORS.contains(&constructor);
    let text = if is_engine_class && !code.contains(constructor) && !may_assign_message(code) {
        let failing_line = line.and_then(|line| code.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
        let text = without_data(message, |part| contains_word(failing_line, part));
        // A JSON syntax error ends in a position in the record.
        text.split(" at position ").next().unwrap_or_default().to_owned()
    } else if message.starts_with(INVALID_CONTENT) {
        INVALID_CONTENT.to_owned()
    } else {
        keep_literals(message, code)
    };
    let class = match constructor {
        "" => "thrown value",
        _ if is_engine_class || contains_word(code, constructor) => constructor,
        _ => "Error",
    };
    // A value that is no `Error` has no stack trace.
    let line = if constructor.is_empty() { find_only_line(code, &text) } else { line };
    format!("{class}: {text}{}", format_line(line))
}

pub(crate) fn format_line(line: Option<usize>) -> String {
    line.map(|line| format!(" (line {line})")).unwrap_or_default()
}

/// Leaves out what an engine's `message` names or quotes, unless `is_code` accepts it.
pub(crate) fn without_data(message: &str, is_code: impl Fn(&str) -> bool) -> String {
    let quoted = message.find(['\'', '"']).map(|first| {
        let last = message.rfind(['\'', '"']).filter(|last| *last > first);
        first + 1..last.unwrap_or(message.len())
    });
    let endings = [" is not a function", " is not a constructor", " is not defined", " is not an integral number"];
    let subject = endings.iter().find_map(|ending| message.strip_suffix(ending)).map(|subject| 0..subject.len());
    match subject.or(quoted) {
        Some(part) if !is_code(&message[part.clone()]) => {
            format!("{}…{}", &message[..part.start], &message[part.end..])
        }
        _ => message.to_owned(),
    }
}

/// `message` if it is a string literal of `code`, and otherwise the longest literals that it starts and ends with.
fn keep_literals(message: &str, code: &str) -> String {
    let (mut prefix, mut suffix) = ("", "");
    for literal in list_literals(code).filter(|literal| (1..=MAX_LITERAL_BYTES).contains(&literal.len())) {
        if literal == message {
            return message.to_owned();
        }
        if literal.len() >= MIN_AFFIX_BYTES.max(prefix.len()) && message.starts_with(literal) {
            prefix = literal;
        }
        if literal.len() >= MIN_AFFIX_BYTES.max(suffix.len()) && message.ends_with(literal) {
            suffix = literal;
        }
    }
    format!("{prefix}…{suffix}")
}

/// Each text between two equal quotes, and the start and end of each template literal. That includes the code between
/// two literals, which is harmless: it is not from the record either.
fn list_literals(code: &str) -> impl Iterator<Item = &str> {
    let template_parts = code.split('`').flat_map(|text| [text.split("${").next(), text.rsplit('}').next()]);
    code.split('"').chain(code.split('\'')).chain(template_parts.flatten())
}

/// Whether `code` may rewrite the message of an error that it has caught.
fn may_assign_message(code: &str) -> bool {
    let is_assignment = |rest: &str| {
        let rest = rest.trim_start_matches(['"', '\'', ']', ' ', '+']);
        rest.starts_with('=') && !rest.starts_with("==")
    };
    code.contains("catch")
        && (code.contains("Object.assign")
            || code.contains("definePropert")
            || code.split("message").skip(1).any(is_assignment))
}

fn contains_word(code: &str, word: &str) -> bool {
    !word.is_empty() && code.split(|it: char| !it.is_alphanumeric() && !matches!(it, '_' | '$')).any(|it| it == word)
}

/// The number of the line that has the first literal of `text`, if exactly one line has it.
fn find_only_line(code: &str, text: &str) -> Option<usize> {
    let literal = text.split('…').find(|literal| !literal.is_empty())?;
    let mut numbers = (1..).zip(code.lines()).filter(|(_, line)| line.contains(literal)).map(|(number, _)| number);
    numbers.next().filter(|_| numbers.next().is_none())
}
