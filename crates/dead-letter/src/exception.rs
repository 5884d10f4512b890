//! Finds the root cause of a Java exception, since frameworks wrap every failure in the same class.

use memchr::memmem;

use crate::letter::DeadLetter;

const CAUSE_PREFIX: &str = "\nCaused by: ";
/// The frames of a suppressed exception are indented further.
const FRAME_PREFIX: &str = "\n\tat ";
/// The top frames in these packages are the same for every caller, as in `Integer.parseInt`.
const JDK_PACKAGES: [&str; 4] = ["java.", "javax.", "jdk.", "sun."];

pub(crate) struct RootCause<'a> {
    pub exception: &'a str,
    pub message: &'a str,
    /// The top stack frame outside the JDK.
    pub frame: &'a str,
}

impl<'a> RootCause<'a> {
    pub fn find(letter: &DeadLetter<'a>) -> Self {
        let trace = letter.stack_trace;
        let cause_start = memmem::rfind(trace.as_bytes(), CAUSE_PREFIX.as_bytes()).map(|it| it + CAUSE_PREFIX.len());
        let (exception, message) = match cause_start {
            Some(start) => parse_heading(&trace[start..]),
            None if letter.cause_exception.is_empty() => (letter.exception, letter.message),
            None if letter.cause_message.is_empty() => (letter.cause_exception, letter.message),
            None => (letter.cause_exception, letter.cause_message),
        };
        // A cause has no frames of its own if it shares all of them with the exception that wraps it.
        let frame = find_frame(&trace[cause_start.unwrap_or(0)..]).or_else(|| find_frame(trace));
        Self { exception, message, frame: frame.unwrap_or_default() }
    }
}

/// Splits the `Class: message` that starts `section`. The message may have several lines.
fn parse_heading(section: &str) -> (&str, &str) {
    let ends = [FRAME_PREFIX, "\n\t... ", "\n\tSuppressed: "].map(|it| memmem::find(section.as_bytes(), it.as_bytes()));
    let heading = section[..ends.into_iter().flatten().min().unwrap_or(section.len())].trim_end();
    heading.split_once(": ").unwrap_or((heading, ""))
}

fn find_frame(section: &str) -> Option<&str> {
    memmem::find_iter(section.as_bytes(), FRAME_PREFIX.as_bytes()).find_map(|start| {
        let frame = section[start + FRAME_PREFIX.len()..].lines().next()?;
        // A class loader and a module may precede the class: `app//a.B.c(B.java:1)`, `java.base/java.lang.Thread.run()`.
        let method = frame.split('(').next().unwrap_or(frame);
        let frame = frame[method.rfind('/').map_or(0, |index| index + 1)..].trim_end();
        (!JDK_PACKAGES.iter().any(|package| frame.starts_with(package))).then_some(frame)
    })
}
