//! Splits the file into statements of tokens.

use catchment_config::Diagnostic;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Word};

use super::body;
use super::dialect::Catchment;
use crate::file::{ByteRange, File};

/// A token's span holds its bytes as columns of one line, so that the parser's own positions lead back to the file.
pub(super) fn to_span(at: &ByteRange) -> Span {
    let location = |byte: usize| Location::new(1, byte as u64 + 1);
    Span::new(location(at.start), location(at.end))
}

fn token(token: Token, at: ByteRange) -> TokenWithSpan {
    TokenWithSpan::new(token, to_span(&at))
}

pub(crate) fn to_byte_range(span: Span) -> ByteRange {
    (span.start.column as usize).saturating_sub(1)..(span.end.column as usize).saturating_sub(1)
}

/// Leaves out white space, comments and semicolons. A function's body is one `{` token that spans all of it.
pub(super) fn statements(file: &File<'_>) -> Result<Vec<Vec<TokenWithSpan>>, Diagnostic> {
    let (mut tokens, mut at) = (Vec::new(), 0);
    while let Some(brace) = up_to_brace(file, at, &mut tokens)? {
        // Stopping at the previous brace keeps a statement with many of them linear.
        let statement =
            tokens.rsplit(|it| matches!(it.token, Token::SemiColon | Token::LBrace)).next().unwrap_or_default();
        let is_bloblang = statement.array_windows().any(|[bracket, word]| {
            bracket.token == Token::LBracket && file.text[to_byte_range(word.span)].to_lowercase().contains("bloblang")
        });
        let is_function = statement.iter().any(|it| file.text[to_byte_range(it.span)].eq_ignore_ascii_case("FUNCTION"));
        let length = if is_bloblang { body::bloblang } else { body::javascript }(&file.text[brace..]);
        at = brace + length.ok_or_else(|| file.error(&(brace..brace + 1), "this brace is never closed"))?;
        tokens.push(token(Token::LBrace, brace..at));
        tokens.extend(is_function.then(|| token(Token::SemiColon, at..at)));
    }
    let statements = tokens.split(|token| token.token == Token::SemiColon);
    Ok(statements.filter(|statement| !statement.is_empty()).map(<[_]>::to_vec).collect())
}

/// Adds the tokens from `start` to the next brace, and gives where that is.
fn up_to_brace(file: &File<'_>, start: usize, tokens: &mut Vec<TokenWithSpan>) -> Result<Option<usize>, Diagnostic> {
    // The tokenizer cannot be stopped at the brace, so it is given more and more, which keeps the whole linear.
    let mut length = 256;
    let (text, found, result) = loop {
        let text = &file.text[start..file.text.ceil_char_boundary(start + length)];
        let mut found = Vec::new();
        let result = Tokenizer::new(&Catchment::default(), text).tokenize_with_location_into_buf(&mut found);
        if start + text.len() == file.text.len() || found.iter().any(|token| token.token == Token::LBrace) {
            break (text, found, result);
        }
        length *= 4;
    };
    let (mut characters, mut here, mut at) = (text.chars(), Location::new(1, 1), start);
    for found in found {
        let token_start = at;
        while here < found.span.end
            && let Some(character) = characters.next()
        {
            here = if character == '\n' {
                Location::new(here.line + 1, 1)
            } else {
                Location::new(here.line, here.column + 1)
            };
            at += character.len_utf8();
        }
        match found.token {
            Token::Whitespace(_) => {}
            Token::LBrace => return Ok(Some(token_start)),
            Token::Char(character) => return Err(stray(file, character, &(token_start..at))),
            // ksqlDB's `address->city`.
            Token::Arrow => tokens.push(token(Token::Period, token_start..at)),
            // The end of `ARRAY<ARRAY<int>>`.
            Token::ShiftRight => tokens.extend([token(Token::Gt, token_start..at - 1), token(Token::Gt, at - 1..at)]),
            // Otherwise the expression parser would read a subquery, with none of our limits.
            Token::Word(word) if word.keyword == Keyword::SELECT => {
                tokens.push(token(Token::Word(Word { keyword: Keyword::NoKeyword, ..word }), token_start..at));
            }
            other => tokens.push(token(other, token_start..at)),
        }
    }
    result.map(|()| None).map_err(|_| {
        let message = match &file.text[at..] {
            rest if rest.starts_with("/*") => "this comment is never closed",
            rest if rest.starts_with(['\'', '"', '`']) => "this quote is never closed",
            _ => "this is not valid SQL",
        };
        file.error(&(at..at + 1), message)
    })
}

fn stray(file: &File<'_>, character: char, at: &ByteRange) -> Diagnostic {
    let error = file.error(at, format!("the character U+{:04X} has no meaning here", u32::from(character)));
    match character {
        '‘' | '’' | '“' | '”' => error.help("write straight quotes: 'text' for text, and \"name\" for a name"),
        '\0' => error.help("save the file as UTF-8"),
        _ => error.help("remove it, or put the name that holds it in double quotes"),
    }
}
