//! Draws each ratio to a peer as a bar on a logarithmic scale, with a tick at its goal.

use crate::page::format_ratio;
use crate::suite::{Goal, Row};

const LABEL_WIDTH: f64 = 520.0;
const DECADE_WIDTH: f64 = 90.0;
const DECADE_COUNT: i32 = 4;
const ROW_HEIGHT: usize = 22;

pub fn draw_chart<'a>(rows: impl Iterator<Item = &'a Row>) -> String {
    let bars: Vec<_> =
        rows.filter_map(|row| Some((row, &row.peer.as_ref()?.0, row.ratio()?))).collect();
    let to_x = |ratio: f64| {
        (LABEL_WIDTH + DECADE_WIDTH * ratio.log10().clamp(0.0, DECADE_COUNT.into())).round()
    };
    let (width, bottom_y) = (to_x(f64::MAX) + 70.0, (bars.len() + 1) * ROW_HEIGHT);
    let mut svg_lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {}" font-family="sans-serif" font-size="12">"#,
            bottom_y + ROW_HEIGHT
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        format_text_element(
            LABEL_WIDTH,
            ROW_HEIGHT - 6,
            "start",
            "Times better than the peer; a tick marks the goal",
        ),
    ];
    for ratio in (0..=DECADE_COUNT).map(|power| 10f64.powi(power)) {
        svg_lines.push(format!(
            r#"<path d="M{} {ROW_HEIGHT}V{bottom_y}" stroke="gainsboro"/>"#,
            to_x(ratio)
        ));
        svg_lines.push(format_text_element(
            to_x(ratio),
            bottom_y + 14,
            "middle",
            &format_ratio(ratio),
        ));
    }
    for ((row, peer_name, ratio), top_y) in bars.into_iter().zip((ROW_HEIGHT..).step_by(ROW_HEIGHT))
    {
        let goal_ratio = row.goals.iter().find_map(|goal| match goal {
            Goal::MinRatio(min_ratio) => Some(*min_ratio),
            _ => None,
        });
        let colour = if goal_ratio.is_some_and(|goal_ratio| ratio < goal_ratio) {
            "darkorange"
        } else {
            "steelblue"
        };
        svg_lines.push(format_text_element(
            LABEL_WIDTH - 8.0,
            top_y + 15,
            "end",
            &format!("{} ({peer_name})", row.name),
        ));
        svg_lines.push(format!(
            r#"<path d="M{LABEL_WIDTH} {}H{}" stroke="{colour}" stroke-width="14"/>"#,
            top_y + 11,
            to_x(ratio)
        ));
        svg_lines.extend(goal_ratio.map(|goal_ratio| {
            format!(r#"<path d="M{} {}v20" stroke="black"/>"#, to_x(goal_ratio), top_y + 1)
        }));
        svg_lines.push(format_text_element(
            to_x(ratio.max(goal_ratio.unwrap_or(1.0))) + 6.0,
            top_y + 15,
            "start",
            &format_ratio(ratio),
        ));
    }
    svg_lines.join("\n") + "\n</svg>\n"
}

fn format_text_element(x: f64, y: usize, anchor: &str, label: &str) -> String {
    let label = ha_tests::escape_xml(&label.replace('`', ""));
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{label}</text>"#)
}
