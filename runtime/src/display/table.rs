//! Columns without borders, which `grep` and `awk` can read too.

use anstream::adapter::strip_str;
use unicode_width::UnicodeWidthStr;

use super::Paint;

const GAP: usize = 2;

/// Its cells are single lines, safe already, and may be painted.
pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(paint: Paint, header: [&str; N]) -> Self {
        Self { rows: vec![header.map(|name| paint.dim(name))] }
    }

    pub fn push(&mut self, row: [String; N]) {
        self.rows.push(row);
    }

    /// The columns to the left of the last one, with their gaps.
    pub fn last_column_start(&self) -> usize {
        self.widths()[..N - 1].iter().sum()
    }

    fn widths(&self) -> [usize; N] {
        std::array::from_fn(|column| self.rows.iter().map(|row| width(&row[column])).max().unwrap_or(0) + GAP)
    }

    pub fn render(&self) -> String {
        let widths = self.widths();
        let line = |row: &[String; N]| {
            let cells =
                row.iter().zip(widths).map(|(cell, wide)| cell.clone() + &" ".repeat(wide - width(cell)));
            cells.collect::<String>().trim_end().to_owned() + "\n"
        };
        self.rows.iter().map(line).collect()
    }

    pub fn last_cells(&mut self) -> impl Iterator<Item = &mut String> {
        self.rows.iter_mut().skip(1).filter_map(|row| row.last_mut())
    }
}

fn width(cell: &str) -> usize {
    strip_str(cell).map(str::width).sum()
}
