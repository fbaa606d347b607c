//! What each kind of port makes of its specification.

use std::fmt::{self, Debug};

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

/// What is wrong with a specification, and how to write it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SpecError(pub(crate) String);

/// The `key=value` pairs of a specification. Any that the driver does not ask for is an error.
pub(crate) struct Settings<'a> {
    given: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

impl<'a> Settings<'a> {
    pub(crate) fn new(pairs: impl Iterator<Item = &'a str>) -> Result<Self, SpecError> {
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

    pub(crate) fn refuse_unknown(&self, kind: &str) -> Result<(), SpecError> {
        match self.given.iter().find(|(key, _)| !self.known.contains(key)) {
            Some((key, _)) => Err(SpecError(format!(
                "a {kind} port has no option {key:?}; its options are: {}",
                self.known.join(", ")
            ))),
            None => Ok(()),
        }
    }
}

/// The pairs in order of their keys, each after a comma.
impl fmt::Display for Settings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.given.iter().try_for_each(|(key, value)| write!(f, ",{key}={value}"))
    }
}
