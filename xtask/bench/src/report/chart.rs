//! The ratios that have a target, as bars on a logarithmic scale.

use super::{Comparison, Outcome, tables};

const WIDTH: f64 = 900.0;
const LINE: f64 = 26.0;
const TOP: f64 = 64.0;
/// The ratios that the axis marks, each twice the one before, and where the first is.
const TICKS: [f64; 6] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0];
const LEFT: f64 = 400.0;
const DOUBLING: f64 = 68.0;

pub(super) fn draw(outcomes: &[Outcome]) -> String {
    let named = outcomes.iter().flat_map(|row| row.comparisons.iter().map(|one| (&row.name, one)));
    let bars: Vec<_> = named.filter_map(|(name, one)| bar(name, one)).collect();
    let bottom = TOP + LINE * bars.len() as f64;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {}" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">Ours against the best of the others, in the same run</text>
<text x="12" y="44" fill="#59636e">Right of 1× is better for us. A black mark is the target, and an orange bar misses it.</text>
"##,
        bottom + 28.0
    );
    for tick in TICKS {
        let (x, y) = (position(tick), bottom + 16.0);
        svg += &format!(
            r##"<path d="M{x} {TOP}V{bottom}" stroke="#d1d9e0"/><text x="{x}" y="{y}" text-anchor="middle">{tick}×</text>
"##
        );
    }
    for (index, bar) in bars.iter().enumerate() {
        svg += &format!("<g transform=\"translate(0 {})\">{bar}</g>\n", TOP + LINE * index as f64);
    }
    svg + "</svg>\n"
}

fn bar(name: &str, comparison: &Comparison) -> Option<String> {
    let [level, end, target] = [1.0, comparison.ratio?, comparison.target?].map(position);
    let (what, peer, ratio) =
        (&comparison.what, &comparison.systems[1].name, tables::ratio(comparison));
    let (left, width) = (level.min(end), (end - level).abs());
    let colour = if comparison.is_missed() { "#e16f24" } else { "#218bff" };
    let label = level.max(end).max(target) + 8.0;
    Some(format!(
        r##"<text x="12" y="17" font-weight="bold">{name}</text><text x="124" y="17">{what}</text><rect x="{left}" y="5" width="{width}" height="16" fill="{colour}"/><path d="M{target} 2v22" stroke="#1f2328" stroke-width="2"/><text x="{label}" y="17">{ratio} {peer}</text>"##
    ))
}

fn position(ratio: f64) -> f64 {
    let ratio = ratio.clamp(TICKS[0], TICKS[TICKS.len() - 1]);
    (LEFT + DOUBLING * (ratio / TICKS[0]).log2()).round()
}
