//! Runs pollwire and its packaged peers in turn, and prints the ratios. `scripts/compare` starts it.
//!
//! A run that goes wrong panics with the output of its programs. Its rows then show as failed.

mod dpdk;
mod endpoints;
mod forwarding;
mod gateway;
mod linux;
mod load;
mod probe;
mod report;
mod rows;
mod site;
mod trial;

use std::panic;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::{CommandFactory, Parser, error::ErrorKind};

use crate::probe::Mode;
use crate::report::{Results, Run};
use crate::rows::{ROWS, Row};
use crate::site::Site;
use crate::trial::Trial;

/// The share of one core that other programs may take during a run that is to count.
const MOST_FOREIGN: f64 = 0.1;

/// Runs pollwire and its peers in turn, and prints a Markdown table of the ratios
#[derive(Parser)]
#[command(name = "scripts/compare", bin_name = "scripts/compare")]
struct Arguments {
    /// Rows to measure, by name or by the start of one [default: all]
    rows: Vec<String>,
    /// List the rows and exit
    #[arg(long)]
    list: bool,
    /// Run only pollwire and print no table, as when profiling
    #[arg(long)]
    alone: bool,
    /// How many times to run each program
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of a run, in seconds; sockperf and iperf3 round it up to a whole number
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// The cores of the client and of the server or forwarder [default: the last two]
    #[arg(long, num_args = 2, value_names = ["CLIENT", "SERVER"])]
    cores: Vec<usize>,
    /// The pollwire command to measure [default: the release build]
    #[arg(long, env = "POLLWIRE", value_name = "FILE")]
    pollwire: Option<PathBuf>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.parse().ok().filter(|number| (0.01..=50.0).contains(number));
    number.map(Duration::from_secs_f64).ok_or("write a number from 0.01 to 50")
}

fn refuse(message: String) -> ! {
    Arguments::command().error(ErrorKind::InvalidValue, message).exit()
}

/// A whole name picks one row, and anything else picks all that start with it.
fn pick(names: &[String]) -> Vec<&'static Row> {
    let picks = |name: &String, row: &Row| match ROWS.iter().any(|row| row.name == name) {
        true => row.name == name,
        false => row.name.starts_with(name),
    };
    if let Some(name) = names.iter().find(|name| !ROWS.iter().any(|row| picks(name, row))) {
        refuse(format!("no row starts with {name:?}; --list shows them"));
    }
    ROWS.iter()
        .filter(|row| names.is_empty() || names.iter().any(|name| picks(name, row)))
        .collect()
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let rows = pick(&arguments.rows);
    if arguments.list {
        rows.iter().for_each(|row| println!("{:24}{}", row.name, row.title()));
        return ExitCode::SUCCESS;
    }
    let mut trials = Vec::new();
    for trial in
        rows.iter().flat_map(|row| if arguments.alone { vec![row.ours] } else { row.trials() })
    {
        if !trials.contains(&trial) {
            trials.push(trial);
        }
    }
    if trials.iter().any(|trial| trial.needs_root()) && !rustix::process::geteuid().is_root() {
        refuse(
            "the rows with Linux or veths make network namespaces; run as root, or pick others"
                .into(),
        );
    }
    let site = Site::new(&arguments.cores, arguments.seconds, arguments.pollwire)
        .unwrap_or_else(|why| refuse(why));

    // An interrupt ends the run under way by ending its programs, so its namespaces are removed.
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stopping)).expect("these can be caught");
    }
    let mut results = Results::default();
    let schedule =
        (1..=arguments.rounds).flat_map(|round| trials.iter().map(move |&trial| (round, trial)));
    for (round, trial) in schedule.take_while(|_| !stopping.load(Ordering::Relaxed)) {
        if !results.failed.contains(&trial) {
            eprint!("round {round}: {trial:?}: ");
            match run(trial, &site) {
                Some(run) => results.runs.push(run),
                None => results.failed.push(trial),
            }
        }
    }
    if !arguments.alone {
        print!("{}\n{}", report::table(&rows, &results), site.describe(arguments.rounds));
    }
    if results.failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(trial: Trial, site: &Site) -> Option<Run> {
    let before = probe::line_round_trip(site);
    let (start, foreign) = (Instant::now(), probe::foreign_seconds(site));
    let figures = panic::catch_unwind(|| trial.measure(site)).ok()?;
    // Sharing a core ruins a rate and spares a p50, so it would bias a ratio and not just blur it.
    let disturbed =
        probe::foreign_seconds(site) - foreign > MOST_FOREIGN * start.elapsed().as_secs_f64();
    let after = probe::line_round_trip(site);
    let note = if disturbed { "; dropped, since other programs had the cores" } else { "" };
    eprintln!(
        "{:.2} {}; cache line {before:.0} ns, then {after:.0}{note}",
        figures.main,
        trial.unit()
    );
    let mode = Mode::of(before).filter(|&mode| Some(mode) == Mode::of(after) && !disturbed);
    Some(Run { trial, figures, mode })
}
