//! Parses a function's body: scopes, registers, labels and instructions.

use super::ast::{Function, Name, Operand, Statement};
use super::cursor::Cursor;
use super::declarations::{storage, variables};
use super::lexer::Token;
use super::lines::{LineTable, Point, Position};
use crate::Error;
use crate::types::Type;

const MAX_NESTING: usize = 256;

struct Body<'a, 'p> {
    cursor: &'p mut Cursor<'a>,
    function: &'p mut Function<'a>,
    lines: &'p mut LineTable,
    scope: usize,
    location: Option<u32>,
    /// What a pragma has said of the next instruction.
    used_bytes: Option<u32>,
}

pub(super) fn parse<'a>(
    cursor: &mut Cursor<'a>,
    function: &mut Function<'a>,
    lines: &mut LineTable,
) -> Result<(), Error> {
    cursor.expect_punct(b'{')?;
    function.parents.push(None);
    let mut body = Body { cursor, function, lines, scope: 0, location: None, used_bytes: None };
    for index in 0..body.function.variables.len() {
        body.declare(body.function.variables[index].name, Name::Variable(index))?;
    }
    let mut depth = 0;
    loop {
        if body.cursor.eat_punct(b'{') {
            depth += 1;
            if depth > MAX_NESTING {
                return Err(body.cursor.error(format!("scopes nest more than {MAX_NESTING} deep")));
            }
            body.function.parents.push(Some(body.scope));
            body.scope = body.function.parents.len() - 1;
        } else if body.cursor.eat_punct(b'}') {
            let Some(parent) = body.function.parents[body.scope] else { return Ok(()) };
            body.scope = parent;
            depth -= 1;
        } else if let Some(directive) = body.cursor.eat_dotted() {
            body.directive(directive)?;
        } else if !body.cursor.eat_punct(b';') {
            body.label_or_instruction()?;
        }
    }
}

impl<'a> Body<'a, '_> {
    fn declare(&mut self, name: &'a str, meaning: Name<'a>) -> Result<(), Error> {
        match self.function.names.insert((self.scope, name), meaning) {
            None => Ok(()),
            Some(_) => Err(self.cursor.error(format!("`{name}` is declared twice"))),
        }
    }

    fn directive(&mut self, directive: &str) -> Result<(), Error> {
        match directive {
            "reg" => self.registers(),
            "loc" => self.location(),
            "pragma" => self.pragma(),
            _ => {
                let unknown =
                    || self.cursor.error(format!("the directive `.{directive}` is not supported"));
                let storage = storage(directive).ok_or_else(unknown)?;
                for variable in variables(self.cursor, storage)? {
                    self.declare(variable.name, Name::Variable(self.function.variables.len()))?;
                    self.function.variables.push(variable);
                }
                Ok(())
            }
        }
    }

    fn pragma(&mut self) -> Result<(), Error> {
        if let Some(Token::Text(text)) = self.cursor.peek()
            && let Some(mask) = text.strip_prefix("used_bytes_mask ")
        {
            let hex = |digits| u32::from_str_radix(digits, 16);
            self.used_bytes = mask.strip_prefix("0x").map_or_else(|| mask.parse(), hex).ok();
        }
        self.cursor.skip_past(b';')
    }

    fn registers(&mut self) -> Result<(), Error> {
        let name = self.cursor.eat_dotted().ok_or_else(|| self.cursor.expected("a type"))?;
        let unknown = || self.cursor.error(format!("`.{name}` registers are not supported"));
        let ty = Type::named(name).ok_or_else(unknown)?;
        loop {
            let name = self.cursor.name()?;
            if self.cursor.eat_punct(b'<') {
                let count = self.cursor.integer()?;
                self.cursor.expect_punct(b'>')?;
                self.function.register_ranges.insert((self.scope, name), (ty, count));
            } else {
                self.declare(name, Name::Register(ty))?;
            }
            if !self.cursor.eat_punct(b',') {
                return self.cursor.expect_punct(b';');
            }
        }
    }

    fn location(&mut self) -> Result<(), Error> {
        let point = self.point()?;
        let mut inlined_at = None;
        while self.cursor.eat_punct(b',') {
            if self.cursor.name()? == "inlined_at" {
                inlined_at = Some(self.point()?);
            } else {
                self.cursor.skip();
                self.cursor.offset()?;
            }
        }
        // Line 0 marks code that the compiler merged; the line before it is the best guess.
        if point[1] != 0 || inlined_at.is_some() {
            self.location = Some(self.lines.add_location(point, inlined_at));
        }
        Ok(())
    }

    fn point(&mut self) -> Result<Point, Error> {
        let cursor = &mut *self.cursor;
        Ok([cursor.small_integer()?, cursor.small_integer()?, cursor.small_integer()?])
    }

    fn label_or_instruction(&mut self) -> Result<(), Error> {
        let cursor = &mut *self.cursor;
        let position = Position { line: cursor.line(), location: self.location };
        let mut guard = None;
        if cursor.eat_punct(b'@') {
            let negated = cursor.eat_punct(b'!');
            guard = Some((cursor.name()?, negated));
        }
        let opcode = cursor.eat_name().ok_or_else(|| cursor.expected("an instruction"))?;
        if guard.is_none() && cursor.eat_punct(b':') {
            return self.label(opcode);
        }
        let modifiers = std::iter::from_fn(|| cursor.eat_dotted()).collect();
        let operands = cursor.list(b';', operand).map_err(|error| match error {
            Error::Ptx { line, message } => {
                Error::ptx(line, format!("`{opcode}`: these operands are not supported: {message}"))
            }
            other => other,
        })?;
        let scope = self.scope;
        self.function.statements.push(Statement {
            position,
            scope,
            guard,
            opcode,
            modifiers,
            operands,
            used_bytes: self.used_bytes.take(),
        });
        Ok(())
    }

    fn label(&mut self, name: &'a str) -> Result<(), Error> {
        if self.cursor.eat(Token::Dotted("callprototype"))
            || self.cursor.eat(Token::Dotted("calltargets"))
        {
            return self.cursor.skip_past(b';');
        }
        let meaning = if self.cursor.eat(Token::Dotted("branchtargets")) {
            Name::Targets(self.cursor.list(b';', Cursor::name)?)
        } else {
            Name::Label(self.function.statements.len())
        };
        self.declare(name, meaning)
    }
}

fn operand<'a>(cursor: &mut Cursor<'a>) -> Result<Operand<'a>, Error> {
    if cursor.eat_punct(b'{') {
        return cursor.list(b'}', scalar).map(Operand::Vector);
    }
    if cursor.eat_punct(b'(') {
        return cursor.list(b')', scalar).map(Operand::List);
    }
    if cursor.eat_punct(b'[') {
        let base = cursor.eat_name();
        let start = if base.is_some() { 0 } else { cursor.integer()? };
        let offset = start.wrapping_add(cursor.offset()?);
        let mut parts = vec![Operand::Address(base, offset)];
        while cursor.eat_punct(b',') {
            let is_vector = cursor.eat_punct(b'{');
            parts.push(if is_vector {
                Operand::Vector(cursor.list(b'}', scalar)?)
            } else {
                scalar(cursor)?
            });
        }
        cursor.expect_punct(b']')?;
        return Ok(if parts.len() == 1 { parts.remove(0) } else { Operand::Indexed(parts) });
    }
    let first = scalar(cursor)?;
    if cursor.eat_punct(b'|') {
        return Ok(Operand::Pair(Box::new([first, scalar(cursor)?])));
    }
    Ok(first)
}

fn scalar<'a>(cursor: &mut Cursor<'a>) -> Result<Operand<'a>, Error> {
    if cursor.eat_punct(b'!') {
        return cursor.name().map(Operand::Not);
    }
    let Some(name) = cursor.eat_name() else { return cursor.literal().map(Operand::Literal) };
    Ok(match cursor.eat_dotted() {
        Some(component) => Operand::Component(name, component),
        None => Operand::Name(name, cursor.offset()?),
    })
}
