//! `pollwire serve`.

use std::net::IpAddr;

use pollwire_perf::{Attachment, Endpoint, Server, Services};
use pollwire_stack::IpNet;
use pollwire_stack::runtime::{Idle, available_cores};

use crate::failure::Failure;
use crate::values::{self, List};
use crate::{gateway, signals};

/// Answer ping, echo, discard and sockperf, over TCP and UDP
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The port, such as shm:lab or verbs:mlx5_0, or `kernel` for the kernel's sockets
    #[arg(long, value_name = "SPEC")]
    port: Attachment,
    /// An address to answer on, such as 198.18.0.2/24; repeat it for more
    #[arg(long, value_name = "CIDR", required = true, value_parser = values::cidr)]
    addr: Vec<IpNet>,
    /// The default route; repeat it for the other address family
    #[arg(long, value_name = "IP")]
    via: Vec<IpAddr>,
    /// The cores to poll on, such as 2 or 2,4-7 [default: the last]
    #[arg(long, value_name = "LIST", value_parser = values::cores)]
    cores: Option<List<usize>>,
    /// What a core does without work
    #[arg(long, default_value = "sleep", value_parser = gateway::idle())]
    idle: Idle,
    /// A multicast group to answer in as well; repeat it for more
    #[arg(long, value_name = "GROUP", value_parser = values::group)]
    join: Vec<IpAddr>,
    /// `raw` answers `bench --proto raw` in place of IP
    #[arg(long, value_parser = ["raw"])]
    proto: Option<String>,
    /// The echo service's port, or 0 for none
    #[arg(long, value_name = "PORT", default_value_t = Services::default().echo)]
    echo_port: u16,
    /// The discard service's port, or 0 for none
    #[arg(long, value_name = "PORT", default_value_t = Services::default().discard)]
    discard_port: u16,
    /// The port for sockperf's clients, or 0 for none
    #[arg(long, value_name = "PORT", default_value_t = Services::default().sockperf)]
    sockperf_port: u16,
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { echo_port: echo, discard_port: discard, sockperf_port: sockperf, .. } =
        arguments;
    let last_core = || available_cores().pop().into_iter().collect();
    let endpoint = Endpoint {
        port: arguments.port,
        addresses: arguments.addr,
        via: arguments.via,
        cores: arguments.cores.map_or_else(last_core, |cores| cores.0),
        idle: arguments.idle,
        raw: arguments.proto.is_some(),
        sockets: 0,
    };
    let (stop, stopped) = crossbeam_channel::bounded(1);
    signals::on_stop(move || _ = stop.send(()))?;
    let services = Services { echo, discard, sockperf, groups: arguments.join };
    let server = Server::start(&endpoint, services)?;

    let Endpoint { port, addresses, cores, .. } = endpoint;
    let memory = server.memory().map(|memory| format!(", {memory}")).unwrap_or_default();
    eprintln!("ready: {port} as {addresses:?}{memory}, cores {cores:?}");
    server.serve_until(&stopped).map_err(Failure::failed)
}
