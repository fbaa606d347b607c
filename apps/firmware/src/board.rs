//! The board's clock and its LAN9118 Ethernet controller.

use pollwire_pmd::{Flags, MacAddress, Nic};
use pollwire_stack::Instant;

#[derive(Clone, Copy)]
struct Register(usize);

impl Register {
    fn read(self) -> u32 {
        // SAFETY: every `Register` is one of the device addresses below.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as in `read`. Neither device can reach memory by itself.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}

const COUNTER: Register = Register(0x4002_8018);
const PRESCALE: Register = Register(0x4002_801c);

const RX_DATA: Register = Register(0x4020_0000);
const TX_DATA: Register = Register(0x4020_0020);
const RX_STATUS: Register = Register(0x4020_0040);
const TX_CONFIG: Register = Register(0x4020_0070);
const RX_FIFO_LEVEL: Register = Register(0x4020_007c);
const TX_FIFO_LEVEL: Register = Register(0x4020_0080);
const MAC_COMMAND: Register = Register(0x4020_00a4);
const MAC_DATA: Register = Register(0x4020_00a8);

/// Microseconds since the start, from a 32-bit counter that must be read once an hour at least.
pub struct Clock {
    micros: i64,
    counted: u32,
}

impl Clock {
    pub fn start() -> Self {
        const MEGAHERTZ: u32 = 25;
        PRESCALE.write(MEGAHERTZ - 1);
        Self { micros: 0, counted: COUNTER.read() }
    }

    pub fn now(&mut self) -> Instant {
        let count = COUNTER.read();
        self.micros += i64::from(count.wrapping_sub(self.counted));
        self.counted = count;
        Instant::from_micros(self.micros)
    }
}

pub struct Lan9118(());

impl Lan9118 {
    pub fn start(MacAddress([a, b, c, d, e, f]): MacAddress) -> Self {
        const BUSY: u32 = 1 << 31;
        const SEND_AND_RECEIVE: u32 = 0b1100;
        const ON_WITHOUT_STATUS: u32 = 0b110;
        let (low, high) = (u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, 0, 0]));
        for (register, value) in [(3, low), (2, high), (1, SEND_AND_RECEIVE)] {
            MAC_DATA.write(value);
            MAC_COMMAND.write(BUSY | register);
            while MAC_COMMAND.read() & BUSY != 0 {}
        }
        TX_CONFIG.write(ON_WITHOUT_STATUS);
        Self(())
    }
}

impl Nic for Lan9118 {
    fn receive(&mut self, room: &mut [u8]) -> Option<(usize, Flags)> {
        const FRAME_CHECK: usize = 4;
        const ERROR: u32 = 1 << 15;
        if RX_FIFO_LEVEL.read() >> 16 & 0xff == 0 {
            return None;
        }
        let status = RX_STATUS.read();
        let len = (status >> 16 & 0x3fff) as usize;
        let mut words = room.as_chunks_mut().0.iter_mut();
        for _ in 0..len.div_ceil(4) {
            *words.next().unwrap_or(&mut [0; 4]) = RX_DATA.read().to_le_bytes();
        }
        // The stack counts an empty frame as a malformed one.
        Some((
            if status & ERROR == 0 { len.saturating_sub(FRAME_CHECK) } else { 0 },
            Flags::default(),
        ))
    }

    fn transmit(&mut self, frame: &[u8]) -> bool {
        const FIRST_AND_LAST: u32 = 0x3000;
        let len = frame.len() as u32;
        if TX_FIFO_LEVEL.read() & 0xffff < len + 12 {
            return false;
        }
        TX_DATA.write(FIRST_AND_LAST | len);
        TX_DATA.write(len);
        for part in frame.chunks(4) {
            TX_DATA.write(part.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
        }
        true
    }
}
