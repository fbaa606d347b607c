//! One run of one system. Rows share trials, so each is run once a round.

use crate::endpoints::{self, Link, Message, Work};
use crate::forwarding::{self, Router, Scenario};
use crate::site::Site;
use crate::{dpdk, linux};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trial {
    Pollwire(Link, Work),
    /// On `shm`, with other messages than the usual.
    Sized(Work, Message),
    /// Over a veth with this MTU.
    Linux(u16, Work),
    DpdkEcho,
    Forward(Router, Scenario),
    IdleLoad,
    IdleWaking,
}

/// What a trial measured, in its unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Figures {
    /// A rate, or the p50 of a time.
    pub(crate) main: f64,
    pub(crate) p99: Option<f64>,
}

impl Trial {
    pub(crate) fn measure(self, site: &Site) -> Figures {
        let (main, p99) = match self {
            Self::Pollwire(link, work) => endpoints::measure(site, link, work, Message::USUAL),
            Self::Sized(work, message) => endpoints::measure(site, Link::Shm, work, message),
            Self::Linux(mtu, work) => (linux::measure(site, mtu, work), None),
            Self::DpdkEcho => (dpdk::echo(site), None),
            Self::Forward(router, scenario) => (forwarding::rate(site, router, scenario), None),
            Self::IdleLoad => (forwarding::idle_load(site), None),
            Self::IdleWaking => (forwarding::slowest_waking(site), None),
        };
        Figures { main, p99 }
    }

    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Pollwire(_, work) | Self::Sized(work, _) | Self::Linux(_, work) => match work {
                Work::UdpRoundTrip | Work::TcpRoundTrip => "ns",
                Work::TcpStream => "Gbit/s",
                Work::UdpStream => "M/s",
            },
            Self::DpdkEcho => "ns",
            Self::Forward(..) => "Mpps",
            Self::IdleLoad => "% of a core",
            Self::IdleWaking => "µs",
        }
    }

    pub(crate) fn needs_root(self) -> bool {
        matches!(self, Self::Linux(..) | Self::Forward(_, Scenario::Veths))
    }
}
