//! From runs to a table. Only runs in the same mode are ever compared.

use crate::probe::Mode;
use crate::rows::{Against, Row, Target};
use crate::site::median;
use crate::trial::{Figures, Trial};

pub(crate) struct Run {
    pub(crate) trial: Trial,
    pub(crate) figures: Figures,
    /// `None` if it changed during the run, or the run was disturbed.
    pub(crate) mode: Option<Mode>,
}

#[derive(Default)]
pub(crate) struct Results {
    pub(crate) runs: Vec<Run>,
    pub(crate) failed: Vec<Trial>,
}

impl Results {
    fn of(&self, trial: Trial, mode: Mode) -> impl Iterator<Item = Figures> {
        let runs = self.runs.iter().filter(move |run| run.trial == trial && run.mode == Some(mode));
        runs.map(|run| run.figures)
    }
}

pub(crate) fn table(rows: &[&Row], results: &Results) -> String {
    let mut lines = vec![
        "Work | Mode | pollwire | Compared with | Ratio (range) | Runs | Target".to_owned(),
        ["---"; 7].join(" | "),
    ];
    for row in rows {
        let measured =
            [Mode::Near, Mode::Far].into_iter().filter_map(|mode| line(row, mode, results));
        let measured = Vec::from_iter(measured);
        if row.trials().iter().any(|trial| results.failed.contains(trial)) {
            lines.push(format!("{} | | | {} | a run failed | |", row.work, row.peer()));
        } else if measured.is_empty() {
            lines.push(format!("{} | | | {} | no runs shared a mode | |", row.work, row.peer()));
        } else {
            lines.extend(measured);
        }
    }
    lines.iter().map(|line| format!("| {line} |\n")).collect()
}

fn line(row: &Row, mode: Mode, results: &Results) -> Option<String> {
    let mains = |trial| Vec::from_iter(results.of(trial, mode).map(|figures| figures.main));
    let (ours, theirs) = match row.against {
        Against::Peer(_, peer) | Against::SlowerPeer(_, peer) => (mains(row.ours), mains(peer)),
        Against::OwnMedian => {
            (results.of(row.ours, mode).filter_map(|run| run.p99).collect(), mains(row.ours))
        }
        Against::Nothing => (mains(row.ours), vec![]),
    };
    let pairs = || ours.iter().flat_map(|ours| theirs.iter().map(move |theirs| (ours, theirs)));
    let scores: Vec<f64> = match row.against {
        Against::Peer(..) => pairs().map(|(ours, theirs)| ours / theirs).collect(),
        Against::SlowerPeer(..) => pairs().map(|(ours, theirs)| theirs / ours).collect(),
        Against::OwnMedian => ours.iter().zip(&theirs).map(|(p99, p50)| p99 / p50).collect(),
        Against::Nothing => ours.clone(),
    };
    let [low, high] =
        [f64::min, f64::max].map(|end| scores.iter().copied().reduce(end).map(digits));
    let range = format!("({} to {})", low?, high?);
    let score = median(scores);
    let figure = |runs: &[f64]| format!("{} {}", digits(median(runs.to_vec())), row.ours.unit());
    let (peer, ratio, runs) = match row.against {
        Against::Nothing => (String::new(), range, ours.len().to_string()),
        against => {
            let meaning = if matches!(against, Against::SlowerPeer(..)) { " as fast" } else { "" };
            let peer = format!("{}: {}", row.peer(), figure(&theirs));
            (
                peer,
                format!("{}×{meaning} {range}", digits(score)),
                format!("{}, {}", ours.len(), theirs.len()),
            )
        }
    };
    let verdict = |met| if met { "met" } else { "**missed**" };
    let target = match row.target(mode) {
        Some(Target::AtMost(most)) => format!("≤ {most}: {}", verdict(score <= most)),
        Some(Target::AtLeast(least)) => format!("≥ {least}: {}", verdict(score >= least)),
        None => String::new(),
    };
    let mode = format!("{mode:?}").to_lowercase();
    Some([row.work.into(), mode, figure(&ours), peer, ratio, runs, target].join(" | "))
}

/// About three significant digits.
fn digits(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::ROWS;

    fn table_of(name: &str, runs: &[(usize, f64, Option<Mode>)]) -> String {
        let row = ROWS.iter().find(|row| row.name == name).unwrap();
        let run = |&(side, main, mode)| Run {
            trial: row.trials()[side],
            figures: Figures { main, p99: None },
            mode,
        };
        table(&[row], &Results { runs: runs.iter().map(run).collect(), failed: Vec::new() })
    }

    #[test]
    fn modes_are_never_mixed() {
        let (near, far) = (Some(Mode::Near), Some(Mode::Far));
        let runs = [(0, 90.0, near), (0, 30.0, far), (0, 999.0, None), (1, 20.0, far)];
        let table = table_of("forward-ipv4", &runs);
        assert!(table.contains(
            "| far | 30.0 Mpps | l3fwd: 20.0 Mpps | 1.50× (1.50 to 1.50) | 1, 1 | ≥ 2: **missed** |"
        ));
        assert!(!table.contains("near"));
        assert!(table_of("forward-ipv4", &[runs[0], runs[3]]).contains("no runs shared a mode"));
    }

    #[test]
    fn a_shorter_time_is_the_faster() {
        let runs = [(0, 300.0), (0, 400.0), (0, 600.0), (1, 6000.0)];
        let table = table_of("udp-shm-linux", &runs.map(|(side, ns)| (side, ns, Some(Mode::Near))));
        assert!(table.contains("15.0× as fast (10.0 to 20.0) | 3, 1 | ≥ 15: met"), "{table}");
    }
}
