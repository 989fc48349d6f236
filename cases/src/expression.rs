//! The expressions of metrics, evaluated as they are parsed.
//!
//! ```text
//! sum     = product (("+" | "-") product)*
//! product = factor (("*" | "/") factor)*
//! factor  = "-" factor | "(" sum ")" | number | 'text' | [name "."] name | name "(" sum,* ")"
//! ```

use kdsl::DType;

use crate::Error;

/// The deepest nesting of parentheses, calls and signs.
const MAX_DEPTH: usize = 64;

/// What a part of an expression stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    Number(f64),
    Text(&'a str),
    Shape(&'a [usize]),
}

/// Looks up `args.X` or `shapes.X`, given the two names.
pub(crate) type Scope<'a> = &'a dyn Fn(&str, &str) -> Result<Value<'a>, Error>;

/// The value of an expression whose names are these numbers, as in `m * n / 4`.
/// One that is negative or not finite is an error.
pub fn arithmetic(text: &str, numbers: &[(&str, f64)]) -> Result<f64, Error> {
    evaluate(text, &|group, name| {
        let found = numbers.iter().find(|number| group == "args" && number.0 == name);
        found.map(|number| Value::Number(number.1)).ok_or_else(|| {
            let names: Vec<_> = numbers.iter().map(|number| number.0).collect();
            Error::new(format!("there is no `{name}`; the names are {}", names.join(", ")))
        })
    })
}

pub(crate) fn evaluate<'a>(text: &'a str, scope: Scope<'a>) -> Result<f64, Error> {
    let mut parser = Parser { rest: text, depth: 0, scope };
    let amount = parser.sum()?.number()?;
    if !parser.rest.trim().is_empty() {
        return Err(parser.expected("an operator"));
    }
    if !(0.0..f64::INFINITY).contains(&amount) {
        return Err(Error::new(format!(
            "it comes to {amount}, but should be finite and not negative"
        )));
    }
    Ok(amount)
}

impl Value<'_> {
    fn number(self) -> Result<f64, Error> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Text(text) => Err(Error::new(format!("`{text}` is not a number"))),
            Self::Shape(shape) => {
                Err(Error::new(format!("the shape {shape:?} is not a number; use numel or dim")))
            }
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    scope: Scope<'a>,
}

impl<'a> Parser<'a> {
    fn sum(&mut self) -> Result<Value<'a>, Error> {
        let mut value = self.product()?;
        while let Some(sign) = self.eat(['+', '-']) {
            let (a, b) = (value.number()?, self.product()?.number()?);
            value = Value::Number(if sign == '+' { a + b } else { a - b });
        }
        Ok(value)
    }

    fn product(&mut self) -> Result<Value<'a>, Error> {
        let mut value = self.factor()?;
        while let Some(sign) = self.eat(['*', '/']) {
            let (a, b) = (value.number()?, self.factor()?.number()?);
            value = Value::Number(if sign == '*' { a * b } else { a / b });
        }
        Ok(value)
    }

    fn factor(&mut self) -> Result<Value<'a>, Error> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Error::new(format!("it nests past the limit of {MAX_DEPTH} levels")));
        }
        let value = match self.eat(['-', '(', '\'', '"']) {
            Some('-') => Value::Number(-self.factor()?.number()?),
            Some('(') => self.sum().and_then(|value| self.close(')', value))?,
            Some(quote) => {
                let text = self.take(|c| c != quote);
                self.close(quote, Value::Text(text))?
            }
            None if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
                self.literal()?
            }
            None => self.named()?,
        };
        self.depth -= 1;
        Ok(value)
    }

    fn literal(&mut self) -> Result<Value<'a>, Error> {
        let mut previous = ' ';
        let text = self.take(|c| {
            let signs_exponent = matches!((previous, c), ('e' | 'E', '+' | '-'));
            previous = c;
            c.is_ascii_alphanumeric() || c == '.' || signs_exponent
        });
        text.parse().map(Value::Number).map_err(|_| Error::new(format!("`{text}` is not a number")))
    }

    fn named(&mut self) -> Result<Value<'a>, Error> {
        let name = self.name()?;
        match self.eat(['.', '(']) {
            Some('.') => (self.scope)(name, self.name()?),
            Some(_) => {
                let mut arguments = vec![self.sum()?];
                while self.eat([',']).is_some() {
                    arguments.push(self.sum()?);
                }
                self.close(')', Value::Number(call(name, &arguments)?))
            }
            None => (self.scope)("args", name),
        }
    }

    fn name(&mut self) -> Result<&'a str, Error> {
        match self.take(|c| c.is_alphanumeric() || c == '_') {
            "" => Err(self.expected("a number or a name")),
            name => Ok(name),
        }
    }

    fn close(&mut self, end: char, value: Value<'a>) -> Result<Value<'a>, Error> {
        self.eat([end]).map(|_| value).ok_or_else(|| self.expected(&format!("`{end}`")))
    }

    /// Skips spaces, then consumes the next character if it is one of `choices`.
    fn eat<const N: usize>(&mut self, choices: [char; N]) -> Option<char> {
        self.rest = self.rest.trim_start();
        let next = self.rest.chars().next()?;
        self.rest = self.rest.strip_prefix(choices)?;
        Some(next)
    }

    fn take(&mut self, mut belongs: impl FnMut(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len());
        let taken;
        (taken, self.rest) = self.rest.split_at(end);
        taken
    }

    fn expected(&self, what: &str) -> Error {
        Error::new(match self.rest.trim() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} at `{rest:.20}`"),
        })
    }
}

fn call(function: &str, arguments: &[Value]) -> Result<f64, Error> {
    match (function, arguments) {
        ("numel", [Value::Shape(shape)]) => Ok(shape.iter().map(|&dim| dim as f64).product()),
        ("dim", &[Value::Shape(shape), Value::Number(axis)]) => {
            let position = if axis < 0.0 { axis + shape.len() as f64 } else { axis };
            let dim = shape.iter().enumerate().find(|&(at, _)| at as f64 == position);
            dim.map(|(_, &dim)| dim as f64)
                .ok_or_else(|| Error::new(format!("the shape {shape:?} has no dimension {axis}")))
        }
        ("dtypeBytes", [Value::Text(name)]) => DType::named(name)
            .map(|dtype| dtype.size() as f64)
            .ok_or_else(|| Error::new(format!("`{name}` is not a dtype"))),
        _ => Err(Error::new(format!(
            "`{function}` is unknown or has the wrong arguments; the functions are numel(shape), dim(shape, number) \
             and dtypeBytes(dtype)"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn value_of(text: &str) -> Result<f64, Error> {
        evaluate(text, &|group, name| match (group, name) {
            ("args", "rows") => Ok(Value::Number(6.0)),
            ("args", "dtype") => Ok(Value::Text("float16")),
            ("shapes", "xT") => Ok(Value::Shape(&[2, 3, 5])),
            _ => Err(Error::new("unknown")),
        })
    }

    #[test]
    fn expressions_have_their_usual_values() {
        for (text, want) in [
            ("2 + 3 * 4", 14.0),
            ("10 - 4 - 3", 3.0),
            ("24 / 4 / 2", 3.0),
            ("rows * args.rows", 36.0),
            (" -(1 - 2) * 1.5e+1 ", 15.0),
            ("numel(shapes.xT) * dtypeBytes(args.dtype) + args.rows", 66.0),
            ("dim(shapes.xT, 1) * dim(shapes.xT, -1) * dtypeBytes('f32')", 60.0),
        ] {
            assert_eq!(value_of(text), Ok(want), "{text}");
        }
    }

    #[test]
    fn bad_expressions_say_why() {
        for (text, cause) in [
            ("", "at the end"),
            ("(1 + 2", "expected `)`"),
            ("1 2", "an operator at `2`"),
            ("1 / 0", "inf"),
            ("columns", "unknown"),
            ("shapes.xT * 2", "numel"),
            ("dim(shapes.xT, 3)", "no dimension 3"),
            ("sqrt(4)", "the functions are"),
            (&"(".repeat(100_000), "limit of 64"),
        ] {
            let error = value_of(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text:.20}: {error}");
        }
    }

    /// A bracketed expression and its value.
    fn trees() -> impl Strategy<Value = (String, f64)> {
        let leaf = (1..100u8).prop_map(|n| (n.to_string(), f64::from(n)));
        leaf.prop_recursive(6, 40, 2, |tree| {
            (tree.clone(), 0..4usize, tree).prop_map(|((left, a), sign, (right, b))| {
                let text = format!("({left} {} {right})", ["+", "-", "*", "/"][sign]);
                (text, [a + b, a - b, a * b, a / b][sign])
            })
        })
    }

    const SOUP: &str = r"(args\.rows|args\.dtype|shapes\.xT|numel\(|dim\(|dtypeBytes\(|[-+*/(),.' ]|[0-9e]|\PC){0,12}";

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn random_trees_evaluate_as_rust_does((text, want) in trees()) {
            let want = Some(want).filter(|want| (0.0..f64::INFINITY).contains(want));
            prop_assert_eq!(value_of(&text).ok(), want);
        }

        #[test]
        fn any_text_is_an_amount_or_an_error(text in SOUP) {
            prop_assert!(value_of(&text).map_or(true, |amount| amount >= 0.0));
        }
    }
}
