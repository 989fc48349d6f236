//! The `.file` and `.loc` directives: from an instruction to the source lines behind it.

use rustc_hash::FxHashMap;

use crate::{Site, SourceLine};

/// How many levels of inlining a site keeps, from the innermost, besides the outermost.
const MAX_INLINED: usize = 64;

/// A file number, a line and a column.
pub(super) type Point = [u32; 3];

/// Where an instruction stands in the PTX, and the `.loc` in force there.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub line: u32,
    pub location: Option<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct LineTable {
    files: FxHashMap<u32, String>,
    /// Each location, with the earlier one that it is inlined at.
    locations: Vec<(Point, Option<u32>)>,
    /// `inlined_at` names a point, and means the latest `.loc` of that point.
    latest: FxHashMap<Point, u32>,
}

impl LineTable {
    pub(super) fn add_file(&mut self, number: u32, name: &str) {
        self.files.insert(number, unescape(name));
    }

    pub(super) fn add_location(&mut self, point: Point, inlined_at: Option<Point>) -> u32 {
        let caller = inlined_at.map(|at| match self.latest.get(&at) {
            Some(&known) => known,
            None => self.add_location(at, None),
        });
        let index = self.locations.len() as u32;
        self.locations.push((point, caller));
        self.latest.insert(point, index);
        index
    }

    pub fn site(&self, position: Position) -> Site {
        let mut points =
            std::iter::successors(position.location, |&at| self.locations[at as usize].1)
                .map(|at| self.locations[at as usize].0)
                .filter(|&[_, line, _]| line != 0);
        let mut kept: Vec<_> = points.by_ref().take(MAX_INLINED).collect();
        kept.extend(points.last());
        let source = kept.into_iter().filter_map(|[file, line, _]| {
            Some(SourceLine { file: self.files.get(&file)?.clone(), line })
        });
        Site { ptx_line: position.line, source: source.collect() }
    }
}

/// Compilers write a path's backslashes doubled, and its bytes beyond ASCII in octal.
fn unescape(name: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = name.as_bytes();
    loop {
        let (byte, after) = match rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | (c & 7), after)
            }
            [b'\\', b'\\', after @ ..] => (b'\\', after),
            [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}
