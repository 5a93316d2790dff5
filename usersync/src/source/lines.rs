//! Iteration over the data lines of a text file.

/// Yields each line of `text` with its 1-based number, except blank lines and `#` comments. Lines
/// may end with LF, CRLF or CR.
pub fn iter_data_lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#'))
}
