//! Text in columns.

use std::io::{self, Write};

/// Writes `lines`, which all have the same number of cells. The first is usually the headings.
pub(crate) fn write(
    out: &mut impl Write,
    lines: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let lines: Vec<_> = lines.into_iter().collect();
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..lines.first().map_or(0, Vec::len)).filter_map(width).collect();
    lines.iter().try_for_each(|line| {
        let pad = |(text, &width): (&String, &usize)| {
            text.clone() + &" ".repeat(width + 2 - text.chars().count())
        };
        writeln!(out, "{}", line.iter().zip(&widths).map(pad).collect::<String>().trim_end())
    })
}
