//! The XDP program, written as eBPF instructions (RFC 9669) so that building needs no compiler.

use std::os::fd::{AsFd, AsRawFd};

use super::bpf::{Instruction, SocketMap};

/// The kernel function that reports a VLAN tag which is travelling beside its frame.
pub(super) const TAG_FUNCTION: &str = "bpf_xdp_metadata_rx_vlan_tag";

// Calls take R1 to R3 and answer in R0. They leave R6 alone.
const R0: u8 = 0;
const R1: u8 = 1;
const R2: u8 = 2;
const R3: u8 = 3;
const CONTEXT: u8 = 6;
const STACK: u8 = 10;

const MOVE: u8 = 0xbf;
const SET: u8 = 0xb7;
const SET_WIDE: u8 = 0x18;
const ADD: u8 = 0x07;
const TO_BIG_ENDIAN: u8 = 0xdc;
const LOAD_32: u8 = 0x61;
const LOAD_16: u8 = 0x69;
const STORE_32: u8 = 0x63;
const STORE_16: u8 = 0x6b;
const STORE_CONSTANT_32: u8 = 0x62;
const SKIP_IF_NOT_CONSTANT: u8 = 0x55;
const SKIP_IF_ABOVE: u8 = 0x2d;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

// In place of a source register, these say what the immediate value names.
const A_MAP: u8 = 1;
const A_KERNEL_FUNCTION: u8 = 2;

// Helper functions.
const XDP_ADJUST_HEAD: i32 = 44;
const REDIRECT_MAP: i32 = 51;

// Fields of `xdp_md`.
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const RX_QUEUE_INDEX: i16 = 16;

const XDP_DROP: i32 = 1;

const fn op(code: u8, to: u8, from: u8, offset: i16, immediate: i32) -> Instruction {
    let registers = if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
    Instruction { code, registers, offset, immediate }
}

/// Sends each frame to its queue's socket in `sockets`, or drops it if there is none.
///
/// Given the id of [`TAG_FUNCTION`], it first puts any VLAN tag back into the frame.
pub(super) fn redirect(sockets: &SocketMap, tag_function: Option<u32>) -> Vec<Instruction> {
    let mut program = vec![op(MOVE, CONTEXT, R1, 0, 0)];
    program.extend(tag_function.map(restore_tag).unwrap_or_default());
    program.extend([
        op(SET_WIDE, R1, A_MAP, 0, sockets.as_fd().as_raw_fd()),
        op(0, 0, 0, 0, 0),
        op(LOAD_32, R2, CONTEXT, RX_QUEUE_INDEX, 0),
        op(SET, R3, 0, 0, XDP_DROP),
        op(CALL, 0, 0, 0, REDIRECT_MAP),
        op(EXIT, 0, 0, 0, 0),
    ]);
    program
}

fn restore_tag(function: u32) -> Vec<Instruction> {
    const PROTOCOL: i16 = -4;
    const TAG: i16 = -2;
    // Each step but the last ends in a jump past the rest.
    let steps: [&[Instruction]; 4] = [
        &[
            op(STORE_CONSTANT_32, STACK, 0, PROTOCOL, 0),
            op(MOVE, R2, STACK, 0, 0),
            op(ADD, R2, 0, 0, PROTOCOL.into()),
            op(MOVE, R3, STACK, 0, 0),
            op(ADD, R3, 0, 0, TAG.into()),
            op(CALL, 0, A_KERNEL_FUNCTION, 0, function as i32),
            op(SKIP_IF_NOT_CONSTANT, R0, 0, 0, 0),
        ],
        &[
            op(MOVE, R1, CONTEXT, 0, 0),
            op(SET, R2, 0, 0, -4),
            op(CALL, 0, 0, 0, XDP_ADJUST_HEAD),
            op(SKIP_IF_NOT_CONSTANT, R0, 0, 0, 0),
        ],
        // The verifier wants to see that the frame holds two addresses and a tag.
        &[
            op(LOAD_32, R1, CONTEXT, DATA, 0),
            op(LOAD_32, R3, CONTEXT, DATA_END, 0),
            op(MOVE, R2, R1, 0, 0),
            op(ADD, R2, 0, 0, 16),
            op(SKIP_IF_ABOVE, R2, R3, 0, 0),
        ],
        // The addresses move to the new start, and the tag follows them.
        &[
            op(LOAD_32, R2, R1, 4, 0),
            op(STORE_32, R1, R2, 0, 0),
            op(LOAD_32, R2, R1, 8, 0),
            op(STORE_32, R1, R2, 4, 0),
            op(LOAD_32, R2, R1, 12, 0),
            op(STORE_32, R1, R2, 8, 0),
            op(LOAD_16, R2, STACK, PROTOCOL, 0),
            op(STORE_16, R1, R2, 12, 0),
            op(LOAD_16, R2, STACK, TAG, 0),
            op(TO_BIG_ENDIAN, R2, 0, 0, 16),
            op(STORE_16, R1, R2, 14, 0),
        ],
    ];
    let mut program = steps.concat();
    for (following, instruction) in (0..).zip(program.iter_mut().rev()) {
        if matches!(instruction.code, SKIP_IF_NOT_CONSTANT | SKIP_IF_ABOVE) {
            instruction.offset = following;
        }
    }
    program
}
