//! Parses a module's directives, variables and function headers.

use super::ast::{Function, Initial, Literal, Source, Storage, Variable};
use super::body;
use super::cursor::Cursor;
use super::lexer::Token;
use crate::Error;
use crate::types::{Class, Type};

const MAX_FUNCTIONS: usize = 1 << 14;
const MAX_VARIABLES: usize = 1 << 16;
/// The size of any one variable, and of all the module's together.
const MAX_VARIABLE_BYTES: u64 = 1 << 30;
const MAX_PATH_BYTES: usize = 4096;
const MAX_ALIGNMENT: u32 = 1 << 16;
const OPAQUE_TYPES: [&str; 3] = ["texref", "surfref", "samplerref"];

pub(crate) fn parse(text: &str, max_bytes: usize) -> Result<Source<'_>, Error> {
    let cursor = &mut Cursor::new(text, max_bytes)?;
    if cursor.peek() != Some(Token::Dotted("version")) {
        return Err(cursor.expected("`.version`, with which PTX starts"));
    }
    let mut source = Source::default();
    while cursor.peek().is_some() {
        directive(cursor, &mut source)?;
        if source.functions.len() > MAX_FUNCTIONS {
            return Err(cursor.error(format!("more than {MAX_FUNCTIONS} functions")));
        }
        if source.variables.len() > MAX_VARIABLES {
            return Err(cursor.error(format!("more than {MAX_VARIABLES} variables")));
        }
    }
    let mut bytes = 0;
    for variable in &source.variables {
        bytes += u64::from(variable.size);
        if bytes > MAX_VARIABLE_BYTES {
            let message = format!("more than {MAX_VARIABLE_BYTES} bytes of variables");
            return Err(Error::ptx(variable.line, message));
        }
    }
    Ok(source)
}

fn directive<'a>(cursor: &mut Cursor<'a>, source: &mut Source<'a>) -> Result<(), Error> {
    match cursor.eat_dotted().ok_or_else(|| cursor.expected("a directive"))? {
        "version" => _ = cursor.literal()?,
        "target" => {
            cursor.name()?;
            while cursor.eat_punct(b',') {
                cursor.name()?;
            }
        }
        "address_size" => {
            if cursor.integer()? != 64 {
                return Err(cursor.error("only 64-bit addresses are supported"));
            }
        }
        "file" => {
            let number = cursor.small_integer()?;
            let name =
                cursor.take(|token| if let Token::Text(name) = token { Some(name) } else { None });
            let name = name.ok_or_else(|| cursor.expected("a file name"))?;
            if name.len() > MAX_PATH_BYTES {
                return Err(cursor.error(format!("a path has at most {MAX_PATH_BYTES} bytes")));
            }
            source.lines.add_file(number, name);
            while cursor.eat_punct(b',') {
                cursor.integer()?;
            }
        }
        "section" => cursor.skip_past(b'}')?,
        "pragma" => cursor.skip_past(b';')?,
        "visible" | "extern" | "weak" | "common" => {}
        kind @ ("entry" | "func") => {
            let (start, bookmark) = (cursor.position(), cursor.bookmark());
            let mut function =
                Function { line: cursor.line(), is_entry: kind == "entry", ..Function::default() };
            let has_body =
                header(cursor, &mut function).and_then(|()| match cursor.eat_punct(b';') {
                    true => Ok(false),
                    false => body::parse(cursor, &mut function, &mut source.lines).map(|()| true),
                });
            let has_body = has_body.or_else(|error| {
                function.error = Some(error.clone());
                cursor.skip_function(bookmark).ok_or(error)
            })?;
            function.bytes = cursor.position() - start;
            source.functions.extend(has_body.then_some(function));
        }
        // Only instructions that are not supported can use these.
        "global" if OPAQUE_TYPES.iter().any(|name| cursor.eat(Token::Dotted(name))) => {
            cursor.skip_past(b';')?
        }
        "alias" => cursor.skip_past(b';')?,
        other => match storage(other) {
            Some(storage @ (Storage::Global | Storage::Const | Storage::Shared)) => {
                source.variables.extend(variables(cursor, storage)?);
            }
            _ => return Err(cursor.error(format!("the directive `.{other}` is not supported"))),
        },
    }
    Ok(())
}

pub(super) fn storage(name: &str) -> Option<Storage> {
    Some(match name {
        "global" => Storage::Global,
        "const" => Storage::Const,
        "shared" => Storage::Shared,
        "local" => Storage::Local,
        "param" => Storage::Param,
        _ => return None,
    })
}

fn header<'a>(cursor: &mut Cursor<'a>, function: &mut Function<'a>) -> Result<(), Error> {
    if !function.is_entry {
        function.variables = params(cursor)?;
        function.result_count = function.variables.len();
    }
    function.name = cursor.name()?;
    function.variables.extend(params(cursor)?);
    function.param_count = function.variables.len() - function.result_count;
    while let Some(attribute) = cursor.eat_dotted() {
        match attribute {
            "reqntid" => function.required_block = Some(shape(cursor)?),
            "maxntid" => function.max_block = Some(shape(cursor)?),
            "reqnctapercluster" => function.cluster = Some(shape(cursor)?),
            "maxnreg" => function.max_registers = Some(cursor.small_integer()?),
            "minnctapersm" => function.min_blocks = cursor.small_integer()?,
            "maxnctapersm" | "maxclusterrank" => _ = cursor.integer()?,
            "explicitcluster" | "noreturn" => {}
            "pragma" => cursor.skip_past(b';')?,
            _ => return Err(cursor.error(format!("the attribute `.{attribute}` is not supported"))),
        }
    }
    Ok(())
}

fn shape(cursor: &mut Cursor<'_>) -> Result<[u32; 3], Error> {
    let mut shape = [cursor.small_integer()?, 1, 1];
    for extent in &mut shape[1..] {
        if cursor.eat_punct(b',') {
            *extent = cursor.small_integer()?;
        }
    }
    Ok(shape)
}

fn params<'a>(cursor: &mut Cursor<'a>) -> Result<Vec<Variable<'a>>, Error> {
    if !cursor.eat_punct(b'(') {
        return Ok(Vec::new());
    }
    cursor.list(b')', |cursor| {
        if cursor.eat(Token::Dotted("reg")) {
            return Err(cursor.error("parameters in registers are not supported"));
        }
        if !cursor.eat(Token::Dotted("param")) {
            return Err(cursor.expected("`.param`"));
        }
        let layout = layout(cursor)?;
        variable(cursor, Storage::Param, layout)
    })
}

/// The rest of a declaration, after its state space.
pub(super) fn variables<'a>(
    cursor: &mut Cursor<'a>,
    storage: Storage,
) -> Result<Vec<Variable<'a>>, Error> {
    let layout = layout(cursor)?;
    cursor.list(b';', |cursor| variable(cursor, storage, layout))
}

#[derive(Clone, Copy)]
struct Layout {
    element: Type,
    /// The size of one element, or of one vector of them.
    size: u32,
    align: u32,
}

fn layout(cursor: &mut Cursor<'_>) -> Result<Layout, Error> {
    let (mut element, mut align, mut count, mut pointer) = (None, 1, 1, false);
    while let Some(word) = cursor.eat_dotted() {
        match word {
            "align" => {
                let value = cursor.small_integer()?;
                if !value.is_power_of_two() || value > MAX_ALIGNMENT {
                    return Err(cursor.error(format!("{value} is not a possible alignment")));
                }
                // After `.ptr`, the alignment is that of the memory pointed to.
                align = if pointer { align } else { value };
            }
            "attribute" => cursor.skip_past(b')')?,
            "ptr" => pointer = true,
            "v2" => count = 2,
            "v4" => count = 4,
            _ if pointer && storage(word).is_some() => {}
            _ => {
                let ty = Type::named(word).filter(|ty| ty.class != Class::Predicate);
                element = Some(ty.ok_or_else(|| {
                    cursor.error(format!("a variable that is `.{word}` is not supported"))
                })?);
            }
        }
    }
    let element = element.ok_or_else(|| cursor.expected("a type"))?;
    let size = element.bytes() * count;
    Ok(Layout { element, size, align: align.max(size) })
}

fn variable<'a>(
    cursor: &mut Cursor<'a>,
    storage: Storage,
    layout: Layout,
) -> Result<Variable<'a>, Error> {
    let Layout { element, align, .. } = layout;
    let (line, name) = (cursor.line(), cursor.name()?);
    let mut size = u64::from(layout.size);
    while cursor.eat_punct(b'[') {
        let open = cursor.peek() == Some(Token::Punct(b']'));
        size = size.saturating_mul(if open { 0 } else { cursor.integer()? });
        cursor.expect_punct(b']')?;
    }
    let initial = if cursor.eat_punct(b'=') { initialiser(cursor)? } else { Vec::new() };
    let given = initial.len() as u64 * u64::from(element.bytes());
    let size = if size == 0 { given } else { size };
    if size > MAX_VARIABLE_BYTES {
        return Err(Error::ptx(
            line,
            format!("`{name}` is larger than {MAX_VARIABLE_BYTES} bytes"),
        ));
    }
    if given > size || (given > 0 && !matches!(storage, Storage::Global | Storage::Const)) {
        return Err(Error::ptx(line, format!("`{name}` cannot hold this initialiser")));
    }
    Ok(Variable { name, line, storage, element, align, size: size as u32, initial })
}

/// The elements of an initialiser, with nested braces flattened.
fn initialiser<'a>(cursor: &mut Cursor<'a>) -> Result<Vec<Initial<'a>>, Error> {
    let (mut elements, mut depth) = (Vec::new(), 0usize);
    loop {
        while cursor.eat_punct(b'{') {
            depth += 1;
        }
        elements.push(initial(cursor)?);
        while depth > 0 && cursor.eat_punct(b'}') {
            depth -= 1;
        }
        if depth == 0 {
            return Ok(elements);
        }
        cursor.expect_punct(b',')?;
    }
}

fn initial<'a>(cursor: &mut Cursor<'a>) -> Result<Initial<'a>, Error> {
    if matches!(cursor.peek(), Some(Token::Name(_))) {
        return address(cursor, 0);
    }
    match cursor.literal()? {
        // `0xFF00(symbol)` is one byte of an address.
        Literal::Integer(mask) if mask != 0 && cursor.eat_punct(b'(') => {
            let byte = address(cursor, mask.trailing_zeros())?;
            cursor.expect_punct(b')').map(|()| byte)
        }
        literal => Ok(Initial::Literal(literal)),
    }
}

fn address<'a>(cursor: &mut Cursor<'a>, shift: u32) -> Result<Initial<'a>, Error> {
    let mut symbol = cursor.name()?;
    if symbol == "generic" && cursor.eat_punct(b'(') {
        symbol = cursor.name()?;
        cursor.expect_punct(b')')?;
    }
    Ok(Initial::Address { symbol, offset: cursor.offset()?, shift })
}
