//! What the kernel says about memory. It overcommits, so a mapping's success proves nothing.

use std::fs;
use std::path::Path;

/// Reads a `Name:  123 kB` line of a `/proc` file, in bytes.
fn kilobytes(line: &str, name: &str) -> Option<usize> {
    let count = line.strip_prefix(name)?.strip_suffix("kB")?;
    Some(count.trim().parse::<usize>().ok()?.saturating_mul(1024))
}

fn meminfo(name: &str) -> Option<usize> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    text.lines().find_map(|line| kilobytes(line, name))
}

/// The size of a reserved huge page, on kernels that have them.
pub(crate) fn huge_page_size() -> Option<usize> {
    meminfo("Hugepagesize:")
}

/// How much can be touched before the machine or one of our cgroups runs out.
pub(crate) fn touchable() -> usize {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let ours = groups.lines().find_map(|line| line.strip_prefix("0::/"));
    let limits = Path::new(ours.unwrap_or("")).ancestors().filter_map(cgroup_room);
    limits.chain(meminfo("MemAvailable:")).min().unwrap_or(usize::MAX)
}

fn cgroup_room(group: &Path) -> Option<usize> {
    let read = |file| fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join(file)).ok();
    let limit: usize = read("memory.max")?.trim().parse().ok()?;
    // `memory.current` would count the page cache, which the kernel gives back on demand.
    let stat = read("memory.stat")?;
    let pinned = stat.lines().filter_map(|line| match line.split_once(' ')? {
        ("anon" | "shmem" | "kernel", bytes) => bytes.parse::<usize>().ok(),
        _ => None,
    });
    Some(limit.saturating_sub(pinned.sum()))
}

/// How much of the process lies on transparent huge pages around `address`.
pub(crate) fn transparent_bytes(address: usize) -> Option<usize> {
    let holds_address = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let hex = |text| usize::from_str_radix(text, 16).ok();
        Some((hex(start)?..hex(end)?).contains(&address))
    };
    let maps = fs::read_to_string("/proc/self/smaps").ok()?;
    let mut ours = maps.lines().skip_while(|line| holds_address(line) != Some(true));
    ours.find_map(|line| kilobytes(line, "AnonHugePages:"))
}
