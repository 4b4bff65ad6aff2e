//! Columns of text.

/// Rows under a title. Cells hold no control characters.
pub struct Table {
    title: &'static str,
    /// A heading that starts with `>` is that of a column of numbers, which is set to the right.
    headings: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &'static str, headings: &'static [&'static str]) -> Self {
        Self { title, headings, rows: Vec::new() }
    }

    pub fn add(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push(cells.into());
    }

    /// `None` if it has no rows.
    pub fn text(self) -> Option<String> {
        self.rows.first()?;
        let headings =
            self.headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
        let rows: Vec<Vec<String>> = [headings].into_iter().chain(self.rows).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.headings.len()).map(width).collect();
        let mut text = format!("{}\n", self.title);
        for row in &rows {
            let pad = |((cell, width), heading): ((&String, &usize), &&str)| {
                let space = " ".repeat(width - cell.chars().count());
                if heading.starts_with('>') { format!("  {space}{cell}") } else { format!("  {cell}{space}") }
            };
            text += row.iter().zip(&widths).zip(self.headings).map(pad).collect::<String>().trim_end();
            text.push('\n');
        }
        Some(text)
    }
}
