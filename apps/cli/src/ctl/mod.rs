//! `pollwire ctl`: a running gateway's views and controls.

mod capture;
mod text;

use std::io::{self, BufWriter, StdoutLock, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::slice;

use pollwire_gateway::ctl::{Refusal, Request, ask};
use pollwire_stack::IpNet;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::failure::Failure;

/// Look inside a running gateway, or change it
#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// The gateway's control socket, as `control` in its file names it
    #[arg(long, global = true, value_name = "PATH", env = "POLLWIRE_SOCKET")]
    #[arg(default_value = "/run/pollwire/gateway.sock")]
    socket: PathBuf,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the gateway and its interfaces
    Status,
    /// Exit with 0 only if every poll core is turning and the links are up
    Health {
        /// The interfaces whose links count [default: all]
        #[arg(value_name = "INTERFACE")]
        interfaces: Vec<String>,
    },
    /// Show packets by core, port and reason for a drop
    Counters,
    /// List the stations on the gateway's links
    Neighbors,
    /// List the routes
    Routes {
        /// List instead what is left out of the kernel's table, and why
        #[arg(long)]
        skipped: bool,
    },
    /// Show the route, neighbor, path, partition, MTU and last drop for an address
    Explain {
        /// The address
        #[arg(value_name = "IP")]
        address: IpAddr,
    },
    /// Switch to what the file now says, or else change nothing and say why
    Reload,
    Capture(capture::Arguments),
    /// Take or give up an address that moves between gateways
    #[command(subcommand)]
    Address(Change),
}

#[derive(clap::Subcommand)]
enum Change {
    /// Take an address and announce it. It outlasts a reload, but not a restart
    Add(Address),
    /// Give up an address that was added
    Del(Address),
}

#[derive(clap::Args)]
struct Address {
    /// The address. Its prefix length defaults to that of the subnet that holds it
    #[arg(value_name = "IP[/LENGTH]", value_parser = parse_address)]
    address: (IpAddr, Option<u8>),
    /// The interface [default: the one whose subnet holds the address]
    #[arg(long, short, value_name = "NAME")]
    interface: Option<String>,
}

fn parse_address(text: &str) -> Result<(IpAddr, Option<u8>), &'static str> {
    let parsed = match text.split_once('/') {
        Some((address, _)) => {
            address.parse().ok().zip(text.parse().ok().map(|it: IpNet| Some(it.prefix_len())))
        }
        None => text.parse().ok().map(|address| (address, None)),
    };
    parsed.ok_or("write an address such as 198.18.0.254 or fd00::fe/64")
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        if refusal.is_usage { Self::usage(refusal) } else { Self::failed(refusal) }
    }
}

type Out = BufWriter<StdoutLock<'static>>;

pub(crate) fn run(Arguments { action, socket, json }: Arguments) -> Result<(), Failure> {
    let gateway = Gateway { socket: &socket, json };
    match action {
        Action::Status => gateway.show(Request::Status, text::status),
        Action::Health { interfaces } => gateway.order(Request::Health { interfaces }),
        Action::Counters => gateway.show(Request::Counters, text::counters),
        Action::Neighbors => gateway.list(Request::Neighbors, text::neighbors),
        Action::Routes { skipped: true } => gateway.list(Request::SkippedRoutes, text::skipped),
        Action::Routes { skipped: false } => gateway.list(Request::Routes, text::routes),
        Action::Explain { address } => {
            gateway.show(Request::Explain { address }, text::explanation)
        }
        Action::Reload => gateway.order(Request::Reload),
        Action::Capture(arguments) => capture::run(&socket, arguments, json),
        Action::Address(Change::Add(Address { address: (address, prefix_len), interface })) => {
            gateway.order(Request::AddAddress { address, prefix_len, interface })
        }
        Action::Address(Change::Del(Address { address: (address, _), interface })) => {
            gateway.order(Request::RemoveAddress { address, interface })
        }
    }
}

struct Gateway<'a> {
    socket: &'a Path,
    json: bool,
}

impl Gateway<'_> {
    fn show<T: Serialize + DeserializeOwned>(
        &self,
        request: Request,
        text: fn(&mut Out, &T) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let view = ask(self.socket, &request)?;
        self.print(slice::from_ref(&view), |out| text(out, &view))
    }

    fn list<T: Serialize + DeserializeOwned>(
        &self,
        request: Request,
        text: fn(&mut Out, &[T]) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let rows: Vec<T> = ask(self.socket, &request)?;
        self.print(&rows, |out| text(out, &rows))
    }

    fn order(&self, request: Request) -> Result<(), Failure> {
        ask::<()>(self.socket, &request)?;
        self.print(&[serde_json::json!({ "ok": true })], |_| Ok(()))
    }

    fn print(
        &self,
        objects: &[impl Serialize],
        text: impl FnOnce(&mut Out) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            for object in objects {
                serde_json::to_writer(&mut out, object).map_err(io::Error::from)?;
                writeln!(out)?;
            }
        } else {
            text(&mut out)?;
        }
        Ok(out.flush()?)
    }
}
