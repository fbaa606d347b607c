//! What one measurement is to do.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;

/// What carries the messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Proto {
    /// UDP datagrams.
    Udp,
    /// TCP connections.
    Tcp,
    /// The port's own datagrams, with no IP above them.
    Raw,
}

/// What is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Mode {
    /// Round trips to an echo service.
    Latency,
    /// Throughput one way.
    Stream,
}

/// How messages at a given rate are spread in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrivals {
    /// At equal intervals.
    Fixed,
    /// Independently of each other.
    Poisson,
    /// This many at once, at equal intervals.
    Burst(u32),
}

impl FromStr for Arrivals {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let arrivals = match text.to_ascii_lowercase().as_str() {
            "fixed" => Some(Self::Fixed),
            "poisson" => Some(Self::Poisson),
            "burst" => Some(Self::Burst(32)),
            other => (other.strip_prefix("burst:").and_then(|count| count.parse().ok()))
                .filter(|&count| count > 0)
                .map(Self::Burst),
        };
        arrivals.ok_or("write fixed, poisson, burst, or burst:COUNT")
    }
}

impl fmt::Display for Arrivals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed => f.write_str("fixed"),
            Self::Poisson => f.write_str("poisson"),
            Self::Burst(count) => write!(f, "burst:{count}"),
        }
    }
}

/// An open-loop load: messages fall due by the clock, whatever became of earlier ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    /// Messages a second, over all connections.
    pub rate: f64,
    /// How they are spread.
    pub arrivals: Arrivals,
}

/// One measurement.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    /// What carries the messages.
    pub proto: Proto,
    /// What is measured.
    pub mode: Mode,
    /// The payload of a message, or of one write to a TCP stream, in bytes.
    pub size: usize,
    /// With none, each connection sends when its last message is answered, and streams run flat out.
    pub load: Option<Load>,
    /// TCP connections, or datagram sockets.
    pub connections: usize,
    /// How long to send for.
    pub duration: Duration,
    /// How long to send for before that, when measuring latency.
    pub warm_up: Duration,
    /// A reply slower than this is late, and one that is still missing this long after the last
    /// is lost.
    pub timeout: Duration,
    /// How long the responder may take to answer at first, and how long a stream may stand still.
    pub patience: Duration,
    /// Ends a TCP stream after exactly this many bytes.
    pub bytes: Option<u64>,
    /// Has a TCP stream echoed, and compares every byte.
    pub verify: bool,
    /// Chooses the payload and the Poisson arrivals.
    pub seed: u64,
}

impl Workload {
    /// The largest UDP payload over IPv4.
    pub const MAX_DATAGRAM: usize = 65_507;
    /// The largest message over TCP.
    pub const MAX_MESSAGE: usize = 16 << 20;

    /// Two seconds of closed-loop traffic on one connection.
    pub fn new(proto: Proto, mode: Mode) -> Self {
        Self {
            proto,
            mode,
            size: if (proto, mode) == (Proto::Tcp, Mode::Stream) { 64_000 } else { 64 },
            load: None,
            connections: 1,
            duration: Duration::from_secs(2),
            warm_up: Duration::from_millis(200),
            timeout: Duration::from_secs(1),
            patience: Duration::from_secs(5),
            bytes: None,
            verify: false,
            seed: 0,
        }
    }

    /// Whether the responder must send the payload back.
    pub(crate) fn needs_echo(&self) -> bool {
        self.mode == Mode::Latency || self.verify
    }

    /// Splits the work among up to `cores` cores, each with at least one connection.
    pub(crate) fn shares(&self, cores: usize) -> Vec<Self> {
        let cores = cores.min(self.connections) as u64;
        let share = |core| Self {
            connections: portion(self.connections as u64, cores, core) as usize,
            load: self.load.map(|load| Load { rate: load.rate / cores as f64, ..load }),
            bytes: self.bytes.map(|bytes| portion(bytes, cores, core)),
            seed: self.seed.wrapping_add(core),
            ..self.clone()
        };
        (0..cores).map(share).collect()
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} B", self.proto, self.mode, self.size)?;
        self.load.iter().try_for_each(|load| write!(f, " at {}/s", load.rate))
    }
}

/// Part `index` of `total`, cut into `parts` that differ by one at most.
pub(crate) fn portion(total: u64, parts: u64, index: u64) -> u64 {
    total / parts + u64::from(index < total % parts)
}
