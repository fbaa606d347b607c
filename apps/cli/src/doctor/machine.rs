//! All that the checks know of a machine: files under one root, and its libraries.

use std::fs;
use std::path::PathBuf;

use pollwire_rdma_core_sys::{load_umad, load_verbs};
use rustix::fs::{Access, access};

/// Bits of a capability set (capabilities(7)).
#[derive(Clone, Copy)]
pub(super) enum Capability {
    NetAdmin = 12,
    NetRaw = 13,
    IpcLock = 14,
    SysAdmin = 21,
    Bpf = 39,
}

pub(super) struct Machine {
    /// Where `proc`, `sys`, `dev` and `etc` are.
    pub(super) root: PathBuf,
    /// Whether each library loads, or the loader's reason.
    pub(super) verbs: Result<(), &'static str>,
    pub(super) umad: Result<(), &'static str>,
}

impl Machine {
    pub(super) fn this() -> Self {
        Self { root: "/".into(), verbs: load_verbs().map(drop), umad: load_umad().map(drop) }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    pub(super) fn may_open(&self, path: &str) -> bool {
        access(self.path(path), Access::READ_OK | Access::WRITE_OK).is_ok()
    }

    /// A file's text, which is empty if there is no such file.
    pub(super) fn text(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default().trim().into()
    }

    /// The names in a folder, in order.
    pub(super) fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|it| it.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The number that a file starts with, as in `0x1f` or `4: ACTIVE`.
    pub(super) fn number(&self, path: &str) -> Option<u64> {
        let text = self.text(path);
        match text.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok(),
            None => text.split(':').next()?.parse().ok(),
        }
    }

    /// The first word after `label`, in a file of labelled lines.
    pub(super) fn field(&self, path: &str, label: &str) -> Option<String> {
        let text = self.text(path);
        let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
        rest.split_whitespace().next().map(String::from)
    }

    /// The processors in a file such as `0-3,8`.
    pub(super) fn processors(&self, path: &str) -> Vec<usize> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        self.text(path).split(',').filter_map(range).flatten().collect()
    }

    pub(super) fn node_of(&self, core: usize) -> Option<u64> {
        let names = self.list(&format!("/sys/devices/system/cpu/cpu{core}"));
        names.iter().find_map(|name| name.strip_prefix("node")?.parse().ok())
    }

    pub(super) fn can(&self, capability: Capability) -> bool {
        let set = self.field("/proc/self/status", "CapEff:").unwrap_or_default();
        u64::from_str_radix(&set, 16).is_ok_and(|set| set >> capability as u32 & 1 != 0)
    }
}
