//! The outcome of one check, and how outcomes are printed.

use std::fmt::Display;
use std::io::{self, Write};
use std::iter;

use serde_json::json;

use crate::table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Status {
    Ok,
    /// It will run, but slower or with less than it might.
    Warn,
    /// It will not start, or will carry no traffic.
    Fail,
}

impl Status {
    fn word(self) -> &'static str {
        ["ok", "warn", "fail"][self as usize]
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Finding {
    pub(super) status: Status,
    pub(super) check: &'static str,
    pub(super) subject: String,
    pub(super) text: String,
    pub(super) fix: Option<String>,
}

/// A check, and what it looks at. Only good news can be made without a fix.
pub(super) struct Check<S>(pub(super) &'static str, pub(super) S);

impl<S: Display> Check<S> {
    pub(super) fn ok(&self, text: impl Display) -> Finding {
        let (subject, text) = (self.1.to_string(), text.to_string());
        Finding { status: Status::Ok, check: self.0, subject, text, fix: None }
    }

    pub(super) fn warn(&self, text: impl Display, fix: impl Display) -> Finding {
        Finding { status: Status::Warn, fix: Some(fix.to_string()), ..self.ok(text) }
    }

    pub(super) fn fail(&self, text: impl Display, fix: impl Display) -> Finding {
        Finding { status: Status::Fail, ..self.warn(text, fix) }
    }
}

pub(super) fn print_json(findings: &[Finding], out: &mut dyn Write) -> io::Result<()> {
    findings.iter().try_for_each(|Finding { status, check, subject, text, fix }| {
        let status = status.word();
        let object = json!({
            "status": status, "check": check, "subject": subject, "finding": text, "fix": fix,
        });
        writeln!(out, "{object}")
    })
}

pub(super) fn print_table(findings: &[Finding], mut out: &mut dyn Write) -> io::Result<()> {
    // Names come from the user's file, and must not drive the terminal.
    let line = |cells: [&str; 4]| cells.map(|cell| cell.replace(char::is_control, "?")).to_vec();
    let lines = findings.iter().flat_map(|it| {
        let fix = it.fix.as_ref().map(|fix| line(["", "", "", &format!("fix: {fix}")]));
        iter::once(line([it.status.word(), it.check, &it.subject, &it.text])).chain(fix)
    });
    table::write(&mut out, lines)
}
