//! The Prometheus endpoint. Each scrape reads the counters afresh.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use prometheus::{Opts, Registry, TEXT_FORMAT, TextEncoder};

use crate::server::Place;
use crate::view::{CoreCounters, Counters, Interface, PortCounters, Reasons, Status};
use crate::{Error, Handle};

/// The longest request, with its headers.
const MAX_REQUEST: usize = 8192;

pub(crate) fn listen(address: SocketAddr) -> Result<OwnedFd, Error> {
    let listener = TcpListener::bind(address).map_err(|cause| Error::Listen {
        place: address.to_string(),
        cause,
        fix: "give `metrics` a free port at one of the kernel's addresses",
    })?;
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    Ok(listener.into())
}

/// Answers one request.
pub(crate) fn serve(handle: &Handle, mut client: TcpStream, _: Place) -> io::Result<()> {
    let (mut bytes, mut len) = ([0; MAX_REQUEST], 0);
    let (status, body) = loop {
        match client.read(&mut bytes[len..])? {
            0 if len < MAX_REQUEST => return Ok(()),
            0 => break ("431 Request Header Fields Too Large", String::new()),
            more => len += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..len]) {
            Ok(httparse::Status::Partial) => {}
            Ok(_) => break respond(handle, &request),
            Err(error) => break ("400 Bad Request", format!("{error}\n")),
        }
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {TEXT_FORMAT}; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all((head + &body).as_bytes())
}

fn respond(handle: &Handle, request: &httparse::Request<'_, '_>) -> (&'static str, String) {
    let scrape = || -> Result<_, Box<dyn std::error::Error>> {
        Ok(render(&handle.status()?, &handle.counters()?)?)
    };
    match (request.method, request.path.and_then(|path| path.split('?').next())) {
        (Some("GET"), Some("/metrics")) => match scrape() {
            Ok(page) => ("200 OK", page),
            Err(error) => ("503 Service Unavailable", format!("{error}\n")),
        },
        (Some("GET"), _) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed", String::new()),
    }
}

/// A value, with the values of its labels.
type Sample<T> = (Vec<String>, T);

struct Page(Registry);

impl Page {
    fn counter(
        &self,
        (name, help): (&str, &str),
        labels: &[&str],
        samples: impl IntoIterator<Item = Sample<u64>>,
    ) -> prometheus::Result<()> {
        let family = prometheus::IntCounterVec::new(Opts::new(name, help), labels)?;
        samples.into_iter().for_each(|(labels, it)| family.with_label_values(&labels).inc_by(it));
        self.0.register(Box::new(family))
    }

    fn gauge(
        &self,
        (name, help): (&str, &str),
        labels: &[&str],
        samples: impl IntoIterator<Item = Sample<f64>>,
    ) -> prometheus::Result<()> {
        let family = prometheus::GaugeVec::new(Opts::new(name, help), labels)?;
        samples.into_iter().for_each(|(labels, it)| family.with_label_values(&labels).set(it));
        self.0.register(Box::new(family))
    }

    fn status(&self, status: &Status) -> prometheus::Result<()> {
        let version = [(vec![status.version.clone()], 1.0)];
        self.gauge(("build_info", "The release that is running."), &["version"], version)?;
        let reloads = &status.reloads;
        let in_force = f64::from(reloads.last_error.is_none());
        for (name, help, value) in [
            ("uptime_seconds", "Time since the start.", status.uptime_s),
            ("routes", "Routes through next hops.", status.routes as f64),
            ("neighbors", "Static and learned neighbors.", status.neighbors as f64),
            ("last_reload_successful", "Whether the latest reload took effect.", in_force),
        ] {
            self.gauge((name, help), &[], [(vec![], value)])?;
        }
        let results = [("applied", reloads.applied), ("refused", reloads.refused)];
        let results = results.map(|(result, count)| (vec![result.into()], count));
        self.counter(("reloads_total", "Reloads of the file."), &["result"], results)?;

        let each = |name, help, value: fn(&Interface) -> f64| {
            let sample = |it: &Interface| (vec![it.name.clone(), it.port.clone()], value(it));
            self.gauge((name, help), &["interface", "port"], status.interfaces.iter().map(sample))
        };
        each("interface_up", "Whether frames can pass.", |it| it.up.into())?;
        each("interface_mtu_bytes", "The largest IP packet sent.", |it| it.mtu.into())?;
        each("interface_added_addresses", "Addresses added by ctl.", |it| it.added.len() as f64)
    }

    fn cores(&self, cores: &[CoreCounters]) -> prometheus::Result<()> {
        let labels = |it: &CoreCounters| vec![it.core.to_string()];
        let count = |name, help, value: fn(&CoreCounters) -> u64| {
            self.counter((name, help), &["core"], cores.iter().map(|it| (labels(it), value(it))))
        };
        count("received_packets_total", "Packets from the ports.", |it| it.fates.received)?;
        count("forwarded_packets_total", "Packets passed on.", |it| it.fates.forwarded)?;
        count("delivered_packets_total", "Packets for the gateway.", |it| it.fates.delivered)?;

        let level = |name, help, value: fn(&CoreCounters) -> f64| {
            self.gauge((name, help), &["core"], cores.iter().map(|it| (labels(it), value(it))))
        };
        level("held_packets", "Packets waiting for a next hop.", |it| it.fates.held as f64)?;
        level("buffers", "The size of the pool.", |it| it.buffers as f64)?;
        level("free_buffers", "Buffers that nothing holds.", |it| it.free_buffers as f64)?;

        let drops = |name, help, reasons: fn(&CoreCounters) -> &Reasons| {
            let samples = cores.iter().flat_map(|it| by_reason(labels(it), reasons(it)));
            self.counter((name, help), &["core", "reason"], samples)
        };
        drops("dropped_packets_total", "Packets received and dropped.", |it| &it.fates.dropped)?;
        drops("unsent_packets_total", "Our own packets that never left.", |it| &it.fates.unsent)
    }

    fn ports(&self, ports: &[PortCounters]) -> prometheus::Result<()> {
        let labels = |it: &PortCounters| vec![it.port.clone(), it.core.to_string()];
        let count = |name, help, value: fn(&PortCounters) -> u64| {
            let samples = ports.iter().map(|it| (labels(it), value(it)));
            self.counter((name, help), &["port", "core"], samples)
        };
        count("port_rx_packets_total", "Frames from the driver.", |it| it.rx_packets)?;
        count("port_rx_bytes_total", "Bytes from the driver.", |it| it.rx_bytes)?;
        count("port_tx_packets_total", "Frames that the driver took.", |it| it.tx_packets)?;
        count("port_tx_bytes_total", "Bytes that the driver took.", |it| it.tx_bytes)?;
        self.counter(
            ("port_lost_packets_total", "Frames that the driver dropped."),
            &["port", "core", "reason"],
            ports.iter().flat_map(|it| by_reason(labels(it), &it.lost)),
        )
    }
}

fn by_reason(labels: Vec<String>, reasons: &Reasons) -> impl Iterator<Item = Sample<u64>> {
    reasons
        .iter()
        .map(move |(reason, &count)| (labels.iter().chain([reason]).cloned().collect(), count))
}

fn render(status: &Status, counters: &Counters) -> prometheus::Result<String> {
    let page = Page(Registry::new_custom(Some("pollwire".into()), None)?);
    page.status(status)?;
    page.cores(&counters.cores)?;
    page.ports(&counters.ports)?;
    let dhcp = by_reason(Vec::new(), &counters.dhcp);
    page.counter(("dhcp_messages_total", "Messages to the DHCP relay."), &["outcome"], dhcp)?;
    TextEncoder::new().encode_to_string(&page.0.gather())
}
