//! One page with every measurement of a run. It loads nothing and runs no script.

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{Axis, Chart, Scale, Series};
use super::percentiles::{Percentiles, exceeded_by_one_in};
use super::record::Record;
use super::{table, units};
use crate::measure::{Latencies, Outcome};
use crate::workload::Mode;

const ROUND_TRIP: Axis = Axis { title: "round trip", scale: Scale::Log, label: units::time };
const POINTS_PER_DECADE: f64 = 8.0;
const GENERATOR: &str = "pollwire bench";

/// Gathers measurements, keeping only what it will draw of each.
#[derive(Debug, Default)]
pub struct Report {
    records: Vec<Record>,
    curves: Vec<Series>,
    timelines: Vec<(String, [Series; 3])>,
}

impl Report {
    /// Whether a file that starts with these bytes, 256 or more of them, is a rendered report.
    pub fn is_start_of_one(bytes: &[u8]) -> bool {
        let mark = html! { meta name="generator" content=(GENERATOR); };
        String::from_utf8_lossy(bytes).contains(&mark.0)
    }

    /// Adds a measurement.
    pub fn add(&mut self, record: Record, outcome: &Outcome) {
        if let Some(latencies) = &outcome.latencies {
            let load = record.offered.as_ref().map(|load| units::count(load.offered_per_s));
            let name = kind(&record) + &load.map(|it| format!(", {it}/s")).unwrap_or_default();
            self.curves.push(percentile_curve(name.clone(), latencies));
            self.timelines.push((format!("Latency over time: {name}"), timeline(latencies)));
        }
        self.records.push(record);
    }

    /// The page, or `None` if nothing was measured.
    pub fn render(&self) -> Option<String> {
        let last = self.records.last()?;
        let title = last.label.as_deref().unwrap_or(GENERATOR);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="generator" content=(GENERATOR);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy"
                        content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { (title) }
                    dl {
                        dt { "time" } dd { (last.time) }
                        @for (heading, fact) in last.environment.facts() { dt { (heading) } dd { (fact) } }
                    }
                    @if let Some(caveat) = last.environment.caveat() { p.note { (caveat) } }
                    (self.table(Mode::Latency))
                    (self.table(Mode::Stream))
                    @for chart in self.charts(&last.port) { "\n" (chart) "\n" }
                }
            }
        };
        Some(page.into_string())
    }

    fn table(&self, mode: Mode) -> Markup {
        let records: Vec<_> = self.records.iter().filter(|record| record.mode == mode).collect();
        let headings = table::headings(mode);
        html! {
            @if !records.is_empty() {
                h2 { (table::caption(mode)) }
                .scroll { table {
                    thead { tr { @for heading in &headings { th { (heading) } } } }
                    @for record in records { tbody {
                        @for (index, row) in table::rows(record).iter().enumerate() {
                            tr.beside[index > 0] { @for cell in row { td { (cell) } } }
                        }
                        @for warning in record.warnings().iter().chain(&record.error) {
                            tr { td.note colspan=(headings.len()) { (warning) } }
                        }
                    } }
                } }
            }
        }
    }

    fn charts(&self, port: &str) -> Vec<Markup> {
        let port = port.split(':').next().unwrap_or(port);
        let draw =
            |title: &str, x, series: &[Series]| Chart { title, x, y: ROUND_TRIP, series }.render();
        let percentile =
            Axis { title: "percentile", scale: Scale::Decades, label: percentile_label };
        let mut charts =
            vec![draw(&format!("Latency by percentile, on {port}"), percentile, &self.curves)];

        let load =
            Axis { title: "messages offered a second", scale: Scale::Log, label: units::count };
        let by_load = self.against(|it| Some((kind(it), it.offered.as_ref()?.offered_per_s)));
        charts.push(draw(&format!("Latency against load, on {port}"), load, &by_load));

        let size = Axis { title: "payload bytes", scale: Scale::Log, label: units::count };
        let by_size =
            self.against(|it| it.offered.is_none().then(|| (it.proto.to_string(), it.size as f64)));
        charts.push(draw(&format!("Latency against size, on {port}"), size, &by_size));

        charts.extend(self.timelines.iter().map(|(title, series)| {
            let x =
                Axis { title: "time since the start", scale: Scale::Linear, label: units::time };
            draw(title, x, series)
        }));
        charts.into_iter().flatten().collect()
    }

    /// The p50 and p99 of each sweep. `place` names a record's sweep, and its place along that.
    fn against(&self, place: impl Fn(&Record) -> Option<(String, f64)>) -> Vec<Series> {
        let mut sweeps: BTreeMap<String, Vec<(f64, Percentiles)>> = BTreeMap::new();
        for record in &self.records {
            if let (Some((name, x)), Some(trips)) = (place(record), &record.round_trips) {
                sweeps.entry(name).or_default().push((x, trips.round_trip_ns));
            }
        }
        sweeps.retain(|_, steps| steps.iter().any(|step| step.0 != steps[0].0));
        let mut all = Vec::new();
        for (name, mut steps) in sweeps {
            steps.sort_by(|a, b| a.0.total_cmp(&b.0));
            all.extend(
                spread(&steps)
                    .into_iter()
                    .take(2)
                    .map(|series| Series { name: format!("{name}, {}", series.name), ..series }),
            );
        }
        all
    }
}

fn kind(record: &Record) -> String {
    format!("{}, {} B", record.proto, record.size)
}

/// Percentiles are placed by one over the share of samples beyond them: p99 at 100.
fn percentile_label(one_in: f64) -> String {
    let decimals = (one_in.log10() - 2.001).ceil().max(0.0) as usize;
    format!("{:.decimals$}%", 100.0 - 100.0 / one_in)
}

fn percentile_curve(name: String, latencies: &Latencies) -> Series {
    let total = latencies.total();
    let point = |step: u32| {
        let one_in = 10f64.powf(f64::from(step) / POINTS_PER_DECADE);
        Some((one_in, exceeded_by_one_in(&total, one_in)? as f64))
    };
    Series { name, points: (0..).map_while(point).map(Some).collect() }
}

fn timeline(latencies: &Latencies) -> [Series; 3] {
    let step = |(begins, histogram): (std::time::Duration, _)| {
        ((begins + latencies.interval / 2).as_nanos() as f64, Percentiles::of(histogram))
    };
    spread(&latencies.timeline().map(step).collect::<Vec<_>>())
}

/// The p50, p99 and maximum of each step.
fn spread(steps: &[(f64, Percentiles)]) -> [Series; 3] {
    let series = |name: &str, pick: fn(&Percentiles) -> Option<u64>| Series {
        name: name.into(),
        points: steps.iter().map(|(x, times)| Some((*x, pick(times)? as f64))).collect(),
    };
    [series("p50", |it| it.p50), series("p99", |it| it.p99), series("max", |it| it.max)]
}
