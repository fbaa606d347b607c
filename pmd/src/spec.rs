//! Port specifications: `KIND:NAME[,key=value...]`.

use std::fmt::{self, Debug};
use std::str::FromStr;
use std::sync::Arc;

use crate::{LinkKind, Needs, OpenError, OpenOptions, Opened};

/// A driver's reading of a specification: checked, but with nothing opened yet.
pub(crate) trait Driver: Debug + Send + Sync {
    /// The framing, or `None` if only opening tells.
    fn link(&self) -> Option<LinkKind>;

    /// An MTU that the port cannot exceed, whatever the device.
    fn most_mtu(&self) -> u16 {
        crate::frame::MAX_MTU
    }

    /// Names whatever the port takes for itself alone.
    fn claim(&self) -> Option<String> {
        None
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn open(&self, options: &OpenOptions) -> Result<Opened, OpenError>;
}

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

/// What is wrong with a specification, and how to write it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SpecError(pub(crate) String);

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
        let options = settings.given.iter().map(|(key, value)| format!(",{key}={value}"));
        Ok(Self { text: format!("{kind}:{name}{}", options.collect::<String>()), driver })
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

/// The `key=value` pairs of a specification. Any that the driver does not ask for is an error.
pub(crate) struct Settings<'a> {
    given: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

impl<'a> Settings<'a> {
    fn new(pairs: impl Iterator<Item = &'a str>) -> Result<Self, SpecError> {
        let mut given: Vec<(&str, &str)> = Vec::new();
        for pair in pairs.filter(|pair| !pair.is_empty()) {
            let Some((key, value)) = pair.split_once('=') else {
                return Err(SpecError(format!("option {pair:?} has no value; write key=value")));
            };
            let key = key.trim();
            if given.iter().any(|(earlier, _)| *earlier == key) {
                return Err(SpecError(format!("option {key:?} is given twice; keep one")));
            }
            given.push((key, value.trim()));
        }
        given.sort_unstable();
        Ok(Self { given, known: Vec::new() })
    }

    /// Reads `key` if it was given. `expected` tells the user what `parse` accepts.
    pub(crate) fn get<T>(
        &mut self,
        key: &'static str,
        expected: &str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<Option<T>, SpecError> {
        self.known.push(key);
        let Some(&(_, value)) = self.given.iter().find(|(given, _)| *given == key) else {
            return Ok(None);
        };
        let refusal = || SpecError(format!("{key}={value} is not valid; write {expected}"));
        parse(value).map(Some).ok_or_else(refusal)
    }

    /// Reads a key that takes one of a few words.
    pub(crate) fn choice<T: Copy>(
        &mut self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, SpecError> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.get(key, &words.join(" or "), |value| {
            let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
            chosen.map(|(_, choice)| *choice)
        })
    }

    /// Reads a key that takes a decimal or `0x` number within `range`.
    pub(crate) fn number<T: TryFrom<u64> + PartialOrd + fmt::Display>(
        &mut self,
        key: &'static str,
        range: std::ops::RangeInclusive<T>,
    ) -> Result<Option<T>, SpecError> {
        self.get(key, &format!("a number from {} to {}", range.start(), range.end()), |value| {
            let number = match value.strip_prefix("0x").or(value.strip_prefix("0X")) {
                Some(hex) => u64::from_str_radix(hex, 16),
                None => value.parse(),
            };
            T::try_from(number.ok()?).ok().filter(|number| range.contains(number))
        })
    }

    fn refuse_unknown(&self, kind: &str) -> Result<(), SpecError> {
        match self.given.iter().find(|(key, _)| !self.known.contains(key)) {
            Some((key, _)) => Err(SpecError(format!(
                "a {kind} port has no option {key:?}; its options are: {}",
                self.known.join(", ")
            ))),
            None => Ok(()),
        }
    }
}
