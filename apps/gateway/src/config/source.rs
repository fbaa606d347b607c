//! The file's text, and errors that point into it.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use toml_parser::lexer::TokenKind;

/// The longest configuration file. It has room for about 250,000 routes.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// The most memory that parsing may take. A full file of routes needs less.
const MAX_PARSED_BYTES: usize = 440 << 20;

/// What is wrong with a file: the cause, the line, and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// A mistake, by its place in the text.
#[derive(Debug)]
pub(crate) struct Fault {
    span: Range<usize>,
    cause: String,
    fix: String,
}

impl Fault {
    pub(crate) fn new(span: Range<usize>, cause: impl Display, fix: impl Display) -> Self {
        Self { span, cause: cause.to_string(), fix: fix.to_string() }
    }

    /// Takes a message from the stack or a driver, which is a cause, a semicolon, and a fix.
    pub(crate) fn relay(span: Range<usize>, message: impl Display) -> Self {
        let message = message.to_string();
        let (cause, fix) = message.rsplit_once("; ").unwrap_or((&message, "correct it"));
        Self::new(span, cause, fix)
    }

    pub(super) fn show(self, path: &Path, text: &str) -> ConfigError {
        let span =
            text.floor_char_boundary(self.span.start)..text.ceil_char_boundary(self.span.end);
        // The renderer indexes every line that it is given. It needs the one before, to show a
        // fault at the very end of the file.
        let start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        let start = text[..start.saturating_sub(1)].rfind('\n').map_or(0, |at| at + 1);
        let end = text[span.end..].find('\n').map_or(text.len(), |at| span.end + at + 1);
        let number = 1 + text[..start].matches('\n').count();
        let line =
            Snippet::source(&text[start..end]).line_start(number).path(path.to_string_lossy());
        let span = span.start - start..span.end - start;
        let report = (Level::ERROR.no_name().primary_title(self.cause))
            .element(line.annotation(AnnotationKind::Primary.span(span)))
            .element(Level::HELP.message(self.fix));
        // The renderer masks only ASCII's control characters, and terminals obey the others too.
        let is_unsafe = |it: char| it.is_control() && it != '\n';
        ConfigError(Renderer::plain().render(&[report]).replace(is_unsafe, "\u{fffd}"))
    }
}

/// Reads the file, without its byte-order mark.
pub(super) fn read(path: &Path) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    let name = path.display();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            ConfigError(format!("cannot read {name}: {error}; check the path and its permissions"))
        })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(ConfigError(format!(
            "{name} is longer than {} MiB; join routes into shorter prefixes, or leave them to a \
             routing daemon",
            MAX_FILE_BYTES >> 20
        )));
    }
    match str::from_utf8(&bytes) {
        Ok(text) if parsed_size(text) > MAX_PARSED_BYTES => Err(ConfigError(format!(
            "{name} has more words, marks and line ends than 250,000 routes do; remove blank \
             lines, or leave routes to a routing daemon"
        ))),
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').into()),
        other => {
            let valid = &bytes[..other.map_or_else(|error| error.valid_up_to(), |_| 0)];
            let line = valid.split(|&byte| byte == b'\n').count();
            Err(ConfigError(format!("{name}:{line} is not UTF-8 text; save the file as UTF-8")))
        }
    }
}

/// About what the parser would allocate, which for tiny values is hundreds of times their text.
fn parsed_size(text: &str) -> usize {
    let sizes = toml_parser::Source::new(text).lex().map(|token| match token.kind() {
        // Each begins a table.
        TokenKind::LeftCurlyBracket | TokenKind::Dot => 580,
        // A list, or half the header of a table.
        TokenKind::LeftSquareBracket => 340,
        // A value.
        TokenKind::Equals | TokenKind::Comma => 180,
        _ => 48,
    });
    sizes.fold(0, usize::saturating_add)
}
