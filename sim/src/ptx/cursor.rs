//! Reads tokens one at a time, with errors that say what was expected.

use super::ast::Literal;
use super::lexer::{self, Spanned, Token};
use crate::Error;

pub(super) struct Cursor<'a> {
    tokens: Vec<Spanned<'a>>,
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, max_bytes: usize) -> Result<Self, Error> {
        Ok(Self { tokens: lexer::tokens(text, max_bytes)?, at: 0 })
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.tokens.get(self.at).map(|next| next.token)
    }

    pub fn skip(&mut self) {
        self.at += 1;
    }

    /// The line of the next token, or of the last one at the end of the text.
    pub fn line(&self) -> u32 {
        self.tokens.get(self.at).or(self.tokens.last()).map_or(1, |next| next.line)
    }

    /// The offset of that token, in bytes from the start of the text.
    pub fn position(&self) -> usize {
        self.tokens.get(self.at).or(self.tokens.last()).map_or(0, |next| next.offset as usize)
    }

    /// An error about the token that has just been read.
    pub fn error(&self, message: impl Into<String>) -> Error {
        let previous = self.at.checked_sub(1).and_then(|at| self.tokens.get(at));
        Error::ptx(previous.map_or(self.line(), |previous| previous.line), message)
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.peek() {
            None => "the end of the text".to_owned(),
            Some(Token::Name(name)) => format!("`{name}`"),
            Some(Token::Dotted(name)) => format!("`.{name}`"),
            Some(Token::Punct(punct)) => format!("`{}`", punct as char),
            Some(Token::Text(_)) => "a string".to_owned(),
            Some(_) => "a number".to_owned(),
        };
        Error::ptx(self.line(), format!("expected {what}, found {found}"))
    }

    /// Takes the next token if `pick` accepts it.
    pub fn take<T>(&mut self, pick: impl FnOnce(Token<'a>) -> Option<T>) -> Option<T> {
        let picked = self.peek().and_then(pick)?;
        self.skip();
        Some(picked)
    }

    pub fn eat(&mut self, token: Token<'_>) -> bool {
        self.take(|next| (next == token).then_some(())).is_some()
    }

    pub fn eat_punct(&mut self, punct: u8) -> bool {
        self.eat(Token::Punct(punct))
    }

    /// Takes this punctuation, which must come next.
    pub fn expect_punct(&mut self, punct: u8) -> Result<(), Error> {
        if self.eat_punct(punct) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{}`", punct as char)))
        }
    }

    pub fn eat_name(&mut self) -> Option<&'a str> {
        self.take(|token| if let Token::Name(name) = token { Some(name) } else { None })
    }

    pub fn name(&mut self) -> Result<&'a str, Error> {
        self.eat_name().ok_or_else(|| self.expected("a name"))
    }

    pub fn eat_dotted(&mut self) -> Option<&'a str> {
        self.take(|token| if let Token::Dotted(name) = token { Some(name) } else { None })
    }

    pub fn integer(&mut self) -> Result<u64, Error> {
        self.take(|token| if let Token::Integer(value) = token { Some(value) } else { None })
            .ok_or_else(|| self.expected("an integer"))
    }

    pub fn small_integer(&mut self) -> Result<u32, Error> {
        u32::try_from(self.integer()?).map_err(|_| self.error("this number is too large"))
    }

    pub fn literal(&mut self) -> Result<Literal, Error> {
        let negative = self.eat_punct(b'-');
        let literal = self.take(|token| match token {
            Token::Integer(value) if negative => Some(Literal::Integer(value.wrapping_neg())),
            Token::Integer(value) => Some(Literal::Integer(value)),
            Token::Single(bits) => Some(Literal::Single(bits ^ (u32::from(negative) << 31))),
            Token::Double(value) => Some(Literal::Double(if negative { -value } else { value })),
            _ => None,
        });
        literal.ok_or_else(|| self.expected("an operand"))
    }

    /// The sum of any terms such as `+ 4`, `+ -4` or `- 4` that follow.
    pub fn offset(&mut self) -> Result<u64, Error> {
        let mut sum = 0u64;
        while self.eat_punct(b'+') || self.peek() == Some(Token::Punct(b'-')) {
            let negative = self.eat_punct(b'-');
            let term = self.integer()?;
            sum = sum.wrapping_add(if negative { term.wrapping_neg() } else { term });
        }
        Ok(sum)
    }

    /// Items separated by commas, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        if self.eat_punct(close) {
            return Ok(items);
        }
        loop {
            items.push(item(self)?);
            if !self.eat_punct(b',') {
                return self.expect_punct(close).map(|()| items);
            }
        }
    }

    /// A place to come back to.
    pub fn bookmark(&self) -> usize {
        self.at
    }

    /// Moves past the function whose header starts at a bookmark. Says whether it has a body, or
    /// gives `None` if the text ends first.
    pub fn skip_function(&mut self, bookmark: usize) -> Option<bool> {
        self.at = bookmark;
        let mut depth = 0usize;
        loop {
            match self.take(Some)? {
                Token::Punct(b';') if depth == 0 => return Some(false),
                Token::Punct(b'}') if depth <= 1 => return Some(true),
                Token::Punct(b'}') => depth -= 1,
                Token::Punct(b'{') => depth += 1,
                _ => {}
            }
        }
    }

    pub fn skip_past(&mut self, punct: u8) -> Result<(), Error> {
        while self.peek().is_some_and(|token| token != Token::Punct(punct)) {
            self.skip();
        }
        self.expect_punct(punct)
    }
}
