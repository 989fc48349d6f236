//! Splits PTX text into tokens.

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// An opcode, a register, a label or a variable.
    Name(&'a str),
    /// A directive, a type or a modifier, without its dot.
    Dotted(&'a str),
    Integer(u64),
    /// A `0f` literal, kept as bits so that a NaN's payload survives.
    Single(u32),
    Double(f64),
    /// A string, without its quotes.
    Text(&'a str),
    Punct(u8),
}

/// A token, and where it starts.
pub(super) struct Spanned<'a> {
    pub token: Token<'a>,
    pub line: u32,
    pub offset: u32,
}

pub(super) fn tokens(text: &str, max_bytes: usize) -> Result<Vec<Spanned<'_>>, Error> {
    if text.len() > max_bytes {
        return Err(Error::ptx(
            1,
            format!("the text is past the limit of {} MiB", max_bytes >> 20),
        ));
    }
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
    let (mut found, mut line, mut offset) = (Vec::new(), 1, 0);
    while offset < text.len() {
        let rest = &text[offset..];
        let (token, len) = next(rest).map_err(|message| Error::ptx(line, message))?;
        match token {
            Some(token) => found.push(Spanned { token, line, offset: offset as u32 }),
            None => line += rest[..len].bytes().filter(|&byte| byte == b'\n').count() as u32,
        }
        offset += len;
    }
    Ok(found)
}

/// The token at the start of `text` (`None` for a space or a comment), and its length.
fn next(text: &str) -> Result<(Option<Token<'_>>, usize), String> {
    Ok(match text.as_bytes() {
        [space, ..] if space.is_ascii_whitespace() => (None, 1),
        [b'/', b'/', ..] => (None, text.find('\n').unwrap_or(text.len())),
        [b'/', b'*', ..] => (None, text[2..].find("*/").ok_or("this comment never ends")? + 4),
        [b'"', ..] => {
            let end = text[1..].find(['"', '\n']).filter(|&end| text[1 + end..].starts_with('"'));
            let end = end.ok_or("this string never ends")?;
            (Some(Token::Text(&text[1..=end])), end + 2)
        }
        [b'0'..=b'9', ..] => {
            let spelling = &text[..number_len(text.as_bytes())];
            let token = number(spelling).ok_or_else(|| format!("`{spelling}` is not a number"))?;
            (Some(token), spelling.len())
        }
        [b'.', ..] => {
            let mut len = word_end(text, 1);
            while text[len..].starts_with("::") {
                len = word_end(text, len + 2);
            }
            (Some(Token::Dotted(&text[1..len])), len)
        }
        [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | b'%', ..] => {
            let len = word_end(text, 1);
            (Some(Token::Name(&text[..len])), len)
        }
        [punct, ..] if b",;:{}[]()<>+-@!|=*/&^~?".contains(punct) => {
            (Some(Token::Punct(*punct)), 1)
        }
        _ => return Err(format!("unexpected character {:?}", text.chars().next().unwrap_or(' '))),
    })
}

fn word_end(text: &str, from: usize) -> usize {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$');
    from + text.bytes().skip(from).take_while(in_word).count()
}

fn number_len(bytes: &[u8]) -> usize {
    let decimal = !matches!(bytes, [b'0', b'x' | b'X' | b'f' | b'F' | b'd' | b'D', ..]);
    let continues = |at: usize| match bytes[at] {
        b'+' | b'-' => decimal && matches!(bytes[at - 1], b'e' | b'E'),
        byte => byte.is_ascii_alphanumeric() || byte == b'.',
    };
    (1..bytes.len()).find(|&at| !continues(at)).unwrap_or(bytes.len())
}

fn number(spelling: &str) -> Option<Token<'static>> {
    let digits = |from: usize, radix| {
        u64::from_str_radix(spelling[from..].trim_end_matches('U'), radix).ok()
    };
    Some(match spelling.as_bytes() {
        [b'0', b'x' | b'X', ..] => Token::Integer(digits(2, 16)?),
        [b'0', b'b' | b'B', ..] => Token::Integer(digits(2, 2)?),
        [b'0', b'f' | b'F', hex @ ..] if hex.len() == 8 => Token::Single(digits(2, 16)? as u32),
        [b'0', b'd' | b'D', hex @ ..] if hex.len() == 16 => {
            Token::Double(f64::from_bits(digits(2, 16)?))
        }
        _ if spelling.contains(['.', 'e', 'E']) => Token::Double(spelling.parse().ok()?),
        [b'0', ..] => Token::Integer(digits(0, 8)?),
        _ => Token::Integer(digits(0, 10)?),
    })
}
