//! Columns without borders, which `grep` and `awk` can read too.

use anstream::adapter::strip_str;
use unicode_width::UnicodeWidthStr;

use super::Paint;
use super::text::clip;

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

    /// Fits the table to `columns` by clipping its last column, which is not painted, to no less than
    /// `least`; and where that is not enough, by leaving out the `optional` ones, in that order.
    pub fn fit(&mut self, columns: usize, least: usize, optional: &[usize]) {
        let room = |table: &Self| columns.saturating_sub(table.widths()[..N - 1].iter().sum());
        for &column in optional {
            if room(self) < least {
                self.rows.iter_mut().for_each(|row| row[column].clear());
            }
        }
        let room = room(self).max(least);
        self.rows.iter_mut().skip(1).for_each(|row| row[N - 1] = clip(&row[N - 1], room));
    }

    /// With their gaps. An empty column has none.
    fn widths(&self) -> [usize; N] {
        let widest = |column: usize| self.rows.iter().map(|row| width(&row[column])).max();
        std::array::from_fn(|column| widest(column).filter(|&wide| wide > 0).map_or(0, |wide| wide + GAP))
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
}

fn width(cell: &str) -> usize {
    strip_str(cell).map(str::width).sum()
}
