//! `pollwire doctor`: whether this machine is fit to run on. It only reads, and opens no port.

mod cores;
mod ethernet;
mod finding;
mod machine;
mod memory;
mod rdma;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;

use pollwire_gateway::Config;
use pollwire_pmd::{HostDevice, Needs};
use pollwire_stack::runtime::available_cores;

use crate::failure::Failure;
use finding::{Finding, Status};
use machine::Machine;

/// Check this machine's libraries, devices, memory and cores, and say how to fix what is wrong
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A gateway's configuration file, to check for just what it needs
    file: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// What is to run.
struct Workload {
    cores: Vec<usize>,
    /// Each core's buffers beyond the ports' own.
    buffers: usize,
    ports: Vec<Needs>,
    /// Whether a file asks for these ports. If not, they are merely those that the machine has.
    is_required: bool,
}

impl Workload {
    fn new(config: Option<&Config>, machine: &Machine) -> Self {
        let cores = config.and_then(|config| config.startup.cores.clone());
        let cores = cores.unwrap_or_else(|| available_cores().pop().into_iter().collect());
        let (buffers, ports) = match config {
            Some(config) => {
                (config.startup.buffers, config.ports.values().map(|it| it.spec.needs()).collect())
            }
            None => (pollwire_gateway::DEFAULT_BUFFERS, rdma::every_port(machine)),
        };
        Self { cores, buffers, ports, is_required: config.is_some() }
    }

    fn devices(&self) -> impl Iterator<Item = &HostDevice> {
        self.ports.iter().filter_map(|port| port.device.as_ref())
    }
}

fn examine(machine: &Machine, workload: &Workload) -> Vec<Finding> {
    let mut findings = rdma::software(machine, workload);
    for device in workload.devices() {
        findings.extend(match device {
            HostDevice::Rdma { name, port, pkey } => rdma::port(machine, name, *port, *pkey),
            HostDevice::Xdp(name) => ethernet::xdp(machine, name),
            HostDevice::Tap(name) => ethernet::tap(machine, name),
        });
    }
    findings.extend(memory::examine(machine, workload));
    findings.extend(cores::examine(machine, workload));
    // Several partitions on one port say the same things about it.
    let mut distinct = Vec::new();
    for mut finding in findings {
        if !workload.is_required {
            finding.status = finding.status.min(Status::Warn);
        }
        if !distinct.contains(&finding) {
            distinct.push(finding);
        }
    }
    distinct
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Failure> {
    let config = arguments.file.as_deref().map(Config::load).transpose().map_err(Failure::usage)?;
    let machine = Machine::this();
    let findings = examine(&machine, &Workload::new(config.as_ref(), &machine));
    let print = if arguments.json { finding::print_json } else { finding::print_table };
    print(&findings, &mut io::stdout().lock())?;
    match findings.iter().filter(|finding| finding.status == Status::Fail).count() {
        0 => Ok(()),
        count => {
            Err(Failure::failed(format!("{count} of the checks failed; each has its fix above")))
        }
    }
}
