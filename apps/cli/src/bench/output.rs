//! Where the results of `bench` go: standard output, a report, and histogram logs.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressStyle};
use pollwire_perf::report::table::Table;
use pollwire_perf::report::{Environment, Record};
use pollwire_perf::{Outcome, Session, Workload};

use crate::failure::Failure;

#[derive(clap::Args)]
#[group(id = "output")]
#[command(next_help_heading = "Output")]
pub(super) struct Arguments {
    /// Print one JSON object a line, one for each measurement
    #[arg(long)]
    json: bool,
    /// A name for this run, kept with its results
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
}

pub(super) struct Output<'a> {
    arguments: &'a Arguments,
    table: Table,
    /// It moves only between measurements, so that drawing it disturbs none.
    progress: ProgressBar,
}

impl<'a> Output<'a> {
    pub(super) fn new(arguments: &'a Arguments, measurements: usize) -> Result<Self, Failure> {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {msg}");
        let progress = ProgressBar::new(measurements as u64);
        progress.set_style(style.expect("the template is valid"));
        Ok(Self { arguments, table: Table::default(), progress })
    }

    pub(super) fn begin(&mut self, session: &Session, workload: &Workload) -> Result<(), Failure> {
        if self.progress.position() == 0 {
            let environment = Environment::of(session);
            if !self.arguments.json {
                self.print(&environment.to_string())?;
            } else if let Some(caveat) = environment.caveat() {
                eprintln!("note: {caveat}");
            }
        }
        self.progress.set_message(workload.to_string());
        self.progress.force_draw();
        Ok(())
    }

    pub(super) fn add(
        &mut self,
        session: &Session,
        workload: &Workload,
        outcome: &Outcome,
    ) -> Result<(), Failure> {
        let target = session.layout().target(workload);
        let mut record = Record::new(workload, target, outcome, Environment::of(session));
        record.label.clone_from(&self.arguments.label);
        self.progress.inc(1);
        let text = match self.arguments.json {
            true => serde_json::to_string(&record).map_err(io::Error::from)? + "\n",
            false => self.table.lines(&record),
        };
        self.print(&text)
    }

    pub(super) fn finish(self) -> Result<(), Failure> {
        self.progress.finish_and_clear();
        Ok(())
    }

    fn print(&self, text: &str) -> Result<(), Failure> {
        Ok(self.progress.suspend(|| io::stdout().write_all(text.as_bytes()))?)
    }
}
