//! Where the results of `bench` go: standard output, a report, and histogram logs.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};
use pollwire_perf::report::html::Report;
use pollwire_perf::report::table::Table;
use pollwire_perf::report::{Environment, Record, hlog};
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
    /// Write a report with plots: one HTML file that needs nothing else
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write an HdrHistogram log of each latency measurement into this folder
    #[arg(long, value_name = "FOLDER")]
    hlog: Option<PathBuf>,
}

pub(super) struct Output<'a> {
    arguments: &'a Arguments,
    table: Table,
    report: Report,
    /// Our logs are numbered on from this.
    earlier_logs: u64,
    /// It moves only between measurements, so that drawing it disturbs none.
    progress: ProgressBar,
}

impl<'a> Output<'a> {
    pub(super) fn new(arguments: &'a Arguments, measurements: usize) -> Result<Self, Failure> {
        // Found out now, and not after an hour's sweep. An earlier report stays until the end.
        if let Some(file) = &arguments.html {
            if is_foreign(file) {
                let name = file.display();
                return Err(Failure::usage(format!(
                    "{name} exists and is no report; name another file"
                )));
            }
            let existed = file.exists();
            let opened = File::options().append(true).create(true).open(file);
            let tidied = opened.and_then(|_| if existed { Ok(()) } else { fs::remove_file(file) });
            tidied.map_err(|error| Failure::Usage(unwritable(file, &error)))?;
        }
        let earlier_logs = match &arguments.hlog {
            Some(folder) => {
                last_log(folder).map_err(|error| Failure::Usage(unwritable(folder, &error)))?
            }
            None => 0,
        };
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {msg}");
        let progress = ProgressBar::new(measurements as u64);
        progress.set_style(style.expect("the template is valid"));
        let (table, report) = Default::default();
        Ok(Self { arguments, table, report, earlier_logs, progress })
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
        if self.arguments.html.is_some() {
            self.report.add(record, outcome);
        }
        self.print(&text)?;
        let Some(folder) = self.arguments.hlog.as_ref().filter(|_| outcome.latencies.is_some())
        else {
            return Ok(());
        };
        let rate = workload.load.map(|load| format!("-at-{}", load.rate)).unwrap_or_default();
        let number = self.earlier_logs + self.progress.position();
        let Workload { proto, size, .. } = workload;
        let path = folder.join(format!("{number:03}-{proto}-{size}{rate}.hlog"));
        File::create_new(&path)
            .and_then(|file| hlog::write(BufWriter::new(file), workload, outcome))
            .map_err(|error| Failure::Failed(unwritable(&path, &error)))
    }

    pub(super) fn finish(self) -> Result<(), Failure> {
        self.progress.finish_and_clear();
        let (Some(file), Some(page)) = (&self.arguments.html, self.report.render()) else {
            return Ok(());
        };
        fs::write(file, page).map_err(|error| Failure::Failed(unwritable(file, &error)))
    }

    fn print(&self, text: &str) -> Result<(), Failure> {
        Ok(self.progress.suspend(|| io::stdout().write_all(text.as_bytes()))?)
    }
}

/// Whether `path` holds something other than a report, which writing one would destroy.
fn is_foreign(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = |file: File| file.take(256).read_to_end(&mut start);
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
        && (File::open(path).and_then(read).is_err() || !Report::is_start_of_one(&start))
}

/// Makes `folder` if need be, and gives the highest number among the logs there.
fn last_log(folder: &Path) -> io::Result<u64> {
    fs::create_dir_all(folder)?;
    let number = |entry: fs::DirEntry| {
        let name = entry.file_name();
        name.to_str()?.strip_suffix(".hlog")?.split_once('-')?.0.parse::<u32>().ok()
    };
    Ok(fs::read_dir(folder)?.flatten().filter_map(number).max().unwrap_or(0).into())
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}; name a place that you can write to", path.display())
}
