//! Port specifications: `KIND:NAME[,key=value...]`.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::driver::{Driver, Settings, SpecError};
use crate::{LinkKind, Needs, OpenError, OpenOptions, Opened};

type Parser = fn(name: &str, &mut Settings<'_>) -> Result<Arc<dyn Driver>, SpecError>;

/// Each kind of port, an example of it, and its parser.
const KINDS: &[(&str, &str, Parser)] = &[
    #[cfg(feature = "verbs")]
    ("verbs", "verbs:mlx5_0/1", crate::verbs::parse),
    #[cfg(feature = "shm")]
    ("shm", "shm:NAME", crate::shm::parse),
    #[cfg(feature = "memif")]
    ("memif", "memif:/run/vpp/memif.sock", crate::memif::parse),
    #[cfg(feature = "xdp")]
    ("xdp", "xdp:eth0", crate::xdp::parse),
    #[cfg(feature = "tap")]
    ("tap", "tap:NAME", crate::tap::parse),
    #[cfg(feature = "pcap")]
    ("pcap", "pcap:FILE", crate::pcap::parse),
];

/// A checked specification. Parsing one touches no device.
#[derive(Clone, Debug)]
pub struct PortSpec {
    text: String,
    driver: Arc<dyn Driver>,
}

impl PortSpec {
    /// The part before the colon, such as `shm`.
    pub fn kind(&self) -> &str {
        self.text.split(':').next().unwrap_or_default()
    }

    /// The framing, or `None` if only opening tells, as with a capture.
    pub fn link(&self) -> Option<LinkKind> {
        self.driver.link()
    }

    /// An IP MTU that the port cannot exceed. The device may allow less.
    pub fn most_mtu(&self) -> u16 {
        self.driver.most_mtu()
    }

    /// Whether the two need the same device to themselves, and so cannot be open together.
    pub fn excludes(&self, other: &Self) -> bool {
        self.driver.claim().is_some_and(|claim| Some(claim) == other.driver.claim())
    }

    /// What opening it will ask of the machine.
    pub fn needs(&self) -> Needs {
        self.driver.needs()
    }

    /// Opens the port. Its link may come up later.
    pub fn open(&self, options: &OpenOptions) -> Result<Opened, OpenError> {
        let named =
            |error: OpenError| OpenError::new(format!("{self}: {}", error.cause), error.fix);
        self.driver.open(options).map_err(named)
    }
}

impl FromStr for PortSpec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let mut parts = text.split(',').map(str::trim);
        // A specification is quoted in messages, logs and metrics.
        if let Some(part) = parts.clone().find(|part| part.contains(char::is_control)) {
            return Err(SpecError(format!("{part:?} holds a control character; remove it")));
        }
        let head = parts.next().unwrap_or_default();
        let (kind, name) = head.split_once(':').unwrap_or((head, ""));
        let known = KINDS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(kind.trim()));
        let Some((kind, example, parse)) = known else {
            let examples: Vec<_> = KINDS.iter().map(|(_, example, _)| *example).collect();
            let examples = examples.join(", ");
            return Err(SpecError(format!("unknown port kind {kind:?}; write one of {examples}")));
        };
        let name = name.trim();
        if name.is_empty() {
            return Err(SpecError(format!("a {kind} port needs a name, as in {example}")));
        }
        let mut settings = Settings::new(parts)?;
        let driver = parse(name, &mut settings)?;
        settings.refuse_unknown(kind)?;
        Ok(Self { text: format!("{kind}:{name}{settings}"), driver })
    }
}

impl fmt::Display for PortSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl PartialEq for PortSpec {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for PortSpec {}
