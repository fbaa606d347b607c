//! The flags of `bench`, and the measurements that they ask for.

use std::net::IpAddr;
use std::time::Duration;

use pollwire_perf::{Arrivals, Attachment, Load, Mode, Proto, Setup, Target, Workload};
use pollwire_stack::IpNet;

use crate::failure::Failure;
use crate::values::{self, List};

/// The time limit of a stream that is to move a given amount.
const UNTIL_DONE: Duration = Duration::MAX;

/// Sweeps multiply. This many take over five hours at the default duration.
const MOST_MEASUREMENTS: usize = 10_000;

/// Measure round trips and throughput
///
/// With no target, it starts its own responder on a second core. With no --proto, it measures UDP
/// latency, TCP latency and a TCP stream.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The responder, or a multicast group; latency goes to port 7 and streams to port 9
    #[arg(value_name = "IP[:PORT]")]
    target: Option<Target>,
    /// The port, such as verbs:mlx5_0, or `kernel` for the kernel's sockets [default: a private shm]
    #[arg(long, value_name = "SPEC")]
    port: Option<Attachment>,
    /// Our address, such as 198.18.0.1/24; repeat it for more
    #[arg(long, value_name = "CIDR", value_parser = values::cidr)]
    addr: Vec<IpNet>,
    /// The default route; repeat it for the other address family
    #[arg(long, value_name = "IP")]
    via: Vec<IpAddr>,
    /// The cores to poll on, such as 2,4-7; our own responder takes the second half
    #[arg(long, value_name = "LIST", value_parser = values::cores)]
    cores: Option<List<usize>>,
    /// Our own responder's port, if it is not the same as ours
    #[arg(long, value_name = "SPEC", conflicts_with = "target")]
    responder_port: Option<Attachment>,

    /// What carries the messages, or a list; `raw` is the port's own datagrams, with no IP
    #[arg(long, help_heading = "Load", value_delimiter = ',', value_parser = values::proto())]
    proto: Vec<Proto>,
    /// What to measure
    #[arg(long, help_heading = "Load", value_parser = values::mode())]
    mode: Option<Mode>,
    /// Payload of a message, or a sweep such as 64,1500 or 64..4096 [default: 64; TCP stream: 64k]
    #[arg(long, help_heading = "Load", value_name = "BYTES", value_parser = values::sweep)]
    size: Option<List<u64>>,
    /// Send by the clock and time from the scheduled send; a rate or a sweep such as 10k..1M
    #[arg(long, help_heading = "Load", value_name = "PER_SECOND", value_parser = values::sweep)]
    rate: Option<List<u64>>,
    /// How messages are spread at a rate: fixed, poisson, or burst:COUNT [default: fixed]
    #[arg(long, help_heading = "Load", value_name = "KIND", requires = "rate")]
    arrivals: Option<Arrivals>,
    /// TCP connections or UDP sockets [default: one for each sending core]
    #[arg(long, help_heading = "Load", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    connections: Option<u32>,
    /// The length of each measurement [default: 2s]
    #[arg(long, help_heading = "Load", value_name = "TIME", value_parser = values::positive_span)]
    duration: Option<Duration>,
    /// Traffic before latency is measured, reported apart [default: a tenth of that, up to 1s]
    #[arg(long, help_heading = "Load", value_name = "TIME", value_parser = values::span)]
    warm_up: Option<Duration>,
    /// Stream exactly this much over TCP, such as 20MB
    #[arg(long, help_heading = "Load", value_name = "AMOUNT", value_parser = values::quantity)]
    #[arg(conflicts_with = "duration")]
    bytes: Option<u64>,
    /// Stream to the echo service over TCP, and compare every byte that comes back
    #[arg(long, help_heading = "Load")]
    verify: bool,
    /// Take every measurement this many times, as `compare` needs
    #[arg(long, help_heading = "Load", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) repeat: u16,
    /// A slower reply is late; one still missing this long after the end is lost [default: 1s]
    #[arg(long, help_heading = "Load", value_name = "TIME", value_parser = values::positive_span)]
    timeout: Option<Duration>,
    /// How long to wait for a first answer, or for a stream that stands still [default: 5s]
    #[arg(long, help_heading = "Load", value_name = "TIME", value_parser = values::positive_span)]
    wait: Option<Duration>,

    #[command(flatten)]
    pub(super) output: super::output::Arguments,
}

impl Arguments {
    pub(super) fn setup(&self, raw: bool) -> Setup {
        Setup {
            target: self.target,
            port: self.port.clone(),
            responder_port: self.responder_port.clone(),
            addresses: self.addr.clone(),
            via: self.via.clone(),
            cores: self.cores.clone().map(|cores| cores.0).unwrap_or_default(),
            raw,
            connections: self.connections.unwrap_or(1) as usize,
        }
    }

    /// One round of measurements, for a sender on `cores` cores.
    pub(super) fn workloads(&self, cores: usize) -> Result<Vec<Workload>, Failure> {
        let each = |list: Option<&List<u64>>| match list {
            Some(List(values)) => values.iter().copied().map(Some).collect(),
            None => vec![None],
        };
        let mut workloads = Vec::new();
        for (proto, mode) in self.kinds()? {
            // A rate is meant for latency, unless a stream was asked for by name.
            let paced = mode == Mode::Latency || self.wants_stream();
            for size in each(self.size.as_ref()) {
                for rate in each(self.rate.as_ref().filter(|_| paced)) {
                    if workloads.len() == MOST_MEASUREMENTS {
                        return Err(Failure::usage(format!(
                            "--proto, --size and --rate make more than {MOST_MEASUREMENTS} measurements; \
                             shorten the sweeps"
                        )));
                    }
                    workloads.push(self.workload(Workload::new(proto, mode), size, rate, cores)?);
                }
            }
        }
        Ok(workloads)
    }

    fn wants_stream(&self) -> bool {
        self.mode == Some(Mode::Stream) || self.verify || self.bytes.is_some()
    }

    fn kinds(&self) -> Result<Vec<(Proto, Mode)>, Failure> {
        use {Mode::*, Proto::*};
        let to_group = self.target.is_some_and(|target| target.address.is_multicast());
        let mode = self.mode.unwrap_or(if self.wants_stream() { Stream } else { Latency });
        let kinds = match (&self.proto[..], mode) {
            ([], _) if to_group => vec![(Udp, mode)],
            ([], Stream) => vec![(Tcp, Stream)],
            ([], Latency) if self.mode.is_some() => vec![(Udp, Latency), (Tcp, Latency)],
            ([], Latency) => vec![(Udp, Latency), (Tcp, Latency), (Tcp, Stream)],
            (protos, _) => protos.iter().map(|&proto| (proto, mode)).collect(),
        };
        if to_group && kinds.iter().any(|(proto, _)| *proto != Udp) {
            Err(Failure::usage("only UDP reaches a multicast group; use --proto udp"))
        } else if (self.verify || self.bytes.is_some()) && kinds != [(Tcp, Stream)] {
            Err(Failure::usage("--bytes and --verify are for --proto tcp --mode stream alone"))
        } else {
            Ok(kinds)
        }
    }

    fn workload(
        &self,
        usual: Workload,
        size: Option<u64>,
        rate: Option<u64>,
        cores: usize,
    ) -> Result<Workload, Failure> {
        let proto = usual.proto;
        let most = if proto == Proto::Tcp { Workload::MAX_MESSAGE } else { Workload::MAX_DATAGRAM };
        if let Some(size) = size.filter(|&size| size > most as u64) {
            let fix = format!("use --size {most} or less");
            return Err(Failure::usage(format!(
                "{size} bytes do not fit a {proto} message; {fix}"
            )));
        }
        let duration = self.duration.or(self.bytes.map(|_| UNTIL_DONE)).unwrap_or(usual.duration);
        let arrivals = self.arrivals.unwrap_or(Arrivals::Fixed);
        Ok(Workload {
            size: size.map_or(usual.size, |size| size as usize),
            load: rate.map(|rate| Load { rate: rate as f64, arrivals }),
            connections: self.connections.map_or(cores, |count| count as usize),
            duration,
            warm_up: self.warm_up.unwrap_or((duration / 10).min(Duration::from_secs(1))),
            timeout: self.timeout.unwrap_or(usual.timeout),
            patience: self.wait.unwrap_or(usual.patience),
            bytes: self.bytes,
            verify: self.verify,
            seed: fastrand::u64(..),
            ..usual
        })
    }
}
