//! Tables, built a column at a time, for a terminal or a page.

use std::fmt;

use comfy_table::{CellAlignment, ColumnConstraint, Width, presets::NOTHING};
use itertools::Itertools;

use crate::command::results::Ratio;

/// A longer cell wraps, so that one long name doesn't pad every row.
const MAX_WIDTH: u16 = 200;
/// If a row's name is longer than this, a terminal shows each name on a line above the rest of its row.
const MAX_NAME_WIDTH: usize = 100;

/// Columns of equal length.
#[derive(Default)]
pub struct Table {
    pub columns: Vec<Column>,
}

pub struct Column {
    pub heading: String,
    pub is_numeric: bool,
    pub cells: Vec<String>,
    /// What goes under the last row, such as a mean.
    pub footer: String,
}

impl Table {
    /// Adds a column of words, unless all are missing.
    pub fn text(&mut self, heading: &str, cells: impl IntoIterator<Item = Option<String>>) {
        self.add(heading, false, cells);
    }

    /// Adds a column of figures, unless all are missing.
    pub fn figures(&mut self, heading: &str, cells: impl IntoIterator<Item = Option<f64>>) {
        self.add(heading, true, cells.into_iter().map(|cell| cell.map(figure)));
    }

    /// Adds a column of whole numbers, unless all are missing.
    pub fn counts(&mut self, heading: &str, cells: impl IntoIterator<Item = Option<u64>>) {
        self.add(heading, true, cells.into_iter().map(|cell| cell.map(|n| n.to_string())));
    }

    /// Adds a column of ratios with their geometric mean, unless all are missing.
    pub fn ratios(&mut self, heading: &str, cells: impl IntoIterator<Item = Option<Ratio>>) {
        let cells = cells.into_iter().collect_vec();
        self.add(heading, true, cells.iter().map(|cell| cell.map(|ratio| ratio.to_string())));
        let mean = Ratio::mean(cells.iter().flatten().copied());
        let mean = mean.filter(|_| cells.iter().flatten().count() > 1);
        if let ([first, .., last], Some(mean)) = (&mut self.columns[..], mean) {
            first.footer = "geometric mean".into();
            last.footer = mean.to_string();
        }
    }

    fn add(
        &mut self,
        heading: &str,
        is_numeric: bool,
        cells: impl IntoIterator<Item = Option<String>>,
    ) {
        let cells =
            cells.into_iter().map(|cell| printable(&cell.unwrap_or_default())).collect_vec();
        if cells.iter().any(|cell| !cell.is_empty()) {
            let heading = printable(heading);
            self.columns.push(Column { heading, is_numeric, cells, footer: String::new() });
        }
    }

    /// The headings, the cells of each row, and the footers if there are any.
    pub fn rows(&self) -> Vec<Vec<&str>> {
        let count = self.columns.first().map_or(0, |column| column.cells.len());
        let mut rows = vec![self.columns.iter().map(|column| &*column.heading).collect_vec()];
        rows.extend((0..count).map(|row| self.columns.iter().map(|c| &*c.cells[row]).collect()));
        if self.has_footer() {
            rows.push(self.columns.iter().map(|column| &*column.footer).collect());
        }
        rows
    }

    pub fn has_footer(&self) -> bool {
        self.columns.iter().any(|column| !column.footer.is_empty())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.columns.first().map_or(&[][..], |column| &column.cells);
        let has_long_names = names.iter().any(|name| name.chars().count() > MAX_NAME_WIDTH);
        let mut rows = self.rows();
        if has_long_names {
            rows[1..=names.len()].iter_mut().for_each(|row| row[0] = "");
        }
        let mut table = comfy_table::Table::new();
        table.load_preset(NOTHING).add_rows(rows);
        for (column, own) in table.column_iter_mut().zip(&self.columns) {
            column.set_padding((0, 2));
            // Names go between the lines, so each row must then be one line.
            if !has_long_names {
                column.set_constraint(ColumnConstraint::UpperBoundary(Width::Fixed(MAX_WIDTH)));
            }
            column.set_cell_alignment(if own.is_numeric {
                CellAlignment::Right
            } else {
                CellAlignment::Left
            });
        }
        // The first line has the headings.
        let mut names = std::iter::once("").chain(names.iter().map(String::as_str));
        for line in table.trim_fmt().split('\n') {
            if let Some(name) = names.next().filter(|name| has_long_names && !name.is_empty()) {
                writeln!(f, "{name}")?;
            }
            writeln!(f, "{line}")?;
        }
        Ok(())
    }
}

/// A number with at least three significant digits.
pub fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        100.0..1e9 => format!("{value:.0}"),
        10.0..100.0 => format!("{value:.1}"),
        1.0..10.0 => format!("{value:.2}"),
        0.01..1.0 => format!("{value:.3}"),
        _ => format!("{value:.1e}"),
    }
}

/// Escapes every control character, so that text from a file can't drive the terminal.
pub fn printable(text: &str) -> String {
    escape_controls(text, &[])
}

/// The same for a message of several lines. It drops a final line break.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).join("\n")
}

/// The same for any piece of a model's output, whose line breaks and tabs all stay.
#[cfg(feature = "models")]
pub fn printable_output(text: &str) -> String {
    escape_controls(text, &['\n', '\t'])
}

fn escape_controls(text: &str, kept: &[char]) -> String {
    let escape = |c: char| match c.is_control() && !kept.contains(&c) {
        true => c.escape_default().to_string(),
        false => c.into(),
    };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_end_with_their_geometric_mean() {
        let mut table = Table::default();
        table.text("case", ["a", "b\x1b", "c"].map(|name| Some(name.into())));
        table.figures("absent", [None; 3]);
        table.ratios("gain", [Some(0.5.into()), Some(8.0.into()), None]);
        let want = "case             gain\n\
                    a               0.50×\n\
                    b\\u{1b}         8.00×\n\
                    c\n\
                    geometric mean  2.00×\n";
        assert_eq!(table.to_string(), want);
    }

    #[test]
    fn long_names_have_lines_of_their_own() {
        let (mut table, long) = (Table::default(), "a".repeat(MAX_NAME_WIDTH + 1));
        table.text("case", [Some(long.clone()), None, Some("b".into())]);
        table.counts("n", [1, 2, 3].map(Some));
        assert_eq!(table.to_string(), format!("case  n\n{long}\n      1\n      2\nb\n      3\n"));
    }

    #[test]
    #[cfg(feature = "models")]
    fn streamed_text_keeps_its_line_breaks_and_tabs() {
        let tokens = ["if x:", "\n", "\t", "y\x1b[2J", "\n\n"];
        assert_eq!(tokens.map(printable_output).concat(), "if x:\n\ty\\u{1b}[2J\n\n");
    }
}
