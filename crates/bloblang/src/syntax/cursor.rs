//! A position in source text, and the smallest pieces of the grammar.

use std::ops::Range;

use super::Parsed;
use crate::CompileError;

pub(super) struct Cursor<'s> {
    pub(super) source: &'s str,
    pub(super) at: usize,
}

impl<'s> Cursor<'s> {
    pub(super) fn new(source: &'s str) -> Self {
        Self { source, at: 0 }
    }

    pub(super) fn rest(&self) -> &'s str {
        &self.source[self.at..]
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.at == self.source.len()
    }

    pub(super) fn sees(&self, text: &str) -> bool {
        self.rest().starts_with(text)
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        let found = self.sees(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    pub(super) fn eat_while(&mut self, accept: impl Fn(char) -> bool) -> &'s str {
        let rest = self.rest();
        let length = rest.find(|character| !accept(character)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// Keeps what `eat` takes only if it gives true.
    pub(super) fn attempt(&mut self, eat: impl FnOnce(&mut Self) -> bool) -> bool {
        let start = self.at;
        let found = eat(self);
        self.at = if found { self.at } else { start };
        found
    }

    /// Takes letters, digits and underscores. There may be none.
    pub(super) fn word(&mut self) -> &'s str {
        self.eat_while(|character| character.is_ascii_alphanumeric() || character == '_')
    }

    /// Takes `keyword` if spaces follow, and them too.
    pub(super) fn keyword(&mut self, keyword: &str) -> bool {
        self.attempt(|cursor| cursor.eat(keyword) && cursor.spaces())
    }

    /// Skips spaces and tabs, and says whether there were any.
    pub(super) fn spaces(&mut self) -> bool {
        !self.eat_while(|character| matches!(character, ' ' | '\t')).is_empty()
    }

    /// Takes a line break or a comment.
    pub(super) fn line_end(&mut self) -> bool {
        let is_comment = self.sees("#");
        if is_comment {
            self.eat_while(|character| character != '\n');
        }
        self.eat("\n") || self.eat("\r\n") || is_comment
    }

    /// Skips spaces, line breaks and comments.
    pub(super) fn blanks(&mut self) {
        while self.spaces() || self.line_end() {}
    }

    /// Takes `text` and the blanks before it, or neither.
    pub(super) fn eat_after_blanks(&mut self, text: &str) -> bool {
        self.attempt(|cursor| {
            cursor.blanks();
            cursor.eat(text)
        })
    }

    /// Takes `text` and the spaces before it, or neither.
    pub(super) fn eat_after_spaces(&mut self, text: &str) -> bool {
        self.attempt(|cursor| {
            cursor.spaces();
            cursor.eat(text)
        })
    }

    /// Takes `text` after any blanks.
    pub(super) fn require(&mut self, text: &str) -> Parsed<()> {
        self.blanks();
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// The next character.
    pub(super) fn next_span(&self) -> Range<usize> {
        self.at..self.at + self.rest().chars().next().map_or(0, char::len_utf8)
    }

    pub(super) fn expected(&self, what: &str) -> CompileError {
        let next = self.rest().chars().next();
        let found = match next {
            None => "the end of the mapping".to_owned(),
            Some('\n') => "the end of the line".to_owned(),
            Some('\r') if self.sees("\r\n") => "the end of the line".to_owned(),
            Some(' ' | '\t') => "a space".to_owned(),
            Some(character) if character.is_ascii_graphic() => format!("`{character}`"),
            Some(character) => format!("`{}` (U+{:04X})", character.escape_debug(), u32::from(character)),
        };
        let error = CompileError::new(self.next_span(), format!("expected {what}, found {found}"));
        let follows_text = self.source[..self.at].ends_with(|last: char| !last.is_whitespace());
        match next {
            Some('\'' | '“' | '”' | '‘' | '’') => error.help("strings take plain double quotes"),
            Some('[') if follows_text => error.help("read an element with `.0` or `.index(0)`"),
            Some('-') if follows_text => error.help("put quotes around a key with a dash: `root.\"my-key\"`"),
            Some('.') => error.help("a line may break after a dot, but not before one"),
            Some('+' | '*' | '/' | '|' | '&') => error.help("a line may break after an operator, but not before one"),
            Some('=') if !self.sees("=>") => error.help("compare with `==`"),
            Some(';') => error.help("put each statement on a line of its own"),
            _ => error,
        }
    }
}
