//! `pollwire doctor`: whether this machine is fit to run on. It only reads, and opens no port.

mod cores;
mod ethernet;
mod finding;
mod machine;
mod memory;
mod rdma;
#[cfg(test)]
mod tests;
mod workload;

use std::io;
use std::path::PathBuf;

use pollwire_gateway::Config;
use pollwire_pmd::HostDevice;

use crate::failure::Failure;
use finding::{Finding, Status};
use machine::Machine;
use workload::Workload;

/// Check this machine's libraries, devices, memory and cores, and say how to fix what is wrong
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A gateway's configuration file, to check for just what it needs
    file: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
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
    let workload = Workload::new(config.as_ref(), || rdma::every_port(&machine));
    let findings = examine(&machine, &workload);
    let print = if arguments.json { finding::print_json } else { finding::print_table };
    print(&findings, &mut io::stdout().lock())?;
    match findings.iter().filter(|finding| finding.status == Status::Fail).count() {
        0 => Ok(()),
        count => {
            Err(Failure::failed(format!("{count} of the checks failed; each has its fix above")))
        }
    }
}
