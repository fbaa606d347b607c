//! What a measurement ran on.

use std::{fmt, fs};

use serde::Serialize;

use crate::clock::ClockCheck;
use crate::session::Session;

/// The machine and the set-up.
#[derive(Clone, Debug, Serialize)]
pub struct Environment {
    /// pollwire's version.
    pub version: &'static str,
    /// The processor's model.
    pub cpu: String,
    /// The kernel's name and release.
    pub kernel: String,
    /// The sender's port.
    pub port: String,
    /// The memory under its packet buffers.
    pub memory: String,
    /// Its cores.
    pub cores: Vec<usize>,
    /// The cores of our own responder. There are none if it ran elsewhere.
    pub responder_cores: Vec<usize>,
    /// What the cores did without work.
    pub idle: String,
    /// The clock's cost and health.
    pub clock: ClockCheck,
}

impl Environment {
    /// Describes `session`, and checks its clock over the time so far.
    pub fn of(session: &Session) -> Self {
        let (layout, system) = (session.layout(), rustix::system::uname());
        let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = processors.lines().find_map(|line| line.strip_prefix("model name"));
        let [name, release, machine] =
            [system.sysname(), system.release(), system.machine()].map(|it| it.to_string_lossy());
        Self {
            version: env!("CARGO_PKG_VERSION"),
            cpu: model.unwrap_or(&machine).trim_start_matches(['\t', ' ', ':']).into(),
            kernel: format!("{name} {release}"),
            port: layout.sender.port.to_string(),
            memory: session.memory().map_or("the kernel's buffers".into(), |it| it.to_string()),
            cores: layout.sender.cores.clone(),
            responder_cores: layout.responder.iter().flat_map(|end| end.cores.clone()).collect(),
            idle: layout.sender.idle.to_string(),
            clock: session.check_clock(),
        }
    }

    /// A warning that holds for every figure, if both ends take turns on one core.
    pub fn caveat(&self) -> Option<&'static str> {
        (self.cores == self.responder_cores).then_some(
            "sender and responder share one core, so every figure includes switching between them",
        )
    }

    /// Each fact under a heading.
    pub(crate) fn facts(&self) -> [(&'static str, String); 5] {
        let list =
            |cores: &[usize]| cores.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let mut cores = format!("{} for the sender", list(&self.cores));
        if !self.responder_cores.is_empty() {
            cores += &format!(", {} for the responder", list(&self.responder_cores));
        }
        let ClockCheck { cost_ns, resolution_ns, .. } = self.clock;
        [
            ("port", self.port.clone()),
            ("memory", self.memory.clone()),
            ("cores", format!("{cores}; idle cores {}", self.idle)),
            ("host", format!("{}, {}, pollwire {}", self.cpu, self.kernel, self.version)),
            ("clock", format!("a reading takes {cost_ns:.0} ns; smallest step {resolution_ns} ns")),
        ]
    }
}

impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = self.caveat().map(|caveat| ("note", caveat.into()));
        let mut lines = self.facts().into_iter().chain(note);
        lines.try_for_each(|(heading, fact)| writeln!(f, "{heading:8}{fact}"))
    }
}
