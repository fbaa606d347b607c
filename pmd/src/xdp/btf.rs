//! Finds a kernel function's id in the kernel's type information (`linux/btf.h`).

const INT: u32 = 1;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FUNC: u32 = 12;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const DECL_TAG: u32 = 17;
const ENUM64: u32 = 19;

/// The id by which a program calls `name`, if the running kernel has it and says so.
pub(super) fn kernel_function(name: &str) -> Option<u32> {
    let file = std::fs::read("/sys/kernel/btf/vmlinux").ok()?;
    let word = |at: usize| Some(u32::from_ne_bytes(*file.get(at..)?.first_chunk()?));
    let size = |at: usize| word(at).map(|word| word as usize);
    let header = size(4)?;
    let (types, names) = (header + size(8)?, header + size(16)?);
    let (end, wanted) = (types + size(12)?, format!("{name}\0"));

    // A type's id is its place in the list, and its length depends on its kind.
    let (mut at, mut id) = (types, 1);
    while at < end {
        let info = word(at + 4)?;
        let (kind, members) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
        if kind == FUNC && file.get(names + size(at)?..)?.starts_with(wanted.as_bytes()) {
            return Some(id);
        }
        at += 12
            + match kind {
                INT | VAR | DECL_TAG => 4,
                ARRAY => 12,
                ENUM | FUNC_PROTO => 8 * members,
                STRUCT | UNION | DATASEC | ENUM64 => 12 * members,
                ..=ENUM64 => 0,
                _ => return None,
            };
        id += 1;
    }
    None
}
