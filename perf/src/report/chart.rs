//! Line charts as SVG that needs no script, font or style sheet.

use maud::{Markup, html};

/// Okabe and Ito's colours, which stay apart under colour blindness.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"];
/// Once the colours run out they are used again, with each of these in turn.
const DASHES: [&str; 4] = ["none", "7 3", "2 3", "9 3 2 3"];

const WIDTH: f64 = 760.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = 724.0;
const TOP: f64 = 44.0;
const BOTTOM: f64 = 304.0;
const LEGEND_TOP: f64 = 366.0;
const LEGEND_ROW: f64 = 18.0;
const MOST_TICKS: usize = 10;

/// How values are laid along an axis.
#[derive(Clone, Copy)]
pub(super) enum Scale {
    /// From zero.
    Linear,
    /// Ticks at 1, 2 and 5 in each decade, if there is room.
    Log,
    /// Ticks at each decade only.
    Decades,
}

pub(super) struct Axis {
    pub(super) title: &'static str,
    pub(super) scale: Scale,
    pub(super) label: fn(f64) -> String,
}

#[derive(Clone, Debug)]
pub(super) struct Series {
    pub(super) name: String,
    /// A `None` breaks the line.
    pub(super) points: Vec<Option<(f64, f64)>>,
}

pub(super) struct Chart<'a> {
    pub(super) title: &'a str,
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) series: &'a [Series],
}

/// Round values that enclose the data, laid between two positions.
struct Ruler {
    ticks: Vec<f64>,
    linear: bool,
    span: (f64, f64),
}

impl Ruler {
    fn new(scale: Scale, values: impl Iterator<Item = f64>, span: (f64, f64)) -> Self {
        let (low, high) =
            values.fold((f64::MAX, 0.0), |(low, high), it| (it.min(low), it.max(high)));
        let round = |steps: &'static [f64]| {
            (-9..20).flat_map(move |decade| steps.iter().map(move |step| step * 10f64.powi(decade)))
        };
        let enclosing = |steps| {
            let all: Vec<f64> = round(steps).collect();
            let first = all.partition_point(|&tick| tick <= low).clamp(1, all.len() - 1) - 1;
            let last = all.partition_point(|&tick| tick < high).clamp(first + 1, all.len() - 1);
            all[first..=last].to_vec()
        };
        let ticks = match scale {
            Scale::Linear => {
                let fits = |step: &f64| high / step < MOST_TICKS as f64;
                let step = round(&[1.0, 2.0, 5.0]).find(fits).unwrap_or(high);
                (0..=(high / step).ceil().max(1.0) as u32).map(|it| f64::from(it) * step).collect()
            }
            Scale::Log if enclosing(&[1.0, 2.0, 5.0]).len() <= MOST_TICKS => {
                enclosing(&[1.0, 2.0, 5.0])
            }
            Scale::Log | Scale::Decades => enclosing(&[1.0]),
        };
        Self { ticks, linear: matches!(scale, Scale::Linear), span }
    }

    /// Where `value` lies, to a tenth of a pixel.
    fn place(&self, value: f64) -> f64 {
        let [value, low, high] = [value, self.ticks[0], self.ticks[self.ticks.len() - 1]]
            .map(|value| if self.linear { value } else { value.max(self.ticks[0]).ln() });
        let (from, to) = self.span;
        ((from + (to - from) * (value - low) / (high - low)) * 10.0).round() / 10.0
    }
}

impl Chart<'_> {
    /// Gives nothing if there is no point to show.
    pub(super) fn render(&self) -> Option<Markup> {
        let points = || self.series.iter().flat_map(|series| series.points.iter().flatten());
        points().next()?;
        let x = Ruler::new(self.x.scale, points().map(|point| point.0), (LEFT, RIGHT));
        let y = Ruler::new(self.y.scale, points().map(|point| point.1), (BOTTOM, TOP));
        let height = LEGEND_TOP + LEGEND_ROW * self.series.len().div_ceil(2) as f64;
        Some(html! {
            svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) } role="img"
                font-family="system-ui, sans-serif" font-size="12" fill="#333" {
                title { (self.title) }
                rect width="100%" height="100%" fill="#fff" {}
                text x=(LEFT) y="24" font-size="15" font-weight="600" { (self.title) }
                (self.grid(&x, &y))
                @for (index, series) in self.series.iter().enumerate() {
                    (self.line(index, series, &x, &y))
                }
            }
        })
    }

    fn grid(&self, x: &Ruler, y: &Ruler) -> Markup {
        html! {
            @for &tick in &x.ticks {
                @let at = x.place(tick);
                line x1=(at) x2=(at) y1=(TOP) y2=(BOTTOM) stroke="#e4e4e4" {}
                text x=(at) y=(BOTTOM + 18.0) text-anchor="middle" { ((self.x.label)(tick)) }
            }
            @for &tick in &y.ticks {
                @let at = y.place(tick);
                line x1=(LEFT) x2=(RIGHT) y1=(at) y2=(at) stroke="#e4e4e4" {}
                text x=(LEFT - 8.0) y=(at) dy="4" text-anchor="end" { ((self.y.label)(tick)) }
            }
            text x=((LEFT + RIGHT) / 2.0) y=(BOTTOM + 38.0) text-anchor="middle" { (self.x.title) }
            text transform="rotate(-90)" x=(-(TOP + BOTTOM) / 2.0) y="14" text-anchor="middle" {
                (self.y.title)
            }
        }
    }

    /// A series and its entry in the legend. Each point names its values when pointed at.
    fn line(&self, index: usize, series: &Series, x: &Ruler, y: &Ruler) -> Markup {
        let colour = COLOURS[index % COLOURS.len()];
        let dashes = DASHES[index / COLOURS.len() % DASHES.len()];
        let stretch = |points: &[Option<(f64, f64)>]| {
            let placed =
                points.iter().flatten().map(|&(a, b)| format!("{},{}", x.place(a), y.place(b)));
            placed.collect::<Vec<_>>().join(" ")
        };
        let key_x = LEFT + (index % 2) as f64 * (RIGHT - LEFT) / 2.0;
        let key_y = LEGEND_TOP + (index / 2) as f64 * LEGEND_ROW;
        html! {
            g stroke=(colour) stroke-width="1.75" stroke-dasharray=(dashes) fill="none" {
                @for points in series.points.split(Option::is_none).filter(|it| it.len() > 1) {
                    polyline points=(stretch(points)) {}
                }
                line x1=(key_x) x2=(key_x + 24.0) y1=(key_y - 4.0) y2=(key_y - 4.0) {}
            }
            text x=(key_x + 30.0) y=(key_y) { (series.name) }
            g fill=(colour) {
                @for &(a, b) in series.points.iter().flatten() {
                    circle cx=(x.place(a)) cy=(y.place(b)) r="2" {
                        title { ((self.x.label)(a)) ": " ((self.y.label)(b)) }
                    }
                }
            }
        }
    }
}
