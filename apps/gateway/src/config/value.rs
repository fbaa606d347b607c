//! Reads TOML values as our types, and says what was expected where one is not.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use pollwire_stack::IpNet;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::source::Fault;

/// The keys at the top of the file.
pub(super) const SETTINGS: &[&str] = &[
    "version",
    "cores",
    "idle",
    "buffers",
    "control",
    "metrics",
    "kernel_table",
    "clamp_mss",
    "check_sources",
];

/// Parses the text, as the value that holds all others.
pub(super) fn document(text: &str) -> Result<Spanned<DeValue<'_>>, Fault> {
    let table = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let near = span.start..text.ceil_char_boundary(span.end + 1);
        let invisible = |it: char| it.is_whitespace() && !it.is_ascii();
        let fix = match error.message() {
            _ if text.get(near).is_some_and(|it| it.contains(invisible)) => {
                "there is a no-break or other special space here: replace it with a plain one"
            }
            message if message.starts_with("carriage return") => {
                "save the file with LF or CRLF line ends"
            }
            message if message.starts_with("duplicate key") => {
                "give each key once, and start each entry with a header such as [[route]]"
            }
            _ => {
                "write TOML: one key = value a line, with text and addresses in straight \"quotes\""
            }
        };
        Fault::new(span, error.message(), fix)
    })?;
    Ok(Spanned::new(0..0, DeValue::Table(table.into_inner())))
}

/// The fix for a `word` that is none of `known`.
pub(crate) fn suggest<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    // A longer word is no slip of the fingers, and comparing it would take long.
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let likeness = |known| (strsim::jaro_winkler(&word, known), known);
    let nearest = known.clone().map(likeness).max_by(|one, other| one.0.total_cmp(&other.0));
    match nearest {
        Some((likeness, nearest)) if likeness > 0.75 => format!("did you mean {nearest:?}?"),
        _ => {
            let known: Vec<_> = known.map(|known| format!("{known:?}")).collect();
            format!("use one of {}", known.join(", "))
        }
    }
}

/// A value, with the key that it stands under.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    key: &'a str,
    inner: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub(super) fn root(document: &'a Spanned<DeValue<'a>>) -> Self {
        Self { key: "", inner: document }
    }

    pub(crate) fn span(self) -> Range<usize> {
        self.inner.span()
    }

    pub(crate) fn fault(self, cause: impl Display, fix: impl Display) -> Fault {
        Fault::new(self.span(), cause, fix)
    }

    /// The value under `key`, if this is a table that has one.
    pub(crate) fn get(self, key: &'a str) -> Option<Self> {
        self.inner.get_ref().get(key).map(|inner| Self { key, inner })
    }

    /// The items of a list. Any other value is a list of one.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let items = match self.inner.get_ref() {
            DeValue::Array(items) => &items[..],
            _ => std::slice::from_ref(self.inner),
        };
        items.iter().map(move |inner| Self { inner, ..self })
    }

    /// The items under `key`, which may be absent.
    pub(crate) fn list(self, key: &'a str) -> impl Iterator<Item = Self> {
        self.get(key).into_iter().flat_map(Self::items)
    }

    /// Reads `key`, if it is there.
    pub(crate) fn optional<T>(
        self,
        key: &'a str,
        read: impl FnOnce(Self) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        self.get(key).map(read).transpose()
    }

    /// The value under `key`. `example` is one as it would be written.
    pub(crate) fn required(self, key: &'a str, example: &str) -> Result<Self, Fault> {
        let missing = || format!("this {} has no `{key}`", self.key);
        self.get(key).ok_or_else(|| self.fault(missing(), format!("add {key} = {example}")))
    }

    /// Checks that this is a table with none but the `known` keys.
    pub(crate) fn table(self, known: &[&str]) -> Result<Self, Fault> {
        let Some(table) = self.inner.get_ref().as_table() else {
            return Err(self.unexpected(format_args!("a table, under a line [[{}]]", self.key)));
        };
        let Some(key) = table.keys().find(|key| !known.contains(&key.get_ref().as_ref())) else {
            return Ok(self);
        };
        let word = key.get_ref().as_ref();
        let fix = if SETTINGS.contains(&word) {
            "move it to the top of the file, above every [[table]]".into()
        } else {
            suggest(word, known.iter().copied())
        };
        Err(Fault::new(key.span(), format_args!("unknown key {word:?}"), fix))
    }

    /// The fault of a value that is not `expected`.
    pub(crate) fn unexpected(self, expected: impl Display) -> Fault {
        self.invalid(format_args!("write {expected}"))
    }

    fn invalid(self, fix: impl Display) -> Fault {
        self.fault(format_args!("this is not a valid value for `{}`", self.key), fix)
    }

    pub(crate) fn as_text(self) -> Option<&'a str> {
        self.inner.get_ref().as_str()
    }

    pub(crate) fn text(self) -> Result<&'a str, Fault> {
        let text = self.as_text().filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| self.unexpected("some text, in quotes"))
    }

    /// Reads text as a `T`. `expected` describes one.
    pub(crate) fn parse<T: FromStr>(self, expected: &str) -> Result<T, Fault> {
        let parsed = self.as_text().and_then(|text| text.trim().parse().ok());
        parsed.ok_or_else(|| self.unexpected(expected))
    }

    pub(crate) fn address(self) -> Result<IpAddr, Fault> {
        let expected =
            "an IP address with no prefix length, such as \"198.18.1.254\" or \"fd00::fe\"";
        self.parse(expected).map_err(|_| self.no_address(expected))
    }

    /// Reads an address and a prefix length.
    pub(crate) fn prefix(self) -> Result<IpNet, Fault> {
        let text = self.as_text().unwrap_or_default().trim();
        let address = text.split('/').next().unwrap_or_default();
        text.parse().map_err(|_| match address.parse::<IpAddr>() {
            Ok(address) => {
                let (usual, most) = if address.is_ipv4() { (24, 32) } else { (64, 128) };
                self.fault(
                    format_args!("{address} needs a prefix length from 0 to {most}"),
                    format_args!(
                        "add its subnet's, as in \"{address}/{usual}\", or /{most} for one host"
                    ),
                )
            }
            Err(_) => self.no_address(
                "an address and a prefix length, such as \"198.18.0.0/24\" or \"fd00::/64\"",
            ),
        })
    }

    fn no_address(self, expected: &str) -> Fault {
        let text = self.as_text().unwrap_or_default().trim();
        let is_padded = |part: &str| matches!(part.as_bytes(), [b'0', b'0'..=b'9', ..]);
        if text.contains(':') || !text.split('.').any(is_padded) {
            return self.unexpected(expected);
        }
        let cause =
            "a number in this address starts with a zero, which some programs take for octal";
        self.fault(cause, "write it without the leading zeros")
    }

    pub(crate) fn number<T>(self, range: RangeInclusive<T>) -> Result<T, Fault>
    where
        T: TryFrom<u64> + PartialOrd + Display,
    {
        let digits = self.inner.get_ref().as_integer();
        let number = digits.and_then(|it| u64::from_str_radix(it.as_str(), it.radix()).ok());
        let number = number.and_then(|number| T::try_from(number).ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            let (least, most) = (range.start(), range.end());
            self.unexpected(format_args!("a whole number from {least} to {most}, without quotes"))
        })
    }

    pub(crate) fn flag(self) -> Result<bool, Fault> {
        let flag = self.inner.get_ref().as_bool();
        flag.ok_or_else(|| self.unexpected("true or false, without quotes"))
    }

    /// Reads one of a few words, in either case.
    pub(crate) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, Fault> {
        let given = self.as_text().unwrap_or_default().trim();
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(given));
        let words = choices.iter().map(|&(word, _)| word);
        chosen.map(|&(_, choice)| choice).ok_or_else(|| self.invalid(suggest(given, words)))
    }
}
