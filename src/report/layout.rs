//! Fits a table to a width.

use super::text;
use unicode_width::UnicodeWidthStr;

const COLUMN_GAP: usize = 2;
const ALIGNED_WIDTH: usize = 60;

/// A text column is not cut below this while any column can still be dropped.
const READABLE_WIDTH: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Left-aligned, and may be shortened.
    Text,
    Word,
    /// Right-aligned.
    Number,
}

#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    pub style: Style,
    /// Where room is short, the highest goes first. Zero never does.
    expendability: u8,
}

pub(super) const fn column(title: &'static str, style: Style, expendability: u8) -> Column {
    Column { title, style, expendability }
}

pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// The titles and then each row, aligned, as lines no wider than `width`. With no width
    /// nothing is cut, and a very long cell pushes only its own row out of line.
    pub fn lines(mut self, width: Option<usize>) -> Vec<String> {
        let (may_cut, width) = (width.is_some(), width.unwrap_or(usize::MAX));
        self.rows.insert(0, self.columns.iter().map(|column| column.title.into()).collect());
        let widest =
            |index: usize| self.rows.iter().map(|row| row[index].width()).max().unwrap_or(0);
        let mut shown: Vec<_> =
            (0..self.columns.len()).map(|index| (index, widest(index))).collect();
        let is_text = |index: usize| self.columns[index].style == Style::Text;
        let total = |shown: &[(usize, usize)], text_width: usize| -> usize {
            let widths = shown
                .iter()
                .map(|&(index, width)| if is_text(index) { width.min(text_width) } else { width });
            widths.map(|width| width + COLUMN_GAP).sum::<usize>() - COLUMN_GAP
        };
        while total(&shown, READABLE_WIDTH) > width {
            let worst = (0..shown.len()).max_by_key(|at| self.columns[shown[*at].0].expendability);
            let Some(worst) = worst.filter(|at| self.columns[shown[*at].0].expendability > 0)
            else {
                break;
            };
            shown.remove(worst);
        }
        let longest = shown.iter().map(|(_, width)| *width).max().unwrap_or(0);
        let longest = if may_cut { longest } else { longest.min(ALIGNED_WIDTH) };
        let text_width =
            (8..=longest.max(8)).rfind(|limit| total(&shown, *limit) <= width).unwrap_or(8);

        let lay_out = |row: &Vec<String>| {
            let cells = shown.iter().map(|&(index, width)| {
                let width = if is_text(index) { width.min(text_width) } else { width };
                let cell = text::shorten(&row[index], if may_cut { width } else { usize::MAX });
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                if self.columns[index].style == Style::Number {
                    padding + &cell
                } else {
                    cell + &padding
                }
            });
            cells.collect::<Vec<_>>().join(&" ".repeat(COLUMN_GAP)).trim_end().to_string()
        };
        self.rows.iter().map(lay_out).collect()
    }
}
